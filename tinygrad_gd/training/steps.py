"""The two steps that `fit` compiles, and where they wait for its next call."""

import types
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import ops
from ..core.tensor import apply, array_of
from ..functions import Tensor, as_tensor, float64, zeros
from ..nn import Module
from ..nn.utils import clip_grad_norm_
from ..optim import Optimizer
from .feeds import LossFunction, PacedStep, batch_loss, checked_loss, row_count

type Metric = Callable[[Any, Any], Tensor | float]

# Steps refer to their model and optimiser, so a table of ours would keep those alive for ever. The
# optimiser holds them instead, and the collector frees the lot. The guards skip a name like this.
_KEY = "__fit__"
# The collector may be slow to come, so a search over many models keeps the steps of only a few.
_MOST_KEPT = 4
_kept: deque[weakref.ref[StepCache]] = deque()


class NotFinite(Exception):
    """Raised by a step, which does not know where in the run it is."""


def training_step(
    model: Module, loss_fn: LossFunction, optimizer: Optimizer, max_grad_norm: float | None = None
) -> Callable[..., Tensor]:
    def step(*batch: Any) -> Tensor:
        optimizer.zero_grad()
        loss = batch_loss(model, loss_fn, batch)
        apply(ops.require, loss.isfinite(), NotFinite, "The loss")
        loss.backward()
        if max_grad_norm is not None:
            clip_grad_norm_(model.parameters(), max_grad_norm)
        optimizer.step()
        return loss

    return step


def validation_step(
    model: Module, loss_fn: LossFunction, measures: Sequence[tuple[str, Metric, Tensor]]
) -> Callable[..., Tensor]:
    """The step returns the loss, and adds each metric, times the batch's rows, to its total."""

    def step(*batch: Any) -> Tensor:
        *inputs, target = batch
        prediction = model(*inputs)
        loss = checked_loss(loss_fn(prediction, target))
        for name, metric, total in measures:
            total.add_(_checked_metric(name, metric(prediction, target)) * row_count(batch))
        return loss

    return step


def _checked_metric(name: str, value: object) -> Tensor:
    if not isinstance(value, Tensor | int | float | np.generic | np.ndarray):
        raise TypeError(f"The metric {name!r} must return a number, not {type(value).__name__}.")
    mean = as_tensor(value, dtype=float64)
    if mean.numel() != 1:
        raise ValueError(
            f"The metric {name!r} must return a batch's mean, but returned shape "
            f"{tuple(mean.shape)}. End it with .float().mean()."
        )
    return mean.reshape(())


class StepCache:
    """What `fit` has compiled for one optimiser, by purpose. The guards keep each step right."""

    def __init__(self, enabled: bool = True) -> None:
        self.enabled = enabled
        self._steps: dict[str, tuple[Sequence[object], PacedStep]] = {}
        self._data: list[weakref.ref[Tensor]] = []
        self.totals: dict[str, Tensor] = defaultdict(lambda: zeros((), dtype=float64))

    @staticmethod
    def taken_from(optimizer: Optimizer) -> StepCache:
        steps: StepCache = vars(optimizer).pop(_KEY, None) or StepCache()
        steps._data.clear()
        return steps

    def leave_with(self, optimizer: Optimizer, data: Sequence[Tensor]) -> None:
        """Replays hold the arrays of the data, so they go as soon as one of its tensors does."""
        steps, own = self._steps, weakref.ref(self)
        data_ids = {id(array_of(x)) for x in data}
        for purpose, (_, step) in list(steps.items()):
            tables = [step.arrays, *(recording.tables for _, recording in step.recordings)]
            if step.reason is not None or not {id(x) for xs in tables for x in xs} <= data_ids:
                del steps[purpose]
        self._data = [weakref.ref(x, lambda _: steps.clear()) for x in data]
        vars(optimizer)[_KEY] = self
        if own not in _kept:
            _kept.append(own)
        if len(_kept) > _MOST_KEPT and (oldest := _kept.popleft()()):
            oldest._steps.clear()

    def __reduce__(self) -> tuple[object, ...]:
        return type(None), ()  # A copy of the optimiser starts without.

    def get(self, make: Callable[..., Callable[..., Tensor]], *parts: object) -> PacedStep:
        """Return `make(*parts)`, compiled. It is the last one, if that had the same parts."""
        known, step = self._steps.get(make.__name__, ((), None))
        if step is None or not _are_same(known, parts):
            self._steps[make.__name__] = _, step = parts, PacedStep(make(*parts), self.enabled)
        step.begin_run()
        return step


def _are_same(old: Any, new: Any) -> bool:
    """Compare by identity, since a model's own `==` could mean anything."""
    if type(old) is type(new) is tuple:
        return len(old) == len(new) and all(map(_are_same, old, new))
    return old is new or (type(old) is type(new) in (str, float, types.MethodType) and old == new)
