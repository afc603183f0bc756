"""Binary search."""

from typing import Literal

import numpy as np

from .primitives import Array, primitive


@primitive
def search_rows(rows: Array, wanted: Array, side: Literal["left", "right"]) -> Array:
    """Say where in each sorted row of a matrix the numbers of the same row of `wanted` belong."""
    places = [np.searchsorted(row, numbers, side) for row, numbers in zip(rows, wanted)]
    return np.array(places, np.int64).reshape(wanted.shape)
