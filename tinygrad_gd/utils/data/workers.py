"""PyTorch's worker processes, played in turn by the calling thread.

Each has random streams of its own, so a data set that draws numbers gives PyTorch's samples.
"""

import contextlib
import copy
import random
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...functions import Generator, default_generator

__all__ = ["get_worker_info"]


@dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    seed: int
    dataset: Any


_current = threading.local()


def get_worker_info() -> WorkerInfo | None:
    """Describe the worker that is loading a batch, or return None outside one."""
    return getattr(_current, "info", None)


class Worker:
    def __init__(
        self,
        number: int,
        count: int,
        base_seed: int,
        dataset: Any,
        initialise: Callable[[int], object] | None,
    ) -> None:
        own = copy.copy(dataset) if initialise else dataset  # That may set attributes on it.
        self.info = WorkerInfo(number, count, base_seed + number, own)
        self._ours = vars(Generator().manual_seed(self.info.seed))
        self._pythons = random.Random(self.info.seed).getstate()
        entropy = number, base_seed % 2**32, base_seed >> 32, 0
        words = np.random.SeedSequence(entropy).generate_state(4)
        self._numpys: Any = np.random.RandomState(words).get_state(legacy=False)
        if initialise:
            with self.working():
                initialise(number)

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        outer, _current.info = get_worker_info(), self.info
        self._swap_streams()
        try:
            yield
        finally:
            self._swap_streams()
            _current.info = outer

    def _swap_streams(self) -> None:
        held = vars(default_generator).copy(), random.getstate(), np.random.get_state(legacy=False)
        vars(default_generator).update(self._ours)
        random.setstate(self._pythons)
        np.random.set_state(self._numpys)
        self._ours, self._pythons, self._numpys = held
