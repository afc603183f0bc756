"""`fit`: the usual training loop, compiled."""

import inspect
import math
import numbers
import operator
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .. import distributed, ops
from ..common.packages import users_stack_level
from ..compiler import CompiledStep
from ..core.modes import no_grad
from ..core.tensor import apply
from ..functions import Tensor, default_generator, float64, from_numpy, tensor
from ..nn import Module
from ..nn.parallel import DistributedDataParallel
from ..optim import Optimizer
from ..utils.data import DataLoader
from .feeds import BatchFeed, LossFunction, batch_loss, feed_for, row_count
from .history import History
from .nonfinite import (
    FIRST_STEP,
    DivergenceWarning,
    NonFiniteLossError,
    NotFinite,
    Snapshot,
    bad_data,
    divergence,
    explosion,
    faulty_op,
    validation_error,
)
from .progress import Progress


def fit(
    model: Module,
    loss_fn: LossFunction,
    optimizer: Optimizer,
    loader: Iterable[Any],
    *,
    epochs: int,
    validation: Iterable[Any] | None = None,
    scheduler: Any = None,
    progress: bool = True,
    compile: bool = True,
) -> History:
    """Train a model as this loop would, and return the losses.

        for epoch in range(epochs):
            ...  # set_epoch(), if the loader's sampler has it
            for *inputs, target in loader:
                optimizer.zero_grad()
                loss_fn(model(*inputs), target).backward()
                optimizer.step()
            ...  # the loss on `validation`, in eval mode and without gradients
            scheduler.step()  # A one-cycle schedule that covers the batches: after each.

    If the loss or a parameter stops being finite, raise `NonFiniteLossError`, with the model and
    the optimiser put back to the end of the last finite epoch.
    """
    _check_arguments(model, optimizer, epochs)
    if not model.training:
        model.train()
    step = CompiledStep(make_step(model, loss_fn, optimizer), enabled=compile)
    run = _Run(model, loss_fn, optimizer, loader, step, validation, scheduler)
    run.train(epochs, progress)
    return run.history


class _Run:
    """One call of `fit`."""

    def __init__(
        self,
        model: Module,
        loss_fn: LossFunction,
        optimizer: Optimizer,
        loader: Iterable[Any],
        step: CompiledStep,
        validation: Iterable[Any] | None,
        scheduler: Any,
    ) -> None:
        self.model, self.loss_fn, self.optimizer, self.step = model, loss_fn, optimizer, step
        self.loader, self.validation, self.scheduler = loader, validation, scheduler
        self.history = History()
        sampler = getattr(loader, "sampler", None)
        batcher = getattr(loader, "batch_sampler", None)
        samplers: Any = batcher, getattr(batcher, "sampler", sampler)
        # Each sampler that counts epochs, with the one that it starts from.
        self.counters = [(x, getattr(x, "epoch", 0)) for x in samplers if hasattr(x, "set_epoch")]
        self.shared = distributed.is_initialized() and any(
            isinstance(module, DistributedDataParallel) for module in model.modules()
        )
        self.start = Snapshot(model, optimizer, scheduler)

    def train(self, epochs: int, show_progress: bool) -> None:
        history, step = self.history, self.step
        self._set_epoch(0)
        total = epochs * operator.length_hint(self.loader) or None
        self.steps_each_batch = _is_sized_in_batches(self.scheduler, epochs, total)
        self._losses, self._steps = np.empty(min(total or 0, 2**28)), 0
        # With no Python between epochs, short ones can run in groups. Ranks would group unalike.
        hooks = self.validation is not None or self.scheduler is not None or self.counters
        self.grouping = not hooks and not self.shared
        shown = show_progress and not (self.shared and distributed.get_rank())
        try:
            with Progress(total, shown) as self.progress:
                self.feed = self._new_feed()
                while len(history.epoch_losses) < epochs:
                    self._train_some(epochs - len(history.epoch_losses))
        finally:
            history.batch_losses, history.backend = self._losses[: self._steps], step.backend
            if step.backend == "eager":
                history.reason = step.reason or "the run was too short to replay any step"
        if advice := explosion(self.model, self.loss_fn, self.feed, self.start, history):
            warnings.warn(advice, DivergenceWarning, stacklevel=users_stack_level())

    def _new_feed(self) -> BatchFeed:
        if not self.steps_each_batch:
            return feed_for(self.step, self.loader, self.progress)

        def after_batch(steps: int) -> None:
            self.scheduler.step()
            self.progress(steps)

        return BatchFeed(self.step, self.loader, after_batch)

    def _set_epoch(self, done: int) -> None:
        for sampler, first in self.counters:
            sampler.set_epoch(first + done)

    def _train_some(self, most: int) -> None:
        """Run one epoch, or a group of them. If they go wrong, undo them."""
        done = len(self.history.epoch_losses)
        if done and (not self.grouping or self.step.backend == "eager"):
            pace, self.feed = (
                self.feed.steps_between_pauses,
                self._new_feed(),
            )  # It may have changed.
            self.feed.steps_between_pauses = pace
        count = min(most, self.feed.most_epochs()) if self.grouping else 1
        snapshot = Snapshot(self.model, self.optimizer, self.scheduler) if done else self.start
        loader = self.loader
        generators = loader.generators() if isinstance(loader, DataLoader) else [default_generator]
        streams = [(generator.twister, generator.twister.state) for generator in generators]
        try:
            losses, sizes = self.feed.run(count)
            if not snapshot.is_finite_now():
                raise NotFinite("A parameter")
        except NotFinite as failure:
            for twister, state in streams:
                twister.state = state
            if count == 1:
                raise self._error(str(failure), snapshot) from None
            snapshot.restore()
            self.grouping = False  # Go over the same ground again, one epoch at a time.
        else:
            self._end_epochs(losses, sizes)
        self.step.notice_changes()

    def _end_epochs(self, losses: ops.Array, sizes: ops.Array) -> None:
        history, means = self.history, losses @ (sizes / sizes.sum())
        for own in (losses, means) if self.shared else ():
            distributed.all_reduce(from_numpy(own), distributed.ReduceOp.AVG)
        history.epoch_losses += means.tolist()
        self._losses = _appended(self._losses, self._steps, losses.ravel())
        self._steps += losses.size
        done = len(history.epoch_losses)
        self._set_epoch(done)
        if self.validation is not None:
            loss = mean_loss(self.model, self.loss_fn, self.validation, self.shared)
            if not math.isfinite(loss):
                raise validation_error(self.model, self.loss_fn, self.validation, history)
            history.validation_losses.append(loss)
        if self.scheduler is not None and not self.steps_each_batch:
            _step_scheduler(self.scheduler, history)
        self.progress.report(done, history.epoch_losses[-1])

    def _error(self, what: str, snapshot: Snapshot) -> NonFiniteLossError:
        """Find out why `what` is not finite, and put the model back to the snapshot."""
        feed, done = self.feed, len(self.history.epoch_losses)
        batch = feed.batches_done + (what == "The loss")
        try:
            why = bad_data(feed.table, feed.latest)
            if why is None and not self.shared:  # One rank cannot take steps alone.
                why = faulty_op(self.model, self.step.step, feed, snapshot)
        finally:
            snapshot.restore()
        if why is None and (done, feed.batches_done) == (0, 0):
            why = FIRST_STEP
        if why is None:
            advice = divergence(self.model, self.loss_fn, feed, self.start)
            why = f"The data is finite, so the cause is divergence. {advice}"
        kept = f"at the end of epoch {done}" if done else "where it started"
        where = f"at epoch {done + 1}, batch {batch}"
        message = f"{what} is not finite {where}. {why} The model is back {kept}."
        return NonFiniteLossError(message, self.history)


