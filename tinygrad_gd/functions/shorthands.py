"""Functions that only put a few others together."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Unpack

import numpy as np

from .. import ops
from ..core.arguments import axis_of
from ..core.tensor import Tensor, apply
from .creation import Options, as_tensor, new_leaf
from .joining import hstack, stack
from .pointwise import where
from .printing import result_of
from .promotion import floating, promote_exactly
from .public import public
from .sorting import searchsorted

__all__ = [
    "aminmax", "logit", "atanh", "cross", "isin", "bucketize", "rot90", "fliplr", "flipud",
    "tensor_split", "column_stack", "take_along_dim", "tril_indices", "triu_indices",
]  # fmt: skip


@result_of("aminmax")
class MinAndMax(NamedTuple):
    min: Tensor
    max: Tensor


@public
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> MinAndMax:
    return MinAndMax(input.amin(dim, keepdim), input.amax(dim, keepdim))


@public
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """Return the inverse of `sigmoid`."""
    p = floating(input)
    if eps is not None:
        p = where(p < eps, eps, p.clamp(max=1 - eps))  # Unlike clamp, the lower limit wins.
    return apply(ops.logit, p)


@public
def atanh(input: Tensor) -> Tensor:
    x = floating(input)
    return (x.log1p() - (-x).log1p()) / 2


@public
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """Return the cross products along `dim`: by default, the first axis of length 3."""
    if dim is None:
        dim = input.shape.index(3) if 3 in input.shape else -1
    if not input.size(dim) == other.size(dim) == 3 or input.ndim != other.ndim:
        shapes = tuple(input.shape), tuple(other.shape)
        raise RuntimeError(f"cross() needs 3 elements along dim={dim}, but got shapes {shapes}.")
    (x, y, z), (u, v, w) = input.unbind(dim), other.unbind(dim)
    return stack([y * w - z * v, z * u - x * w, x * v - y * u], dim)


@public
def isin(
    elements: Tensor | float, test_elements: Tensor | float, *, invert: bool = False
) -> Tensor:
    sought, known = promote_exactly(elements, test_elements)
    dtype = (sought if isinstance(sought, Tensor) else known).dtype  # The other may be a number.
    sought, known = as_tensor(sought, dtype), as_tensor(known, dtype).flatten().sort().values
    if not known.numel():
        return sought.new_full(sought.shape, invert).bool()
    nearest = searchsorted(known, sought).clamp(max=len(known) - 1)
    return known[nearest].eq(sought).ne(invert)


@public
def bucketize(
    input: Tensor | float, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@public
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """Turn k times by a right angle, from the first of `dims` towards the second."""
    first, second = (axis_of(dim, input.ndim) for dim in dims)
    if first == second:
        raise RuntimeError(f"rot90() turns in the plane of two different dims, not {tuple(dims)}.")
    turned = input.flip([[], [second], [first, second], [first]][k % 4])
    return turned.transpose(first, second) if k % 2 else turned


@public
def fliplr(input: Tensor) -> Tensor:
    return input.flip(1)


@public
def flipud(input: Tensor) -> Tensor:
    if not input.ndim:
        raise RuntimeError("flipud() reverses rows, and a single number has none.")
    return input.flip(0)


@public
def tensor_split(
    input: Tensor, indices: int | Sequence[int] | Tensor, dim: int = 0
) -> tuple[Tensor, ...]:
    """Cut into so many nearly equal views, or at each index of a list."""
    n, borders = input.size(dim), as_tensor(indices).tolist()
    if isinstance(count := borders, int):
        if count < 1:
            raise RuntimeError(f"tensor_split() needs at least 1 section, but got {count}.")
        borders = [i * (n // count) + min(i, n % count) for i in range(1, count)]
    before = (slice(None),) * axis_of(dim, input.ndim)
    return tuple(input[(*before, slice(*ends))] for ends in pairwise([0, *borders, n]))


@public
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    return hstack([x.reshape(x.numel(), 1) if x.ndim < 2 else x for x in tensors])


@public
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """Like `gather`, but the other axes are broadcast, and an index may count from the end."""
    if dim is None:
        return input.flatten().gather(0, indices.flatten())
    shape = [n if m == 1 else m for m, n in zip(input.shape, indices.shape, strict=True)]
    shape[dim] = -1
    from_start = indices + (indices < 0) * input.size(dim)
    return input.expand(shape).gather(dim, from_start.expand(shape))


def tril_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    return new_leaf(np.array(np.tril_indices(row, offset, col)), np.int64, **options)


def triu_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    return new_leaf(np.array(np.triu_indices(row, offset, col)), np.int64, **options)
