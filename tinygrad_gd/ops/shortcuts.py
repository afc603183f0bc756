"""Better ways to run some primitives on real arrays. No mathematics is in here: skip it.

A shortcut returns None where it does not apply, and then the primitive's own function runs.
"""

import functools
import math

import numpy as np

from .distances import MOST_DIFFERENCES, distances
from .elementary import clamp, remainder
from .linalg import matmul
from .movement import along, expand, row_major
from .pointwise import mask, relu
from .pooling import max_pool
from .primitives import Array, ArrayFunction, Shape
from .reductions import SHORT_SUM, amax, reduced_shape, sum
from .resampling import resample
from .scans import argsort, argtop, cumsum
from .sliding import window_positions

__all__: list[str] = []

_sum: ArrayFunction = np.add.reduce
_MOST_PASSES = 5

# glibc hands freed memory back to the system, so each step would fault its arrays in again, page by
# page: a third of a small CNN's time. But after it has freed one large block (32 MB at most), it
# keeps up to twice that much. This block is never touched, so it costs nothing.
np.empty(31 * 2**20, np.uint8)


def _as_blocks(x: Array, axes: Shape) -> Array:
    """Return a large contiguous x as (before, kept, after), if the kept axes are neighbours."""
    if not isinstance(x, np.ndarray) or x.dtype.kind != "f" or not x.flags.c_contiguous:
        return None
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    if not axes or not kept or kept[-1] - kept[0] >= len(kept):
        return None
    return x.reshape(math.prod(x.shape[: kept[0]]), -1, math.prod(x.shape[kept[-1] + 1 :]))


@sum.shortcut(above=SHORT_SUM)
def accurate_sum(x: Array, axes: Shape, keepdims: bool) -> Array:
    # NumPy sums pairwise only along the axis that is contiguous in memory. Along any other, a
    # float32 total loses a digit for each tenfold more terms, and stops growing at 2²⁴.
    if x.size > 4096 and (blocks := _as_blocks(x, axes)) is not None:
        # np.add.reduce starts its loop afresh for each row, which costs more than a short row.
        if blocks.shape[2] == 1 < len(blocks):
            rows = blocks[..., 0]
        else:
            rows = _sum(blocks, 2) if blocks.shape[2] > 1024 else np.einsum("ijk->ij", blocks)
        return _sum_of_rows(rows).reshape(reduced_shape(x.shape, axes, keepdims))
    if x.dtype == np.float32:
        is_pairwise = x.flags.c_contiguous and axes == tuple(range(x.ndim - len(axes), x.ndim))
        if not is_pairwise and math.prod(x.shape[axis] for axis in axes) > SHORT_SUM:
            return row_major(np.astype(_sum(x, axes, np.float64, keepdims=keepdims), np.float32))
    return None


def _sum_of_rows(rows: Array) -> Array:
    """Add up a few rows at a time, then those totals, so that no sum is long."""
    if len(rows) <= SHORT_SUM:
        return rows[0] if len(rows) == 1 else np.ones(len(rows), rows.dtype) @ rows
    whole, ones = len(rows) // 64 * 64, np.ones(64, rows.dtype)
    total = _sum_of_rows((ones @ rows[:whole].reshape(64, -1)).reshape(-1, rows.shape[1]))
    return total if whole == len(rows) else total + _sum_of_rows(rows[whole:])


@amax.shortcut(above=4096)
def maximum_of_short_rows(x: Array, axes: Shape, keepdims: bool) -> Array:
    if (blocks := _as_blocks(x, axes)) is not None and 1 < blocks.shape[2] <= 48:
        columns = blocks.transpose(0, 2, 1).copy()  # A few long loops, instead of many short ones.
        return np.maximum.reduce(columns, (0, 1)).reshape(reduced_shape(x.shape, axes, keepdims))
    return None


@max_pool.shortcut()
def max_pool_by_axes(x: Array, countdown: Array, stride: Shape, dilation: Shape) -> Array:
    """A window's maximum is the maximum of its rows' maxima, so no window need be copied out."""
    kernel, lead = countdown.shape, x.ndim - countdown.ndim
    if not 1 < max(kernel) <= 8:
        return None
    counts = window_positions(x.shape[lead:], kernel, stride, dilation)
    for axis, (count, k, s, d) in enumerate(zip(counts, kernel, stride, dilation), lead):
        places = (slice(i * d, i * d + count * s, s) for i in range(k))
        x = functools.reduce(np.maximum, [x[along(axis, place)] for place in places])
    return row_major(x)


@expand.shortcut()
def expand_without_checks(x: Array, shape: Shape) -> Array:
    """np.broadcast_to takes ten times as long to make the same view of one number."""
    if x.size != 1 or len(shape) < x.ndim or min(shape, default=0) < 0:
        return None
    view = np.ndarray(shape, x.dtype, np.asarray(x), 0, (0,) * len(shape))
    view.flags.writeable = False
    return view


@mask.shortcut(above=1024)
def mask_without_branches(x: Array, keep: Array) -> Array:
    """np.where mispredicts half of a ReLU's branches. Multiply the bit patterns by 0 or 1."""
    return (x.view(f"i{x.itemsize}") * keep).view(x.dtype)


@clamp.shortcut(above=4096)
def clamp_by_clipping(x: Array, low: Array, high: Array) -> Array:
    """Unlike np.maximum, clip has a vector loop for a constant bound."""
    if x.dtype.kind == "f":
        return x.clip(-np.inf if low is None else low, np.inf if high is None else high)
    return None


@relu.shortcut(above=4096)
def relu_by_clipping(x: Array) -> Array:
    return clamp_by_clipping(x, 0, None)


