"""Finding sums that only put pieces side by side, as in the gradient of `split` or of x[:, t].

Each piece's gradient is padded with zeros to the size of the whole, and then they are all added.
If no two overlap, each can be written straight into its place.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import ops
from ..tracing.program import Value


class Mosaic:
    """An array that is zero but for some parts, each at a key."""

    def __init__(self, shape: ops.Shape, part: Value, key: Any) -> None:
        self.pieces = [(part, key)]
        self.covered = np.zeros(shape, bool)
        self.covered[key] = True

    def absorb(self, other: Mosaic) -> bool:
        """Take on another's pieces, unless they overlap these."""
        if any(self.covered[key].any() for _, key in other.pieces):
            return False
        for _, key in other.pieces:
            self.covered[key] = True
        self.pieces += other.pieces
        return True


def find_mosaics(
    values: list[Value], uses: Counter[Value], generates: Callable[[Value], bool]
) -> dict[Value, Mosaic | None]:
    """Return the values that are mosaics. None marks one that has become part of a later one."""
    found: dict[Value, Mosaic | None] = {}
    for value in values:
        if value.op is ops.scatter_add and len(value.operands) == 1 and generates(value):
            found[value] = Mosaic(value.shape, value.args[0], value.args[2])
        elif value.op is np.add and all(uses[x] == 1 for x in value.operands):
            first, second = map(found.get, value.operands)
            if first and second and first.absorb(second):
                found |= dict.fromkeys(value.operands) | {value: first}
    return found
