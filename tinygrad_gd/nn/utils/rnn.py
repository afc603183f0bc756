"""Batches of sequences of different lengths: padded to one length, or packed without padding."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...functions import Tensor, as_tensor, cat, from_numpy, stack

__all__ = [
    "PackedSequence", "pad_sequence", "pack_padded_sequence", "pad_packed_sequence",
    "pack_sequence",
]  # fmt: skip


class PackedSequence(NamedTuple):
    """Every sequence's first element, then every second one, and so on, longest sequence first."""

    data: Tensor
    batch_sizes: Tensor  # For each time step, how many sequences are still going.
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(self, *args: Any, **kwargs: Any) -> Self:
        return self._replace(data=self.data.to(*args, **kwargs))


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack sequences along axis 1, or 0 if `batch_first`, filling each out to the longest."""
    if padding_side not in ("left", "right"):
        raise ValueError(f"padding_side must be 'left' or 'right', not {padding_side!r}.")
    sequences, padded = list(sequences), []
    longest = max(map(len, sequences), default=0)
    for x in sequences:
        padding = x.new_full((longest - len(x), *x.shape[1:]), padding_value)
        parts = [x, padding] if padding_side == "right" else [padding, x]
        padded.append(cat(parts) if len(padding) else x)
    return stack(padded, 0 if batch_first else 1)


def _places(batch_sizes: Tensor, order: Tensor | None) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the time step of each packed element, and the number of its sequence."""
    sizes = batch_sizes.numpy()
    times, ranks = np.nonzero(np.arange(sizes[0]) < sizes[:, None])
    return times, ranks if order is None else order.numpy()[ranks]


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Leave out the padding, so that a recurrent layer stops at each sequence's own end."""
    input = input.transpose(0, 1) if batch_first else input
    counts = as_tensor(lengths).long().numpy()
    if counts.shape != input.shape[1:2] or not 0 < counts.min() <= counts.max() <= len(input):
        raise RuntimeError(
            f"There must be {input.shape[1]} lengths, each from 1 to {len(input)}, but got "
            f"{counts.tolist()}. Check batch_first."
        )
    if enforce_sorted and (np.diff(counts) > 0).any():
        raise RuntimeError(
            f"The lengths {counts.tolist()} are not sorted in decreasing order. "
            "Pass enforce_sorted=False."
        )
    order = None if enforce_sorted else from_numpy(np.argsort(-counts, kind="stable"))
    sizes = from_numpy((np.arange(counts.max())[:, None] < counts).sum(1))
    inverse = None if order is None else order.argsort()
    return PackedSequence(input[_places(sizes, order)], sizes, order, inverse)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Undo `pack_padded_sequence`. Return the padded batch and the lengths."""
    data, sizes, order, _ = sequence
    steps = len(sizes) if total_length is None else total_length
    if steps < len(sizes):
        raise ValueError(f"total_length={steps} is less than the longest length, {len(sizes)}.")
    times, rows = _places(sizes, order)
    shape = (int(sizes[0]), steps) if batch_first else (steps, int(sizes[0]))
    padded = data.new_full((*shape, *data.shape[1:]), padding_value)
    padded[(rows, times) if batch_first else (times, rows)] = data
    return padded, from_numpy(np.bincount(rows))


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    lengths = [len(x) for x in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)
