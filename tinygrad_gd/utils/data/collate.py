"""Joining samples into a batch."""

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from ...core.errors import check_not_pytorch
from ...functions import Tensor, as_tensor, float64, stack, tensor

__all__ = ["default_collate", "default_convert"]


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack the numbers, arrays and tensors of the samples, keeping the structure around them."""
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Tensor | np.ndarray):
        shapes = {tuple(sample.shape) for sample in batch}
        if len(shapes) > 1:
            raise RuntimeError(
                f"A batch needs samples of equal size, but got shapes {sorted(shapes)}. Pad them "
                "in a collate_fn."
            )
        return stack(batch) if isinstance(first, Tensor) else as_tensor(np.stack(batch))
    if isinstance(first, int | float | np.generic):
        return tensor(batch, dtype=float64 if isinstance(first, float) else None)
    if isinstance(first, Mapping):
        return _like(first, [default_collate([sample[key] for sample in batch]) for key in first])
    if isinstance(first, Sequence):
        if len(lengths := set(map(len, batch))) > 1:
            raise RuntimeError(
                f"A batch needs samples of equal size, but got lengths {sorted(lengths)}. Pad them "
                "in a collate_fn."
            )
        return _like(first, [default_collate(field) for field in zip(*batch)])
    check_not_pytorch(first)
    raise TypeError(f"Cannot batch samples of type {type(first).__name__}. Pass a collate_fn.")


def default_convert(data: Any) -> Any:
    """Turn the NumPy arrays and numbers of one sample into tensors."""
    if isinstance(data, np.ndarray | np.generic) and data.dtype.kind in "biuf":
        return as_tensor(data)
    if isinstance(data, Mapping | Sequence) and not isinstance(data, str | bytes):
        items = data.values() if isinstance(data, Mapping) else data
        return _like(data, list(map(default_convert, items)))
    return data


def _like(container: Any, items: list[Any]) -> Any:
    """Return new items in the same kind of container. A plain tuple becomes a list."""
    if isinstance(container, Mapping):
        result = copy.copy(container) if isinstance(container, MutableMapping) else {}
        for key, item in zip(container, items):
            result[key] = item
        return result
    return type(container)(*items) if hasattr(container, "_fields") else items
