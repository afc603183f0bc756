"""When the loss stops being finite: finding the cause, and going back to before it."""

import contextlib
import copy
import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..nn import Module
from ..nn.parameter import Uninitialized
from ..optim import Optimizer
from ..tensors import Tensor, cat
from ..tensors.inplace import writable
from ..utils.data import DataLoader
from ..utils.data.dataset import Table
from .diagnostics import stable_step
from .feeds import BatchFeed, LossFunction
from .history import History
from .probing import Batch, on_copies, remember, some_batches

_SECONDS_FOR_ADVICE = 2.0


class NonFiniteLossError(RuntimeError):
    """`fit` met a NaN or an infinity. `history` covers the epochs that were kept."""

    history: History


class NotFinite(Exception):
    """Raised by a step, which does not know where in the run it is."""


class Snapshot:
    """A copy of a model's tensors and of its optimiser's state."""

    def __init__(self, model: Module, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.trained = [param for group in optimizer.param_groups for param in group["params"]]
        tensors = dict.fromkeys([*self.trained, *model.buffers()])
        self.arrays = [(x, x._array.copy()) for x in tensors if x._array.flags.writeable]
        self.state = {param: copy.deepcopy(state) for param, state in optimizer.state.items()}
        self.make_lazy_again = remember(filter(_is_lazy, model.modules()))

    def is_finite_now(self) -> bool:
        """Say whether the parameters that were finite then still are."""
        return all(
            np.isfinite(tensor._array).all() or not np.isfinite(old).all()
            for tensor, old in self.arrays
        )

    def restore_tensors(self) -> None:
        for tensor, array in self.arrays:
            if tensor.shape == array.shape:
                np.copyto(writable(tensor), array)

    def restore(self) -> None:
        self.make_lazy_again()
        self.restore_tensors()
        self.optimizer.state.clear()
        self.optimizer.state.update(self.state)
        self.optimizer.zero_grad()


def _is_lazy(module: Module) -> bool:
    return any(isinstance(x, Uninitialized) for x in vars(module).values())


def _bad_value(tensors: Sequence[Any], rows: Any) -> str | None:
    """Describe the first NaN or infinity in the given rows, without copying much at a time."""
    for number, tensor in enumerate(tensors):
        if not (isinstance(tensor, Tensor) and tensor.is_floating_point() and tensor.ndim):
            continue
        array, name = tensor._array, "target" if number == len(tensors) - 1 else "input"
        chosen = np.arange(len(array)) if rows is None else rows
        for part in np.array_split(chosen, 1 + array.size // 2**22):
            bad = ~np.isfinite(array[part])
            if bad.any():
                row, *rest = map(int, np.unravel_index(bad.argmax(), bad.shape))
                column = f", column {rest[0] if len(rest) == 1 else tuple(rest)}" if rest else ""
                return f"the {name} has {array[(part[row], *rest)]} in row {part[row]}{column}"
    return None


def cause(table: Table | None, batches: Sequence[Batch], is_first_step: bool) -> str | None:
    """Say why a loss is not finite, given the data or its latest batches. None means divergence.

    A bad value can spoil the parameters through a finite loss, so the failing batch may be clean.
    """
    found = [_bad_value(table.tensors, table.subset)] if table else []
    found += [f"{bad} of a batch" for x in batches if not table and (bad := _bad_value(x, None))]
    if any(found):
        return f"The cause is the data: {found[0]}. Drop such rows or fill in their values."
    if is_first_step:
        return (
            "It was so in the very first step, on finite data: look for huge values in the data "
            "or the starting weights, or for a log, root or division in the model or the loss."
        )
    return None


def divergence(model: Module, loss_fn: LossFunction, feed: BatchFeed, start: Snapshot) -> str:
    """Say what step would have been stable where the run began, and whether scaling would help."""
    groups = start.optimizer.param_groups
    rates = ", ".join(f"{float(group['lr']):g}" for group in groups if "lr" in group)
    text = f"The data is finite, so the cause is divergence. Lower the learning rate (now {rates})."
    loader = feed.loader if isinstance(feed.loader, DataLoader | list) else list(feed.latest)
    # A model without second derivatives gets no advice, and keeps its own error.
    with contextlib.suppress(Exception), on_copies(model, loader):
        start.restore_tensors()
        trained = [x for x in start.trained if x.requires_grad]
        batches, began = some_batches(loader, 8192, 512), time.monotonic()
        stable_step(model, loss_fn, trained, batches[:1], seconds=0)
        affordable = _SECONDS_FOR_ADVICE / (3 * (time.monotonic() - began))
        batches = batches[:: math.ceil(len(batches) / max(affordable, 2))]
        limit = stable_step(model, loss_fn, trained, batches, _SECONDS_FOR_ADVICE)
        text += f" At the starting weights, max_stable_lr for plain SGD is about {limit:.3g}."
        rows = cat([batch[0] for batch in batches])
        mean, spread = rows.mean(0), rows.std(0)
        scaled = [((x - mean) / (spread + (spread == 0)), *rest) for x, *rest in batches]
        if (
            better := stable_step(model, loss_fn, trained, scaled, _SECONDS_FOR_ADVICE)
        ) > 10 * limit:
            worst = int((mean**2 + spread**2).argmax())
            text += (
                f" Unscaled features make it so small: column {worst} has mean "
                f"{mean.flatten()[worst]:.3g} and standard deviation {spread.flatten()[worst]:.3g}."
                f" Standardise them, and it becomes about {better:.3g}."
            )
    return text
