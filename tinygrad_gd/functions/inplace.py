"""`+=` and its kin, which write straight into a tensor unless something needs its old values."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import ops
from ..core import kernels
from ..core.inplace import can_skip_copy, in_place, is_recorded, writable, write_directly
from ..core.modes import QUIET, is_watched
from ..core.tensor import Operand, Tensor
from . import pointwise

_LARGE = 4 * kernels.LARGE  # These take NumPy only one pass, so a kernel gains later.


def _overwrite(update: ops.ArrayFunction, target: Tensor, *operands: Any) -> Tensor:
    array = writable(target)
    if array.size < _LARGE:
        QUIET.copy().run(update, array, *operands)
    else:
        QUIET.copy().run(kernels.run, update, (array, *operands), updates=True)
    return target


def _combine(array: ops.Array, ufunc: np.ufunc, value: ops.Array, alpha: float | None) -> None:
    ufunc(array, value if alpha is None else value * alpha, array)


def _arithmetic(
    function: Callable[..., Tensor], ufunc: np.ufunc, op: ops.Primitive | None = None
) -> Callable[..., Tensor]:
    """Like `in_place`, with no copy where it can. The `op` is given if its rules read no values."""
    general: Callable[..., Tensor] = in_place(function, saves_x=op is None)

    @functools.wraps(function, updated=())
    def method(target: Tensor, other: Operand, **options: Any) -> Tensor:
        array, alpha = target._array, options.get("alpha", 1)
        value = other._array if isinstance(other, Tensor) else other
        alike = type(value) is float or (
            type(value) is np.ndarray and value.dtype is array.dtype and value.shape == array.shape
        )
        plain = len(options) == ("alpha" in options) and type(alpha) in (int, float)
        if plain and alike and array.dtype.kind == "f":
            if not is_recorded(target, other):
                return _overwrite(_combine, target, ufunc, value, None if alpha == 1 else alpha)
            if op and alpha == 1 and can_skip_copy(target):
                update = functools.partial(_overwrite, _combine, target, ufunc, value, None)
                return write_directly(op, (target, other), update)
        return general(target, other, **options)

    return method


add_ = _arithmetic(pointwise.add, np.add, ops.add)
sub_ = _arithmetic(pointwise.sub, np.subtract, ops.sub)
mul_ = _arithmetic(pointwise.mul, np.multiply)
div_ = _arithmetic(pointwise.div, np.divide)

_general_relu = in_place(pointwise.relu, saves_x=False)


def _rectify(array: ops.Array) -> None:
    np.copyto(array, ops.relu(array))


def relu_(input: Tensor) -> Tensor:
    """Set the negative elements to 0."""
    if input._array.dtype.kind == "f" and not (is_watched() or is_recorded(input)):
        return _overwrite(_rectify, input)
    if can_skip_copy(input):
        return write_directly(ops.relu, (input,), lambda: _overwrite(_rectify, input))
    return _general_relu(input)
