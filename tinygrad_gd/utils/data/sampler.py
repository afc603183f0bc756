"""The order in which samples are visited."""

import functools
import itertools
import numbers
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...functions import Generator, as_tensor, default_generator, float64, multinomial
from .rows import shuffled

__all__ = [
    "Sampler", "SequentialSampler", "RandomSampler", "SubsetRandomSampler",
    "WeightedRandomSampler", "BatchSampler",
]  # fmt: skip


def positive_integer(name: str, value: Any, remedy: str = "") -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < 1:
        raise ValueError(f"{name} must be a positive integer, but got {name}={value!r}.{remedy}")
    return int(value)


def permutation(stream: Generator, count: int) -> NDArray[np.int64]:
    return shuffled(stream.words(count - 1).astype(np.uint32)[None])[0] if count else np.arange(0)


class Sampler[Index]:
    """Any iterable of indices serves as a sampler; this base is optional."""

    def __iter__(self) -> Iterator[Index]:
        raise NotImplementedError(f"{type(self).__name__} needs an __iter__ method.")


class ArraySampler(Sampler[int]):
    """A sampler that lays out a whole epoch at once, so that `fit` can run it natively."""

    def order(self) -> NDArray[np.int64]:
        """Return the next epoch's indices."""
        raise NotImplementedError

    def end_epoch(self) -> None:
        """Called once the indices are used up."""

    def parts(self) -> Iterator[NDArray[np.int64]]:
        """Yield the next epoch's indices, a stretch at a time."""
        yield self.order()

    @property
    def is_endless(self) -> bool:
        """Whether an epoch is too long to lay out, beside the data that it draws from."""
        return False

    def __iter__(self) -> Iterator[int]:
        for part in self.parts():
            for start in range(0, len(part), 4096):  # A Python integer takes five times the memory.
                yield from part[start : start + 4096].tolist()
        self.end_epoch()


class SequentialSampler(ArraySampler):
    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def order(self) -> NDArray[np.int64]:
        return np.arange(len(self))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(ArraySampler):
    """Visit the samples in a new random order each time."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples
        positive_integer("num_samples", self.num_samples)

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    @functools.cached_property
    def private(self) -> Generator:
        return Generator()

    def stream(self) -> Generator:
        """Return this epoch's generator: the given one, or one seeded from the default one."""
        return self.generator or self.private.manual_seed(int(default_generator.words(2)[1]))

    def end_epoch(self) -> None:
        """Keep a given generator in step with PyTorch, which shuffles once more and discards it."""
        if self.generator and not self.replacement and len(self) % len(self.data_source) == 0:
            self.generator.words(len(self.data_source) - 1)

    @property
    def is_endless(self) -> bool:
        return len(self) > max(len(self.data_source), 2**22)

    def parts(self) -> Iterator[NDArray[np.int64]]:
        stream, count = self.stream(), len(self.data_source)
        size = 2**16 if self.replacement else count
        for left in range(len(self), 0, -size):
            if self.replacement:
                yield stream.integers(min(size, left), 0, count)
            else:
                yield permutation(stream, count)[:left]

    def order(self) -> NDArray[np.int64]:
        parts = list(self.parts())
        return np.concatenate(parts) if len(parts) > 1 else parts[0]

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(ArraySampler):
    """Visit the given indices in a new random order each time."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def order(self) -> NDArray[np.int64]:
        return np.take(self.indices, permutation(self.generator or default_generator, len(self)))

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(ArraySampler):
    """Draw `num_samples` indices, each with a chance in proportion to its weight."""

    def __init__(
        self,
        weights: Any,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        self.weights = as_tensor(weights, dtype=float64)
        if self.weights.ndim != 1:
            raise ValueError(f"Give one weight a sample, not shape {tuple(self.weights.shape)}.")
        self.num_samples = positive_integer("num_samples", num_samples)
        self.replacement, self.generator = replacement, generator

    def order(self) -> NDArray[np.int64]:
        drawn = multinomial(self.weights, len(self), self.replacement, generator=self.generator)
        return drawn.numpy()

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """Cut another sampler's indices into lists of `batch_size`."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        remedy = " Use 1 for stochastic descent, up to the number of rows for batch descent."
        self.batch_size = positive_integer("batch_size", batch_size, remedy)
        self.sampler: Any = sampler
        self.drop_last = drop_last

    def __iter__(self) -> Iterator[list[int]]:
        indices = iter(self.sampler)
        while batch := list(itertools.islice(indices, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch

    def __len__(self) -> int:
        whole, rest = divmod(len(self.sampler), self.batch_size)
        return whole + bool(rest and not self.drop_last)
