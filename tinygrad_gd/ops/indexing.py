"""Reading and writing parts of an array. Reading and scattering are each other's derivative.

A `key` is a tuple as NumPy takes between brackets, except that each index array is replaced by
`SLOT` and passed as an argument of its own, where the engine and the tracer can see it.
"""

import math
from typing import Any

import numpy as np

from .movement import along, row_major
from .pointwise import mask
from .primitives import Array, Shape, primitive, view_primitive

type Key = tuple[Any, ...]
SLOT = "slot"
_TURN, _LONG_ROW = 4096, 64  # With fewer elements, np.add.at is quicker than sorting the rows.


def fill_slots(key: Key, indices: tuple[Array, ...]) -> Key:
    remaining = iter(indices)
    return tuple(next(remaining) if part is SLOT else part for part in key)


def indexed_axis(key: Key, indices: tuple[Array, ...], ndim: int) -> int | None:
    """Return the axis, if the key has integers for just one, and takes the whole of the others."""
    if len(indices) != 1 or indices[0].dtype.kind != "i":
        return None
    if key == (..., SLOT) and ndim:
        return ndim - 1
    axis = key.index(SLOT)
    return axis if axis < ndim and along(axis, SLOT) in (key, (*key, ...)) else None


@view_primitive
def select(x: Array, key: Key) -> Array:
    """Return x[key] for a key without index arrays, which is a view."""
    return x[key]


@primitive
def index(x: Array, key: Key, *indices: Array) -> Array:
    """Return x[key] for a key with index arrays, which is a copy."""
    axis = indexed_axis(key, indices, x.ndim)
    if isinstance(x, np.ndarray) and axis is not None and x.flags.c_contiguous:
        return x.take(indices[0], axis)  # The same, but faster.
    return row_major(x[fill_slots(key, indices)])


@select.gradient("x")
def select_backward(grad: Array, x_shape: Shape, key: Key) -> Array:
    return scatter_add(grad, x_shape, key)


@index.gradient("x")
def index_backward(grad: Array, x_shape: Shape, key: Key, *indices: Array) -> Array:
    return scatter_add(grad, x_shape, key, *indices)


@primitive
def scatter_add(values: Array, shape: Shape, key: Key, *indices: Array) -> Array:
    """Return zeros with `values` added at `key`. A place named twice receives both values."""
    total = np.zeros(shape, values.dtype)
    places, takes_rows = fill_slots(key, indices), indexed_axis(key, indices, len(shape)) == 0
    if all(index.dtype.kind == "b" for index in indices):  # Slices and masks name no place twice.
        total[places] = values
    elif values.size > _TURN and takes_rows and math.prod(shape[1:]) >= _LONG_ROW:
        rows = np.arange(shape[0])[indices[0]]
        values = np.broadcast_to(values, rows.shape + shape[1:]).reshape(rows.size, -1)
        _fill_rows(total.reshape(shape[0], -1), rows.ravel(), values)
    elif values.size < 256 or (not takes_rows and total.size > 8 * values.size):
        np.add.at(total, places, values)
    else:  # np.add.at is fast only when all three of its arguments are flat.
        flat = _flattened(shape, key, indices)
        np.add.at(total.reshape(-1), flat.ravel(), np.broadcast_to(values, flat.shape).ravel())
    return total


def _fill_rows(zeros: Array, rows: Array, values: Array) -> None:
    """Add each values[i] to zeros[rows[i]], in turns that name no row twice and so can use +=."""
    order = np.argsort(rows, stable=True)
    turns = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
    waiting = order[np.argsort(turns, stable=True)]
    for turn, count in enumerate(np.bincount(turns)):
        if (
            count * values.shape[1] < _TURN
        ):  # Only a few rows are left, and they may be named often.
            flat = _flattened(zeros.shape, (SLOT,), (rows[waiting],))
            np.add.at(zeros.reshape(-1), flat.ravel(), values[waiting].ravel())
            break
        now, waiting = waiting[:count], waiting[count:]
        if turn:
            zeros[rows[now]] += values[now]
        else:
            zeros[rows[now]] = values[now]


def _flattened(shape: Shape, key: Key, indices: tuple[Array, ...]) -> Array:
    """Return the place, in a flattened array of this shape, of each element that a key reads."""
    if (axis := indexed_axis(key, indices, len(shape))) == 0:
        row = math.prod(shape[1:])
        if row == 1:
            return indices[0].reshape(*indices[0].shape, *shape[1:])
        starts = indices[0].astype(np.int64) * row
        return np.add.outer(starts, np.arange(row).reshape(shape[1:]))
    if axis is not None:  # Each block along the earlier axes has the same places.
        block = math.prod(shape[axis:])
        starts = np.arange(math.prod(shape[:axis])).reshape(shape[:axis]) * block
        return np.add.outer(starts, np.arange(block).reshape(shape[axis:])[indices[0]])
    return np.arange(math.prod(shape)).reshape(shape)[fill_slots(key, indices)]


@scatter_add.gradient("values")
def scatter_add_backward(grad: Array, key: Key, *indices: Array) -> Array:
    return (index if indices else select)(grad, key, *indices)


@primitive
def index_put(x: Array, values: Array, key: Key, *indices: Array) -> Array:
    """Return a copy of x after `x[key] = values`."""
    result = np.array(x)
    result[fill_slots(key, indices)] = values
    return result


@index_put.gradient("x")
def index_put_backward_x(grad: Array, key: Key, *indices: Array) -> Array:
    return index_put(grad, 0, key, *indices)


@index_put.gradient("values")
def index_put_backward_values(grad: Array, key: Key, *indices: Array) -> Array:
    arrived = scatter_add_backward(grad, key, *indices)
    return mask(arrived, last_writes(grad.shape, key, *indices)) if indices else arrived


@primitive
def last_writes(shape: Shape, key: Key, *indices: Array) -> Array:
    """Say which values survive `x[key] = values`: of those sent to one place, only the last."""
    places = fill_slots(key, indices)
    writer = np.zeros(shape, np.int64)
    targets = writer[places]
    serial = np.arange(targets.size).reshape(targets.shape)
    writer[places] = serial
    return writer[places] == serial


@primitive
def checked_indices(indices: Array, length: int) -> Array:
    """Refuse the negative indices that NumPy would count from the end, and any beyond it."""
    indices = indices.astype(np.int64)
    if indices.size and np.maximum.reduce(indices.view(np.uint64), None) >= length:
        stray = indices[(indices < 0) | (indices >= length)][0]
        raise RuntimeError(f"index {stray} is out of bounds for a dimension with size {length}.")
    return indices


@primitive
def flat_places(indices: Array, shape: Shape, axis: int) -> Array:
    """Return the places in a flattened array that `indices` name along one of its axes."""
    places, stride = checked_indices.forward(indices, shape[axis]), math.prod(shape[axis + 1 :])
    if stride != 1:
        places *= stride
    for other, n in enumerate(indices.shape):
        if other != axis and n > 1 and places.size:
            stride = math.prod(shape[other + 1 :])
            places += np.arange(0, n * stride, stride).reshape(n, *[1] * (len(shape) - other - 1))
    return places


@primitive
def take(x: Array, places: Array) -> Array:
    """Return the elements at some places in the flattened x."""
    return x.take(places)


@take.gradient("x")
def take_backward(grad: Array, x_shape: Shape, places: Array) -> Array:
    return scatter_add(grad, (math.prod(x_shape),), (SLOT,), places).reshape(x_shape)
