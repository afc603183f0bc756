"""Cutting tensors into views, and joining, repeating and reordering them into copies."""

import itertools
import operator
import reprlib
from collections.abc import Sequence
from typing import SupportsIndex

import numpy as np

from .. import ops
from ..common.trees import leaves
from ..core.arguments import axes_of, axis_of, shape_of
from ..core.errors import check_not_pytorch
from ..core.kernels import LARGE
from ..core.modes import is_watched, mode
from ..core.pieces import cut
from ..core.tensor import Tensor, apply, common_dtype, converted, values, wrap
from .creation import Ints
from .gathering import index_select
from .public import public
from .shapes import unsqueeze

__all__ = [
    "cat", "concat", "concatenate", "stack", "hstack", "vstack", "split", "chunk", "unbind",
    "narrow", "select", "flip", "roll", "tile", "repeat_interleave", "diff",
]  # fmt: skip


def _in_one_dtype(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    if not isinstance(tensors, Sequence) or not all(isinstance(x, Tensor) for x in tensors):
        check_not_pytorch(*leaves(tensors))
        raise TypeError(f"Expected a list of tensors to join, not {reprlib.repr(tensors)}.")
    if not tensors:
        raise ValueError("There are no tensors to join: the list is empty.")
    if len({part._array.dtype for part in tensors}) == 1:
        return tensors
    dtype = common_dtype([part[None] for part in tensors])
    return [converted(part, dtype) for part in tensors]


@public
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    parts = _in_one_dtype(tensors)
    parts = [part for part in parts if part._array.shape != (0,)] or parts  # tensor([]) fits any.
    if {part._array.ndim for part in parts} != {parts[0].ndim or None}:
        raise RuntimeError(
            "cat() joins tensors with the same number of dimensions, at least 1, but got shapes "
            f"{[tuple(part.shape) for part in parts]}. Use stack() or unsqueeze()."
        )
    axis = axis_of(dim, parts[0].ndim) if parts[0]._array.shape != (0,) else 0
    starts = tuple(itertools.accumulate((part._array.shape[axis] for part in parts), initial=0))
    return apply(ops.cat, axis, starts, *parts)


concat = concatenate = cat


@public
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    parts = _in_one_dtype(tensors)
    if len(shapes := {part._array.shape for part in parts}) > 1:
        raise RuntimeError(f"stack() needs one shape, but got {sorted(shapes)}. Pad, or use cat().")
    return apply(ops.stack, axis_of(dim, parts[0].ndim + 1), *parts)


@public
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    parts = [part if part.ndim else part[None] for part in tensors]
    return cat(parts, 1 if parts and parts[0].ndim > 1 else 0)


@public
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat([part[(None,) * (2 - part.ndim)] for part in tensors])


def _length(input: Tensor, dim: int) -> tuple[int, int]:
    """Return an axis to cut along, and its length."""
    if not input.ndim:
        raise IndexError("A 0-d tensor has no dimension to cut along.")
    axis = axis_of(dim, input.ndim)
    return axis, input._array.shape[axis]


def _position(index: SupportsIndex) -> int:
    if isinstance(index, Tensor) and (index.ndim or index._array.dtype == bool):
        raise TypeError(f"A position is one integer, not {index.dtype} of {tuple(index.shape)}.")
    return operator.index(index)


@public
def select(input: Tensor, dim: int, index: int) -> Tensor:
    return apply(ops.select, input, ops.along(_length(input, dim)[0], _position(index)))


@public
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    (axis, n), start = _length(input, dim), _position(start)
    first = start + n if start < 0 else start
    if not 0 <= first <= first + length <= n:
        raise RuntimeError(f"{length} elements from {start} do not fit in a dimension of size {n}.")
    return apply(ops.select, input, ops.along(axis, slice(first, first + length)))


def _pieces(input: Tensor, axis: int, sizes: Sequence[int], squeeze: bool) -> list[Tensor]:
    """Cut an axis into pieces of the given sizes."""
    is_large = input._array.size > LARGE and input.requires_grad and mode.grad_enabled
    return (_pieces_by_groups if is_large else _slices)(input, axis, sizes, squeeze)


def _slices(
    input: Tensor, axis: int, sizes: Sequence[int], squeeze: bool, joins: bool = False
) -> list[Tensor]:
    starts = tuple(itertools.accumulate(sizes, initial=0))
    keys = [ops.along(axis, a if squeeze else slice(a, b)) for a, b in itertools.pairwise(starts)]
    if joins:
        return cut(input, axis, starts, keys)
    return [apply(ops.select, input, key) for key in keys]


def _pieces_by_groups(
    input: Tensor, axis: int, sizes: Sequence[int], squeeze: bool
) -> list[Tensor]:
    """By its rule, each piece's gradient is padded with zeros to the size of what it was cut from.

    For n pieces that would cost n², so many pieces are cut from a few groups, and those from a few
    more.
    """
    if len(sizes) <= 8:
        return _slices(input, axis, sizes, squeeze, joins=not is_watched())
    step = -(-len(sizes) // 4)
    groups = [sizes[i : i + step] for i in range(0, len(sizes), step)]
    blocks = _pieces_by_groups(input, axis, [sum(group) for group in groups], False)
    return [
        piece
        for block, group in zip(blocks, groups)
        for piece in _pieces_by_groups(block, axis, group, squeeze)
    ]


@public
def split(
    tensor: Tensor,
    split_size_or_sections: Ints = (),
    dim: int = 0,
    *,
    split_size: Ints | None = None,
) -> tuple[Tensor, ...]:
    """Cut into views of one size, of which the last may be shorter, or of each size in a list."""
    axis, n = _length(tensor, dim)
    wanted = split_size_or_sections if split_size is None else split_size
    sizes: Sequence[int] = shape_of((wanted,))
    if not isinstance(wanted, Sequence) and (size := sizes[0]) > 0:
        sizes = [min(size, n - start) for start in range(0, n or 1, size)]
    if sum(sizes) != n or min(sizes, default=0) < 0:
        raise RuntimeError(f"A dimension of size {n} cannot be split as {wanted}.")
    return tuple(_pieces(tensor, axis, sizes, False))


@public
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut into at most `chunks` views of one size, of which the last may be shorter."""
    if chunks < 1:
        raise RuntimeError(f"chunk() needs at least 1 chunk, but got {chunks}.")
    return split(input, -(-_length(input, dim)[1] // chunks) or [0] * chunks, dim)


@public
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    axis, n = _length(input, dim)
    return tuple(_pieces(input, axis, [1] * n, True))


@public
def flip(input: Tensor, *axes: Ints, dims: Sequence[int] | None = None) -> Tensor:
    named = shape_of(axes, dims)
    flipped = axes_of(named, input.ndim) if named else ()
    key = (slice(None, None, -1 if axis in flipped else 1) for axis in range(input.ndim))
    return apply(ops.select, input, (*key, ...)).clone()


@public
def roll(input: Tensor, shifts: Ints, dims: Ints | None = ()) -> Tensor:
    """Shift elements along axes, or in reading order. What leaves one end enters at the other."""
    steps, axes = shape_of((shifts,)), shape_of((() if dims is None else dims,))
    if len(steps) != (len(axes) or 1):
        raise RuntimeError(f"roll() needs one shift for each dim, but got {steps} and {axes}.")
    if not axes:
        return roll(input.reshape(-1), steps, 0).reshape(input.shape)
    for shift, dim in zip(steps, axes):
        n = _length(input, dim)[1]
        moved = shift % (n or 1)
        input = cat(split(input, [n - moved, moved], dim)[::-1], dim)
    return input


def repeat(input: Tensor, *sizes: Ints, repeats: Sequence[int] | None = None) -> Tensor:
    """Lay copies of the whole tensor side by side, so many along each axis."""
    counts = shape_of(sizes, repeats)
    if len(counts) < input.ndim or min(counts, default=0) < 0:
        raise RuntimeError(f"repeat() needs a count for each of {input.ndim} axes, not {counts}.")
    pairs = list(zip(counts, (1,) * (len(counts) - input.ndim) + input._array.shape))
    spaced = input.reshape([length for _, n in pairs for length in (1, n)])
    copies = apply(ops.expand, spaced, tuple(itertools.chain(*pairs))).clone()
    return copies.reshape([count * n for count, n in pairs])


@public
def tile(input: Tensor, *sizes: Ints, dims: Sequence[int] | None = None) -> Tensor:
    counts = shape_of(sizes, dims)
    return repeat(input, (1,) * (input.ndim - len(counts)) + counts)


@public
def repeat_interleave(
    input: Tensor,
    repeats: int | Tensor | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Repeat each element in its place: [a, b] becomes [a, a, b, b]."""
    if repeats is None:
        input, repeats = wrap(np.arange(len(input))), input
    if dim is None:
        input, dim = input.reshape(-1), 0
    (axis, n), shape = _length(input, dim), input._array.shape
    counts = values(repeats) if isinstance(repeats, Tensor) else np.array(repeats)
    if counts.shape not in ((), (1,), (n,)) or (counts < 0).any():
        raise RuntimeError(f"repeats must be 1 or {n} counts of at least 0, but got {repeats}.")
    if counts.size == 1:
        before, after, count = shape[:axis], shape[axis + 1 :], counts.item()
        copies = apply(ops.expand, unsqueeze(input, axis + 1), (*before, n, count, *after))
        result = copies.clone().reshape(*before, n * count, *after)
    else:
        result = index_select(input, axis, wrap(np.arange(n).repeat(counts)))
    if output_size not in (None, result.size(axis)):
        raise RuntimeError(f"output_size is {output_size}, but repeats give {result.size(axis)}.")
    return result


@public
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """Return the differences between neighbours, taken n times over."""
    if n < 0:
        raise RuntimeError(f"diff() needs n >= 0, but got {n}.")
    axis = _length(input, dim)[0]
    input = cat([x for x in (prepend, input, append) if x is not None] if n else [input], axis)
    for _ in range(n):
        later, earlier = (input[ops.along(axis, part)] for part in (slice(1, None), slice(-1)))
        input = later ^ earlier if input._array.dtype == bool else later - earlier
    return input
