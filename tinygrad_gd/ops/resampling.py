"""Resampling along one axis, where each new element is a weighted sum of a few old ones."""

import math
from functools import cached_property

import numpy as np

from .primitives import Array, primitive

_CACHED = 2**17  # So many elements are resampled at a time, and their terms stay in the cache.


class Stencil:
    """A sparse matrix that never changes: new[rows[i]] receives weights[i] · old[columns[i]]."""

    def __init__(
        self, shape: tuple[int, int], rows: Array, columns: Array, weights: Array = 1.0
    ) -> None:
        entries = np.broadcast_arrays(rows, columns, weights)
        self.shape = shape
        self.rows, self.columns, self.weights = (part[entries[2] != 0] for part in entries)

    @cached_property
    def transposed(self) -> Stencil:
        return Stencil(self.shape[::-1], self.columns, self.rows, self.weights)

    @cached_property
    def table(self) -> tuple[Array, Array]:
        """Return columns and weights of shape (terms, rows). The weights are None if all are 1."""
        if not self.rows.size:
            return np.zeros((0, self.shape[0]), np.int64), np.zeros((0, self.shape[0]))
        counts = np.bincount(self.rows, minlength=self.shape[0])
        term, last = np.arange(counts.max())[:, None], counts - 1
        entries = np.argsort(self.rows)[counts.cumsum() - counts + np.minimum(term, last)]
        # A short row shares out its last term. A weight of 0 would turn an infinity into NaN.
        copies = np.where(term >= last, len(term) - last, 1)
        weights = self.weights[entries] / copies * (counts > 0)
        return self.columns[entries], None if len(term) == 1 and (weights == 1).all() else weights

    def __repr__(self) -> str:
        return f"<stencil from {self.shape[1]} to {self.shape[0]} elements>"


@primitive
def resample(x: Array, stencil: Stencil, axis: int) -> Array:
    columns, weights = stencil.table
    if weights is None:
        return np.take(x, columns[0], axis, mode="clip")  # The default mode checks every index.
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    lines = x.reshape(math.prod(before), x.shape[axis], math.prod(after))
    result = np.empty((len(lines), stencil.shape[0], lines.shape[2]), x.dtype)
    weights = weights.astype(x.dtype)[..., None]
    step = 1 + _CACHED // (1 + math.prod(result.shape[1:]))
    if step > 1:  # NumPy is slow to broadcast along a short axis.
        weights = weights.repeat(lines.shape[2], 2)
    for start in range(0, len(lines), step):
        _weighted_sum(lines[start : start + step], columns, weights, result[start : start + step])
    return result.reshape(*before, stencil.shape[0], *after)


def _weighted_sum(lines: Array, columns: Array, weights: Array, out: Array) -> None:
    if not 0 < len(columns) <= 4:
        np.add.reduce(lines.take(columns, 1, mode="clip") * weights, 1, out=out)
        return
    np.multiply(lines.take(columns[0], 1, mode="clip"), weights[0], out)
    # NumPy is slow to reduce so short an axis.
    for places, weight in zip(columns[1:], weights[1:]):
        term = lines.take(places, 1, mode="clip")
        out += np.multiply(term, weight, term)


@resample.gradient("x")
def resample_backward(grad: Array, stencil: Stencil, axis: int) -> Array:
    return resample(grad, stencil.transposed, axis)
