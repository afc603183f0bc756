"""Matrix products."""

import numpy as np

from .pointwise import add_backward
from .primitives import Array, primitive


@primitive
def matmul(a: Array, b: Array) -> Array:
    """Multiply matrices, or stacks of them. Both operands have at least two axes."""
    if a.shape[-1] == 1 == b.shape[-2]:
        return a * b  # An outer product has nothing to sum, and np.matmul is slow to notice.
    if b.ndim > 2 and isinstance(b, np.ndarray) and b.strides[-1] > b.strides[-2] > 0:
        # BLAS's kernels for small matrices are twice as fast when this one is not transposed.
        b = np.ascontiguousarray(b) if b.shape[-1] * b.shape[-2] <= 4096 < b.size else b
    return a @ b


@matmul.gradient("a")
def matmul_backward_a(grad: Array, b: Array) -> Array:
    return matmul(grad, b.mT)


@matmul.gradient("b")
def matmul_backward_b(grad: Array, a: Array) -> Array:
    return a.mT @ grad


@primitive
def linear(x: Array, weight: Array, bias: Array) -> Array:
    """Return x Wᵀ + b for a matrix x. As one primitive it saves two graph nodes per layer."""
    product = x @ weight.T
    if bias is not None:
        product += bias
    return product


@linear.gradient("x")
def linear_backward_x(grad: Array, weight: Array) -> Array:
    return matmul(grad, weight)


@linear.gradient("weight")
def linear_backward_weight(grad: Array, x: Array) -> Array:
    return grad.T @ x


linear.gradient("bias")(add_backward)
