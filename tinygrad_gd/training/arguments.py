"""Mistakes in a call of `fit`, found before anything is trained."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

from ..nn import CrossEntropyLoss, Module, NLLLoss
from ..optim import Optimizer
from ..utils.data import Subset, TensorDataset
from ..utils.data.sampler import positive_integer
from .feeds import table_of
from .history import LOSSES
from .snapshots import trained_by


def check_model(model: Module, optimizer: Optimizer) -> None:
    if not isinstance(model, Module) or not isinstance(optimizer, Optimizer):
        raise TypeError(
            "The order is fit(model, loss_fn, optimizer, loader), but the model is a "
            f"{type(model).__name__} and the optimizer a {type(optimizer).__name__}."
        )
    if (own := set(model.parameters())) and own.isdisjoint(trained_by(optimizer)):
        raise ValueError(
            "The optimizer holds none of this model's parameters, so nothing would be learned. "
            "Make a new one from model.parameters()."
        )


def check_options(epochs: int, max_grad_norm: float | None, callback: object) -> None:
    if not isinstance(epochs, numbers.Integral) or epochs < 0:
        raise ValueError(f"epochs must be a whole number, 0 or more, but got epochs={epochs!r}.")
    is_size = isinstance(max_grad_norm, numbers.Real) and max_grad_norm > 0
    if max_grad_norm is not None and not is_size:
        raise ValueError(
            f"max_grad_norm must be a positive number, or None not to clip, but got "
            f"max_grad_norm={max_grad_norm!r}."
        )
    if callback is not None and not callable(callback):
        raise TypeError(
            f"callback must be one function of the history, not a {type(callback).__name__}."
        )


def check_validation(validation: object, metrics: object, patience: int | None) -> None:
    if validation is None and (metrics or patience is not None):
        raise ValueError(
            f"{'metrics' if metrics else 'patience'}= needs held-out rows. Set some aside with "
            "random_split, and pass validation=DataLoader(held_out, batch_size=...)."
        )
    if metrics and isinstance(validation, TensorDataset | Subset):
        raise TypeError(
            f"Metrics are taken on batches, but a {type(validation).__name__} gives single rows. "
            "Pass validation=DataLoader(held_out, batch_size=...)."
        )
    if patience is not None:
        positive_integer("patience", patience, " It counts epochs; None never stops early.")
    is_named = isinstance(metrics, Mapping) and all(map(callable, metrics.values()))
    if metrics is not None and not is_named:
        raise TypeError(
            "metrics must map names to functions of (prediction, target), as in "
            f"{{'mae': nn.L1Loss()}}, but got {metrics!r}."
        )
    if isinstance(metrics, Mapping) and (taken := metrics.keys() & LOSSES):
        raise ValueError(f"The history already has a {taken.pop()!r}. Rename that metric.")


def check_data(loss_fn: object, loader: Iterable[Any], validation: Iterable[Any] | None) -> None:
    for given in loader, validation:
        if hasattr(type(given), "iloc"):
            raise TypeError(
                f"fit takes batches, not a {type(given).__name__}. Pass "
                "DataLoader(TensorDataset.from_frame(frame, target), batch_size=...)."
            )
    table = table_of(loader) if isinstance(loss_fn, CrossEntropyLoss | NLLLoss) else None
    if table and table.tensors[-1].shape[1:] == (1,) and (names := table.names_for(-1)):
        raise ValueError(
            f"{type(loss_fn).__name__} needs labels, but the target is a matrix with one column. "
            f"Use TensorDataset.from_frame(frame, {names.columns[0]!r}, classes=True)."
        )
    if validation is not None:
        _check_same_columns(loader, validation)


def _check_same_columns(loader: Iterable[Any], validation: Iterable[Any]) -> None:
    """Tensors from two frames are matched by position, where their users think of names."""
    ours, theirs = table_of(loader), table_of(validation)
    if ours is None or theirs is None:
        return
    for number in range(min(len(ours.tensors), len(theirs.tensors))):
        if not ((trained := ours.names_for(number)) and (held := theirs.names_for(number))):
            continue
        if trained.columns != held.columns and set(trained.columns) & set(held.columns):
            raise ValueError(
                f"The training data has the columns {trained.columns}, but the validation data has "
                f"{held.columns}. Encode one frame and then split it, or use held[train.columns]."
            )
        if any(a != b for a, b in zip(trained.classes or (), held.classes or ())):
            raise ValueError(
                f"The training labels number the classes {trained.classes}, but the validation "
                f"labels number {held.classes}. Before splitting the frame, convert column "
                f"`{held.columns[0]}` with .astype('category')."
            )
