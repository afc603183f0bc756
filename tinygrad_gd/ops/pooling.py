"""The maximum of a window. Of equal elements, the first gets the gradient."""

import numpy as np

from .pointwise import mask
from .primitives import Array, Shape, primitive
from .sliding import unfold, unfold_backward


@primitive
def first_max(x: Array, countdown: Array) -> Array:
    """Return the maximum over the leading axes, which `countdown` numbers from n down to 1."""
    return np.maximum.reduce(x, tuple(range(countdown.ndim)))


@first_max.gradient("x")
def first_max_backward(grad: Array, x: Array, countdown: Array) -> Array:
    return mask(np.broadcast_to(grad, x.shape), is_first_max(x, countdown))


@primitive
def is_first_max(x: Array, countdown: Array) -> Array:
    numbers = countdown.reshape(countdown.shape + (1,) * (x.ndim - countdown.ndim))
    candidates = ((x == first_max(x, countdown)) | (x != x)) * numbers  # NaN is the maximum.
    return first_max(candidates, countdown) == numbers


@primitive
def max_pool(x: Array, countdown: Array, stride: Shape, dilation: Shape) -> Array:
    """Return the maximum of each window. As one primitive, it keeps no copy of the windows."""
    return first_max(unfold(x, tuple(countdown.shape), stride, dilation), countdown)


@max_pool.gradient("x")
def max_pool_backward(
    grad: Array, x: Array, countdown: Array, stride: Shape, dilation: Shape
) -> Array:
    patches = unfold(x, tuple(countdown.shape), stride, dilation)
    shares = first_max_backward(grad, patches, countdown)
    return unfold_backward(shares, tuple(x.shape), stride, dilation)
