"""A tensor's memory as raw bytes, which is how `safetensors.torch` reads and writes files."""

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from ..core.tensor import Tensor, storage_of, values


class UntypedStorage:
    def __init__(self, memory: NDArray[np.generic]) -> None:
        self._memory = memory

    @staticmethod
    def from_file(filename: str, shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        """Map a file. Unless it is `shared`, writes stay in this process."""
        return UntypedStorage(np.memmap(filename, np.uint8, "r+" if shared else "c", 0, nbytes))

    def __getitem__(self, part: slice) -> NDArray[np.generic]:
        return np.array(self._memory[part])  # A copy outlives the file.

    def untyped(self) -> UntypedStorage:
        return self

    def data_ptr(self) -> int:
        return int(byte_bounds(self._memory)[0])

    def nbytes(self) -> int:
        start, end = byte_bounds(self._memory)
        return int(end - start)


def untyped_storage(input: Tensor) -> UntypedStorage:
    """Return the whole block of memory of which the tensor shows a part."""
    borrowed = storage_of(input).borrowed
    whole = values(input) if borrowed is None else borrowed
    while borrowed is None and isinstance(whole.base, np.ndarray):
        whole = whole.base
    return UntypedStorage(whole)


Tensor.untyped_storage = untyped_storage  # type: ignore[attr-defined]
