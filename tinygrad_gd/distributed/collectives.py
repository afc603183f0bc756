"""What the ranks do together. These are primitives, so a compiled step repeats them."""

import enum

import numpy as np

from ..core.modes import unreplayable
from ..core.tensor import apply, array_of
from ..functions import Tensor
from ..ops import Array, effect_primitive
from .group import world

__all__ = ["ReduceOp", "all_reduce", "broadcast", "barrier"]


class ReduceOp(enum.Enum):
    """How `all_reduce` combines values. Each value names an MPI operation."""

    SUM, PRODUCT, MIN, MAX, AVG = "SUM", "PROD", "MIN", "MAX", "AVG"


@effect_primitive
def reduced(operation: str, *arrays: Array) -> Array:
    """Lay the arrays end to end, and combine each element with those of the other ranks."""
    ranks, flat = world(), np.concatenate(arrays, axis=None)
    ranks.run("Iallreduce", ranks.mpi.IN_PLACE, flat, getattr(ranks.mpi, operation))
    return flat


@effect_primitive
def copied_from(source: int, array: Array) -> Array:
    result = np.array(array, order="C")
    world().run("Ibcast", result, source)
    return result


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: None = None, async_op: bool = False
) -> None:
    """Replace a tensor, on every rank, with its sum (or other `op`) over the ranks."""
    size, averages = world(group, async_op).size, ReduceOp(op) is ReduceOp.AVG
    if not _checked(tensor).is_floating_point() and averages:
        raise TypeError(f"The average does not fit in {tensor.dtype}. Convert it with .float().")
    # MPI cannot add booleans.
    numbers = tensor.long() if array_of(tensor).dtype == bool else tensor
    total = apply(reduced, "SUM" if averages else ReduceOp(op).value, numbers)
    tensor.detach().copy_((total / size if averages else total).reshape(tensor.shape))


def broadcast(tensor: Tensor, src: int, group: None = None, async_op: bool = False) -> None:
    """Overwrite a tensor, on every rank, with the one that rank `src` has."""
    if src not in range(size := world(group, async_op).size):
        raise ValueError(f"src must be a rank, from 0 to {size - 1}, but got src={src!r}.")
    tensor.detach().copy_(apply(copied_from, src, _checked(tensor)))


def barrier(group: None = None, async_op: bool = False) -> None:
    """Wait until every rank has got here."""
    unreplayable("waits at a barrier")
    world(group, async_op).run("Ibarrier")


def _checked(tensor: Tensor) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"A collective needs a Tensor, not {type(tensor).__name__}. Use tensor().")
    return tensor
