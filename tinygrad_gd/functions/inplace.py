"""`+=` and its kin, which skip the graph when nothing needs it."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import ops
from ..core.inplace import in_place, is_recorded, writable
from ..core.modes import QUIET
from ..core.tensor import Operand, Tensor
from . import pointwise


def _arithmetic(function: Callable[..., Tensor], ufunc: np.ufunc) -> Callable[..., Tensor]:
    """Like `in_place`, but an optimiser's update goes straight into the parameter's memory."""
    general: Callable[..., Tensor] = in_place(function, saves_x=ufunc not in (np.add, np.subtract))

    @functools.wraps(function, updated=())
    def method(target: Tensor, other: Operand, **options: Any) -> Tensor:
        array, alpha = target._array, options.get("alpha", 1)
        value = other._array if isinstance(other, Tensor) else other
        alike = type(value) is float or (
            type(value) is np.ndarray and value.dtype is array.dtype and value.shape == array.shape
        )
        plain = len(options) == ("alpha" in options) and type(alpha) in (int, float)
        if not (plain and alike and array.dtype.kind == "f") or is_recorded(target, other):
            return general(target, other, **options)
        QUIET.copy().run(update, writable(target), value, alpha)
        return target

    def update(array: ops.Array, value: ops.Array, alpha: float) -> None:
        ufunc(array, value if alpha == 1 else value * alpha, array)

    return method


add_ = _arithmetic(pointwise.add, np.add)
sub_ = _arithmetic(pointwise.sub, np.subtract)
mul_ = _arithmetic(pointwise.mul, np.multiply)
div_ = _arithmetic(pointwise.div, np.divide)
