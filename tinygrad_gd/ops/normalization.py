"""The steps of a normalisation: center, find the variance, then scale and shift."""

import math

import numpy as np

from .pointwise import add_backward
from .primitives import Array, Shape, primitive
from .reductions import mean


@primitive
def center(x: Array, axes: Shape) -> Array:
    # The mean is rounded at the size of x. What that leaves over shows in the second mean.
    centered = x - mean(x, axes, True)
    centered -= mean(centered, axes, True)
    return centered


@center.gradient("x")
def center_backward(grad: Array, axes: Shape) -> Array:
    return grad - mean(grad, axes, True)  # A projection is its own adjoint.


@primitive
def mean_square(x: Array, axes: Shape) -> Array:
    return mean(x * x, axes, True)


@mean_square.gradient("x")
def mean_square_backward(grad: Array, x: Array, axes: Shape) -> Array:
    return x * (grad * 2 / math.prod(x.shape[axis] for axis in axes))


@primitive
def inverse_deviation(variance: Array, eps: float) -> Array:
    return 1 / np.sqrt(variance + eps)


@inverse_deviation.gradient("variance")
def inverse_deviation_backward(grad: Array, out: Array) -> Array:
    return grad * out * out * out * -0.5


@primitive
def moving_average(average: Array, statistics: Array, momentum: Array, factor: float) -> Array:
    """Move the average towards factor · the mean of the statistics over their first axis."""
    total = np.add.reduce(statistics, 0).reshape(average.shape)
    return average * (1 - momentum) + total * (momentum * (factor / statistics.shape[0]))


@primitive
def scale_shift(x: Array, scale: Array, shift: Array) -> Array:
    result = x * scale
    result += shift
    return result


@scale_shift.gradient("x")
def scale_shift_backward_x(grad: Array, scale: Array) -> Array:
    return grad * scale


@scale_shift.gradient("scale")
def scale_shift_backward_scale(grad: Array, x: Array) -> Array:
    return grad * x


scale_shift.gradient("shift")(add_backward)
