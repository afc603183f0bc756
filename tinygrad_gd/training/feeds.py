"""Feeding a loader's batches to a compiled step, one epoch or several at a time."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..common.packages import is_users
from ..compiler import CompiledStep
from ..compiler.cpu.replay import StepFailed
from ..core.tensor import array_of
from ..functions import Tensor
from ..nn import Module
from ..ops import Array
from ..utils.data import DataLoader
from ..utils.data.dataset import Table

type LossFunction = Callable[[Any, Any], Tensor]
# Called between steps with how many were just done. It may raise KeyboardInterrupt.
type Pause = Callable[[int], None]

_SECONDS_BETWEEN_PAUSES = 0.02


def split_batch(batch: Any) -> Sequence[Any]:
    if not isinstance(batch, list | tuple) or len(batch) < 2:
        size = f" of length {len(batch)}" if isinstance(batch, list | tuple) else ""
        raise TypeError(
            f"Training needs batches of the form (inputs, target), but got a {type(batch).__name__}"
            f"{size}. Pass DataLoader(TensorDataset(X, y), batch_size=...)."
        )
    return batch


def batch_loss(model: Module, loss_fn: LossFunction, batch: Any) -> Tensor:
    *inputs, target = split_batch(batch)
    return checked_loss(loss_fn(model(*inputs), target))


def checked_loss(loss: object) -> Tensor:
    if not isinstance(loss, Tensor):
        raise TypeError(
            f"loss_fn(prediction, target) must return a Tensor, not {type(loss).__name__}. "
            "Pass an instance, such as nn.MSELoss(), and do not call item()."
        )
    return loss


def row_count(batch: Sequence[Any]) -> int:
    return next((x.shape[0] for x in reversed(batch) if getattr(x, "ndim", 0)), 1)


class PacedStep(CompiledStep):
    """A compiled step that knows how many of it fit between two looks at the bar and Ctrl-C."""

    def __init__(self, step: Callable[..., Tensor], enabled: bool = True) -> None:
        super().__init__(step, enabled)
        self.steps_between_pauses = 4  # At most.
        self.arrays: list[Array] = []

    def begin_run(self) -> None:
        """Forget how earlier runs went, and check each recording again before it is replayed."""
        self._backend, self.arrays = "eager", []
        self._ready.clear()

    def follow(self, other: PacedStep) -> None:
        """Stay in Python if another step has to, without a second warning of the same cause."""
        self._reason = self._reason or other._reason

    def use(self, table: Table) -> list[Array]:
        """Return a table's arrays: in the last list if possible, since another is checked anew."""
        arrays = [array_of(tensor) for tensor in table.tensors]
        if list(map(id, arrays)) != list(map(id, self.arrays)):
            self.arrays = arrays
        return self.arrays


class BatchFeed:
    """Works with any iterable of batches, by asking it for each one."""

    table: Table | None = None

    def __init__(self, step: PacedStep, loader: Iterable[Any], pause: Pause) -> None:
        self.step, self.loader, self.pause = step, loader, pause
        self.latest: deque[Sequence[Any]] = deque(maxlen=2)
        self.batches_done = 0  # In the current call of `run`.

    def most_epochs(self) -> int:
        """Return how many epochs may be run in one call."""
        return 1

    def run(self, epochs: int) -> tuple[Array, Array]:
        """Return the losses, one row for each epoch, and the number of rows in each batch."""
        losses, sizes = [], []
        self.batches_done = 0
        for batch in map(split_batch, self.loader):
            self.latest.append(batch)
            losses.append(self.step(batch))
            sizes.append(row_count(batch))
            self.batches_done += 1
            self.pause(1)
        return np.array([losses]), np.array(sizes)


