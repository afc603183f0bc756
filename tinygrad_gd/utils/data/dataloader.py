"""`DataLoader`: one epoch of batches for each iteration."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...functions import Generator, default_generator
from .collate import default_collate, default_convert
from .dataset import IterableDataset, Table, as_table, checked_rows, samples_of
from .rows import shuffled
from .sampler import ArraySampler, BatchSampler, RandomSampler, SequentialSampler
from .workers import Worker

__all__ = ["DataLoader"]


class DataLoader[Sample]:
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
        if isinstance(dataset, IterableDataset):
            if shuffle or sampler is not None or batch_sampler is not None:
                raise ValueError(
                    "An IterableDataset chooses its own order. Leave out shuffle, sampler and "
                    "batch_sampler, and shuffle in its __iter__."
                )
            sampler = dataset  # It yields samples where a sampler yields their indices.
        elif not len(dataset):
            raise ValueError(
                "The data set is empty: it has 0 rows. Check how it was read or filtered."
            )
        if shuffle and sampler is not None:
            raise ValueError("Pass sampler= or shuffle=True, not both: each chooses the order.")
        makes_batches = batch_size != 1 or shuffle or drop_last
        if batch_sampler is not None and (makes_batches or sampler is not None):
            raise ValueError("batch_sampler= replaces batch_size, shuffle, sampler and drop_last.")
        if batch_size is None and drop_last:
            raise ValueError("batch_size=None serves single samples. Leave out drop_last.")
        if num_workers < 0:
            raise ValueError(f"num_workers must be 0 or more, but got {num_workers}.")
        if not num_workers and (persistent_workers or prefetch_factor is not None):
            raise ValueError("persistent_workers= and prefetch_factor= need num_workers above 0.")
        if sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else None
        self.dataset, self.generator, self.num_workers = dataset, generator, num_workers
        self.sampler: Any = SequentialSampler(dataset) if sampler is None else sampler
        self.collate_fn: Callable[[Any], Any] = collate_fn or (
            default_collate if batch_size else default_convert
        )
        self.pin_memory, self.persistent_workers = pin_memory, persistent_workers
        self.worker_init_fn = worker_init_fn
        self._workers_seed: int | None = None
        self._workers: list[Worker] = []
        self.batch_sampler: Any = batch_sampler
        if batch_sampler is None and batch_size is not None:
            self.batch_sampler = BatchSampler(self.sampler, batch_size, drop_last)

    # These are read-only, since assigning to them would not change the batches.

    @property
    def batch_size(self) -> Any:
        return getattr(self.batch_sampler, "batch_size", None)

    @property
    def drop_last(self) -> bool:
        return getattr(self.batch_sampler, "drop_last", False)

    def __len__(self) -> int:
        return len(self.sampler if self.batch_sampler is None else self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        self._begin_epoch()
        table = self.table()
        if table is None and self.num_workers:
            return self._from_workers()
        if table is None:
            return self._batches(self.dataset, iter(self._keys(self.dataset)))
        if self.is_regular():
            return map(table.gather, self._slices(table))
        return map(table.gather, map(table.rows_of, self.batch_sampler))

    def _keys(self, data: Any) -> Iterable[Any]:
        """Return what names each batch. For an `IterableDataset`, that is its samples."""
        if not isinstance(data, IterableDataset) or data is self.dataset:
            return self.sampler if self.batch_sampler is None else self.batch_sampler  # type: ignore[no-any-return]
        return BatchSampler(data, self.batch_size, self.drop_last) if self.batch_size else data

    def _batches(self, data: Any, keys: Iterable[Any]) -> Iterator[Any]:
        if not isinstance(data, IterableDataset):
            single = self.batch_sampler is None
            keys = (data[key] if single else samples_of(data, key) for key in keys)
        return map(self.collate_fn, keys)

    def _from_workers(self) -> Iterator[Any]:
        # One worker reads a stream: each sample comes once, whether or not it shares them out.
        is_stream = isinstance(self.dataset, IterableDataset)
        count, seed = 1 if is_stream else self.num_workers, self._workers_seed or 0
        if not (self.persistent_workers and self._workers):
            self._workers = [
                Worker(number, count, seed, self.dataset, self.worker_init_fn)
                for number in range(count)
            ]
        if is_stream:
            return self._streamed(self._workers[0])
        keys = iter(self._keys(self.dataset))
        first = list(itertools.islice(keys, 1))  # The workers' sampler shuffles at once.
        return map(self._load, itertools.cycle(self._workers), itertools.chain(first, keys))

    def _load(self, worker: Worker, key: Any) -> Any:
        with worker.working():
            return next(self._batches(worker.info.dataset, [key]))

    def _streamed(self, worker: Worker) -> Iterator[Any]:
        with worker.working():
            batches = self._batches(worker.info.dataset, self._keys(worker.info.dataset))
        while True:
            with worker.working():
                following = list(itertools.islice(batches, 1))
            if not following:
                return
            yield following[0]

    def _begin_epoch(self, times: int = 1) -> None:
        """PyTorch draws a seed for its workers, even if there are none. Persistent ones keep it."""
        if not self.persistent_workers or self._workers_seed is None:
            stream = self.generator or default_generator
            words = stream.words(2 if self.persistent_workers else 2 * times)
            self._workers_seed = (int(words[-2]) << 32 | int(words[-1])) % 2**63

    def table(self) -> Table | None:
        """Return the arrays from which batches can be gathered directly, if there are any."""
        stacks = self.collate_fn is default_collate and self.batch_sampler is not None
        initialises = self.num_workers and self.worker_init_fn
        return as_table(self.dataset) if stacks and not initialises else None

    def is_regular(self) -> bool:
        """Say whether an epoch is an order that is known in advance, cut into equal parts."""
        return (
            type(self.batch_sampler) is BatchSampler
            and self.batch_sampler.sampler is self.sampler
            and getattr(type(self.sampler), "__iter__", None) is ArraySampler.__iter__
            and not self.sampler.is_endless
        )

    def generators(self) -> set[Generator]:
        """Return the random streams that an epoch may draw from."""
        owners = self, self.sampler, getattr(self.batch_sampler, "sampler", self.batch_sampler)
        found = (getattr(owner, "generator", None) for owner in owners)
        return {default_generator, *(x for x in found if isinstance(x, Generator))}

    def _slices(self, table: Table) -> Iterator[NDArray[np.int64]]:
        order, size = table.rows_of(self.sampler.order()), self.batch_size
        for start in range(0, len(self) * size, size):
            yield order[start : start + size]
        self.sampler.end_epoch()

    def orders(self, epochs: int) -> NDArray[np.int64]:
        """Return the orders that the next epochs of a regular loader would take, one to a row."""
        sampler, count = self.sampler, len(self.dataset)
        # The two usual kinds of epoch can be so short that they are laid out many at a time.
        if type(sampler) is SequentialSampler and len(sampler) == count:
            self._begin_epoch(epochs)
            return np.tile(np.arange(count), (epochs, 1))
        shuffles = type(sampler) is RandomSampler and not sampler.replacement
        plain = (
            shuffles and self.generator is sampler.generator is None and not self.persistent_workers
        )
        if plain and len(sampler) == len(sampler.data_source) == count:
            words = np.empty((epochs, count - 1), np.uint32)
            # Each epoch draws two words for the workers, then two for the sampler's seed.
            for row, seed in zip(words, default_generator.words(4 * epochs)[3::4].tolist()):
                row[:] = sampler.private.manual_seed(seed).words(count - 1)
            return shuffled(words)
        orders = []
        for _ in range(epochs):
            self._begin_epoch()
            orders.append(sampler.order())
            sampler.end_epoch()
        return checked_rows(orders if epochs > 1 else orders[0][None], count, "sampler")
