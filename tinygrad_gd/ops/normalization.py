"""Bringing values to mean 0 and variance 1, and the moving averages that stand in after that."""

import itertools
import math

import numpy as np

from .fused import Fused
from .pointwise import add_backward
from .primitives import Array, Shape, primitive
from .reductions import mean, sum, sum_to


@Fused
def normalize(
    x: Array,
    weight: Array,
    bias: Array,
    shapes: tuple[Shape, Shape],
    axes: Shape,
    eps: float,
    centers: bool,
) -> tuple[Array, ...]:
    """Return (x − mean) / √(variance + eps) · weight + bias, the variance, and any mean.

    It sees x in the first of `shapes`, and the weight and bias, which may be None, in the second.
    """
    seen, count = x.reshape(shapes[0]), math.prod([shapes[0][axis] for axis in axes])
    middle = np.add.reduce(seen, axes, np.float64, keepdims=True) / count if centers else None
    centered = _centered(seen, middle, axes)
    variance = sum(centered * centered, axes, True) / count
    scale = 1 / np.sqrt(variance + eps)
    result = centered * (scale if weight is None else scale * weight.reshape(shapes[1]))
    result = result if bias is None else result + bias.reshape(shapes[1])
    return result.reshape(x.shape), variance, *[middle] * centers


def _centered(x: Array, middle: Array, axes: Shape) -> Array:
    """Subtract a float64 mean in two parts. If it is large, x − mean is lost in its rounding."""
    if middle is None:
        return x
    if x.dtype == middle.dtype:
        return center(x, axes)
    rounded = np.astype(middle, x.dtype)
    return x - rounded - np.astype(middle - rounded, x.dtype)


@normalize.gradient_of("x", "weight", "bias")
def normalize_backward(
    grad: Array,
    needs: tuple[bool, ...],
    x: Array,
    weight: Array,
    bias: Array,
    shapes: tuple[Shape, Shape],
    axes: Shape,
    eps: float,
    centers: bool,
    variance: Array,
    middle: Array = None,
) -> tuple[Array, ...]:
    """With u = (x − mean) · s and g = grad · weight, x gets s · (g − mean(g) − u · mean(g u))."""
    shape, column = shapes
    grad, count = grad.reshape(shape), math.prod([shape[axis] for axis in axes])
    centered, scale = _centered(x.reshape(shape), middle, axes), 1 / np.sqrt(variance + eps)
    # All three gradients start from the same two sums, over the axes that share one weight.
    weight_shape = (1,) * (len(shape) - len(column)) + column
    shared = tuple([axis for axis in axes if weight_shape[axis] == 1])
    total, aligned = (sum(z, shared, True) if shared else z for z in (grad, grad * centered))
    aligned = aligned * scale
    gain = 1 if weight is None else weight.reshape(column)
    by_statistics = centered * (sum(aligned * gain, axes, True) * (scale * scale / count))
    if centers:
        by_statistics = by_statistics + sum(total * gain, axes, True) * (scale / count)
    grads = (
        (grad * (scale * gain) - by_statistics).reshape(x.shape),
        None if weight is None else sum_to(aligned, column).reshape(weight.shape),
        None if bias is None else sum_to(total, column).reshape(bias.shape),
    )
    return tuple(itertools.compress(grads, needs))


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
def moving_average(average: Array, statistics: Array, momentum: Array, factor: float) -> Array:
    """Move the average towards factor · the mean of the statistics over their first axis."""
    total = np.astype(np.add.reduce(statistics, 0), average.dtype).reshape(average.shape)
    return average * (1 - momentum) + total * (momentum * (factor / statistics.shape[0]))


@primitive
def standardize(x: Array, middle: Array, scale: Array, shift: Array) -> Array:
    """Normalise by statistics that are given, in one pass."""
    return (x - middle) * scale + shift


@standardize.gradient("x")
def standardize_backward_x(grad: Array, scale: Array) -> Array:
    return grad * scale


@standardize.gradient("scale")
def standardize_backward_scale(grad: Array, x: Array, middle: Array) -> Array:
    return grad * (x - middle)


standardize.gradient("shift")(add_backward)
