"""Operations that collapse axes. `axes` is always a sorted tuple of non-negative integers."""

import math
from typing import Any

import numpy as np

from .movement import row_major
from .pointwise import mask
from .primitives import Array, Shape, primitive

SHORT_SUM = 256  # Up to so many float32 terms can be added one by one, and keep six digits.

# np.sum and its kin spend longer on their arguments than these spend on a small array.
_sum: Any = np.add.reduce
_max: Any = np.maximum.reduce
_min: Any = np.minimum.reduce


def restore_axes(reduced: Array, x_shape: Shape, axes: Shape) -> Array:
    """Put collapsed axes back with length 1, so that `reduced` broadcasts against x."""
    return reduced.reshape(_reduced_shape(x_shape, axes, True))


def _as_blocks(x: Array, axes: Shape) -> Array:
    """Return a large contiguous x as (before, kept, after), if the kept axes are neighbours."""
    if not isinstance(x, np.ndarray) or x.dtype.kind != "f" or not x.flags.c_contiguous:
        return None
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    if not axes or not kept or kept[-1] - kept[0] >= len(kept):
        return None
    return x.reshape(math.prod(x.shape[: kept[0]]), -1, math.prod(x.shape[kept[-1] + 1 :]))


def _reduced_shape(shape: Shape, axes: Shape, keepdims: bool) -> list[int]:
    return [
        1 if axis in axes else n for axis, n in enumerate(shape) if keepdims or axis not in axes
    ]


@primitive
def sum(x: Array, axes: Shape, keepdims: bool) -> Array:
    # NumPy sums pairwise only along the axis that is contiguous in memory. Along any other, a
    # float32 total loses a digit for each tenfold more terms, and stops growing at 2²⁴.
    if x.size > 4096 and (blocks := _as_blocks(x, axes)) is not None:
        # np.add.reduce starts its loop afresh for each row, which costs more than a short row.
        if blocks.shape[2] == 1 < len(blocks):
            rows = blocks[..., 0]
        else:
            rows = _sum(blocks, 2) if blocks.shape[2] > 1024 else np.einsum("ijk->ij", blocks)
        return _sum_of_rows(rows).reshape(_reduced_shape(x.shape, axes, keepdims))
    if x.size > SHORT_SUM and isinstance(x, np.ndarray) and x.dtype == np.float32:
        is_pairwise = x.flags.c_contiguous and axes == tuple(range(x.ndim - len(axes), x.ndim))
        if not is_pairwise and math.prod(x.shape[axis] for axis in axes) > SHORT_SUM:
            return row_major(np.astype(_sum(x, axes, np.float64, keepdims=keepdims), np.float32))
    return row_major(_sum(x, axes, x.dtype, keepdims=keepdims))


def _sum_of_rows(rows: Array) -> Array:
    """Add up a few rows at a time, then those totals, so that no sum is long."""
    if len(rows) <= SHORT_SUM:
        return rows[0] if len(rows) == 1 else np.ones(len(rows), rows.dtype) @ rows
    whole, ones = len(rows) // 64 * 64, np.ones(64, rows.dtype)
    totals = ones @ rows[:whole].reshape(-1, 64, rows.shape[1])
    return _sum_of_rows(totals) + ones[: len(rows) - whole] @ rows[whole:]


@sum.gradient("x")
def sum_backward(grad: Array, x_shape: Shape, axes: Shape) -> Array:
    if isinstance(grad, np.floating) and math.prod(x_shape) < 4096:
        return np.full(x_shape, grad)  # Quicker to make than a view, and to compute with.
    return np.broadcast_to(restore_axes(grad, x_shape, axes), x_shape)


@primitive
def mean(x: Array, axes: Shape, keepdims: bool) -> Array:
    return sum(x, axes, keepdims) / math.prod([x.shape[axis] for axis in axes])


@mean.gradient("x")
def mean_backward(grad: Array, x_shape: Shape, axes: Shape) -> Array:
    return sum_backward(grad / math.prod([x_shape[axis] for axis in axes]), x_shape, axes)


def sum_to(x: Array, shape: Shape) -> Array:
    """Undo broadcasting: sum x over every axis along which `shape` would be stretched to fit it."""
    extra = x.ndim - len(shape)
    if extra < 0:  # x[key] = values allows values to have more leading axes of length 1.
        return np.reshape(sum_to(x, shape[-extra:]), shape)
    if x.shape[extra:] == shape:
        return sum(x, tuple(range(extra)), False)
    axes = tuple(axis for axis in range(x.ndim) if axis < extra or shape[axis - extra] == 1)
    return np.reshape(sum(x, axes, True), shape)


@primitive
def amax(x: Array, axes: Shape, keepdims: bool) -> Array:
    if x.size > 4096 and (blocks := _as_blocks(x, axes)) is not None and 1 < blocks.shape[2] <= 48:
        columns = blocks.transpose(0, 2, 1).copy()  # A few long loops, instead of many short ones.
        return _max(columns, (0, 1)).reshape(_reduced_shape(x.shape, axes, keepdims))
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
    return np.argmax(x, axis, keepdims=keepdims)


@primitive
def argmin(x: Array, axis: int | None, keepdims: bool) -> Array:
    return np.argmin(x, axis, keepdims=keepdims)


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
