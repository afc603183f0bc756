"""How a recurrent layer goes through packed sequences, whose batch shrinks as they end.

Each size of batch would be a node of the graph, and would need kernels of its own. So the sizes are
rounded up to a few widths, and in the rows that this adds the state stands still.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ..core.tensor import wrap
from ..functions import Tensor

_SHRINKING = 3  # From one width to the next. So at most two rows in three are idle.


class Rows:
    """Time step t has `sizes[t]` rows of data, and is run with `widths[t]`."""

    def __init__(self, sizes: list[int], widths: list[int] | None = None) -> None:
        widths = widths or sizes
        self._shapes = [(len(list(run)), width) for width, run in itertools.groupby(widths)]
        self._is_padded = widths != sizes
        self._masks: Sequence[Tensor | None] = [None] * len(self._shapes)
        if self._is_padded:
            active = np.concatenate([np.arange(width) < n for n, width in zip(sizes, widths)])
            self._masks = self._cut(wrap(active[:, None]))
            self._places = wrap(np.flatnonzero(active))
            self._sources = wrap(np.cumsum(active) - 1)  # An idle row repeats the one before.

    @classmethod
    def rounded_up(cls, sizes: list[int]) -> Rows:
        widths, width = [], sizes[0]
        for size in sizes:
            while 0 < size <= width // _SHRINKING:
                width //= _SHRINKING
            widths.append(width)
        return cls(sizes, widths)

    def padded(self, data: Tensor) -> Tensor:
        return data[self._sources] if self._is_padded else data

    def unpadded(self, data: Tensor) -> Tensor:
        return data[self._places] if self._is_padded else data

    def blocks(self, data: Tensor) -> list[tuple[Tensor, Tensor | None]]:
        """Cut padded data into stretches (steps, width, features), each with its active rows."""
        return list(zip(self._cut(data), self._masks))

    def _cut(self, data: Tensor) -> list[Tensor]:
        parts = data.split(list(map(math.prod, self._shapes))) if self._shapes[1:] else [data]
        return [part.unflatten(0, shape) for part, shape in zip(parts, self._shapes)]
