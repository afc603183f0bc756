"""Reading and writing at the places that an index tensor names along one axis."""

import math
from typing import Any

import numpy as np

from .. import ops
from ..core.arguments import axis_of
from ..core.errors import check_same_dtype
from ..core.kernels import LARGE
from ..core.tensor import Operand, Tensor, apply, values, wrap
from .pointwise import scaled
from .public import public
from .shapes import broadcast_tensors

__all__ = [
    "gather", "scatter", "scatter_add", "index_select", "index_add", "index_fill", "index_copy",
    "masked_select", "nonzero", "argwhere",
]  # fmt: skip

FLAT = (ops.SLOT,)


def _integers(index: Tensor) -> Tensor:
    if index._array.dtype.char not in "lqi" and index._array.size:
        raise RuntimeError(f"An index must be int64 or int32, not {index.dtype}. Call .long().")
    return index


def _places(input: Tensor, dim: int, index: Tensor, row: ops.Shape = ()) -> Tensor:
    """Return the places that `index` names in a flat list of the input's elements or rows."""
    shape, reach = input._array.shape or (1,), index._array.shape or (1,)
    axis = axis_of(dim, len(shape))
    too_long = [other for other, (n, m) in enumerate(zip(shape, reach)) if m > n and other != axis]
    if (len(reach) != len(shape) or too_long) and index.numel():
        raise RuntimeError(
            f"An index of shape {tuple(index.shape)} does not fit shape {tuple(input.shape)}: it "
            f"needs as many dimensions, each no longer except for dim={dim}."
        )
    if row:
        index, shape = index[..., *[0] * len(row)], shape[: -len(row)]
    return apply(ops.flat_places, _integers(index), shape, axis)


def _row_of(input: Tensor, dim: int, index: Tensor) -> ops.Shape:
    """Return the last sizes, along which a large index was expanded, as for a graph's edges."""
    shape, numbers = input._array.shape, index._array
    if numbers.size < LARGE or numbers.ndim != len(shape) or 0 in shape:
        return ()
    indexed = axis_of(dim, len(shape))
    for axis in range(len(shape) - 1, indexed, -1):
        if numbers.shape[axis] != shape[axis] or (numbers.strides[axis] and shape[axis] > 1):
            return shape[axis + 1 :]
    return shape[indexed + 1 :]


@public
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """For dim=1, return the matrix of input[i, index[i, j]]; and likewise for others."""
    if row := _row_of(input, dim, index):
        return input.reshape(-1, *row)[_places(input, dim, index, row)]
    return apply(ops.take, input, _places(input, dim, index))


def _source(input: Tensor, index: Tensor, src: Any) -> Any:
    """Return the corner of `src` that the index covers."""
    if not isinstance(src, Tensor):
        return src
    check_same_dtype("scatter", input=input, src=src)
    if src._array.shape == index._array.shape or src.numel() == index.numel() == 1:
        return src
    if not index.numel():
        return src.reshape(-1)[:0].reshape(index.shape)
    corner = src[tuple(map(slice, index.shape[: src.ndim]))]
    if corner.shape != index.shape:
        raise RuntimeError(f"src of shape {tuple(src.shape)} must cover {tuple(index.shape)}.")
    return corner


@public
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: float | None = None,
    reduce: str | None = None,
) -> Tensor:
    """For dim=1, return a copy after input[i, index[i, j]] = src[i, j]; and likewise for others."""
    if (src is None) == (value is None):
        raise TypeError("scatter() needs either src or value.")
    new = _source(input, index, value if src is None else src)
    if reduce == "add":
        return scatter_add(input, dim, index, input.new_empty(index.shape).copy_(new))
    if reduce is not None:
        raise NotImplementedError(f"scatter() takes reduce=None or 'add', not {reduce!r}.")
    flat = apply(ops.index_put, input.reshape(-1), new, FLAT, _places(input, dim, index))
    return flat.reshape(input.shape)


@public
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    row = _row_of(input, dim, index)
    places, new = _places(input, dim, index, row), _source(input, index, src)
    new = new if new.ndim == index.ndim else new.reshape(index.shape)
    added = apply(ops.scatter_add, new, (input._array.size // math.prod(row), *row), FLAT, places)
    return input + apply(ops.reshape, added, input._array.shape)


def _slices(input: Tensor, dim: int, index: Tensor) -> tuple[ops.Key, Tensor]:
    """Return the key and index that take whole slices across `dim`."""
    if index.ndim > 1:
        raise IndexError(f"The index must be a vector, but has shape {tuple(index.shape)}.")
    axis = axis_of(dim, input.ndim)
    checked = apply(ops.checked_indices, _integers(index), input._array.shape[axis])
    return ops.along(axis, ops.SLOT), checked if index.ndim else checked[None]


@public
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    if not input.ndim:
        return index_select(input[None], dim, index).reshape(())
    return apply(ops.index, input, *_slices(input, dim, index))


def _check_slices(input: Tensor, dim: int, index: Tensor, source: Tensor) -> None:
    check_same_dtype("Writing slices", input=input, source=source)
    shape = list(input.shape)
    shape[axis_of(dim, input.ndim)] = index.numel()
    if list(source.shape or (1,)) != shape:
        raise RuntimeError(f"The source must have shape {shape}, but has {list(source.shape)}.")


@public
def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1
) -> Tensor:
    """Add slice i of `source` to slice index[i]. A slice that is named twice receives both."""
    if not input.ndim:
        return index_add(input[None], dim, index, source, alpha=alpha)[0]
    _check_slices(input, dim, index, source)
    new = scaled(source, alpha).type_as(input)
    added = apply(ops.scatter_add, new, input._array.shape, *_slices(input, dim, index))
    return input.contiguous() + added


@public
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    if not input.ndim:
        return index_copy(input[None], dim, index, source)[0]
    _check_slices(input, dim, index, source)
    return apply(ops.index_put, input, source, *_slices(input, dim, index))


@public
def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    if not input.ndim:
        return index_fill(input[None], dim, index, value)[0]
    key = ops.along(axis_of(dim, input.ndim), ops.SLOT)
    return apply(ops.index_put, input, value, key, _integers(index))


@public
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    if mask._array.dtype != bool:
        raise RuntimeError(f"The mask must be bool, such as x > 0, not {mask.dtype}.")
    input, mask = broadcast_tensors(input, mask)
    return input[mask]


@public
def argwhere(input: Tensor) -> Tensor:
    """Return one row of indices for each element that is not 0."""
    return wrap(np.argwhere(values(input) != 0))


@public
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """Like `argwhere`; or, with `as_tuple`, one vector of indices for each axis."""
    if as_tuple:
        return tuple(map(wrap, np.atleast_1d(values(input) != 0).nonzero()))
    return argwhere(input)
