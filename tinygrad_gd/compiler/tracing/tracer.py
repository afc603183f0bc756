"""A stand-in for an array, which turns the NumPy calls made on it into values of a program."""

import math
import operator
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from ... import ops
from ...ops import Primitive, Shape
from .program import LITERAL, REDUCTIONS, Value

# NumPy has no one call for these, and the compiler has loops of its own for them.
KEPT_WHOLE = (ops.windows, ops.fold, ops.pad, ops.contract, ops.cat, ops.scatter_add)


class Untraceable(Exception):
    """The tracer does not know this use of NumPy. The primitive around it is replayed whole."""


class Tracer(NDArrayOperatorsMixin):
    """It has a shape and a dtype but no elements, so nothing can come to depend on them unseen."""

    def __init__(self, value: Value, base: "Tracer | None" = None) -> None:
        self.value = value
        # The arrays that would share this one's memory. `+=` is followed only on the last alive.
        self.sharers: list[weakref.ref[Tracer]] = [] if base is None else base.sharers
        self.sharers.append(weakref.ref(self))
        self.shape, self.dtype = value.shape, value.dtype
        self.ndim, self.size = len(value.shape), value.size

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Untraceable

    __bool__ = __array__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "reduce" and ufunc.reduce in REDUCTIONS:
            return _reduce(ufunc, *args, **kwargs)
        in_place = kwargs.keys() == {"out"} and kwargs["out"][0] is self
        if in_place and sum(sharer() is not None for sharer in self.sharers) == 1:
            result = _cast(getattr(ufunc, method)(*args), self.dtype)
            self.value = _broadcast(result, self.shape).value
            return self
        if method != "__call__" or kwargs or ufunc.nout != 1:
            raise Untraceable
        if ufunc.signature and ufunc is not np.matmul:
            raise Untraceable
        if ufunc is np.power and type(args[1]) in (int, float) and self.dtype.kind == "f":
            if args[1] in (1, 2):
                return self * self if args[1] == 2 else Tracer(self.value)
            if args[1] == 0.5:
                return _elementwise(np.sqrt, [self], self.dtype)
        kinds = [type(arg) if type(arg) in (int, float) else np.result_type(arg) for arg in args]
        *dtypes, dtype = ufunc.resolve_dtypes((*kinds, None))
        operands = [_cast(arg, wanted) for arg, wanted in zip(args, dtypes)]
        return _matmul(*operands) if ufunc is np.matmul else _elementwise(ufunc, operands, dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function not in _FUNCTIONS:
            raise Untraceable
        return _FUNCTIONS[function](*args, **kwargs)

    @staticmethod
    def __primitive__(op: Primitive, *args: Any) -> Any:
        if op not in KEPT_WHOLE:
            return (op.compute if op.is_users else op.forward)(*args)
        blanks = [
            np.broadcast_to(x.dtype.type(), x.shape) if isinstance(x, Tracer) else x for x in args
        ]
        if any(isinstance(arg, np.ndarray) for arg in args):
            raise Untraceable
        out = op.forward(*blanks)
        operands = tuple(arg.value if isinstance(arg, Tracer) else arg for arg in args)
        return Tracer(Value(op, operands, out.shape, out.dtype), args[0] if op.is_view else None)

    def _view(self, function: Callable[..., Any], argument: Any) -> "Tracer":
        shape = function(np.broadcast_to(False, self.shape), argument).shape
        if function in (np.reshape, np.broadcast_to):
            if shape == self.shape:
                return self
            argument = shape
        return Tracer(Value(function, (self.value, argument), shape, self.dtype), self)

    def __len__(self) -> int:
        return self.shape[0]

    def reshape(self, shape: Shape) -> "Tracer":
        return self._view(np.reshape, shape)

    def transpose(self, axes: Shape) -> "Tracer":
        return self._view(np.transpose, normalize_axis_tuple(axes, self.ndim))

    @property
    def T(self) -> "Tracer":
        return self.transpose(tuple(reversed(range(self.ndim))))

    @property
    def mT(self) -> "Tracer":
        return self.transpose((*range(self.ndim - 2), -1, -2))

    def __getitem__(self, key: Any) -> "Tracer":
        key = key if isinstance(key, tuple) else (key,)
        if not all(type(part) in (int, slice) or part is None or part is ... for part in key):
            raise Untraceable
        return self._view(operator.getitem, key)


def literal(number: Any, dtype: np.dtype[Any]) -> Tracer:
    return Tracer(Value(LITERAL, (np.array(number, dtype).item(),), (), dtype))


def _cast(x: Any, dtype: Any) -> Tracer:
    dtype = np.dtype(dtype)
    if not isinstance(x, Tracer):
        if np.ndim(x):
            raise Untraceable
        return literal(x, dtype)
    return x if x.dtype == dtype else Tracer(Value(np.astype, (x.value, dtype), x.shape, dtype))


def _broadcast(x: Tracer, shape: Shape) -> Tracer:
    return x._view(np.broadcast_to, shape)


def _elementwise(op: Any, operands: list[Tracer], dtype: np.dtype[Any]) -> Tracer:
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    return Tracer(Value(op, tuple(_broadcast(x, shape).value for x in operands), shape, dtype))


def _where(condition: Any, a: Any, b: Any) -> Tracer:
    dtype = np.result_type(*(getattr(x, "dtype", x) for x in (a, b)))
    return _elementwise(np.where, [_cast(condition, bool), _cast(a, dtype), _cast(b, dtype)], dtype)


def _reduce(
    ufunc: np.ufunc, x: Tracer, axis: Any = 0, dtype: Any = None, keepdims: bool = False
) -> Tracer:
    axes = sorted(normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim))
    x = _cast(x, ufunc.reduce(np.zeros(1, x.dtype), dtype=dtype).dtype)
    shape = tuple(n for i, n in enumerate(x.shape) if i not in axes)
    kept = tuple(1 if i in axes else n for i, n in enumerate(x.shape))
    if math.prod(shape) < x.size:
        x = Tracer(Value(ufunc.reduce, (x.value, tuple(axes)), shape, x.dtype))
    return Tracer(x._view(np.reshape, kept if keepdims else shape).value)


def _matmul(a: Tracer, b: Tracer) -> Tracer:
    if min(a.ndim, b.ndim) < 2:
        raise Untraceable
    if a.shape[-1] == 1:
        return _elementwise(np.multiply, [a, b], a.dtype)
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    operands = tuple(_broadcast(x, stack + x.shape[-2:]).value for x in (a, b))
    return Tracer(Value(np.matmul, operands, (*stack, a.shape[-2], b.shape[-1]), a.dtype))


def _concatenate(parts: list[Tracer], axis: int = 0) -> Any:
    return ops.joined(parts, axis % parts[0].ndim)


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.reshape: Tracer.reshape,
    np.transpose: Tracer.transpose,
    np.broadcast_to: _broadcast,
    np.where: _where,
    np.concatenate: _concatenate,
    np.stack: lambda parts: _concatenate([part[None] for part in parts]),
    # Values never change, so a copy is the same value under a new name.
    np.astype: lambda x, dtype: Tracer(_cast(x, dtype).value),
    np.copy: lambda x, order=None: Tracer(x.value),
    np.zeros_like: lambda x: _broadcast(literal(0, x.dtype), x.shape),
    np.result_type: lambda x: x.dtype,
}
