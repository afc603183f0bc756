"""Arithmetic and functions of each element."""

from typing import Any

from .. import ops
from .promotion import Operand, floating, promote
from .tensor import Tensor, apply

__all__ = [
    "add", "sub", "mul", "div", "neg", "pow", "square", "sqrt", "exp", "log", "log1p", "sin", "cos",
    "tanh", "sigmoid", "relu", "sign", "abs", "maximum", "minimum", "clamp", "where",
]  # fmt: skip


def scaled(other: Any, alpha: Any) -> Any:
    return other if not isinstance(alpha, Tensor) and alpha == 1 else other * alpha


def add(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    """Return input + alpha · other."""
    return apply(ops.add, *promote(input, scaled(other, alpha)))


def sub(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    """Return input − alpha · other."""
    return apply(ops.sub, *promote(input, scaled(other, alpha)))


def mul(input: Operand, other: Operand) -> Tensor:
    return apply(ops.mul, *promote(input, other))


def div(input: Operand, other: Operand) -> Tensor:
    return apply(ops.div, *promote(input, other, to_float=True))


def neg(input: Tensor) -> Tensor:
    return apply(ops.neg, input)


def pow(input: Operand, exponent: Operand) -> Tensor:
    return apply(ops.pow, *promote(input, exponent))


def square(input: Tensor) -> Tensor:
    return pow(input, 2)


def sqrt(input: Tensor) -> Tensor:
    return apply(ops.sqrt, floating(input))


def exp(input: Tensor) -> Tensor:
    return apply(ops.exp, floating(input))


def log(input: Tensor) -> Tensor:
    return apply(ops.log, floating(input))


def log1p(input: Tensor) -> Tensor:
    return apply(ops.log1p, floating(input))


def sin(input: Tensor) -> Tensor:
    return apply(ops.sin, floating(input))


def cos(input: Tensor) -> Tensor:
    return apply(ops.cos, floating(input))


def tanh(input: Tensor) -> Tensor:
    return apply(ops.tanh, floating(input))


def sigmoid(input: Tensor) -> Tensor:
    return apply(ops.sigmoid, floating(input))


def relu(input: Tensor) -> Tensor:
    """Return x where it is positive and 0 elsewhere.

    At exactly 0 there is no derivative; like PyTorch, we use 0.

    >>> x = Tensor([-2.0, 0.0, 3.0], requires_grad=True)
    >>> relu(x).sum().backward()
    >>> x.grad
    tensor([0., 0., 1.])
    """
    return apply(ops.relu, input)


def sign(input: Tensor) -> Tensor:
    return apply(ops.sign, input)


def abs(input: Tensor) -> Tensor:
    return apply(ops.abs, input)


def maximum(input: Operand, other: Operand) -> Tensor:
    return apply(ops.maximum, *promote(input, other))


def minimum(input: Operand, other: Operand) -> Tensor:
    return apply(ops.minimum, *promote(input, other))


def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limit values to [min, max]. A value exactly on a bound keeps its gradient."""
    if min is None and max is None:
        raise RuntimeError("clamp() needs min=, max= or both.")
    if min is not None:
        input = where(input < min, min, input)
    return input if max is None else where(input > max, max, input)


def where(condition: Tensor, input: Operand, other: Operand) -> Tensor:
    """Return `input` where the condition holds and `other` elsewhere."""
    if condition._array.dtype != bool:
        raise RuntimeError(f"where() needs a bool condition, such as x > 0, not {condition.dtype}.")
    return apply(ops.where, condition, *promote(input, other))
