"""A sparse matrix that resamples one axis, and the tables in which `ops.resample` takes it."""

from functools import cached_property

import numpy as np

from ... import ops
from ...core.tensor import apply, wrap
from ...functions import Tensor
from ...ops import Array


class Stencil:
    """It never changes: new[rows[i]] receives weights[i] · old[columns[i]]."""

    def __init__(
        self, shape: tuple[int, int], rows: Array, columns: Array, weights: Array = 1.0
    ) -> None:
        entries = np.broadcast_arrays(rows, columns, weights)
        self.shape = shape
        self.rows, self.columns, self.weights = (part[entries[2] != 0] for part in entries)

    def resample(self, x: Tensor, axis: int) -> Tensor:
        return apply(ops.resample, x, *self._tables, axis)

    @cached_property
    def _tables(self) -> list[Tensor | None]:
        forth = _table(self.shape[0], self.rows, self.columns, self.weights)
        back = _table(self.shape[1], self.columns, self.rows, self.weights)
        return [None if table is None else wrap(table) for table in (*forth, *back)]


def _table(length: int, rows: Array, columns: Array, weights: Array) -> tuple[Array, Array]:
    """Return columns and weights of shape (terms, length). The weights are None if all are 1."""
    if not rows.size:
        return np.zeros((0, length), np.int64), np.zeros((0, length))
    counts = np.bincount(rows, minlength=length)
    term, last = np.arange(counts.max())[:, None], counts - 1
    entries = np.argsort(rows)[counts.cumsum() - counts + np.minimum(term, last)]
    # A short row shares out its last term. A weight of 0 would turn an infinity into NaN.
    copies = np.where(term >= last, len(term) - last, 1)
    weights = weights[entries] / copies * (counts > 0)
    return columns[entries], None if len(term) == 1 and (weights == 1).all() else weights
