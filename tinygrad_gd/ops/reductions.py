"""Operations that collapse axes. `axes` is always a sorted tuple of non-negative integers."""

import math

import numpy as np

from .movement import expand, row_major
from .pointwise import mask
from .primitives import Array, ArrayFunction, Shape, primitive

# np.sum and its kin spend longer on their arguments than these spend on a small array.
_sum: ArrayFunction = np.add.reduce
_max: ArrayFunction = np.maximum.reduce
_min: ArrayFunction = np.minimum.reduce

SHORT_SUM = 256  # Up to so many float32 terms can be added one by one, and keep six digits.


def restore_axes(reduced: Array, x_shape: Shape, axes: Shape) -> Array:
    """Put collapsed axes back with length 1, so that `reduced` broadcasts against x."""
    return reduced.reshape(reduced_shape(x_shape, axes, True))


def reduced_shape(shape: Shape, axes: Shape, keepdims: bool) -> list[int]:
    return [
        1 if axis in axes else n for axis, n in enumerate(shape) if keepdims or axis not in axes
    ]


@primitive
def sum(x: Array, axes: Shape, keepdims: bool) -> Array:
    return row_major(_sum(x, axes, x.dtype, keepdims=keepdims))


@sum.gradient("x")
def sum_backward(grad: Array, x_shape: Shape, axes: Shape) -> Array:
    return expand(restore_axes(grad, x_shape, axes), x_shape)  # Each term gets the whole of it.


@primitive
def mean(x: Array, axes: Shape, keepdims: bool) -> Array:
    return sum(x, axes, keepdims) / math.prod([x.shape[axis] for axis in axes])


@mean.gradient("x")
def mean_backward(grad: Array, x_shape: Shape, axes: Shape) -> Array:
    return sum_backward(grad / math.prod([x_shape[axis] for axis in axes]), x_shape, axes)


def sum_to(x: Array, shape: Shape) -> Array:
    """Undo broadcasting: sum x over every axis along which `shape` would be stretched to fit it."""
    if type(x) is np.ndarray and x.size <= SHORT_SUM and x.shape[1:] == shape:
        return _sum(x, 0)  # As for a small layer's bias, where the calls below would take longer.
    extra = x.ndim - len(shape)
    if extra < 0:  # x[key] = values allows values to have more leading axes of length 1.
        return np.reshape(sum_to(x, shape[-extra:]), shape)
    if x.shape[extra:] == shape:
        return sum(x, tuple(range(extra)), False)
    axes = tuple(axis for axis in range(x.ndim) if axis < extra or shape[axis - extra] == 1)
    return np.reshape(sum(x, axes, True), shape)


@primitive
def amax(x: Array, axes: Shape, keepdims: bool) -> Array:
    return row_major(_max(x, axes, keepdims=keepdims))


@primitive
def amin(x: Array, axes: Shape, keepdims: bool) -> Array:
    return row_major(_min(x, axes, keepdims=keepdims))


@amax.gradient("x")
@amin.gradient("x")
def extreme_backward(grad: Array, x: Array, axes: Shape, out: Array) -> Array:
    # Elements that tie for the extreme share its gradient equally.
    chosen = (x == restore_axes(out, x.shape, axes)) | np.isnan(x)
    ties = sum(np.astype(chosen, grad.dtype), axes, True)
    return mask(restore_axes(grad, x.shape, axes) / ties, chosen)


@primitive
def argmax(x: Array, axis: int | None, keepdims: bool) -> Array:
    return np.argmax(x, axis, keepdims=keepdims)  # type: ignore[call-overload]


@primitive
def argmin(x: Array, axis: int | None, keepdims: bool) -> Array:
    return np.argmin(x, axis, keepdims=keepdims)  # type: ignore[call-overload]


@primitive
def logsumexp(x: Array, axes: Shape, keepdims: bool) -> Array:
    # Taking out the largest element keeps exp from overflowing, unless that is infinite itself.
    top = amax(x, axes, True) if x.size else sum(x, axes, True)
    top = np.where(np.isfinite(top), top, 0)
    total = sum(np.exp(x - top), axes, keepdims)
    return np.log(total) + np.reshape(top, total.shape)


@logsumexp.gradient("x")
def logsumexp_backward(grad: Array, x: Array, axes: Shape, out: Array) -> Array:
    return restore_axes(grad, x.shape, axes) * np.exp(x - restore_axes(out, x.shape, axes))


@primitive
def euclidean_norm(x: Array, axes: Shape, keepdims: bool) -> Array:
    return np.sqrt(sum(x * x, axes, keepdims))


@euclidean_norm.gradient("x")
def euclidean_norm_backward(grad: Array, x: Array, axes: Shape, out: Array) -> Array:
    # At the origin there is no derivative; like PyTorch, we use 0.
    return x * restore_axes(mask(grad / (out + (out == 0)), out != 0), x.shape, axes)
