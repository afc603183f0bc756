"""Reading and writing parts of an array. Reading and scattering are each other's derivative.

A `key` is a tuple as NumPy takes between brackets, except that each index array is replaced by
`SLOT` and passed as an argument of its own, where the engine and the tracer can see it.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from .pointwise import mask
from .primitives import Array, Shape, primitive, view_primitive

Key: TypeAlias = tuple[Any, ...]
SLOT = "slot"


def fill_slots(key: Key, indices: tuple[Array, ...]) -> Key:
    remaining = iter(indices)
    return tuple(next(remaining) if part is SLOT else part for part in key)


@view_primitive
def select(x: Array, key: Key) -> Array:
    """Return x[key] for a key without index arrays, which is a view."""
    return x[key]


@primitive
def index(x: Array, key: Key, *indices: Array) -> Array:
    """Return x[key] for a key with index arrays, which is a copy."""
    return x[fill_slots(key, indices)]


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
    if indices:
        np.add.at(total, fill_slots(key, indices), values)
    else:
        total[key] = values
    return total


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
    if indices.size and not 0 <= indices.min() <= indices.max() < length:
        stray = indices[(indices < 0) | (indices >= length)][0]
        raise RuntimeError(f"index {stray} is out of bounds for a dimension with size {length}.")
    return indices.astype(np.int64)


@primitive
def flat_places(indices: Array, shape: Shape, axis: int) -> Array:
    """Return the places in a flattened array that `indices` name along one of its axes."""
    places = indices * math.prod(shape[axis + 1 :])
    for other, n in enumerate(indices.shape):
        if other != axis and n > 1:
            steps = np.arange(n) * math.prod(shape[other + 1 :])
            places += steps.reshape(n, *[1] * (len(shape) - other - 1))
    return places
