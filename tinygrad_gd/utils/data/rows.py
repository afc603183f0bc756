"""Shuffling and gathering rows: in NumPy, or with the same results in machine code.

Machine code can swap one pair after another, and wait for rows from memory on every core.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...common.extras import Deferred
from ...functions.generator import fisher_yates
from ...ops import SLOT, Array, index

_CACHE_BYTES = 2**23  # A smaller table is in the cache already.
_LEAST_ROW_BYTES, _LEAST_ROWS = 256, 32
_native = Deferred(".utils.data.native", 6e-8)
_compiler = Deferred(".compiler.standalone", 6e-8)
_MOST_KERNELS = 16
_kernels: dict[object, Any] = {}


def shuffled(words: Array) -> NDArray[np.int64]:
    """Return `fisher_yates` of each row of a contiguous uint32 matrix."""
    native = _native.for_items(words.size)
    return native.shuffled(words) if native else np.array([fisher_yates(row) for row in words])


def taken(table: Array, rows: Array) -> Array:
    """Return some rows of a contiguous array."""
    if table.nbytes <= _CACHE_BYTES or table.nbytes < _LEAST_ROW_BYTES * len(table):
        return table.take(rows, 0)
    args = table, (SLOT,), rows
    form = table.dtype, table.shape, rows.dtype, rows.shape, rows.strides
    if kernel := _kernels.get(form):
        return kernel(args)
    batch = table.take(rows, 0)
    is_wanted = rows.size >= _LEAST_ROWS and form not in _kernels and len(_kernels) < _MOST_KERNELS
    if is_wanted and (compiler := _compiler.for_items(rows.size)):
        _kernels[form] = compiler.kernel_for(index, args, batch, None, False)
    return batch
