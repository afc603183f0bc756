"""Whether a replay may write into some arrays. Machine code would not stop to ask."""

from collections.abc import Sequence

from numpy.lib.array_utils import byte_bounds

from ...ops import Array


def can_write(written: Sequence[Array], others: Sequence[Array]) -> bool:
    """Say whether each array to be written is writable, and overlaps no other array at all."""
    if not all(array.flags.writeable for array in written):
        return False
    marked = [(array, True) for array in written] + [(array, False) for array in others]
    spans = sorted((*byte_bounds(array), is_written) for array, is_written in marked if array.size)
    end_of_any = end_of_written = 0
    for start, end, is_written in spans:
        if start < (end_of_any if is_written else end_of_written):
            return False
        end_of_any = max(end_of_any, end)
        end_of_written = end if is_written else end_of_written
    return True
