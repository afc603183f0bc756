"""When the loss stops being finite: finding the cause."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import ops
from ..common.frames import place
from ..core.anomaly import detect_anomaly
from ..core.modes import no_grad
from ..core.tensor import array_of
from ..functions import Tensor, cat
from ..nn import Module
from ..utils.data import DataLoader
from ..utils.data.dataset import Table
from .diagnostics import stable_step
from .feeds import BatchFeed, LossFunction, batch_loss, table_of
from .history import History
from .probing import Batch, on_copies, some_batches
from .ranks import is_shared
from .snapshots import Snapshot
from .steps import NotFinite

_SECONDS_FOR_ADVICE = 2.0
_EXPLOSION = 100  # Times the loss at the start.
_HUGE = 1e8

_FIRST_STEP = (
    "It was so in the very first step, on finite data: look for huge values in the data or the "
    "starting weights."
)
_OVERFLOW = "Lower the learning rate, or scale down its input."
_SINGULARITY = (
    "Keep its input away from there with clamp() or a small eps, or use a stable form, such as "
    "BCEWithLogitsLoss or log_softmax."
)


class NonFiniteLossError(RuntimeError):
    """`fit` met a NaN or an infinity. `history` covers the epochs that were kept."""

    def __init__(self, message: str, history: History | None = None) -> None:
        super().__init__(message)
        self.history = history or History()


class DivergenceWarning(RuntimeWarning):
    """The loss exploded in a run of `fit`, although it stayed finite."""


def _bad_value(table: Table) -> str | None:
    """Describe the first NaN or infinity in a table's rows, without copying much at a time."""
    tensors, rows = table.tensors, table.subset
    for number, tensor in enumerate(tensors):
        if not (isinstance(tensor, Tensor) and tensor.is_floating_point() and tensor.ndim):
            continue
        array, name = array_of(tensor), "target" if number == len(tensors) - 1 else "input"
        chosen = np.arange(len(array)) if rows is None else rows
        for part in np.array_split(chosen, 1 + array.size // 2**22):
            bad = ~np.isfinite(array[part])
            if bad.any():
                row, *rest = map(int, np.unravel_index(bad.argmax(), bad.shape))
                column = f", column {rest[0] if len(rest) == 1 else tuple(rest)}" if rest else ""
                where = f"row {part[row]}{column}"
                if names := table.names_for(number):
                    where = place(names.rows, part[row], names.columns[rest[0] if rest else 0])
                return f"the {name} has {array[(part[row], *rest)]} in {where}"
    return None


def _bad_data(table: Table | None, batches: Iterable[Batch], whose: str = "the") -> str | None:
    """Name a NaN or an infinity in the data, or in some batches of it.

    A bad value can spoil the parameters through a finite loss, so the failing batch may be clean.
    """
    in_batches = (f"{bad} of a batch" for x in batches if (bad := _bad_value(Table(tuple(x)))))
    if found := _bad_value(table) if table else next(in_batches, None):
        return f"The cause is {whose} data: {found}. Drop such rows or fill in their values."
    return None


def _blame(run: Callable[..., object], batches: Iterable[Batch]) -> str | None:
    """Name the first op that fails on some batches, if it has met a singularity."""
    deadline = time.perf_counter() + _SECONDS_FOR_ADVICE
    try:
        with detect_anomaly(), contextlib.suppress(NotFinite):
            for batch in batches:
                run(*batch)
                if time.perf_counter() > deadline:
                    break
    except RuntimeError as anomaly:
        # An op that fails on huge numbers shows only that training has diverged.
        if getattr(anomaly, "largest", math.inf) <= _HUGE and " was given " not in str(anomaly):
            remedy = _OVERFLOW if vars(anomaly)["op"] is ops.exp else _SINGULARITY
            return f"The data is finite, and the cause is one op: {anomaly}\n{remedy}"
    return None


def validation_error(
    model: Module, loss_fn: LossFunction, loader: Iterable[Any], history: History
) -> NonFiniteLossError:
    why = _bad_data(table_of(loader), loader, "the validation")
    if why is None and not isinstance(loader, Iterator):
        with on_copies(model, loader), no_grad():
            model.eval()
            why = _blame(lambda *batch: batch_loss(model, loss_fn, batch), loader)
    why = why or "Look for huge values in the validation data, or lower the learning rate."
    done = len(history.epoch_losses)
    return NonFiniteLossError(f"The validation loss is not finite at epoch {done}. {why}", history)


@dataclass
class Postmortem:
    """Looks back over a run of `fit` that has gone wrong, or may have."""

    model: Module
    loss_fn: LossFunction
    feed: BatchFeed
    start: Snapshot
    history: History

    def error(self, what: str, latest: Snapshot) -> NonFiniteLossError:
        """Find out why `what` is not finite, and leave the model as it was at `latest`."""
        feed, done = self.feed, len(self.history.epoch_losses)
        batch = feed.batches_done + (what == "The loss")
        try:
            why = _bad_data(feed.table or table_of(feed.loader), feed.latest)
            if why is None and not is_shared(self.model):  # One rank cannot take steps alone.
                why = self._faulty_op(latest)
        finally:
            latest.restore()
        if why is None and (done, feed.batches_done) == (0, 0):
            why = _FIRST_STEP
        why = why or f"The data is finite, so the cause is divergence. {self._advice()}"
        kept = f"at the end of epoch {done}" if done else "where it started"
        where = f"at epoch {done + 1}, batch {batch}"
        message = f"{what} is not finite {where}. {why} The model is back {kept}."
        return NonFiniteLossError(message, self.history)

    def explosion(self) -> str | None:
        """Give advice if the loss rose far above where it began, and did not end below that."""
        model, loss_fn, losses = self.model, self.loss_fn, self.history.epoch_losses
        if not losses or max(losses) <= _EXPLOSION * (first := abs(self.history.batch_losses[0])):
            return None
        # One batch may have been lucky, and a trained model starts from a loss of next to nothing.
        began = guess = 0.0
        with contextlib.suppress(Exception), self._back_at_start() as loader, no_grad():
            batches = some_batches(loader, 1024, 64)
            began = float(np.mean([float(batch_loss(model, loss_fn, x)) for x in batches]))
            blind = [float(loss_fn(model(*inputs) * 0, target)) for *inputs, target in batches]
            guess = float(np.nan_to_num(np.mean(blind), posinf=0))
        usual = max(abs(began), abs(guess), first)
        if max(losses) <= _EXPLOSION * usual or losses[-1] < usual / 2:
            return None
        rise = f"the loss rose from {began:.3g} to {max(losses):.3g}"
        return f"Training diverged: {rise}. {self._advice()}"

    def _faulty_op(self, latest: Snapshot) -> str | None:
        """Run the failing step again, or if the weights are spoilt, the epoch that led up to it."""
        batches: Iterable[Batch] = list(self.feed.latest)[-1:]
        if not latest.is_finite_now():
            latest.restore()
            batches = self._readable_again()
        with on_copies(self.model, batches):
            return _blame(self.feed.step.step, batches)

    def _readable_again(self) -> Iterable[Batch]:
        loader = self.feed.loader
        return loader if isinstance(loader, DataLoader | list) else list(self.feed.latest)

    @contextlib.contextmanager
    def _back_at_start(self) -> Iterator[Iterable[Batch]]:
        """Give all that is trained, in the model or not, its starting values. Yield the batches."""
        loader = self._readable_again()
        with on_copies(self.model, loader, self.start.copies):
            self.start.restore_tensors()
            yield loader

    def _advice(self) -> str:
        """Say what step would have been stable at the start, and whether scaling would help."""
        groups = self.start.optimizer.param_groups
        rates = ", ".join(f"{float(group['lr']):g}" for group in groups if "lr" in group)
        text = f"Lower the learning rate (now {rates})."
        # A model without second derivatives gets no advice, and keeps its own error.
        with contextlib.suppress(Exception), self._back_at_start() as loader:
            trained = [x for x in self.start.trained if x.requires_grad]
            stable_on = functools.partial(stable_step, self.model, self.loss_fn, trained)
            batches, began = some_batches(loader, 8192, 512), time.perf_counter()
            stable_on(batches[:1], seconds=0)
            affordable = _SECONDS_FOR_ADVICE / (3 * (time.perf_counter() - began))
            batches = batches[:: math.ceil(len(batches) / max(affordable, 2))]
            limit = stable_on(batches, _SECONDS_FOR_ADVICE)
            text += f" At the starting weights, max_stable_lr for plain SGD is about {limit:.3g}."
            rows = cat([batch[0] for batch in batches])
            mean, spread = rows.mean(0), rows.std(0)
            scaled = [((x - mean) / (spread + (spread == 0)), *rest) for x, *rest in batches]
            if (better := stable_on(scaled, _SECONDS_FOR_ADVICE)) > 10 * limit:
                column = _largest_column(mean.flatten(), spread.flatten(), table_of(loader))
                text += f" Unscaled features make it so small: {column}."
                text += f" Standardise them, and it becomes about {better:.3g}."
        return text


def _largest_column(mean: Tensor, spread: Tensor, table: Table | None) -> str:
    worst = int((mean**2 + spread**2).argmax())
    names = table.names_for(0) if table else None
    name = f"`{names.columns[worst]}`" if names else worst
    return f"column {name} has mean {mean[worst]:.3g} and standard deviation {spread[worst]:.3g}"
