"""`x[key]` and `x[key] = value`."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import ops
from ..engine.modes import QUIET, unreplayable
from .arrays import to_array
from .inplace import is_watched, writable, write
from .promotion import Operand, operand
from .tensor import Tensor, apply, wrap


def split_key(key: Any) -> tuple[ops.Key, list[Tensor]]:
    """Separate the index arrays from the rest of a key, leaving a slot for each."""
    parts, indices = [], []
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, slice):
            bounds = part.start, part.stop, part.step
            part = slice(*(None if bound is None else operator.index(bound) for bound in bounds))
        elif isinstance(part, Tensor | np.ndarray | list | tuple | range | bool):
            if not isinstance(part, Tensor):
                part = wrap(np.array(to_array(part), None if np.size(part) else np.int64))
            if part._array.dtype == bool:
                unreplayable("indexes with a mask, so a shape depends on the values")
            indices.append(part)
            part = ops.SLOT
        elif part is not None and part is not ...:
            part = operator.index(part)
        parts.append(part)
    if ... not in parts:
        parts.append(...)  # Without it, NumPy gives a scalar copy of one element, not a view.
    return tuple(parts), indices


def getitem(input: Tensor, key: Any) -> Tensor:
    key, indices = split_key(key)
    return apply(ops.index if indices else ops.select, input, key, *indices)


def setitem(target: Tensor, key: Any, value: Operand) -> None:
    key, indices = split_key(key)
    new = operand(value)
    if is_watched(target, new):
        write(target, apply(ops.index_put, target, new, key, *indices))
        return
    places = ops.fill_slots(key, tuple(index._array for index in indices))
    try:
        array = new._array if isinstance(new, Tensor) else new
        QUIET.copy().run(operator.setitem, writable(target), places, array)
    except ValueError as error:
        raise RuntimeError(f"The value does not fit the indexed part: {error}") from None


def length(input: Tensor) -> int:
    if not input.ndim:
        raise TypeError("A 0-d tensor has no length. Use .item() for its value.")
    return len(input._array)


def rows(input: Tensor) -> Iterator[Tensor]:
    return (apply(ops.select, input, (row, ...)) for row in range(length(input)))