class TableFeed(BatchFeed):
    """For rows of arrays: hands the replay whole runs of batches, which it gathers itself."""

    table: Table
    loader: DataLoader[Any]

    def __init__(
        self, step: PacedStep, loader: DataLoader[Any], table: Table, pause: Pause
    ) -> None:
        super().__init__(step, loader, pause)
        self.table, self.arrays = table, step.use(table)
        self.layouts = tuple((x.shape[1:], x.strides, x.dtype) for x in self.arrays)
        self.rows = len(loader.sampler)
        self.size = min(loader.batch_size, self.rows)
        self.whole, rest = divmod(self.rows, self.size)
        self.rest = 0 if loader.drop_last else rest
        self.sizes = np.array([self.size] * self.whole + [self.rest] * bool(self.rest))

    def most_epochs(self) -> int:
        """Short epochs go in groups, unless the step's random draws alternate with shuffles."""
        sizes = {self.size, self.rest} - {0}
        replays = [self.step.replay_for((size, self.layouts), self.arrays) for size in sizes]
        is_predictable = all(replay and not replay.is_random for replay in replays)
        if is_users(type(self.loader.sampler)) or not is_predictable:
            return 1
        return max(1, min(self.step.steps_between_pauses // self.whole, 2**17 // self.rows))

    def run(self, epochs: int) -> tuple[Array, Array]:
        orders = np.ascontiguousarray(self.table.rows_of(self.loader.orders(epochs)))
        # Machine code trusts these indices. None is negative, since `checked_rows` wraps those.
        if (last := orders.max()) >= (rows := min(map(len, self.arrays))):
            raise IndexError(f"The data set names row {last}, but a tensor has only {rows} rows.")
        losses, end = np.empty((epochs, len(self.sizes))), self.whole * self.size
        self.batches_done = 0
        if end == orders.shape[1]:
            self._run_equal(orders.reshape(-1, self.size), losses.reshape(-1))
            return losses, self.sizes
        for order, row in zip(orders, losses):
            self._run_equal(order[:end].reshape(-1, self.size), row[: self.whole])
            if self.rest:
                self._run_equal(order[None, end:], row[self.whole :])
        return losses, self.sizes

    def _run_equal(self, batches: Array, losses: Array) -> None:
        """Run one step for each row of `batches`."""
        done, (count, size) = 0, batches.shape
        signature = size, self.layouts
        while done < count:
            replay = self.step.replay_for(signature, self.arrays)
            if replay is None:
                batch = self.table.gather(batches[done])
                self.latest = deque([batch], 1)
                losses[done], ran = self.step.run_python(batch, signature, self.arrays), 1
                self.batches_done += 1
            else:
                part = batches[done : done + self.step.steps_between_pauses]
                failure, started = None, time.perf_counter()
                try:
                    replay.run(part, losses[done:])
                except StepFailed as error:
                    failure = str(error)
                ran = replay.completed[0]
                self._adapt(ran, time.perf_counter() - started)
                self.batches_done += ran
                if failure is not None:
                    self.latest.append(self.table.gather(part[ran]))
                    losses[done + ran] = self.step.redo(self.latest[-1], failure)
                    self.batches_done += 1
                    ran += 1
            done += ran
            self.pause(ran)

    def _adapt(self, steps: int, seconds: float) -> None:
        if steps >= min(self.whole, self.step.steps_between_pauses):  # Not for a short last batch.
            fitting = int(steps * _SECONDS_BETWEEN_PAUSES / (seconds + 1e-6))
            self.step.steps_between_pauses = max(1, fitting)


def table_of(loader: Iterable[Any]) -> Table | None:
    """Return the arrays whose rows a loader serves, if it does nothing else."""
    if isinstance(loader, DataLoader) and type(loader).__iter__ is DataLoader.__iter__:
        return loader.table()
    return None


def feed_for(step: PacedStep, loader: Iterable[Any], pause: Pause) -> BatchFeed:
    if isinstance(loader, DataLoader) and (table := table_of(loader)):
        plain = not any(tensor.requires_grad for tensor in split_batch(table.tensors))
        if plain and loader.is_regular() and len(loader):
            return TableFeed(step, loader, table, pause)
    return BatchFeed(step, loader, pause)
