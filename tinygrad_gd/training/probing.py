"""Trying things out on a model and a sample of its data, and leaving no trace."""

import contextlib
import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..common.restoring import remember
from ..core.modes import enable_grad
from ..functions import Tensor, cat, default_generator
from ..functions.generator import remember_streams
from ..nn import Module
from ..utils.data import DataLoader, IterableDataset, Subset, TensorDataset
from ..utils.data.sampler import positive_integer
from .feeds import row_count, split_batch

type Batch = Sequence[Any]


def state_holders(modules: Iterable[Module]) -> list[Any]:
    """Return all that must be remembered to put some modules back."""
    layers = list(modules)
    tensors = [x for layer in layers for x in (*layer.parameters(False), *layer.buffers(False))]
    return [*(layer._buffers for layer in layers), *layers, *tensors]


def remember_draws(loader: Iterable[Any]) -> Callable[[], None]:
    """Return a function that rewinds the random streams of ours that an epoch may draw from."""
    generators = loader.generators() if isinstance(loader, DataLoader) else [default_generator]
    return remember_streams(generators)


def trainable(model: Module) -> list[Tensor]:
    trained: list[Tensor] = [x for x in model.parameters() if x.requires_grad]
    if not trained:
        raise ValueError("No parameter of this model requires grad. Call model.requires_grad_().")
    return trained


@contextlib.contextmanager
def on_copies(
    model: Module, loader: Iterable[Any], others: Iterable[Tensor] = ()
) -> Iterator[None]:
    """Give the model's tensors, and any others that may be written to, copies of their memory.

    A deep copy of the model would not do: a loss with a weight penalty refers to the original.
    """
    if not isinstance(model, Module) or isinstance(loader, Iterator):
        raise TypeError(
            "Pass a Module, a loss function, and a DataLoader or list that can be read again, "
            f"not a {type(model).__name__} and a {type(loader).__name__}."
        )
    tensors = {*model.parameters(), *model.buffers(), *others}
    with contextlib.ExitStack() as undo, enable_grad():
        undo.callback(remember([*state_holders(model.modules()), *tensors]))
        undo.callback(remember_draws(loader))
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(random.setstate, random.getstate())
        for tensor in tensors:
            tensor.data, tensor.grad = tensor.detach().clone(), None
        if not model.training:  # As `fit` would.
            model.train()
        yield


def some_batches(loader: Iterable[Any], rows: float, most: float) -> list[Batch]:
    """Return an epoch's batches, or just enough to hold `rows` rows, from 4 up to `most`."""
    if isinstance(loader, DataLoader) and loader.is_regular():  # Then spread over the whole epoch.
        size, order = loader.batch_size, loader.orders(1)[0]
        count = int(min(len(loader), most, max(4, np.ceil(rows / size))))
        starts = np.linspace(0, len(loader) - 1, count).round().astype(int) * size
        keys = [order[start : start + size].tolist() for start in starts]
        loader = DataLoader(loader.dataset, batch_sampler=keys, collate_fn=loader.collate_fn)
    batches = []
    for batch in map(split_batch, loader):
        batches.append(batch)
        rows -= row_count(batch)
        if len(batches) >= most or (rows <= 0 and len(batches) >= 4):
            break
    if not batches:
        raise ValueError("The loader gave no batches. Use a smaller batch size, or no drop_last.")
    return batches


def shuffled_rows(loader: Iterable[Any], most: int) -> tuple[Subset[Any], Any, int]:
    """Return up to `most` of an epoch's rows, what collates them, and how many an epoch has."""
    positive_integer("max_rows", most)
    is_indexed = not isinstance(getattr(loader, "dataset", None), IterableDataset)
    if isinstance(loader, DataLoader) and is_indexed and loader.batch_sampler is not None:
        some = itertools.islice(loader.batch_sampler, max(most, 2**20))  # It may be endless.
        rows = np.concatenate(loader.orders(1) if loader.is_regular() else list(some))
        data, collate = loader.dataset, loader.collate_fn
    else:
        columns = TensorDataset(*map(cat, zip(*some_batches(loader, most, np.inf))))
        data, collate, rows = columns, None, np.arange(len(columns))
    chosen = np.random.default_rng(0).choice(rows, min(most, len(rows)), replace=False)
    return Subset(data, chosen.tolist()), collate, len(rows)
