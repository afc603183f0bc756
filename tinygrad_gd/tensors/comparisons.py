"""Comparisons and logic. Their results have no gradient."""

import numpy as np

from .. import ops
from .promotion import Operand, promote
from .tensor import Tensor, apply, values

__all__ = [
    "eq", "ne", "lt", "le", "gt", "ge", "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not",
    "isfinite", "isnan", "equal", "allclose",
]  # fmt: skip


def eq(input: Operand, other: Operand) -> Tensor:
    return apply(ops.eq, *promote(input, other))


def ne(input: Operand, other: Operand) -> Tensor:
    return apply(ops.ne, *promote(input, other))


def lt(input: Operand, other: Operand) -> Tensor:
    return apply(ops.lt, *promote(input, other))


def le(input: Operand, other: Operand) -> Tensor:
    return apply(ops.le, *promote(input, other))


def gt(input: Operand, other: Operand) -> Tensor:
    return apply(ops.gt, *promote(input, other))


def ge(input: Operand, other: Operand) -> Tensor:
    return apply(ops.ge, *promote(input, other))


def bitwise_and(input: Operand, other: Operand) -> Tensor:
    return apply(ops.bitwise_and, *promote(input, other))


def bitwise_or(input: Operand, other: Operand) -> Tensor:
    return apply(ops.bitwise_or, *promote(input, other))


def bitwise_xor(input: Operand, other: Operand) -> Tensor:
    return apply(ops.bitwise_xor, *promote(input, other))


def bitwise_not(input: Tensor) -> Tensor:
    return apply(ops.bitwise_not, input)


def isfinite(input: Tensor) -> Tensor:
    return apply(ops.isfinite, input)


def isnan(input: Tensor) -> Tensor:
    return apply(ops.isnan, input)


def equal(input: Tensor, other: Tensor) -> bool:
    """Say whether two tensors have the same shape and values."""
    return np.array_equal(values(input), values(other))


def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Say whether |input − other| ≤ atol + rtol · |other| everywhere."""
    return np.allclose(values(input), values(other), rtol, atol, equal_nan)
