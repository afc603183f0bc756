"""Collections of samples."""

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ...tensors import Tensor, as_tensor
from ...tensors.tensor import wrap

__all__ = ["Dataset", "TensorDataset", "Subset"]

Sample = TypeVar("Sample", covariant=True)


class Dataset(Generic[Sample]):
    """Anything with `__len__` and `__getitem__` serves as a data set; this base is optional."""

    def __getitem__(self, index: Any) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} needs __getitem__ and __len__ methods.")


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample i is row i of each tensor. Arrays and memory maps are used without a copy.

    >>> TensorDataset(np.eye(2, dtype=np.float32), [5, 7])[1]
    (tensor([0., 1.]), tensor(7))
    """

    def __init__(self, *tensors: Any) -> None:
        self.tensors = tuple(map(as_tensor, tensors))
        shapes = [tuple(tensor.shape) for tensor in self.tensors]
        if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
            raise ValueError(
                f"Size mismatch between tensors: their shapes are {shapes}, but each needs one row "
                "per sample. Filter them together, or transpose one whose samples are columns."
            )

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[Sample]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[Sample], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> Sample:
        rows = [self.indices[i] for i in index] if isinstance(index, list) else self.indices[index]
        return self.dataset[rows]

    def __len__(self) -> int:
        return len(self.indices)


class Table(NamedTuple):
    """A data set seen as rows of arrays, from which a batch is gathered in one operation."""

    tensors: tuple[Tensor, ...]
    subset: NDArray[np.int64] | None = None

    def rows_of(self, samples: Any) -> NDArray[np.int64]:
        rows: NDArray[np.int64] = np.asarray(samples)
        return rows if self.subset is None else self.subset[rows]

    def gather(self, rows: NDArray[np.int64]) -> list[Tensor]:
        # take() is the fastest way, but it would first copy all of an array that is not contiguous.
        return [
            wrap(tensor._array.take(rows, 0))
            if tensor._node is None and tensor._array.flags.c_contiguous
            else tensor[rows].contiguous()
            for tensor in self.tensors
        ]


def as_table(dataset: Any) -> Table | None:
    """Return the arrays behind a data set, unless it has a `__getitem__` of its own."""
    getitem = getattr(type(dataset), "__getitem__", None)
    if getitem is TensorDataset.__getitem__:
        return Table(dataset.tensors)
    if getitem is Subset.__getitem__ and (whole := as_table(dataset.dataset)):
        samples, count = np.array(dataset.indices, np.int64), len(dataset.dataset)
        if (outside := samples[(samples < -count) | (samples >= count)]).size:
            raise IndexError(f"The Subset names row {outside[0]}, but its data has {count} rows.")
        return Table(whole.tensors, whole.rows_of(samples % max(count, 1)))
    return None
