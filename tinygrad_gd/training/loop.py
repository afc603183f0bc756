"""`fit`: the usual training loop, compiled."""

import inspect
import math
import operator
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from .. import distributed
from ..common.packages import users_stack_level
from ..functions import Tensor
from ..nn import Module
from ..ops import Array
from ..optim import Optimizer
from . import arguments
from .feeds import BatchFeed, LossFunction, PacedStep, feed_for
from .history import History
from .nonfinite import DivergenceWarning, Postmortem, validation_error
from .probing import remember_draws
from .progress import Progress
from .ranks import is_shared, mean_over_ranks
from .snapshots import BestWeights, Snapshot
from .steps import Metric, NotFinite, StepCache, training_step
from .validation import Validation


class Scheduler(Protocol):
    def step(self, *args: Any, **kwargs: Any) -> object: ...


def fit(
    model: Module,
    loss_fn: LossFunction,
    optimizer: Optimizer,
    loader: Iterable[Any],
    *,
    epochs: int,
    validation: Iterable[Any] | None = None,
    metrics: Mapping[str, Metric] | None = None,
    patience: int | None = None,
    max_grad_norm: float | None = None,
    scheduler: Scheduler | None = None,
    callback: Callable[[History], object] | None = None,
    progress: bool = True,
    compile: bool = True,
) -> History:
    """Train a model as this loop would, and return the losses.

        for epoch in range(epochs):
            ...  # set_epoch(), if the loader's sampler has it
            for *inputs, target in loader:
                optimizer.zero_grad()
                loss_fn(model(*inputs), target).backward()
                clip_grad_norm_(model.parameters(), max_grad_norm)
                optimizer.step()
            ...  # the loss and the metrics on `validation`, in eval mode and without gradients
            scheduler.step()  # A one-cycle schedule that covers the batches: after each.
            if callback(history) is True or epochs_since_the_best >= patience:
                break
        ...  # with `patience`, the weights of the best epoch come back

    If the loss or a parameter stops being finite, raise `NonFiniteLossError`, with the model and
    the optimiser put back to the end of the last finite epoch. That error and a `KeyboardInterrupt`
    both carry the `history` so far.
    """
    arguments.check_model(model, optimizer)
    arguments.check_options(epochs, max_grad_norm, callback)
    arguments.check_validation(validation, metrics, patience)
    arguments.check_data(loss_fn, loader, validation)
    if not model.training:
        model.train()
    steps = StepCache.taken_from(optimizer) if compile else StepCache(enabled=False)
    limit = None if max_grad_norm is None else float(max_grad_norm)
    step, metrics = steps.get(training_step, model, loss_fn, optimizer, limit), metrics or {}
    judge = None if validation is None else Validation(model, loss_fn, validation, metrics, steps)
    history = History(metrics={name: [] for name in metrics})
    run = _Run(
        model, loss_fn, optimizer, loader, step, history, judge, patience, scheduler, callback
    )
    try:
        run.train(epochs, progress)
    except KeyboardInterrupt as interruption:
        vars(interruption)["history"] = history
        raise
    # A wrapper that was kept would go on averaging gradients after its user had dropped it.
    if compile and not run.shared:
        feeds = [run.feed] if judge is None else [run.feed, judge.feed]
        steps.leave_with(optimizer, [x for f in feeds if f.table for x in f.table.tensors])
    return history


