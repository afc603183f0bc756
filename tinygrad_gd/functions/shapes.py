"""Reshaping and transposing. Where it can be, the result is a view of the same memory."""

import math
from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from .. import ops
from ..core import dtypes, views
from ..core.arguments import Dims, axes_of, axis_of, shape_of
from ..core.dtypes import Size, channels_last, check_memory_format
from ..core.modes import enable_grad, is_grad_enabled, unreplayable
from ..core.tensor import Tensor, apply
from .creation import Ints, as_tensor
from .public import public

__all__ = [
    "numel", "reshape", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "t",
    "broadcast_to", "clone", "ravel", "unflatten", "movedim", "moveaxis", "swapaxes", "swapdims",
    "broadcast_shapes", "broadcast_tensors", "meshgrid",
]  # fmt: skip


@overload
def size(input: Tensor, dim: None = None) -> Size: ...
@overload
def size(input: Tensor, dim: int) -> int: ...
def size(input: Tensor, dim: int | None = None) -> Size | int:
    return input.shape if dim is None else input._array.shape[axis_of(dim, input.ndim)]


def dim(input: Tensor) -> int:
    return input.ndim


def numel(input: Tensor) -> int:
    return input._array.size


@public
def reshape(input: Tensor, *sizes: Ints, shape: Sequence[int] | None = None) -> Tensor:
    return apply(ops.reshape, input, shape_of(sizes, shape))


def view(
    input: Tensor, *sizes: Any, size: Sequence[int] | None = None, dtype: dtypes.dtype | None = None
) -> Tensor:
    """Like `reshape`, but raise rather than copy. Given a dtype, read the same bytes as that."""
    if dtype or (sizes and isinstance(sizes[0], dtypes.dtype)):
        return _reinterpreted(input, dtype or sizes[0])
    result = reshape(input, *sizes, shape=size)
    if result._storage is not input._storage and numel(input):
        raise RuntimeError(
            f"The elements of this {tuple(input.shape)} tensor are not laid out so that a view of "
            f"shape {tuple(result.shape)} can share them. Use .reshape(), which copies."
        )
    return result


def _reinterpreted(input: Tensor, dtype: dtypes.dtype) -> Tensor:
    try:
        return as_tensor(dtype.read(input.numpy(force=True)))
    except ValueError as error:
        raise RuntimeError(f"Cannot view {input.dtype} as {dtype}. {error}") from None


@public
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    shape = input._array.shape
    start, end = axis_of(start_dim, len(shape)), axis_of(end_dim, len(shape)) + 1
    if start >= end:
        raise RuntimeError(f"flatten() got start_dim={start_dim} after end_dim={end_dim}.")
    return apply(ops.reshape, input, (*shape[:start], math.prod(shape[start:end]), *shape[end:]))


@public
def ravel(input: Tensor) -> Tensor:
    return reshape(contiguous(input), -1)


@public
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    shape, axis = input._array.shape, axis_of(dim, input.ndim)
    return reshape(input, (*shape[:axis], *sizes, *shape[axis + 1 :]))


@public
def squeeze(input: Tensor, *dims: Ints | None, dim: Dims = None) -> Tensor:
    dim = shape_of(dims) if dims and dims[0] is not None else dim
    axes = () if dim in ((), []) else axes_of(dim, input.ndim)
    kept = [n for axis, n in enumerate(input._array.shape) if n != 1 or axis not in axes]
    return apply(ops.reshape, input, tuple(kept))


@public
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    shape, axis = input._array.shape, axis_of(dim, input.ndim + 1)
    return apply(ops.reshape, input, (*shape[:axis], 1, *shape[axis:]))


def squeeze_(input: Tensor, *dims: int | Sequence[int], dim: Dims = None) -> Tensor:
    return _reshape_in_place(input, squeeze(input.detach(), *dims, dim=dim).shape)


def unsqueeze_(input: Tensor, dim: int) -> Tensor:
    return _reshape_in_place(input, unsqueeze(input.detach(), dim).shape)


def _reshape_in_place(input: Tensor, shape: Size) -> Tensor:
    """Make the tensor itself show its memory in a shape that differs by axes of length 1."""
    unreplayable("changes a tensor's shape in place", "Write x = x.unsqueeze(0) and the like")
    if input.is_leaf and input.requires_grad:
        if is_grad_enabled():
            raise RuntimeError(
                "A leaf tensor that requires grad is being used in an in-place operation. Write "
                "y = x.unsqueeze(0) and the like, or change it inside `with no_grad():`."
            )
        input.data = reshape(input.data, shape)
        input.grad = None if input.grad is None else reshape(input.grad, shape)
        return input
    with enable_grad():  # Even under no_grad, a tensor's node must have the tensor's shape.
        reshaped = reshape(input, shape)
    views.move_to_node(input, reshaped._node)
    input._array = reshaped._array
    input._view = None if input._view is None else reshaped._view
    return input


