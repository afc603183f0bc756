"""Matrix products."""

import math

import numpy as np

from .movement import reshape
from .pointwise import add_backward
from .primitives import Array, Shape, primitive


@primitive
def matmul(a: Array, b: Array) -> Array:
    """Multiply matrices, or stacks of them. Both operands have at least two axes."""
    if a.shape[-1] == 1 == b.shape[-2]:
        return _outer(a, b)
    return a @ b


def _outer(a: Array, b: Array) -> Array:
    """With nothing to sum, np.matmul takes a slow path. So does `*`, on many short rows."""
    if isinstance(a, np.ndarray) and a.size > 1024 and a.shape[-2] >= 8 and 8 <= b.shape[-1] <= 256:
        left, right = np.zeros((*a.shape[:-1], 2), a.dtype), np.zeros((2, *b.shape), b.dtype)
        left[..., :1], right[0] = a, b  # A second term of 0 · 0 lets BLAS do it.
        return left @ np.moveaxis(right[..., 0, :], 0, -2)
    return a * b


@matmul.gradient("a")
def matmul_backward_a(grad: Array, b: Array, a_shape: Shape) -> Array:
    if len(a_shape) == 2 < b.ndim and b.shape[-1] < min(a_shape):
        # One matrix met a stack of thin ones. Sum over the stack in the product, not after it.
        columns = math.prod(b.shape[:-2]) * b.shape[-1]
        grad, b = (reshape(x.mT, (columns, x.shape[-2])).mT for x in (grad, b))
    return matmul(grad, b.mT)


@matmul.gradient("b")
def matmul_backward_b(grad: Array, a: Array) -> Array:
    return a.mT @ grad


def product(a: Array, b: Array) -> Array:
    """Return a @ b for any shapes. A vector acts as a row or a column, as fits."""
    left, right = tuple(getattr(a, "shape", ())), tuple(getattr(b, "shape", ()))
    if not left or not right or left[-1] != right[-min(2, len(right))]:
        raise RuntimeError(
            f"Shapes {left} and {right} cannot be multiplied: the left one's columns must "
            "match the right one's rows. Transpose one with .T, or use * to multiply elementwise."
        )
    if len(right) == 1:
        return reshape(product(a, reshape(b, (*right, 1))), left[:-1])
    if len(left) == 1:
        return reshape(matmul(reshape(a, (1, *left)), b), (*right[:-2], right[-1]))
    if len(left) > 2 and len(right) == 2:  # One tall product is faster than many short ones.
        return reshape(matmul(_rows(a), b), (*left[:-1], right[1]))
    return matmul(a, b)


def _rows(x: Array) -> Array:
    """Make one tall matrix of any number of vectors."""
    return reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


@primitive
def linear(x: Array, weight: Array, bias: Array) -> Array:
    """Return x Wᵀ + b for each vector along x's last axis. As one op, it saves graph nodes."""
    if x.ndim > 2:
        return linear(_rows(x), weight, bias).reshape(*x.shape[:-1], len(weight))
    result = x.dot(weight.T)  # On small matrices, `@` takes twice as long.
    if bias is not None:
        result += bias
    return result


@linear.gradient("x")
def linear_backward_x(grad: Array, weight: Array) -> Array:
    return matmul(grad, weight) if grad.ndim == 2 else linear(grad, weight.T, None)


@linear.gradient("weight")
def linear_backward_weight(grad: Array, x: Array) -> Array:
    return grad.T @ x if grad.ndim == 2 else matmul(_rows(grad).T, _rows(x))


linear.gradient("bias")(add_backward)
