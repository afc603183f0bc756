"""Finding out whether a primitive treats each element alone, from the NumPy calls that it makes.

Such an op has a diagonal Jacobian, and does not care how many axes its arguments have. So forward
mode and `vmap` need to be told nothing about it.
"""

from collections.abc import Sequence
from inspect import signature
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .indexing import checked_indices
from .movement import overwrite
from .primitives import Primitive

_FUNCTIONS = {np.where, np.astype, np.copy, np.clip, np.isclose, np.zeros_like, np.ones_like}
_known = {
    overwrite: True,
    checked_indices: True,
}  # These two look at a shape, but only to check it.


class _Element(NDArrayOperatorsMixin):
    """An array without a shape. Anything but an elementwise call on it raises an error."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError

    __bool__ = __array__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return self._result(method == "__call__" and not ufunc.signature, args)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self._result(function in _FUNCTIONS, [*args, *kwargs.values()])

    def _result(self, is_allowed: bool, operands: Sequence[Any]) -> Any:
        arrays = [x for x in operands if not isinstance(x, type)]  # Not np.float64 itself.
        has_axes = any(isinstance(x, list | tuple) or getattr(x, "ndim", 0) for x in arrays)
        return self if is_allowed and not has_axes else NotImplemented

    def astype(self, dtype: Any) -> _Element:
        return self

    @staticmethod
    def __primitive__(op: Primitive, *args: Any) -> Any:
        return (op.compute if op.is_users else op.forward)(*args)


def is_elementwise(op: Primitive, args: Sequence[Any]) -> bool:
    if op in _known:
        return _known[op]
    elements = [_Element(np.dtype(x.dtype)) if hasattr(x, "__primitive__") else x for x in args]
    try:
        out = _Element.__primitive__(op, *elements)
        named = dict(zip(op.signature.parameters, elements), out=out) if op.is_users else {}
        for rule in op.gradients.values() if op.is_users else ():
            rule(out, **{name: named[name] for name in list(signature(rule).parameters)[1:]})
        verdict = isinstance(out, _Element)
    except Exception:  # The real arrays gave no error.
        verdict = False
    if not op.is_users:  # The user's may do something else for other arguments.
        _known[op] = verdict
    return verdict
