"""Trying things out on a model and a sample of its data, and leaving no trace."""

import contextlib
import itertools
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..common.restoring import remember
from ..core.modes import enable_grad
from ..functions import Tensor, cat, default_generator
from ..nn import Module
from ..utils.data import DataLoader, IterableDataset, Subset, TensorDataset
from ..utils.data.sampler import positive_integer
from .feeds import row_count, split_batch

Batch = Sequence[Any]


def parts_of(modules: Iterable[Module]) -> list[Any]:
    """Return all that must be remembered to put some modules back."""
    layers = list(modules)
    tensors = [x for layer in layers for x in (*layer.parameters(False), *layer.buffers(False))]
    return [*(layer._buffers for layer in layers), *layers, *tensors]


@contextlib.contextmanager
def on_copies(model: Module, loader: Iterable[Any]) -> Iterator[list[Tensor]]:
    """Give the model's tensors copies of their memory, and yield the trainable ones.

    A deep copy of the model would not do: a loss with a weight penalty refers to the original.
    """
    if not isinstance(model, Module) or isinstance(loader, Iterator):
        raise TypeError(
            "Pass a Module, a loss function, and a DataLoader or list that can be read again, "
            f"not a {type(model).__name__} and a {type(loader).__name__}."
        )
    trained: list[Tensor] = [x for x in model.parameters() if x.requires_grad]
    if not trained:
        raise ValueError("No parameter of this model requires grad. Call model.requires_grad_().")
    put_back, others = (
        remember(parts_of(model.modules())),
        (np.random.get_state(), random.getstate()),
    )
    generators = loader.generators() if isinstance(loader, DataLoader) else [default_generator]
    streams = [(generator, generator.get_state()) for generator in generators]
    try:
        for tensor in (*model.parameters(), *model.buffers()):
            tensor.data, tensor.grad = tensor.detach().clone(), None
        if not model.training:  # As `fit` would.
            model.train()
        with enable_grad():
            yield trained
    finally:
        put_back()
        for generator, state in streams:
            generator.set_state(state)
        np.random.set_state(others[0])
        random.setstate(others[1])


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


def _some_keys(batch_sampler: Iterable[Any], most: int) -> list[Any]:
    return list(itertools.islice(batch_sampler, max(most, 2**20)))  # It may be endless.


def shuffled_rows(loader: Iterable[Any], most: int) -> tuple[Subset[Any], Any, int]:
    """Return up to `most` of an epoch's rows, what collates them, and how many an epoch has."""
    positive_integer("max_rows", most)
    data: Any = getattr(loader, "dataset", None)
    indexed = not isinstance(data, IterableDataset)
    if isinstance(loader, DataLoader) and indexed and loader.batch_sampler is not None:
        keys = loader.orders(1) if loader.is_regular() else _some_keys(loader.batch_sampler, most)
        rows, collate = np.concatenate(keys), loader.collate_fn
    else:
        data = TensorDataset(*map(cat, zip(*some_batches(loader, most, np.inf))))
        rows, collate = np.arange(len(data)), None
    chosen = np.random.default_rng(0).choice(rows, min(most, len(rows)), replace=False)
    return Subset(data, chosen.tolist()), collate, len(rows)