@matmul.shortcut()
def product_of_small_matrices(a: Array, b: Array) -> Array:
    """BLAS's kernels for those are twice as fast when the second is not transposed."""
    is_transposed = b.ndim > 2 and b.strides[-1] > b.strides[-2] > 0
    if is_transposed and min(a.shape[-2:]) > 1 and b.shape[-1] * b.shape[-2] <= 4096 < b.size:
        return a @ np.ascontiguousarray(b)
    return None


@resample.shortcut(above=4096)
def resample_by_dense_matrix(x: Array, sources: Array, weights: Array, *rest: Array) -> Array:
    """Along a short axis, BLAS multiplies by all the zeros sooner than NumPy can skip them."""
    axis = rest[-1]
    n, after = x.shape[axis], math.prod(x.shape[axis + 1 :])
    is_short = n <= 64 * len(sources) * (4 if after == 1 else 1)
    is_reused = sources.size >= 2 * n and x.size >= 4 * n * sources.shape[1]
    if weights is None or not (is_short and is_reused):
        return None
    if not np.isfinite(_sum(x, None)):  # Zero times infinity would spread NaN along the axis.
        return None
    matrix = np.zeros((sources.shape[1], n), x.dtype)
    np.add.at(matrix, (np.arange(len(matrix)), sources), weights)
    result = x.reshape(-1, n) @ matrix.T if after == 1 else matrix @ x.reshape(-1, n, after)
    return result.reshape(*x.shape[:axis], len(matrix), *x.shape[axis + 1 :])


@distances.shortcut()
def distances_by_one_product(a: Array, b: Array, p: float) -> Array:
    """|a − b|² = |a|² + |b|² − 2 a·b. In float64 that loses no float32 digit, unless a ≈ b."""
    if p != 2 or a.dtype != np.float32 or a.shape[-1] < 4:
        return None
    left, right = np.astype(a, np.float64), np.astype(b, np.float64)
    left_sizes, right_sizes = np.vecdot(left, left), np.vecdot(right, right)
    result = np.empty((*a.shape[:-1], b.shape[-2]), a.dtype)
    step = max(1, MOST_DIFFERENCES // right_sizes.size)
    for start in range(0, a.shape[-2], step):
        rows = slice(start, start + step)
        part, both = left[..., rows, :], left_sizes[..., rows, None] + right_sizes[..., None, :]
        squares = both - 2 * (part @ right.mT)
        *stack, i, j = unsure = np.nonzero(~(squares > 1e-5 * both))  # Or not finite.
        if len(i) * a.shape[-1] > 4 * MOST_DIFFERENCES:
            return None
        squares[unsure] = _sum(np.square(part[*stack, i] - right[*stack, j]), -1)
        result[..., rows, :] = np.sqrt(squares)
    return result


@cumsum.shortcut(above=4096)
def cumsum_by_slices(x: Array, axis: int) -> Array:
    """NumPy runs along the axis for one element at a time, even if that jumps through memory."""
    is_wide = x.size >= 2048 * x.shape[axis] and math.prod(x.shape[axis:][1:]) >= 16
    if not is_wide or x.dtype not in (np.float32, np.float64):
        return None
    result, slices = np.empty(x.shape, x.dtype), np.moveaxis(x, axis, 0)
    total = np.full(slices.shape[1:], -0.0)  # Unlike 0.0, it keeps the sign of a first zero.
    for term, place in zip(slices, np.moveaxis(result, axis, 0)):
        total += term
        place[...] = total
    return result


@argsort.shortcut(above=1024)
def argsort_of_packed_keys(x: Array, axis: int, descending: bool) -> Array:
    """NumPy's stable argsort has no vector loop. Sort int64s that hold a rank, and then a place."""
    if x.dtype != np.float32 or not 32 < x.shape[axis] < 2**31:
        return None
    bits = np.moveaxis(x, axis, -1).view(np.int32)
    # A float's bits are a sign and a size. Both zeros rank alike, and so do all NaNs, at the top.
    sizes, nan = bits & (2**31 - 1), np.float32(np.inf).view(np.int32) + 1
    ranks = sizes * ((bits >> 31) | 1)
    ranks[sizes >= nan] = nan
    keys = np.multiply(ranks, -(2**32) if descending else 2**32, dtype=np.int64, order="C")
    keys += np.arange(x.shape[axis])
    keys.sort()
    return row_major(np.moveaxis(keys & (2**32 - 1), -1, axis))


@argtop.shortcut(above=4096)
def argtop_one_by_one(x: Array, axis: int, k: int, largest: bool) -> Array:
    """A few passes of argmax, which has a vector loop, end sooner than one partition."""
    if x.dtype != np.float32 or not 0 < k <= min(_MOST_PASSES, x.shape[axis] // 16):
        return None
    lines = np.moveaxis(x, axis, -1)
    rest = np.multiply(lines, 1 if largest else -1, order="C").reshape(-1, lines.shape[-1])
    each, places = np.arange(len(rest)), []
    for _ in range(k):
        places.append(best := rest.argmax(1))
        if not np.isfinite(rest[each, best]).all():
            return None
        rest[each, best] = -np.inf
    return row_major(np.moveaxis(np.stack(places, -1).reshape(*lines.shape[:-1], k), -1, axis))


@remainder.shortcut(above=1024)
def remainder_in_double_precision(a: Array, b: Array, how: np.ufunc) -> Array:
    """C's fmod works bit by bit. For float32, a − q·b is exact in float64 while q has 29 bits."""
    if how is not np.remainder or np.result_type(a, b) != np.float32:
        return None
    wide, divisor = np.astype(a, np.float64), np.float64(np.float32(b))
    quotient = np.floor(wide / divisor)
    if not ((np.abs(quotient) < 2**28).all() and np.isfinite(divisor).all()):
        return None
    return np.copysign(np.astype(wide - quotient * divisor, np.float32), np.float32(b))
