"""Checks that several layers share."""

import operator
from collections.abc import Callable, Sequence, Sized
from typing import Any

from ...core.errors import check_not_pytorch
from ...core.tensor import array_of
from ...functions import Tensor
from ...functions.promotion import floating
from ...ops import Shape

type Sizes = int | Sequence[int]


def per_axis(name: str, sizes: Sizes, rank: int, least: int | None = None) -> Shape:
    """Return one integer for each of `rank` axes, given one for each or one for all."""
    listed = sizes if isinstance(sizes, Sized) else [sizes]
    given = tuple(map(operator.index, listed))
    if len(given) not in (1, rank):
        raise RuntimeError(
            f"{name} takes one integer, or one for each of {rank} axes: not {sizes}."
        )
    if least is not None and min(given) < least:
        raise RuntimeError(f"{name} must be at least {least}, but got {sizes}.")
    return given * (rank // len(given))


def input_shape(input: Tensor) -> Shape:
    """Return the shape, or say that the input is not a tensor."""
    if not isinstance(input, Tensor):
        check_not_pytorch(input)
        raise TypeError(
            f"A layer takes a Tensor, not {type(input).__name__}. Convert the data with "
            "tinygrad_gd.tensor(data, dtype=tinygrad_gd.float32)."
        )
    return array_of(input).shape


def dense_floats(input: Tensor) -> Tensor:
    """NumPy keeps a transposed input's layout, but programs call view() on these layers' output."""
    return floating(input).contiguous()


def spatial_shape(what: str, input: Tensor, rank: int) -> Shape:
    """Return the last `rank` sizes of an input that has channels, and perhaps a batch, before."""
    shape = input_shape(input)
    if len(shape) - rank not in (1, 2) or 0 in shape[-rank - 1 :]:
        axes = ", ".join(["length"] if rank == 1 else ["depth", "height", "width"][-rank:])
        raise RuntimeError(
            f"{what}{rank}d takes an input of shape (batch, channels, {axes}) or (channels, "
            f"{axes}), empty only in the batch, but got {shape}. unsqueeze() adds a missing axis."
        )
    return shape[-rank:]


def in_each_rank[Function: Callable[..., Any]](make: Callable[[int], Function]) -> list[Function]:
    """Return the 1d, 2d and 3d forms of a function, named so."""
    functions = [make(rank) for rank in (1, 2, 3)]
    for rank, function in enumerate(functions, 1):
        function.__name__ = function.__qualname__ = f"{function.__name__}{rank}d"
    return functions
