"""A block of memory, which several tensors may show."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ..ops import Array


class Storage:
    """Counts the in-place writes to one block of memory. All its views share this counter."""

    version = 0
    exported = False  # Set once this memory is shared with an array that the user holds.
    borrowed: Array = None  # That array, if the memory came from it.
    # A weak reference to the node of an in-place op, whose rule reads its result in this memory.
    reader: Callable[[], Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, ()  # A pickle has memory of its own.

    def copy_view(self, view: Array, memo: dict[int, Any]) -> tuple[Array, Storage]:
        """Return the same view of a copy of this memory, which `memo` keeps for other views."""
        whole = view if self.borrowed is None else self.borrowed
        while self.borrowed is None and isinstance(inner := _base_of(whole), np.ndarray):
            whole = inner
        start, end = byte_bounds(whole)
        if id(self) not in memo:
            memo[id(self)] = np.empty(end - start, np.uint8), Storage(), self
            _same_place(whole, memo[id(self)][0], start, True)[...] = whole
        memory, storage, _ = memo[id(self)]
        is_stretched = any(n > 1 and not step for n, step in zip(view.shape, view.strides))
        return _same_place(view, memory, start, not is_stretched), storage


def _base_of(array: Array) -> Any:
    base = array.base  # as_strided puts a stand-in between a view and its base.
    return base if isinstance(base, np.ndarray) else getattr(base, "base", None)


def _same_place(view: Array, memory: Array, start: int, writable: bool) -> Array:
    if not view.size:
        return view.copy()
    twin = np.ndarray(view.shape, view.dtype, memory, view.ctypes.data - start, view.strides)
    twin.flags.writeable = writable
    return twin