def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Show every `step`-th run of `size` elements along an axis. The runs are a new last axis."""
    if not input.ndim:
        return unfold(input[None], dimension, size, step)[0]
    axis = axis_of(dimension, input.ndim)
    if not 0 < size <= input.shape[axis] or step < 1:
        raise RuntimeError(
            f"unfold() needs a size from 1 to {input.shape[axis]} and a positive step, but got "
            f"size={size} and step={step}."
        )
    runs = apply(ops.windows, movedim(input, axis, -1), (int(size),), (int(step),), (1,))
    return movedim(runs, -2, axis)


@public
def permute(input: Tensor, *order: Ints, dims: Sequence[int] | None = None) -> Tensor:
    return apply(ops.permute, input, tuple(axis_of(d, input.ndim) for d in shape_of(order, dims)))


@public
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    a, b = axis_of(dim0, input.ndim), axis_of(dim1, input.ndim)
    swap = {a: b, b: a}
    return apply(ops.permute, input, tuple(swap.get(axis, axis) for axis in range(input.ndim)))


@public
def movedim(input: Tensor, source: Ints, destination: Ints) -> Tensor:
    """Move axes to new positions. The others keep their order."""
    old, new = ([axis_of(d, input.ndim) for d in shape_of((x,))] for x in (source, destination))
    if not len(set(old)) == len(old) == len(new) == len(set(new)):
        raise RuntimeError(f"movedim() needs one new place for each of {old}, but got {new}.")
    order = [axis for axis in range(input.ndim) if axis not in old]
    for place, axis in sorted(zip(new, old)):
        order.insert(place, axis)
    return apply(ops.permute, input, tuple(order[: input.ndim]))


def reverse_axes(input: Tensor) -> Tensor:
    return apply(ops.permute, input, tuple(reversed(range(input.ndim))))


def matrix_transpose(input: Tensor) -> Tensor:
    return transpose(input, -2, -1)


@public
def t(input: Tensor) -> Tensor:
    if input.ndim > 2:
        raise RuntimeError(f"t() is for matrices, not shape {tuple(input.shape)}. Use transpose().")
    return reverse_axes(input)


@public
def broadcast_to(input: Tensor, *sizes: Ints, size: Sequence[int] | None = None) -> Tensor:
    """Stretch axes of length 1 without copying. A size of −1 keeps an axis as it is."""
    shape = shape_of(sizes, size)
    old = (-1,) * (len(shape) - input.ndim) + input._array.shape
    shape = tuple(was if n == -1 else n for n, was in zip(shape, old))
    # NumPy's broadcasts are read-only, even when nothing was stretched.
    return apply(ops.reshape if shape == input._array.shape else ops.expand, input, shape)


@public
def clone(input: Tensor, *, memory_format: str | None = None) -> Tensor:
    check_memory_format(memory_format)
    return apply(ops.clone, input)


def stride(input: Tensor, dim: int | None = None) -> Any:
    """Return how many elements lie between neighbours along each axis, or along one."""
    steps = tuple(step // input._array.itemsize for step in input._array.strides)
    return steps if dim is None else steps[axis_of(dim, input.ndim)]


def is_contiguous(input: Tensor, memory_format: str | None = None) -> bool:
    return input._array.flags.c_contiguous and memory_format != channels_last


def contiguous(input: Tensor, *, memory_format: str | None = None) -> Tensor:
    check_memory_format(memory_format)
    return input if is_contiguous(input) else clone(input)


def view_as(input: Tensor, other: Tensor) -> Tensor:
    return view(input, other.shape)


def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    return reshape(input, other.shape)


def expand_as(input: Tensor, other: Tensor) -> Tensor:
    return broadcast_to(input, other.shape)


def broadcast_shapes(*shapes: Sequence[int]) -> Size:
    try:
        return Size(np.broadcast_shapes(*shapes))
    except ValueError as error:
        raise RuntimeError(f"These shapes cannot be broadcast: {error}") from None


@public
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    shape = broadcast_shapes(*(x.shape for x in tensors))
    return tuple(broadcast_to(x, shape) for x in tensors)


@public
def meshgrid(*tensors: Any, indexing: str | None = "ij") -> tuple[Tensor, ...]:
    """Return one grid of coordinates for each vector. "xy" swaps the first two axes."""
    vectors = tensors if isinstance(tensors[0], Tensor) else tensors[0]
    if indexing not in (None, "ij", "xy") or any(x.ndim > 1 for x in vectors):
        raise RuntimeError(f"meshgrid() takes vectors, and indexing 'ij' or 'xy' ({indexing!r}).")
    count = len(vectors)
    grids = broadcast_tensors(
        *(reshape(x, numel(x), *[1] * (count - 1 - i)) for i, x in enumerate(vectors))
    )
    return tuple(transpose(x, 0, 1) for x in grids) if indexing == "xy" and count > 1 else grids


swapaxes = swapdims = transpose
moveaxis = movedim
