"""A stand-in for an array, which turns the NumPy calls made on it into values of a program."""

import functools
import math
import operator
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from ... import ops
from ...ops import Primitive, Shape
from .program import LITERAL, REDUCTIONS, Value

# NumPy has no one call for these, and the compiler has loops of its own for them.
KEPT_WHOLE = (ops.windows, ops.fold, ops.pad, ops.contract, ops.cat, ops.scatter_add)
ARRAY_OF_ITS_OWN = "uses an array that is empty, or was not computed from its arguments"


class Untraceable(Exception):
    """Names a use of NumPy that the tracer does not know. Its primitive is replayed whole."""


class Tracer(NDArrayOperatorsMixin):
    """It has a shape and a dtype but no elements, so nothing can come to depend on them unseen."""

    def __init__(self, value: Value, base: Tracer | None = None) -> None:
        self.value = value
        # The arrays that would share this one's memory. `+=` is followed only on the last alive.
        self.sharers: list[weakref.ref[Tracer]] = [] if base is None else base.sharers
        self.sharers.append(weakref.ref(self))
        self.shape, self.dtype = value.shape, value.dtype
        self.ndim, self.size = len(value.shape), value.size

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Untraceable("looks at the values")

    __bool__ = __float__ = __int__ = __array__

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise Untraceable("assigns to elements")

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """An array's methods are NumPy's functions of the same names."""
        if name not in _METHODS:
            raise AttributeError(f"uses .{name}", name=name, obj=self)
        return functools.partial(getattr(np, name), self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "reduce" and ufunc.reduce in REDUCTIONS:
            return _reduce(ufunc, *args, **kwargs)
        in_place = kwargs.keys() == {"out"} and kwargs["out"][0] is self
        if in_place and self._is_alone():
            return self._overwrite(getattr(ufunc, method)(*args))
        if method != "__call__":
            raise Untraceable(f"uses np.{ufunc.__name__}.{method}")
        if kwargs:
            raise Untraceable(f"uses np.{ufunc.__name__} with {next(iter(kwargs))}=")
        if ufunc.nout != 1 or (ufunc.signature and ufunc is not np.matmul):
            raise Untraceable(f"uses np.{ufunc.__name__}")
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
        overwrites = function is np.copyto and len(args) == 2 and args[0] is self and not kwargs
        if overwrites and self._is_alone():
            self._overwrite(args[1])
            return None
        if function not in _FUNCTIONS:
            raise Untraceable(f"uses np.{function.__name__}")
        return _FUNCTIONS[function](*args, **kwargs)

    def _is_alone(self) -> bool:
        return sum(sharer() is not None for sharer in self.sharers) == 1

    def _overwrite(self, new: Any) -> Tracer:
        self.value = _broadcast(_cast(new, self.dtype), self.shape).value
        return self

    @staticmethod
    def __primitive__(op: Primitive, *args: Any) -> Any:
        if op not in KEPT_WHOLE:
            return (op.compute if op.is_users else op.forward)(*args)
        blanks = [
            np.broadcast_to(x.dtype.type(), x.shape) if isinstance(x, Tracer) else x for x in args
        ]
        if any(isinstance(arg, np.ndarray) for arg in args):
            raise Untraceable(ARRAY_OF_ITS_OWN)
        out = op.forward(*blanks)
        operands = tuple(arg.value if isinstance(arg, Tracer) else arg for arg in args)
        return Tracer(Value(op, operands, out.shape, out.dtype), args[0] if op.is_view else None)

    def _view(self, function: Callable[..., Any], argument: Any) -> Tracer:
        shape = function(np.broadcast_to(False, self.shape), argument).shape
        if function in (np.reshape, np.broadcast_to):
            if shape == self.shape:
                return self
            argument = shape
        return Tracer(Value(function, (self.value, argument), shape, self.dtype), self)

    def __len__(self) -> int:
        return self.shape[0]

    def reshape(self, *shape: Any) -> Tracer:
        return self._view(np.reshape, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Tracer:
        order = axes[0] if len(axes) == 1 else axes or None
        order = range(self.ndim)[::-1] if order is None else order
        return self._view(np.transpose, normalize_axis_tuple(order, self.ndim))

    def flatten(self) -> Tracer:
        return Tracer(self.value).reshape(-1)

    @property
    def T(self) -> Tracer:
        return self.transpose()

    @property
    def mT(self) -> Tracer:
        return self.transpose((*range(self.ndim - 2), -1, -2))

    def __getitem__(self, key: Any) -> Tracer:
        key = key if isinstance(key, tuple) else (key,)
        slots = tuple(ops.SLOT if isinstance(part, Tracer) else part for part in key)
        indices = tuple(part for part in key if isinstance(part, Tracer))
        is_plain = all(part is ops.SLOT or part is ... or type(part) is slice for part in slots)
        if is_plain and (axis := ops.indexed_axis(slots, indices, self.ndim)) is not None:
            shape = *self.shape[:axis], *indices[0].shape, *self.shape[axis + 1 :]
            args = self.value, ops.along(axis, ops.SLOT)[:-1], indices[0].value
            return Tracer(Value(ops.index, args, shape, self.dtype))
        if not all(type(part) in (int, slice) or part is None or part is ... for part in key):
            raise Untraceable("indexes by an array or a list")
        return self._view(operator.getitem, key)


def literal(number: Any, dtype: np.dtype[Any]) -> Tracer:
    return Tracer(Value(LITERAL, (np.array(number, dtype).item(),), (), dtype))


def _cast(x: Any, dtype: Any) -> Tracer:
    dtype = np.dtype(dtype)
    if not isinstance(x, Tracer):
        if np.ndim(x):
            raise Untraceable(ARRAY_OF_ITS_OWN)
        return literal(x, dtype)
    return x if x.dtype == dtype else Tracer(Value(np.astype, (x.value, dtype), x.shape, dtype))


def _broadcast(x: Tracer, shape: Shape) -> Tracer:
    return x if x.shape == shape else x._view(np.broadcast_to, shape)


def _elementwise(op: Any, operands: list[Tracer], dtype: np.dtype[Any]) -> Tracer:
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    return Tracer(Value(op, tuple(_broadcast(x, shape).value for x in operands), shape, dtype))


def _where(condition: Any, a: Any, b: Any) -> Tracer:
    dtype = np.result_type(*(getattr(x, "dtype", x) for x in (a, b)))
    return _elementwise(np.where, [_cast(condition, bool), _cast(a, dtype), _cast(b, dtype)], dtype)


def _reduce(
    ufunc: np.ufunc, x: Tracer, axis: Any = 0, dtype: Any = None, *, keepdims: bool = False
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
        raise Untraceable("multiplies a vector with @ or np.dot")
    if a.shape[-1] == 1:
        return _elementwise(np.multiply, [a, b], a.dtype)
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    operands = tuple(_broadcast(x, stack + x.shape[-2:]).value for x in (a, b))
    return Tracer(Value(np.matmul, operands, (*stack, a.shape[-2], b.shape[-1]), a.dtype))


def _dot(a: Any, b: Any) -> Any:
    if (np.ndim(a), np.ndim(b)) != (2, 2):
        raise Untraceable("uses np.dot on something other than two matrices")
    return a @ b


def _concatenate(parts: list[Tracer], axis: int = 0) -> Any:
    return ops.joined(parts, normalize_axis_index(axis, parts[0].ndim))


def _over_everything(ufunc: np.ufunc, dtype: Any = None) -> Callable[..., Tracer]:
    """np.sum and its kin differ from `ufunc.reduce` in taking all axes unless they are told."""
    return lambda x, axis=None, dtype=dtype, *, keepdims=False: _reduce(
        ufunc, x, axis, dtype, keepdims=keepdims
    )


def _mean(x: Tracer, axis: Any = None, *, keepdims: bool = False) -> Any:
    total = _reduce(np.add, x, axis, None if x.dtype.kind == "f" else float, keepdims=keepdims)
    return total / (x.size // total.size)


def _var(x: Tracer, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    total = _reduce(np.add, (x - _mean(x, axis, keepdims=True)) ** 2, axis, keepdims=keepdims)
    return total / max(x.size // total.size - ddof, 0)


def _clip(x: Any, min: Any = None, max: Any = None) -> Any:
    x = np.copy(x) if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


def _full_like(x: Tracer, fill_value: Any, dtype: Any = None) -> Tracer:
    return _broadcast(Tracer(_cast(fill_value, dtype or x.dtype).value), x.shape)


def _reshaping(function: Callable[..., Any]) -> Callable[..., Tracer]:
    """Let NumPy work out the new shape, on an array that takes no memory."""
    return lambda x, *args, **kwargs: x.reshape(
        function(np.broadcast_to(False, x.shape), *args, **kwargs).shape
    )


def _transposing(function: Callable[..., Any]) -> Callable[..., Tracer]:
    """Let NumPy work out the new order of axes, on an array whose axis i has length i."""
    return lambda x, *args, **kwargs: x.transpose(
        function(np.empty(tuple(range(x.ndim))), *args, **kwargs).shape
    )


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.reshape: lambda x, shape: x.reshape(shape),
    np.transpose: lambda x, axes=None: x.transpose(axes),
    np.take: lambda x, indices: x.reshape(-1)[indices],
    np.ravel: lambda x: x.reshape(-1),
    np.squeeze: _reshaping(np.squeeze),
    np.expand_dims: _reshaping(np.expand_dims),
    np.swapaxes: _transposing(np.swapaxes),
    np.moveaxis: _transposing(np.moveaxis),
    np.broadcast_to: _broadcast,
    np.where: _where,
    np.clip: _clip,
    np.dot: _dot,
    np.outer: lambda a, b: np.reshape(a, (-1, 1)) * np.ravel(b),
    np.concatenate: _concatenate,
    np.stack: lambda parts, axis=0: _concatenate([np.expand_dims(x, axis) for x in parts], axis),  # type: ignore[misc]
    np.sum: _over_everything(np.add),
    np.max: _over_everything(np.maximum),
    np.amax: _over_everything(np.maximum),
    np.min: _over_everything(np.minimum),
    np.amin: _over_everything(np.minimum),
    np.any: _over_everything(np.maximum, bool),
    np.all: _over_everything(np.minimum, bool),
    np.mean: _mean,
    np.var: _var,
    np.std: lambda *args, **kwargs: np.sqrt(_var(*args, **kwargs)),
    # Values never change, so a copy is the same value under a new name.
    np.astype: lambda x, dtype: Tracer(_cast(x, dtype).value),
    np.copy: lambda x, order=None: Tracer(x.value),
    np.full_like: _full_like,
    np.zeros_like: lambda x, dtype=None: _full_like(x, 0, dtype),
    np.ones_like: lambda x, dtype=None: _full_like(x, 1, dtype),
    np.result_type: lambda *xs: np.result_type(*(getattr(x, "dtype", x) for x in xs)),
    np.shape: lambda x: x.shape,
    np.ndim: lambda x: x.ndim,
    np.size: lambda x: x.size,
}
_METHODS = {function.__name__ for function in _FUNCTIONS} & {*dir(np.ndarray)}
