"""Comparisons and logic. Their results have no gradient."""

import numpy as np

from .. import ops
from .promotion import Operand, apply_exactly, check_tensor, promote
from .tensor import Tensor, apply, values

__all__ = [
    "eq", "ne", "lt", "le", "gt", "ge", "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not",
    "isfinite", "isnan", "equal", "allclose", "isclose", "isinf", "logical_and", "logical_or",
    "logical_xor", "logical_not",
]  # fmt: skip


def eq(input: Tensor, other: Operand) -> Tensor:
    return apply_exactly(ops.eq, input, other)


def ne(input: Tensor, other: Operand) -> Tensor:
    return apply_exactly(ops.ne, input, other)


def lt(input: Tensor, other: Operand) -> Tensor:
    return apply_exactly(ops.lt, input, other)


def le(input: Tensor, other: Operand) -> Tensor:
    return apply_exactly(ops.le, input, other)


def gt(input: Tensor, other: Operand) -> Tensor:
    return apply_exactly(ops.gt, input, other)


def ge(input: Tensor, other: Operand) -> Tensor:
    return apply_exactly(ops.ge, input, other)


def bitwise_and(input: Operand, other: Operand) -> Tensor:
    return apply(ops.bitwise_and, *promote(input, other))


def bitwise_or(input: Operand, other: Operand) -> Tensor:
    return apply(ops.bitwise_or, *promote(input, other))


def bitwise_xor(input: Operand, other: Operand) -> Tensor:
    return apply(ops.bitwise_xor, *promote(input, other))


def bitwise_not(input: Tensor) -> Tensor:
    return apply(ops.bitwise_not, input)


def logical_and(input: Tensor, other: Tensor) -> Tensor:
    return bitwise_and(input.bool(), other.bool())


def logical_or(input: Tensor, other: Tensor) -> Tensor:
    return bitwise_or(input.bool(), other.bool())


def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    return bitwise_xor(input.bool(), other.bool())


def logical_not(input: Tensor) -> Tensor:
    return eq(input, False)


def isinf(input: Tensor) -> Tensor:
    return apply(ops.isinf, input)


def isfinite(input: Tensor) -> Tensor:
    return apply(ops.isfinite, input)


def isnan(input: Tensor) -> Tensor:
    return apply(ops.isnan, input)


def equal(input: Tensor, other: Tensor) -> bool:
    """Say whether two tensors have the same shape and values."""
    return np.array_equal(values(input), values(other))


def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Say where |input − other| ≤ atol + rtol · |other|."""
    check_tensor(other, "isclose")
    if min(rtol, atol) < 0:
        raise RuntimeError(f"Tolerances cannot be negative, but rtol={rtol} and atol={atol}.")
    return apply(ops.isclose, input, other, rtol, atol, equal_nan)


def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    return bool(values(isclose(input, other, rtol, atol, equal_nan)).all())
