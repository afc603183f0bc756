"""`fit`: the usual training loop, compiled."""

import inspect
import numbers
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .. import distributed, ops
from ..compiler import CompiledStep
from ..engine.modes import no_grad
from ..nn import Module
from ..nn.parallel import DistributedDataParallel
from ..optim import Optimizer
from ..tensors import Tensor, float64, from_numpy, tensor
from ..tensors.tensor import apply
from .feeds import BatchFeed, LossFunction, batch_loss, feed_for, row_count
from .history import History
from .nonfinite import NonFiniteLossError, NotFinite, Snapshot, cause, divergence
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
            scheduler.step()

    If the loss or a parameter stops being finite, raise `NonFiniteLossError`, with the model and
    the optimiser put back to the end of the last finite epoch.
    """
    _check_arguments(model, optimizer, epochs)
    if not model.training:
        model.train()
    step = CompiledStep(make_step(model, loss_fn, optimizer), enabled=compile)
    history = History()
    total = epochs * operator.length_hint(loader) or None
    losses, steps = np.empty(min(total or 0, 2**28)), 0
    sampler: Any = getattr(loader, "sampler", None)
    sampler = getattr(getattr(loader, "batch_sampler", None), "sampler", sampler)
    counts_epochs = hasattr(sampler, "set_epoch")
    shared = distributed.is_initialized() and any(
        isinstance(module, DistributedDataParallel) for module in model.modules()
    )
    # Without Python between epochs, short ones can run in groups. Ranks would group them unalike.
    grouping = validation is None and scheduler is None and not counts_epochs and not shared
    start = Snapshot(model, optimizer)
    try:
        with Progress(total, progress and not (shared and distributed.get_rank())) as pause:
            feed = feed_for(step, loader, pause)
            while (done := len(history.epoch_losses)) < epochs:
                count = min(epochs - done, feed.most_epochs()) if grouping else 1
                snapshot = Snapshot(model, optimizer) if done else start
                try:
                    new, sizes = _run_epochs(feed, count, snapshot)
                except NotFinite as failure:
                    if count == 1:
                        raise _error(failure, history, model, loss_fn, feed, start) from None
                    grouping = False  # Go over the same ground again, one epoch at a time.
                    step.notice_changes()
                    continue
                means = new @ (sizes / sizes.sum())
                for own in (new, means) if shared else ():
                    distributed.all_reduce(from_numpy(own), distributed.ReduceOp.AVG)
                history.epoch_losses += means.tolist()
                if counts_epochs:
                    sampler.set_epoch(getattr(sampler, "epoch", done) + 1)
                losses = _appended(losses, steps, new.ravel())
                steps += new.size
                if validation is not None:
                    history.validation_losses.append(mean_loss(model, loss_fn, validation, shared))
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


def make_step(model: Module, loss_fn: LossFunction, optimizer: Optimizer) -> Callable[..., Tensor]:
    def step(*batch: Any) -> Tensor:
        optimizer.zero_grad()
        loss = batch_loss(model, loss_fn, batch)
        apply(ops.require, loss.isfinite(), NotFinite, "The loss")
        loss.backward()
        optimizer.step()
        return loss

    return step


def _run_epochs(feed: BatchFeed, count: int, snapshot: Snapshot) -> tuple[ops.Array, ops.Array]:
    """Run `count` epochs. If they go wrong, undo them and raise `NotFinite`."""
    loader: Any = feed.loader
    streams = [(g.twister, g.twister.state) for g in loader.generators()] if count > 1 else []
    try:
        result = feed.run(count)
        if not snapshot.is_finite_now():
            raise NotFinite("A parameter")
        return result
    except NotFinite:
        snapshot.restore()
        for twister, state in streams:
            twister.state = state
        raise


def _error(
    failure: NotFinite,
    history: History,
    model: Module,
    loss_fn: LossFunction,
    feed: BatchFeed,
    start: Snapshot,
) -> NonFiniteLossError:
    what, done = str(failure), len(history.epoch_losses)
    batch = feed.batches_done + (what == "The loss")
    why = cause(feed.table, feed.latest, is_first_step=(done, feed.batches_done) == (0, 0))
    why = why or divergence(model, loss_fn, feed, start)
    kept = f"at the end of epoch {done}" if done else "where it started"
    error = NonFiniteLossError(
        f"{what} is not finite at epoch {done + 1}, batch {batch}. {why} The model is back {kept}."
    )
    error.history = history
    return error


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
        for module, training in modes:
            module.training = training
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
