"""Sharing a data set out between ranks."""

from collections.abc import Sized

import numpy as np
from numpy.typing import NDArray

from ...distributed import get_rank, get_world_size
from ...functions import Generator
from .sampler import ArraySampler, permutation

__all__ = ["DistributedSampler"]


class DistributedSampler(ArraySampler):
    """Deal out one order, which all ranks agree on, like cards. `set_epoch` changes the order.

    Every rank must take as many steps, so the first samples are dealt again to fill the last
    round, or with `drop_last` that round is left out.

    >>> [list(DistributedSampler(range(5), 2, rank, shuffle=False)) for rank in (0, 1)]
    [[0, 2, 4], [1, 3, 0]]
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.num_replicas = get_world_size() if num_replicas is None else num_replicas
        self.rank = get_rank() if rank is None else rank
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(f"rank must be from 0 to {self.num_replicas - 1}, not {self.rank}.")
        self.dataset, self.shuffle, self.seed, self.drop_last = dataset, shuffle, seed, drop_last
        rounds, rest = divmod(len(dataset), self.num_replicas)
        self.num_samples = rounds + bool(rest and not drop_last)
        self.total_size = self.num_samples * self.num_replicas
        self.epoch = 0
        self._stream = Generator()

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def order(self) -> NDArray[np.int64]:
        count, stream = len(self.dataset), self._stream.manual_seed(self.seed + self.epoch)
        deck = permutation(stream, count) if self.shuffle else np.arange(count)
        return np.resize(deck, self.total_size)[self.rank :: self.num_replicas].copy()

    def __len__(self) -> int:
        return self.num_samples
