"""Comparisons and logic. Their results have no gradient."""

import numpy as np

from .. import ops
from ..core.tensor import Operand, Tensor, apply, promote, values
from .promotion import apply_exactly, check_tensor
from .public import public

__all__ = [
    "eq", "ne", "lt", "le", "gt", "ge", "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not",
    "isfinite", "isnan", "equal", "allclose", "isclose", "isinf", "logical_and", "logical_or",
    "logical_xor", "logical_not",
]  # fmt: skip


@public
def eq(input: Tensor, other: Operand) -> Tensor:
    return apply_exactly(ops.eq, input, other)


@public
def ne(input: Tensor, other: Operand) -> Tensor:
    return apply_exactly(ops.ne, input, other)


@public
def lt(input: Tensor, other: Operand) -> Tensor:
    return apply_exactly(ops.lt, input, other)


@public
def le(input: Tensor, other: Operand) -> Tensor:
    return apply_exactly(ops.le, input, other)


@public
def gt(input: Tensor, other: Operand) -> Tensor:
    return apply_exactly(ops.gt, input, other)


@public
def ge(input: Tensor, other: Operand) -> Tensor:
    return apply_exactly(ops.ge, input, other)


@public
def bitwise_and(input: Operand, other: Operand) -> Tensor:
    return apply(ops.bitwise_and, *promote(input, other))


@public
def bitwise_or(input: Operand, other: Operand) -> Tensor:
    return apply(ops.bitwise_or, *promote(input, other))


@public
def bitwise_xor(input: Operand, other: Operand) -> Tensor:
    return apply(ops.bitwise_xor, *promote(input, other))


@public
def bitwise_not(input: Tensor) -> Tensor:
    return apply(ops.bitwise_not, input)


@public
def logical_and(input: Tensor, other: Tensor) -> Tensor:
    return bitwise_and(input.bool(), other.bool())


@public
def logical_or(input: Tensor, other: Tensor) -> Tensor:
    return bitwise_or(input.bool(), other.bool())


@public
def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    return bitwise_xor(input.bool(), other.bool())


@public
def logical_not(input: Tensor) -> Tensor:
    return eq(input, False)


@public
def isinf(input: Tensor) -> Tensor:
    return apply(ops.isinf, input)


@public
def isfinite(input: Tensor) -> Tensor:
    return apply(ops.isfinite, input)


@public
def isnan(input: Tensor) -> Tensor:
    return apply(ops.isnan, input)


@public
def equal(input: Tensor, other: Tensor) -> bool:
    """Say whether two tensors have the same shape and values."""
    return np.array_equal(values(input), values(other))


@public
def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Say where |input − other| ≤ atol + rtol · |other|."""
    check_tensor(other, "isclose")
    if min(rtol, atol) < 0:
        raise RuntimeError(f"Tolerances cannot be negative, but rtol={rtol} and atol={atol}.")
    return apply(ops.isclose, input, other, rtol, atol, equal_nan)


@public
def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    return bool(values(isclose(input, other, rtol, atol, equal_nan)).all())
