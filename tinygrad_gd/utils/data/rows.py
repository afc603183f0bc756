"""Shuffling and gathering rows: in NumPy, or with the same results in machine code.

Machine code can swap one pair after another, and ask memory for a row before it is needed.
"""

import numpy as np
from numpy.typing import NDArray

from ...common.extras import Deferred
from ...functions.generator import fisher_yates
from ...ops import Array

CACHE_BYTES = 2**23  # A smaller table is in the cache already.
_LEAST_ROW_BYTES, _LEAST_ROWS = 256, 32
_native = Deferred(".utils.data.native", 6e-8)


def shuffled(words: Array) -> NDArray[np.int64]:
    """Return `fisher_yates` of each row of a contiguous uint32 matrix."""
    native = _native.for_items(words.size)
    return native.shuffled(words) if native else np.array([fisher_yates(row) for row in words])


def taken(table: Array, rows: Array) -> Array:
    """Return some rows of a contiguous array that is larger than the cache."""
    if table.nbytes >= _LEAST_ROW_BYTES * len(table):
        plain = rows.dtype == np.int64 and rows.ndim == 1 and rows.flags.carray
        if plain and len(rows) >= _LEAST_ROWS and (native := _native.for_items(len(rows))):
            return native.taken(table, rows)
    return table.take(rows, 0)
