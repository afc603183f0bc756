"""Joining samples into a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...tensors import Tensor, as_tensor, float64, stack, tensor

__all__ = ["default_collate"]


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
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    if isinstance(first, Sequence):
        if len(lengths := set(map(len, batch))) > 1:
            raise RuntimeError(
                f"A batch needs samples of equal size, but got lengths {sorted(lengths)}. Pad them "
                "in a collate_fn."
            )
        fields = [default_collate(field) for field in zip(*batch)]
        return type(first)(*fields) if hasattr(first, "_fields") else fields
    raise TypeError(f"Cannot batch samples of type {type(first).__name__}. Pass a collate_fn.")
