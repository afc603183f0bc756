"""`DataLoader`: one epoch of batches for each iteration."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic

import numpy as np
from numpy.typing import NDArray

from ...tensors import Generator, default_generator
from ...tensors.generator import fisher_yates
from .collate import default_collate
from .datasets import Sample, Table, as_table
from .samplers import BatchSampler, RandomSampler, SequentialSampler

__all__ = ["DataLoader"]


class DataLoader(Generic[Sample]):
    """Serve a data set in batches, each row once an epoch. The last batch may be short.

    A batch size of `len(dataset)` gives batch descent, 1 gives stochastic descent, and anything
    between gives mini-batch descent. Loading happens in this thread, whatever `num_workers` is.

    >>> from tinygrad_gd.utils.data import TensorDataset
    >>> list(DataLoader(TensorDataset(np.arange(3)), batch_size=2))
    [[tensor([0, 1])], [tensor([2])]]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[int] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Any = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        if not len(dataset):
            raise ValueError(
                "The data set is empty: it has 0 rows. Check how it was read or filtered."
            )
        if shuffle and sampler is not None:
            raise ValueError("Pass sampler= or shuffle=True, not both: each chooses the order.")
        if batch_sampler is not None and (batch_size != 1 or shuffle or sampler or drop_last):
            raise ValueError("batch_sampler= replaces batch_size, shuffle, sampler and drop_last.")
        if batch_size is None:
            raise NotImplementedError(
                "batch_size=None is not implemented. Iterate over the data set."
            )
        if sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else None
        self.dataset, self.generator, self.num_workers = dataset, generator, num_workers
        self.sampler: Any = SequentialSampler(dataset) if sampler is None else sampler
        self.collate_fn = collate_fn or default_collate
        self.batch_sampler: Any = batch_sampler
        if batch_sampler is None:
            self.batch_sampler = BatchSampler(self.sampler, batch_size, drop_last)

    # These are read-only, since assigning to them would not change the batches.

    @property
    def batch_size(self) -> Any:
        return getattr(self.batch_sampler, "batch_size", None)

    @property
    def drop_last(self) -> bool:
        return getattr(self.batch_sampler, "drop_last", False)

    def __len__(self) -> int:
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        self._begin_epoch()
        table = self.table()
        if table is None:
            data = self.dataset
            return (self.collate_fn([data[i] for i in batch]) for batch in self.batch_sampler)
        batches = self._slices() if self.is_regular() else self.batch_sampler
        return (table.gather(table.rows_of(batch)) for batch in batches)

    def _begin_epoch(self) -> None:
        (self.generator or default_generator).words(2)  # PyTorch draws a seed for its workers.

    def table(self) -> Table | None:
        """Return the arrays from which batches can be gathered directly, if there are any."""
        return as_table(self.dataset) if self.collate_fn is default_collate else None

    def is_regular(self) -> bool:
        """Say whether an epoch is all the samples, in order or shuffled, cut into equal parts."""
        sampler = self.sampler
        if (
            type(self.batch_sampler) is not BatchSampler
            or self.batch_sampler.sampler is not sampler
        ):
            return False
        shuffles = type(sampler) is RandomSampler and not sampler.replacement
        plain = shuffles or type(sampler) is SequentialSampler
        return plain and len(sampler) == len(sampler.data_source) == len(self.dataset)

    def _slices(self) -> Iterator[NDArray[np.int64]]:
        count, size = len(self.dataset), self.batch_size
        shuffles = isinstance(self.sampler, RandomSampler)
        order = self.sampler.stream().permutation(count) if shuffles else np.arange(count)
        for start in range(0, len(self) * size, size):
            yield order[start : start + size]
        if shuffles:
            self.sampler.end_epoch()

    def orders(
        self, epochs: int, shuffle_rows: Callable[[Any], Any] | None = None
    ) -> NDArray[np.int64]:
        """Return the orders that the next epochs of a regular loader would take, one to a row.

        `shuffle_rows` may stand in for `fisher_yates`, doing every row in one call.
        """
        count, shuffles = len(self.dataset), isinstance(self.sampler, RandomSampler)
        words = np.empty((epochs, count - 1 if shuffles else 0), np.uint32)
        for row in words:
            self._begin_epoch()
            if shuffles:
                row[:] = self.sampler.stream().words(count - 1)
                self.sampler.end_epoch()
        if not shuffles:
            return np.tile(np.arange(count), (epochs, 1))
        return np.asarray(shuffle_rows(words) if shuffle_rows else list(map(fisher_yates, words)))
