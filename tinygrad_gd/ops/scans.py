"""Operations that run along one axis: running totals, products and sorting."""

import numpy as np

from .movement import along, cat, row_major
from .primitives import Array, primitive


def reverse(x: Array, axis: int) -> Array:
    return x[along(axis, slice(None, None, -1))]


def shifted(x: Array, axis: int, steps: int, fill: Array) -> Array:
    """Move x some places later along an axis. The places left free are taken from `fill`."""
    n = x.shape[axis]
    parts = fill[along(axis, slice(steps))], x[along(axis, slice(max(n - steps, 0)))]
    return cat(axis, (0, min(steps, n), n), *parts)


@primitive
def cumsum(x: Array, axis: int) -> Array:
    wide = np.float64 if x.dtype == np.float32 else x.dtype  # A running float32 total would drift.
    totals = x.astype(wide, order="C")
    return np.add.accumulate(totals, axis=axis, dtype=wide, out=totals).astype(x.dtype, copy=False)


@cumsum.gradient("x")
def cumsum_backward(grad: Array, axis: int) -> Array:
    return reverse(cumsum(reverse(grad, axis), axis), axis)


@primitive
def cumprod(x: Array, axis: int) -> Array:
    return np.multiply.accumulate(row_major(x), axis, x.dtype)


@cumprod.gradient("x")
def cumprod_backward(grad: Array, x: Array, axis: int, out: Array) -> Array:
    # Element i gets out[i − 1] · s[i], where s[i] = grad[i] + x[i + 1] · s[i + 1]. Each round
    # doubles the number of terms in s. Nothing is divided by x, which may be 0.
    zeros, steps = np.zeros_like(grad), 1
    total, factor = reverse(grad, axis), shifted(reverse(x, axis), axis, 1, zeros)
    while steps < x.shape[axis]:
        total = total + factor * shifted(total, axis, steps, zeros)
        factor, steps = factor * shifted(factor, axis, steps, zeros), 2 * steps
    return shifted(out, axis, 1, zeros + 1) * reverse(total, axis)


@primitive
def prod(x: Array, axis: int) -> Array:
    return row_major(np.multiply.reduce(x, axis, x.dtype, keepdims=True))


@prod.gradient("x")
def prod_backward(grad: Array, x: Array, axis: int) -> Array:
    # The product of all the others: of those before, times that of those after.
    ones = np.ones_like(x)
    before, after = (cumprod(shifted(y, axis, 1, ones), axis) for y in (x, reverse(x, axis)))
    return grad * before * reverse(after, axis)


@primitive
def argsort(x: Array, axis: int, descending: bool) -> Array:
    """Equal elements keep their order, and NaN counts as the largest."""
    if not descending:
        return np.argsort(x, axis, stable=True)
    return x.shape[axis] - 1 - reverse(np.argsort(reverse(x, axis), axis, stable=True), axis)


@primitive
def argtop(x: Array, axis: int, k: int, largest: bool) -> Array:
    """Return where the k largest or smallest elements are, best first."""
    n = x.shape[axis]
    if n <= 32 or not k:
        return argsort(x, axis, largest)[along(axis, slice(k))].copy()
    best = np.argpartition(x, n - k if largest else k - 1, axis)
    best = np.sort(best[along(axis, slice(n - k, n) if largest else slice(k))], axis)
    return np.take_along_axis(best, argsort(np.take_along_axis(x, best, axis), axis, largest), axis)


@primitive
def pick_by_weight(weights: Array, darts: Array) -> Array:
    """Lay each row's weights end to end over [0, 1], and say which one each dart hits."""
    ends = np.add.accumulate(np.atleast_2d(weights), -1, np.float64)  # Or small ones are lost.
    rows = zip(ends / ends[:, -1:], np.atleast_2d(darts))
    return np.array([np.searchsorted(*row) for row in rows], np.int64).reshape(darts.shape)
