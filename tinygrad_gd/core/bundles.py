"""The gradient of a node that has several outputs."""

import numpy as np

from ..ops import Array


class Bundle(dict[int, Array]):
    """The gradients of several outputs, by position. The engine adds them up like one array."""

    shape, dtype = (), np.dtype(np.float64)

    def __add__(self, other: Bundle) -> Bundle:
        return Bundle(self | {i: self[i] + g if i in self else g for i, g in other.items()})
