"""Shuffling a file that does not fit in memory."""

from collections.abc import Sized

import numpy as np
from numpy.typing import NDArray

from ...functions import Generator, default_generator
from .sampler import ArraySampler, positive_integer

__all__ = ["BlockShuffleSampler"]


class BlockShuffleSampler(ArraySampler):
    """Visit each row once an epoch, well mixed, while reading the file in long forward runs.

    The file is cut into `streams` stretches, and those into blocks of `block_size` rows. One block
    is drawn from every stretch, so even a sorted file is fairly represented. These blocks are
    riffled together like cards: each keeps its own order, which lets the system read ahead. Then
    the next blocks are drawn.

    By default a block has up to 8,192 rows: fewer in a small file, to leave 8 in each stretch.
    """

    def __init__(
        self,
        data_source: Sized,
        block_size: int | None = None,
        streams: int = 32,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.generator = data_source, generator
        self.streams = positive_integer("streams", streams)
        if block_size is None:
            block_size = min(max(len(data_source) // (8 * streams), 1), 8192)
        self.block_size = positive_integer("block_size", block_size)

    def order(self) -> NDArray[np.int64]:
        rng = np.random.default_rng((self.generator or default_generator).words(4))
        count = len(self)
        streams = min(self.streams, -(-count // self.block_size))
        rounds = -(-count // (streams * self.block_size))
        edges = np.arange(streams * rounds + 1) * count // (streams * rounds)
        blocks = rng.permuted(np.arange(streams * rounds).reshape(streams, rounds), axis=1)
        order, done = np.empty(count, np.int64), 0
        for drawn in blocks.T:
            starts, stops = edges[drawn], edges[drawn + 1]
            places = rng.permutation((stops - starts).sum()) + done
            for start, own in zip(starts, np.split(places, np.cumsum(stops - starts))):
                order[np.sort(own)] = np.arange(start, start + len(own))
            done += len(places)
        return order

    def __len__(self) -> int:
        return len(self.data_source)
