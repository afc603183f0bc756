"""Collections of samples."""

import bisect
import itertools
import math
import warnings
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...core.tensor import constant_array, wrap
from ...functions import Generator, Tensor, as_tensor, randperm
from .frames import Names, names_of, split_frame
from .rows import taken

if TYPE_CHECKING:
    from pandas import DataFrame

__all__ = ["Dataset", "IterableDataset", "TensorDataset", "ConcatDataset", "Subset", "random_split"]


class Dataset[Sample]:
    """Anything with `__len__` and `__getitem__` serves as a data set; this base is optional."""

    def __getitem__(self, index: Any) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} needs __getitem__ and __len__ methods.")

    def __add__(self, other: Dataset[Sample]) -> ConcatDataset[Sample]:
        return ConcatDataset([self, other])


class IterableDataset[Sample](Dataset[Sample]):
    """The base of a data set that yields its samples, in an order of its own."""

    def __iter__(self) -> Iterator[Sample]:
        raise NotImplementedError(f"{type(self).__name__} needs an __iter__ method.")


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample i is row i of each tensor. Arrays and memory maps are used without a copy.

    >>> TensorDataset(np.eye(2, dtype=np.float32), [5, 7])[1]
    (tensor([0., 1.]), tensor(7))
    """

    classes: list[Hashable] | None = None  # The name of each label, if `from_frame` made them.
    _names: tuple[Names | None, ...] = ()  # Of each tensor that came from pandas.

    def __init__(self, *tensors: Any) -> None:
        _check_labels(tensors)
        self._names = tuple(names_of(x) if hasattr(type(x), "iloc") else None for x in tensors)
        self.tensors = tuple(map(as_tensor, tensors))
        shapes = [tuple(tensor.shape) for tensor in self.tensors]
        if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
            raise ValueError(
                f"Size mismatch between tensors: their shapes are {shapes}, but each needs one row "
                "per sample. Filter them together, or transpose one whose samples are columns."
            )

    @classmethod
    def from_frame(
        cls,
        frame: "DataFrame",  # noqa: UP037 (reading the signature must not need pandas)
        target: Hashable | Sequence[Hashable],
        *,
        classes: bool = False,
    ) -> Self:
        """Take the targets from the named column or columns, and the features from the others.

        Both have the default dtype, and a column for each of the frame's. With `classes`, the
        target is instead a vector of labels: places in the data set's list of `classes`.
        """
        arrays, names = split_frame(frame, target, classes)
        dataset = cls(*arrays)
        dataset._names = names
        if classes:
            dataset.classes = names[1].classes
        return dataset

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


def _check_labels(tables: Sequence[Any]) -> None:
    """Rows are matched by position, where pandas would match them by label."""
    indexes = [table.index for table in tables if hasattr(type(table), "iloc")]
    for first, other in itertools.combinations(indexes, 2):
        same_labels = (
            len(first) == len(other) and first.isin(other).all() and other.isin(first).all()
        )
        if same_labels and not first.equals(other):
            raise ValueError(
                "Two pandas objects have the same index labels in different orders, so it is "
                "unclear which rows belong together. Match them by label with y.loc[X.index], or "
                "by position with y.to_numpy()."
            )


class ConcatDataset[Sample](Dataset[Sample]):
    """Several data sets, end to end."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: int) -> Sample:
        index = range(len(self))[index]
        part = bisect.bisect_right(self.cumulative_sizes, index)
        start = self.cumulative_sizes[part - 1] if part else 0
        sample: Sample = self.datasets[part][index - start]
        return sample

    def __len__(self) -> int:
        return max(self.cumulative_sizes, default=0)


