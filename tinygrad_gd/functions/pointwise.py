"""Arithmetic and functions of each element."""

from typing import overload

import numpy as np

from .. import ops
from ..core.tensor import Operand, Tensor, apply, common_dtype, converted, operand, promote, wrap
from .promotion import apply_exactly, check_tensor, promote_exactly
from .public import public

__all__ = [
    "add", "sub", "mul", "div", "neg", "pow", "square", "relu", "sign", "abs", "maximum", "minimum",
    "clamp", "clamp_min", "clamp_max", "where", "masked_fill", "floor_divide", "remainder", "fmod",
    "reciprocal", "lerp", "addcmul", "addcdiv", "clip", "absolute", "negative", "subtract",
    "multiply", "divide", "true_divide",
]  # fmt: skip


def scaled(x: Tensor, factor: Operand) -> Tensor:
    return x if not isinstance(factor, Tensor) and factor == 1 else x * factor


def _terms(input: Operand, other: Operand, alpha: Operand) -> tuple[Operand, Operand]:
    """Promote before scaling: alpha · other may not fit in the dtype of `other`."""
    a, b = promote(input, other)
    return (a, b) if not isinstance(alpha, Tensor) and alpha == 1 else promote(a, b * alpha)


@public
def add(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    """Return input + alpha · other."""
    return apply(ops.add, *_terms(input, other, alpha))


@public
def sub(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    """Return input − alpha · other."""
    return apply(ops.sub, *_terms(input, other, alpha))


@public
def mul(input: Operand, other: Operand) -> Tensor:
    return apply(ops.mul, *promote(input, other))


@public
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """Divide, and round the quotient down ("floor") or towards 0 ("trunc") if asked."""
    if rounding_mode is None:
        return apply(ops.div, *promote(input, other, to_float=True))
    if rounding_mode not in ("floor", "trunc"):
        raise RuntimeError(f"rounding_mode is None, 'floor' or 'trunc', not {rounding_mode!r}.")
    if rounding_mode == "floor":
        return floor_divide(input, other)
    if common_dtype([operand(input), operand(other)]).kind == "f":
        return div(input, other).trunc()
    return floor_divide(sub(input, _divide(ops.remainder, input, other, np.fmod)), other)


def _divide(op: ops.Primitive, input: Operand, other: Operand, *how: np.ufunc) -> Tensor:
    """Refuse to divide an integer by 0, for which NumPy would give 0."""
    divisor = promote_exactly(input, other)[1]
    if isinstance(divisor, Tensor) and divisor._array.dtype.kind != "f":
        apply(
            ops.require, divisor != 0, RuntimeError, "ZeroDivisionError: an integer divisor is 0."
        )
    return apply_exactly(op, input, other, *how)


@public
def floor_divide(input: Operand, other: Operand) -> Tensor:
    return _divide(ops.floor_divide, input, other)


@public
def remainder(input: Operand, other: Operand) -> Tensor:
    """Return input % other, which has the sign of `other`."""
    return _divide(ops.remainder, input, other, np.remainder)


@public
def fmod(input: Tensor, other: Operand) -> Tensor:
    """Return the remainder that has the sign of `input`."""
    return _divide(ops.remainder, input, other, np.fmod)


@public
def reciprocal(input: Tensor) -> Tensor:
    return div(1, input)


@public
def neg(input: Tensor) -> Tensor:
    return apply(ops.neg, input)


@public
def pow(input: Operand, exponent: Operand) -> Tensor:
    base, power = promote(input, exponent)
    if not isinstance(power, Tensor) or power._array.dtype.kind == "f":
        return apply(ops.pow, base, power)
    if isinstance(exponent, int) and exponent < 0:
        raise RuntimeError(f"Integers cannot be raised to {exponent}. Call .float() first.")
    return apply_exactly(ops.integer_power, input, exponent)


@public
def square(input: Tensor) -> Tensor:
    return pow(input, 2)


@public
def relu(input: Tensor) -> Tensor:
    """Return x where it is positive and 0 elsewhere.

    At exactly 0 there is no derivative; like PyTorch, we use 0.

    >>> x = Tensor([-2.0, 0.0, 3.0], requires_grad=True)
    >>> relu(x).sum().backward()
    >>> x.grad
    tensor([0., 0., 1.])
    """
    return apply(ops.relu, input)


@public
def sign(input: Tensor) -> Tensor:
    return input.clone() if input._array.dtype == bool else apply(ops.sign, input)


@public
def abs(input: Tensor) -> Tensor:
    return apply(ops.abs, input)


@public
def maximum(input: Tensor, other: Tensor) -> Tensor:
    check_tensor(other, "maximum")
    return apply_exactly(ops.maximum, input, other)


@public
def minimum(input: Tensor, other: Tensor) -> Tensor:
    check_tensor(other, "minimum")
    return apply_exactly(ops.minimum, input, other)


@public
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limit values to [min, max]. A value exactly on a bound keeps its gradient."""
    if min is None and max is None:
        raise RuntimeError("clamp() needs min=, max= or both.")
    for bound in min, max:
        input = input if bound is None else promote(input, bound)[0]
    if not input.is_floating_point():  # A bound may lie beyond the range of a small integer.
        input = input if min is None else apply_exactly(ops.maximum, input, min)
        return input if max is None else apply_exactly(ops.minimum, input, max)
    low, high = (None if bound is None else promote(input, bound)[1] for bound in (min, max))
    return apply(ops.clamp, input, low, high)


@public
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    return clamp(input, min)


@public
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    return clamp(input, None, max)


def choose(condition: Tensor, input: Operand, other: Operand) -> Tensor:
    """Return `input` where the condition holds and `other` elsewhere."""
    if condition._array.dtype != bool:
        raise RuntimeError(f"The condition must be bool, such as x > 0, not {condition.dtype}.")
    a, b = promote(input, other)
    for given, held in (input, a), (other, b):
        is_integer = isinstance(held, Tensor) and held._array.dtype.kind in "iu"
        if type(given) is int and is_integer and held._array != given:
            raise RuntimeError(f"{given} does not fit into {held.dtype}. Call .long() first.")
    return apply(ops.where, condition, a, b)


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, input: Operand, other: Operand) -> Tensor: ...
@public
def where(
    condition: Tensor, input: Operand | None = None, other: Operand | None = None
) -> Tensor | tuple[Tensor, ...]:
    """Choose `input` or `other` for each element; or, given neither, say where it holds."""
    if input is None and other is None:
        return tuple(condition.nonzero(as_tuple=True))
    return choose(condition, operand(input), operand(other))


@public
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """Return `input` with one value wherever the mask holds."""
    value = operand(value)
    if isinstance(value, Tensor) and value.ndim:
        raise RuntimeError(f"masked_fill() takes one value, not {value.shape}. Use where().")
    if not isinstance(value, Tensor) and not input.is_floating_point():
        value = wrap(np.array(value, input.dtype))
    return converted(choose(mask, value, input), input._array.dtype).contiguous()


@public
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """Return the point that is `weight` of the way from `input` to `end`."""
    # Start from the nearer end, so that a weight of 1 gives exactly `end`.
    share, way = operand(weight), end - input
    if isinstance(share, Tensor):
        is_near = share < 0.5
        return choose(is_near, input, end) + way * choose(is_near, share, share - 1)
    return add(input, way * share) if share < 0.5 else sub(end, way * (1 - share))


def _factors(input: Tensor, a: Tensor, b: Tensor, value: Operand) -> tuple[Tensor, Tensor]:
    """Return value · a and b, in the dtype of all three tensors."""
    dtype = common_dtype([input, a, b])
    return scaled(converted(a, dtype), value), converted(b, dtype)


@public
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    """Return input + value · tensor1 · tensor2."""
    return add(input, mul(*_factors(input, tensor1, tensor2, value)))


@public
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    """Return input + value · tensor1 / tensor2."""
    return add(input, div(*_factors(input, tensor1, tensor2, value)))


clip, absolute, negative = clamp, abs, neg
subtract, multiply, divide, true_divide = sub, mul, div, div