def _is_sized_in_batches(scheduler: Any, epochs: int, batches: int | None) -> bool:
    """Say whether a schedule has a length, as a one-cycle does, that covers the run's batches."""
    length = getattr(scheduler, "total_steps", 0)
    return length >= batches if batches else length > epochs


def _appended(store: ops.Array, used: int, new: ops.Array) -> ops.Array:
    """Add to an array in place while it has room. A step can take less time than a list append."""
    if used + len(new) > len(store):
        store = np.concatenate([store[:used], np.empty(used + len(new))])
    store[used : used + len(new)] = new
    return store


def _check_arguments(model: Module, optimizer: Optimizer, epochs: int) -> None:
    if not isinstance(model, Module) or not isinstance(optimizer, Optimizer):
        raise TypeError(
            "The order is fit(model, loss_fn, optimizer, loader), but the model is a "
            f"{type(model).__name__} and the optimizer a {type(optimizer).__name__}."
        )
    if not isinstance(epochs, numbers.Integral) or epochs < 0:
        raise ValueError(f"epochs must be a whole number, 0 or more, but got epochs={epochs!r}.")
    trained = {param for group in optimizer.param_groups for param in group["params"]}
    if (own := set(model.parameters())) and own.isdisjoint(trained):
        raise ValueError(
            "The optimizer holds none of this model's parameters, so nothing would be learned. "
            "Make a new one from model.parameters()."
        )


def make_step(model: Module, loss_fn: LossFunction, optimizer: Optimizer) -> Callable[..., Tensor]:
    def step(*batch: Any) -> Tensor:
        optimizer.zero_grad()
        loss = batch_loss(model, loss_fn, batch)
        apply(ops.require, loss.isfinite(), NotFinite, "The loss")
        loss.backward()
        optimizer.step()
        return loss

    return step


def mean_loss(
    model: Module, loss_fn: LossFunction, loader: Iterable[Any], shared: bool = False
) -> float:
    """Return the loss in eval mode, weighted by rows. If `shared`, that covers all the ranks."""
    modes = [(module, module.training) for module in model.modules()]
    total = rows = 0.0
    try:
        with no_grad():
            model.eval()
            for batch in loader:
                total += float(batch_loss(model, loss_fn, batch)) * row_count(batch)
                rows += row_count(batch)
    finally:
        for module, training in modes:  # The model comes first, and sets those within it.
            if module.training != training:
                module.train(training)
    if shared:  # A scheduler that watches this loss must decide alike on every rank.
        distributed.all_reduce(sums := tensor([total, rows], dtype=float64))
        total, rows = sums.tolist()
    if not rows:
        raise ValueError("validation= gave no batches. Pass a DataLoader, without drop_last.")
    return total / rows


def _step_scheduler(scheduler: Any, history: History) -> None:
    """Give the latest loss to a scheduler that watches one, as ReduceLROnPlateau does."""
    if "metrics" in inspect.signature(scheduler.step).parameters:
        scheduler.step((history.validation_losses or history.epoch_losses)[-1])
    else:
        scheduler.step()