class Subset[Sample](Dataset[Sample]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[Sample], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> Sample:
        rows = [self.indices[i] for i in index] if isinstance(index, list) else self.indices[index]
        return self.dataset[rows]

    def __getitems__(self, indices: list[int]) -> list[Sample]:
        if type(self).__getitem__ is not Subset.__getitem__:
            return [self[index] for index in indices]
        return samples_of(self.dataset, [self.indices[index] for index in indices])

    def __len__(self) -> int:
        return len(self.indices)


def samples_of(dataset: Any, indices: list[Any]) -> list[Any]:
    """Ask for a whole batch at once, if the data set offers that."""
    batched = getattr(dataset, "__getitems__", None)
    return batched(indices) if batched else [dataset[index] for index in indices]


def random_split(
    dataset: Any, lengths: Sequence[Any], generator: Generator | None = None
) -> list[Subset[Any]]:
    """Deal the samples at random into parts, given their sizes or their fractions of the whole.

    >>> [len(part) for part in random_split(range(10), [0.75, 0.25])]
    [8, 2]
    """
    count, sizes = len(dataset), list(lengths)
    if math.isclose(sum(sizes), 1):
        sizes = [math.floor(count * fraction) for fraction in sizes]
        for turn in range(count - sum(sizes)):
            sizes[turn % len(sizes)] += 1
        if 0 in sizes:
            warnings.warn(f"The parts have {sizes} samples: one is empty.", stacklevel=2)
    if sum(sizes) != count or any(size < 0 or size % 1 for size in sizes):
        raise ValueError(
            f"Cannot split {count} samples into {list(lengths)}. Give counts whose sum is {count}, "
            "or fractions whose sum is 1."
        )
    order = randperm(count, generator=generator).tolist()
    bounds = itertools.accumulate(map(int, sizes), initial=0)
    return [Subset(dataset, order[start:stop]) for start, stop in itertools.pairwise(bounds)]


def checked_rows(samples: Any, count: int, owner: str) -> NDArray[np.int64]:
    """Return indices as row numbers from 0 to count − 1, which machine code may trust."""
    rows = np.asarray(samples)
    if rows.size and rows.dtype.kind not in "iu":
        raise IndexError(f"The {owner} needs row numbers, not {rows.dtype}. Try np.flatnonzero.")
    rows = rows.astype(np.int64, copy=False)
    low, high = rows.min(initial=0), rows.max(initial=-1)
    if low < -count or high >= count:
        row = high if high >= count else low
        raise IndexError(f"The {owner} names row {row}, but its data has {count} rows.")
    return rows % count if low < 0 else rows


class Table(NamedTuple):
    """A data set seen as rows of arrays, from which a batch is gathered in one operation."""

    tensors: tuple[Tensor, ...]
    subset: NDArray[np.int64] | None = None
    names: tuple[Names | None, ...] = ()

    def names_for(self, number: int) -> Names | None:
        """Return the labels of a tensor, unless it has none or no longer has their shape."""
        names = self.names[number] if len(self.names) == len(self.tensors) else None
        shape = (*self.tensors[number].shape, 1)[: max(self.tensors[number].ndim, 2)]
        return names if names and shape == (len(names.rows), len(names.columns)) else None

    def rows_of(self, samples: Any) -> NDArray[np.int64]:
        rows: NDArray[np.int64] = np.asarray(samples)
        return rows if self.subset is None else self.subset[rows]

    def gather(self, rows: NDArray[np.int64]) -> list[Tensor]:
        batch = []
        for tensor in self.tensors:
            # take() is the fastest, but it would first copy all of an array that is not contiguous.
            array = constant_array(tensor)
            if array is None or not array.flags.c_contiguous:
                batch.append(tensor[rows].contiguous())
            else:
                batch.append(wrap(taken(array, rows)))
        return batch


def as_table(dataset: Any) -> Table | None:
    """Return the arrays behind a data set, unless it has a `__getitem__` of its own."""
    getitem = getattr(type(dataset), "__getitem__", None)
    if getattr(type(dataset), "__getitems__", None) not in (None, Subset.__getitems__):
        return None
    if getitem is TensorDataset.__getitem__:
        return Table(dataset.tensors, None, getattr(dataset, "_names", ()))
    if getitem is Subset.__getitem__ and (whole := as_table(dataset.dataset)):
        samples = checked_rows(dataset.indices, len(dataset.dataset), "Subset")
        return whole._replace(subset=whole.rows_of(samples))
    return None
