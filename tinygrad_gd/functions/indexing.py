"""`x[key]` and `x[key] = value`."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import ops
from ..core.arrays import to_array
from ..core.inplace import can_skip_copy, is_recorded, writable, write, write_directly
from ..core.modes import QUIET, unreplayable
from ..core.tensor import Operand, Tensor, apply, operand, wrap

_PARTS = (Tensor, np.ndarray, list, tuple, slice)


def _read_part(part: Any) -> Any:
    """Return one part of a key as an int, a slice, None, an ellipsis or an index tensor."""
    if type(part) is int or part is None or part is ...:
        return part
    if isinstance(part, slice):
        bounds = part.start, part.stop, part.step
        return slice(*[None if bound is None else operator.index(bound) for bound in bounds])
    if isinstance(part, np.ndarray | list | tuple | range | bool | np.bool_):
        part = wrap(np.array(to_array(part), None if np.size(part) else np.int64))
    if isinstance(part, Tensor) and part._array.dtype.kind in "bu":
        unreplayable("indexes with a mask, so a shape depends on the values", "Use where()")
        return part.bool()
    if isinstance(part, Tensor) and part._array.ndim:
        return part
    try:
        return operator.index(part)  # So a 0-d tensor gives a view, and x[i][j] += 1 reaches x.
    except TypeError:
        raise IndexError(f"An index is an integer, a slice or a mask, not {part!r}.") from None


def split_key(input: Tensor, key: Any) -> tuple[Tensor, ops.Key, list[Tensor]]:
    """Return what to index, the key with a slot for each index array, and those arrays."""
    if type(key) is list and len(key) < 32 and any(isinstance(part, _PARTS) for part in key):
        key = tuple(key)  # PyTorch still reads x[[rows, columns]] as x[rows, columns].
    parts = [_read_part(part) for part in key] if isinstance(key, tuple) else [_read_part(key)]
    indices = [part for part in parts if isinstance(part, Tensor)]
    if indices and len(parts) > 2 and any(type(part) is int for part in parts):
        # PyTorch applies integers first. NumPy would take them for index arrays, and reorder axes.
        input = getitem(input, tuple(x for part in parts for x in _integer_or_whole(part)))
        parts = [part for part in parts if type(part) is not int]
    if indices:
        parts = [ops.SLOT if isinstance(part, Tensor) else part for part in parts]
    if ... not in parts:
        parts.append(...)  # Without it, NumPy gives a scalar copy of one element, not a view.
    return input, tuple(parts), indices


def _integer_or_whole(part: Any) -> list[Any]:
    if type(part) is int or part is ...:
        return [part]
    is_mask = isinstance(part, Tensor) and part._array.dtype == bool
    return [slice(None)] * (part.ndim if is_mask else part is not None)


def getitem(input: Tensor, key: Any) -> Tensor:
    input, key, indices = split_key(input, key)
    return apply(ops.index if indices else ops.select, input, key, *indices)


def setitem(target: Tensor, key: Any, value: Operand) -> None:
    target, key, indices = split_key(target, key)
    new = operand(value)
    args: tuple[Any, ...] = target, new, key, *indices
    if not is_recorded(target, new):
        _assign(*args)
    elif can_skip_copy(target):
        write_directly(ops.index_put, args, lambda: _assign(*args))
    else:
        write(target, apply(ops.index_put, *args))


def _assign(target: Tensor, new: Tensor | float, key: ops.Key, *indices: Tensor) -> None:
    places = ops.fill_slots(key, tuple(index._array for index in indices))
    array, version = new._array if isinstance(new, Tensor) else new, target._storage.version
    try:
        QUIET.copy().run(operator.setitem, writable(target), places, array)
    except (ValueError, IndexError) as error:
        target._storage.version = version  # NumPy checks before it writes, so nothing has changed.
        if isinstance(error, IndexError):
            raise
        raise RuntimeError(f"The value does not fit the indexed part: {error}") from None


def length(input: Tensor) -> int:
    if not input.ndim:
        raise TypeError("A 0-d tensor has no length. Use .item() for its value.")
    return len(input._array)


def rows(input: Tensor) -> Iterator[Tensor]:
    if input.ndim and input.requires_grad:
        return iter(input.unbind())  # Its gradient is cheaper than that of many single rows.
    return (apply(ops.select, input, (row, ...)) for row in range(length(input)))


def contains(input: Tensor, element: Operand) -> bool:
    return bool(input.eq(element).any())
