"""What NumPy's functions do when handed a tensor. This is what makes rules differentiable."""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import (
    comparisons,
    creation,
    dtypes,
    elementary,
    joining,
    linalg,
    pointwise,
    reductions,
    shapes,
)
from .promotion import converted
from .tensor import Tensor


def _sum(a: Tensor, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    return reductions.sum(a if dtype is None else _astype(a, dtype), axis, keepdims)


def _astype(x: Tensor, dtype: Any) -> Tensor:
    return converted(x, dtypes.DTYPES[np.dtype(dtype)].dtype)


def _where(condition: Any, x: Any, y: Any) -> Tensor:
    return pointwise.where(creation.as_tensor(condition), x, y)


DIFFERENTIABLE: dict[Any, Callable[..., Any]] = {
    np.add: pointwise.add,
    np.subtract: pointwise.sub,
    np.multiply: pointwise.mul,
    np.divide: pointwise.div,
    np.negative: pointwise.neg,
    np.power: pointwise.pow,
    np.absolute: pointwise.abs,
    np.matmul: linalg.matmul,
    np.equal: comparisons.eq,
    np.not_equal: comparisons.ne,
    np.less: comparisons.lt,
    np.less_equal: comparisons.le,
    np.greater: comparisons.gt,
    np.greater_equal: comparisons.ge,
    np.invert: comparisons.bitwise_not,
    np.where: _where,
    np.sum: _sum,
    np.astype: _astype,
    np.reshape: lambda a, shape: shapes.reshape(a, shape),
    np.broadcast_to: lambda array, shape: shapes.broadcast_to(array, shape),
    np.zeros_like: lambda a: creation.zeros_like(a),
    np.ones_like: lambda a: creation.ones_like(a),
    np.shape: lambda a: tuple(a.shape),
    np.concatenate: lambda arrays, axis=0: joining.cat(arrays, axis),
    np.stack: lambda arrays, axis=0: joining.stack(arrays, axis),
    np.transpose: lambda a, axes=None: a.T if axes is None else a.permute(axes),
    np.ndim: shapes.dim,
}
for family in pointwise, elementary, comparisons:  # The ufuncs that NumPy and PyTorch name alike.
    for name in family.__all__:
        if isinstance(ufunc := getattr(np, name, None), np.ufunc):
            DIFFERENTIABLE.setdefault(ufunc, getattr(family, name))


def _on_values(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Run any other NumPy function on plain arrays, provided that no gradient is lost."""

    def unwrap(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(unwrap, value))
        if isinstance(value, Tensor) and value.requires_grad:
            raise TypeError(
                f"NumPy's {function.__name__} would lose the gradient of this tensor. Use the "
                "tinygrad_gd function, or pass tensor.detach() for the values alone."
            )
        return value.numpy() if isinstance(value, Tensor) else value

    return function(*unwrap(args), **{name: unwrap(value) for name, value in kwargs.items()})


def array_ufunc(_: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    if method == "__call__" and not kwargs and ufunc in DIFFERENTIABLE:
        return DIFFERENTIABLE[ufunc](*inputs)
    return _on_values(ufunc if method == "__call__" else getattr(ufunc, method), inputs, kwargs)


def array_function(
    _: Tensor, function: Callable[..., Any], types: Any, args: Any, kwargs: dict[str, Any]
) -> Any:
    if function in DIFFERENTIABLE:
        return DIFFERENTIABLE[function](*args, **kwargs)
    return _on_values(function, args, kwargs)