@dataclass
class _Run:
    """One call of `fit`."""

    model: Module
    loss_fn: LossFunction
    optimizer: Optimizer
    loader: Iterable[Any]
    step: PacedStep
    history: History
    validation: Validation | None
    patience: int | None
    scheduler: Scheduler | None
    callback: Callable[[History], object] | None

    def __post_init__(self) -> None:
        sampler = getattr(self.loader, "sampler", None)
        batcher = getattr(self.loader, "batch_sampler", None)
        samplers: list[Any] = [batcher, getattr(batcher, "sampler", sampler)]
        # Each sampler that counts epochs, with the one that it starts from.
        self.counters = [(x, getattr(x, "epoch", 0)) for x in samplers if hasattr(x, "set_epoch")]
        self.shared = is_shared(self.model)
        self.start = Snapshot(self.model, self.optimizer, self.scheduler)
        self.best = BestWeights(self.model)
        # With no Python between epochs, short ones can run in groups. Ranks would group unalike.
        hooks = self.validation, self.scheduler, self.callback
        self.grouping = all(x is None for x in hooks) and not self.counters and not self.shared

    def train(self, epochs: int, show_progress: bool) -> None:
        history, stopped = self.history, False
        self._set_epoch(0)
        total = epochs * operator.length_hint(self.loader) or None
        self.steps_each_batch = _is_sized_in_batches(self.scheduler, epochs, total)
        self._losses = np.empty(min(total or 0, 2**28))
        shown = show_progress and not (self.shared and distributed.get_rank())
        try:
            with Progress(total, shown) as self.progress:
                self.feed = self._new_feed()
                while len(history.epoch_losses) < epochs and not stopped:
                    if self._train_some(epochs - len(history.epoch_losses)):
                        stopped = self._end_epoch()
        finally:
            self._note_backend()
        if self.patience is not None:
            self.best.restore()
        if advice := self._postmortem().explosion():
            warnings.warn(advice, DivergenceWarning, stacklevel=users_stack_level())

    def _postmortem(self) -> Postmortem:
        return Postmortem(self.model, self.loss_fn, self.feed, self.start, self.history)

    def _note_backend(self) -> None:
        self.history.backend, self.history.reason = self.step.backend, None
        if self.step.backend == "eager":
            self.history.reason = self.step.reason or "the run was too short to replay any step"

    def _new_feed(self) -> BatchFeed:
        if (scheduler := self.scheduler) is None or not self.steps_each_batch:
            return feed_for(self.step, self.loader, self.progress)

        def after_batch(steps: int) -> None:
            scheduler.step()
            self.progress(steps)

        return BatchFeed(self.step, self.loader, after_batch)

    def _set_epoch(self, done: int) -> None:
        for sampler, first in self.counters:
            sampler.set_epoch(first + done)

    def _train_some(self, most: int) -> bool:
        """Run one epoch, or a group of them. If they go wrong, undo them and return False."""
        done = len(self.history.epoch_losses)
        self.step.notice_changes()
        if done and (not self.grouping or self.step.backend == "eager"):
            self.feed = self._new_feed()  # The loader may have changed.
        count = min(most, self.feed.most_epochs()) if self.grouping else 1
        snapshot = Snapshot(self.model, self.optimizer, self.scheduler) if done else self.start
        rewind = remember_draws(self.loader)
        try:
            losses, sizes = self.feed.run(count)
            if not snapshot.is_finite_now():
                raise NotFinite("A parameter")
        except NotFinite as failure:
            rewind()
            if count == 1:
                raise self._postmortem().error(str(failure), snapshot) from None
            snapshot.restore()
            self.grouping = False  # Go over the same ground again, one epoch at a time.
            return False
        self._record(losses, sizes)
        return True

    def _record(self, losses: Array, sizes: Array) -> None:
        if not losses.size:
            raise ValueError(
                "The loader gave no batches. With drop_last=True the batch size cannot exceed the "
                "number of rows, and a generator is used up after one epoch."
            )
        history, means = self.history, losses @ (sizes / sizes.sum())
        if self.shared:
            losses, means = mean_over_ranks(losses), mean_over_ranks(means)
        used = len(history.batch_losses)
        self._losses = _appended(self._losses, used, losses.ravel())
        history.batch_losses = self._losses[: used + losses.size]
        history.epoch_losses += means.tolist()

    def _end_epoch(self) -> bool:
        """Do what lies between two epochs, and say whether the run should stop."""
        history, done = self.history, len(self.history.epoch_losses)
        self._set_epoch(done)
        if self.validation is not None:
            self._validate(self.validation)
        if self.scheduler is not None and not self.steps_each_batch:
            _step_scheduler(self.scheduler, history)
        self.progress.report(history)
        if self.callback is not None:
            self._note_backend()
            wish = _is_true(self.callback(history))
            if mean_over_ranks(wish) if self.shared else wish:
                return True
        return self.patience is not None and done - self.best.epoch >= self.patience

    def _validate(self, validation: Validation) -> None:
        history = self.history
        validation.step.follow(self.step)
        loss, *means = validation.run(self.progress)
        if not math.isfinite(loss):
            raise validation_error(self.model, self.loss_fn, validation.loader, history)
        history.validation_losses.append(loss)
        for values, mean in zip(history.metrics.values(), means):
            values.append(mean)
        if self.patience is not None:
            self.best.offer(loss, len(history.epoch_losses))
            history.best_epoch = self.best.epoch
        elif not history.best_epoch or loss < history.validation_losses[history.best_epoch - 1]:
            history.best_epoch = len(history.validation_losses)


def _is_true(answer: object) -> bool:
    """Only a truth value counts: a lambda returns whatever its last call happens to."""
    if isinstance(answer, Tensor) and answer.numel() == 1:
        answer = answer.item()
    return answer is True or answer is np.True_


def _is_sized_in_batches(scheduler: object, epochs: int, batches: int | None) -> bool:
    """Say whether a schedule has a length, as a one-cycle does, that covers the run's batches."""
    length = getattr(scheduler, "total_steps", 0)
    return length >= batches if batches else length > epochs


def _step_scheduler(scheduler: Scheduler, history: History) -> None:
    """Give the latest loss to a scheduler that watches one, as ReduceLROnPlateau does."""
    if "metrics" in inspect.signature(scheduler.step).parameters:
        scheduler.step((history.validation_losses or history.epoch_losses)[-1])
    else:
        scheduler.step()


def _appended(store: Array, used: int, new: Array) -> Array:
    """Add to an array in place while it has room. A step can take less time than a list append."""
    if used + len(new) > len(store):
        store = np.concatenate([store[:used], np.empty(used + len(new))])
    store[used : used + len(new)] = new
    return store
