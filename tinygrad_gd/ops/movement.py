"""Operations that rearrange elements without changing them."""

import itertools
from typing import Any

import numpy as np

from .pointwise import add_backward, flat_backward, where
from .primitives import Array, Shape, primitive, view_primitive


def along(axis: int, part: Any) -> tuple[Any, ...]:
    """Return the key that takes `part` of one axis, and all of the others."""
    return (*(slice(None),) * axis, part, ...)


def row_major(x: Array) -> Array:
    """NumPy lays a result out like its operand. Where PyTorch does not, `view` would fail on it."""
    return x.copy() if isinstance(x, np.ndarray) and not x.flags.c_contiguous else x


@view_primitive
def reshape(x: Array, shape: Shape) -> Array:
    return x.reshape(shape)


@reshape.gradient("x")
def reshape_backward(grad: Array, x_shape: Shape) -> Array:
    return reshape(grad, x_shape)


@view_primitive
def permute(x: Array, axes: Shape) -> Array:
    return x.transpose(axes)


@permute.gradient("x")
def permute_backward(grad: Array, axes: Shape) -> Array:
    return permute(grad, tuple(axes.index(axis) for axis in range(len(axes))))


@view_primitive
def expand(x: Array, shape: Shape) -> Array:
    return np.broadcast_to(x, shape)


expand.gradient("x")(add_backward)  # The engine sums over the new axes.


@view_primitive
def diagonal(x: Array) -> Array:
    """Return the diagonal of each square matrix."""
    return np.einsum("...ii->...i", x)  # np.diagonal's view is read-only.


@diagonal.gradient("x")
def diagonal_matrix(grad: Array) -> Array:
    return where(np.eye(grad.shape[-1], dtype=bool), grad[..., None], 0)


@view_primitive
def detach(x: Array) -> Array:
    """Return the same memory. It has no rule, so no derivative passes through it."""
    return x[...]


@primitive
def clone(x: Array) -> Array:
    return np.copy(x, order="C")


clone.gradient("x")(add_backward)


@primitive
def overwrite(old: Array, new: Array) -> Array:
    """Return what `old` holds after `old[...] = new`."""
    return np.astype(np.broadcast_to(new, old.shape), old.dtype)


overwrite.gradient("old")(flat_backward)
overwrite.gradient("new")(add_backward)


@primitive
def cat(axis: int, starts: Shape, *parts: Array) -> Array:
    """Join parts along an axis, on which part i fills `starts[i]` to `starts[i + 1]`."""
    return row_major(np.concatenate(parts, axis))


@cat.gradient("parts")
def cat_backward(grad: Array, axis: int, starts: Shape, *, index: int) -> Array:
    return grad[along(axis, slice(starts[index], starts[index + 1]))]


def joined(parts: list[Array], axis: int) -> Array:
    starts = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    return cat(axis, tuple(starts), *parts)


@primitive
def stack(axis: int, *parts: Array) -> Array:
    if axis == 0 and isinstance(parts[0], np.ndarray):
        return np.array(parts)
    return cat(axis, tuple(range(len(parts) + 1)), *(part[along(axis, None)] for part in parts))


@stack.gradient("parts")
def stack_backward(grad: Array, axis: int, *, index: int) -> Array:
    return grad[along(axis, index)]
