"""`fit`: the usual training loop, compiled."""

import inspect
import numbers
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .. import ops
from ..compiler import CompiledStep
from ..engine.modes import no_grad
from ..nn import Module
from ..optim import Optimizer
from ..tensors import Tensor
from ..tensors.tensor import apply
from .feeds import BatchFeed, feed_for, row_count, split_batch
from .history import History
from .nonfinite import NonFiniteLossError, NotFinite, Snapshot, cause
from .progress import Progress

LossFunction = Callable[[Any, Any], Tensor]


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
            for *inputs, target in loader:
                optimizer.zero_grad()
                loss_fn(model(*inputs), target).backward()
                optimizer.step()
            ...  # the loss on `validation`, in eval mode and without gradients
            scheduler.step()

    If the loss or a parameter stops being finite, raise `NonFiniteLossError`, with the model and
    the optimiser put back to the end of the last finite epoch.
    """
    _check_arguments(model, optimizer, epochs)
    if not model.training:
        model.train()
    step = CompiledStep(_make_step(model, loss_fn, optimizer), enabled=compile)
    history = History()
    total = epochs * operator.length_hint(loader) or None
    losses, steps = np.empty(min(total or 0, 2**24)), 0
    # Without Python between epochs, short ones can run in groups.
    grouping = validation is None and scheduler is None
    try:
        with Progress(total, progress) as pause:
            feed = feed_for(step, loader, pause)
            while (done := len(history.epoch_losses)) < epochs:
                count = min(epochs - done, feed.most_epochs()) if grouping else 1
                new = _run_epochs(feed, count, model, optimizer, history)
                if new is None:  # Go over the same ground again, one epoch at a time.
                    grouping = False
                    step.notice_changes()
                    continue
                losses = _appended(losses, steps, new.ravel())
                steps += new.size
                if validation is not None:
                    history.validation_losses.append(_validate(model, loss_fn, validation))
                if scheduler is not None:
                    _step_scheduler(scheduler, history)
                step.notice_changes()
                pause.report(done + count, history.epoch_losses[-1])
    finally:
        history.batch_losses, history.backend = losses[:steps], step.backend
        if step.backend == "eager":
            history.reason = step.reason or "the run was too short to replay any step"
    return history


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


def _make_step(model: Module, loss_fn: LossFunction, optimizer: Optimizer) -> Callable[..., Tensor]:
    def step(*batch: Any) -> Tensor:
        optimizer.zero_grad()
        loss = loss_fn(model(*batch[:-1]), batch[-1])
        if not isinstance(loss, Tensor):
            raise TypeError(
                f"loss_fn(prediction, target) must return a Tensor, not {type(loss).__name__}. "
                "Pass an instance, such as nn.MSELoss(), and do not call item()."
            )
        apply(ops.require, loss.isfinite(), NotFinite)
        loss.backward()
        optimizer.step()
        return loss

    return step


def _run_epochs(
    feed: BatchFeed, count: int, model: Module, optimizer: Optimizer, history: History
) -> Any:
    """Return the batch losses of `count` epochs. Undo a group that goes wrong, and return None."""
    snapshot = Snapshot(model, optimizer)
    loader: Any = feed.loader
    streams = [(g.twister, g.twister.state) for g in loader.generators()] if count > 1 else []
    try:
        losses, sizes = feed.run(count)
        if snapshot.is_finite_now():
            history.epoch_losses += (losses @ (sizes / sizes.sum())).tolist()
            return losses
        what, batch = "A parameter", feed.batches_done
    except NotFinite:
        what, batch = "The loss", feed.batches_done + 1
    snapshot.restore()
    if count > 1:
        for twister, state in streams:
            twister.state = state
        return None
    done = len(history.epoch_losses)
    why = cause(feed.table, feed.latest, (done, batch) == (0, 1) and what == "The loss", optimizer)
    kept = f"the end of epoch {done}" if done else "where it started"
    error = NonFiniteLossError(
        f"{what} is not finite at epoch {done + 1}, batch {batch}. {why} "
        f"The model is back at {kept}."
    )
    error.history = history
    raise error


def _validate(model: Module, loss_fn: LossFunction, loader: Iterable[Any]) -> float:
    modes = [(module, module.training) for module in model.modules()]
    total, rows = 0.0, 0
    try:
        with no_grad():
            model.eval()
            for batch in map(split_batch, loader):
                total += float(loss_fn(model(*batch[:-1]), batch[-1])) * row_count(batch)
                rows += row_count(batch)
    finally:
        for module, training in modes:
            module.training = training
    if not rows:
        raise ValueError("validation= gave no batches. Pass a DataLoader, without drop_last.")
    return total / rows


def _step_scheduler(scheduler: Any, history: History) -> None:
    """Give the latest loss to a scheduler that watches one, as ReduceLROnPlateau does."""
    if "metrics" in inspect.signature(scheduler.step).parameters:
        scheduler.step((history.validation_losses or history.epoch_losses)[-1])
    else:
        scheduler.step()
