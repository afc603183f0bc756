"""Resampling along one axis, where each new element is a weighted sum of a few old ones."""

import operator
from functools import cached_property, reduce
from typing import Any

import numpy as np

from .primitives import Array, primitive


class Stencil:
    """A sparse matrix that never changes: new[rows[i]] receives weights[i] · old[columns[i]]."""

    def __init__(self, shape: tuple[int, int], rows: Any, columns: Any, weights: Any = 1.0) -> None:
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
    weights = weights.astype(x.dtype).reshape(weights.shape + (1,) * (x.ndim - axis - 1))
    if not 0 < len(columns) <= 4:
        return np.add.reduce(np.take(x, columns, axis, mode="clip") * weights, axis)
    terms = (np.take(x, c, axis, mode="clip") * w for c, w in zip(columns, weights))
    return reduce(operator.iadd, terms)  # NumPy is slow to reduce so short an axis.


@resample.gradient("x")
def resample_backward(grad: Array, stencil: Stencil, axis: int) -> Array:
    return resample(grad, stencil.transposed, axis)
