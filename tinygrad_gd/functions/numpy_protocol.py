"""What NumPy's functions do when handed a tensor. This is what makes rules differentiable."""

import functools
import inspect
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import ops
from ..core import dtypes
from ..core.arguments import Dims
from ..core.forward import has_tangent
from ..core.tensor import Tensor, common_dtype, converted
from . import (
    comparisons,
    creation,
    elementary,
    joining,
    linalg,
    pointwise,
    reductions,
    shapes,
    unary,
)
from .einsum import einsum
from .norms import linalg_norm
from .promotion import apply_exactly

_LISTS = (list, tuple, deque, range)


def _astype(x: Tensor, dtype: DTypeLike | None) -> Tensor:
    return x if dtype is None else converted(x, dtypes.DTYPES[np.dtype(dtype)].dtype)


def _reduction(function: Callable[..., Tensor], default: int | None = None) -> Callable[..., Any]:
    def reduce(
        a: Tensor, axis: Dims = default, dtype: DTypeLike | None = None, *, keepdims: bool = False
    ) -> Tensor:
        # To NumPy, no axes means no reduction.
        return _astype(a, dtype) if axis == () else function(_astype(a, dtype), axis, keepdims)

    return reduce


def _mean(a: Tensor, axis: Dims, keepdims: bool) -> Tensor:
    return reductions.mean(a if a.is_floating_point() else a.double(), axis, keepdims)


def _spread(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda a, axis=None, *, ddof=0, keepdims=False: function(
        a, axis, keepdim=keepdims, correction=ddof
    )


def _as_tensors(values: Any) -> list[Tensor]:
    """Python's floats keep all their digits beside float64."""
    is_wide = any(getattr(x, "dtype", None) in (dtypes.float64, np.float64) for x in values)
    tensors = []
    for x in values:
        if isinstance(x, _LISTS) and list(_tensors(x)):
            x = joining.stack(_alike(x))
        elif is_wide and isinstance(x, (*_LISTS, float)):
            x = np.asarray(x)
        tensors.append(creation.as_tensor(x))
    return tensors


def _with_lists(function: Callable[..., Tensor], *args: Any) -> Tensor:
    """Call one of our functions, which take numbers and arrays but no lists."""
    given = [x for x in args if x is not None]
    tensors = iter(_as_tensors(given) if any(isinstance(x, _LISTS) for x in given) else given)
    converted = [x if x is None else next(tensors) for x in args]
    return function(*(x if isinstance(x, int | float) else y for x, y in zip(args, converted)))


def _alike(arrays: Any) -> list[Tensor]:
    tensors = _as_tensors(arrays)
    return [converted(x, common_dtype(tensors)) for x in tensors]


def _dot(a: Any, b: Any) -> Tensor:
    a, b = _alike([a, b])
    if b.ndim > 2:
        raise NotImplementedError("np.dot of a stack of matrices has no gradient here. Use @.")
    return linalg.matmul(a, b) if a.ndim and b.ndim else pointwise.mul(a, b)


# These always give a tensor. Derivative rules may use any of them.
TENSOR_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.power: pointwise.pow,
    np.matmul: linalg.matmul,
    np.maximum: lambda a, b: apply_exactly(ops.maximum, a, b),
    np.minimum: lambda a, b: apply_exactly(ops.minimum, a, b),
    np.rint: elementary.round,
    np.positive: lambda x: x.clone(),
    np.equal: comparisons.eq,
    np.not_equal: comparisons.ne,
    np.less: comparisons.lt,
    np.less_equal: comparisons.le,
    np.greater: comparisons.gt,
    np.greater_equal: comparisons.ge,
    np.where: lambda condition, x, y: _with_lists(
        functools.partial(pointwise.choose, _astype(creation.as_tensor(condition), bool)), x, y
    ),
    np.clip: lambda a, a_min=None, a_max=None: _with_lists(pointwise.clamp, a, a_min, a_max),
    np.round: lambda a, decimals=0: elementary.round(a, decimals=decimals),
    np.sum: _reduction(reductions.sum),
    np.prod: _reduction(reductions.prod),
    np.mean: _reduction(_mean),
    np.max: _reduction(reductions.amax),
    np.amax: _reduction(reductions.amax),
    np.min: _reduction(reductions.amin),
    np.amin: _reduction(reductions.amin),
    np.add.reduce: _reduction(reductions.sum, 0),
    np.maximum.reduce: _reduction(reductions.amax, 0),
    np.minimum.reduce: _reduction(reductions.amin, 0),
    np.astype: _astype,
    np.reshape: lambda a, shape: a.reshape(shape),
    np.transpose: lambda a, axes=None: a.T if axes is None else a.permute(axes),
    np.swapaxes: lambda a, axis1, axis2: a.transpose(axis1, axis2),
    np.squeeze: lambda a, axis=None: a.squeeze(axis),
    np.broadcast_to: lambda array, shape: array.expand(shape),
    np.copy: lambda a: a.clone(),
    np.zeros_like: lambda a: creation.zeros_like(a),
    np.ones_like: lambda a: creation.ones_like(a),
    np.shape: lambda a: tuple(a.shape),
    np.ndim: lambda a: a.ndim,
}
for family in pointwise, elementary, unary, comparisons:  # Ufuncs that PyTorch names alike.
    for name in getattr(family, "__all__", vars(family)):
        if isinstance(ufunc := getattr(np, name, None), np.ufunc):
            TENSOR_FUNCTIONS.setdefault(ufunc, getattr(family, name))

# These give a tensor if there is a gradient to keep. Otherwise they give an array, which is what
# a program that gathers its predictions with np.concatenate gets from PyTorch.
GRADIENT_KEEPERS: dict[Any, Callable[..., Any]] = {
    np.concatenate: lambda arrays, axis=0: joining.cat(_alike(arrays), axis),
    np.stack: lambda arrays, axis=0: joining.stack(_alike(arrays), axis),
    np.hstack: lambda tup: joining.hstack(_alike(tup)),
    np.vstack: lambda tup: joining.vstack(_alike(tup)),
    np.dot: _dot,
    np.outer: lambda a, b: linalg.outer(*(shapes.ravel(x) for x in _alike([a, b]))),
    np.einsum: lambda subscripts, *operands: einsum(subscripts, _alike(operands)),
    np.var: _spread(reductions.var),
    np.std: _spread(reductions.std),
    np.cumsum: lambda a, axis=None: (a.ravel() if axis is None else a).cumsum(axis or 0),
    np.linalg.norm: lambda x, ord=None, axis=None, keepdims=False: linalg_norm(
        x, ord, axis, keepdims
    ),
    np.ravel: lambda a: a.ravel(),
    np.expand_dims: lambda a, axis: a.unsqueeze(axis),
}

# These give indices or truth values, so they have no gradient to lose.
NO_GRADIENT = {np.argmax, np.argmin, np.argsort, np.allclose, np.isclose, np.array_equal, np.size}


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, _LISTS):
        for item in value:
            yield from _tensors(item)


def _unwrap(value: Any) -> Any:
    if isinstance(value, list | tuple | deque):
        return (tuple if isinstance(value, tuple) else list)(map(_unwrap, value))
    return value.numpy(force=True) if isinstance(value, Tensor) else value


@functools.cache
def _takes(function: Callable[..., Any], count: int, keywords: tuple[str, ...]) -> bool:
    try:
        inspect.signature(function).bind(*range(count), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def _dispatch(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Run our form of a NumPy function, or else NumPy's own, provided that no gradient is lost."""
    ours = TENSOR_FUNCTIONS.get(function)
    ours = getattr(ours, "as_method", ours)  # Here the tensor need not come first.
    if ours is not None and _takes(ours, len(args), tuple(kwargs)):
        return ours(*args, **kwargs)
    if function not in NO_GRADIENT and any(
        x.requires_grad or has_tangent(x) for x in _tensors([*args, *kwargs.values()])
    ):
        ours = GRADIENT_KEEPERS.get(function)
        if ours is not None and _takes(ours, len(args), tuple(kwargs)):
            return ours(*args, **kwargs)
        raise TypeError(
            f"NumPy's {function.__name__}, called like this, would lose the gradient of a tensor. "
            "Use the tinygrad_gd function, or pass tensor.detach() for the values alone."
        )
    # Tensors may be left in other containers, for which NumPy would ask us again, for ever.
    function = getattr(function, "_implementation", function)
    return function(*_unwrap(args), **{name: _unwrap(value) for name, value in kwargs.items()})


def array_ufunc(_: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    if method != "__call__":
        return _dispatch(getattr(ufunc, method), inputs, kwargs)
    if ufunc in _OF_TWO_TENSORS or any(isinstance(x, _LISTS) for x in inputs):
        inputs = tuple(_as_tensors(inputs))
    return _dispatch(ufunc, inputs, kwargs)


_OF_TWO_TENSORS = {np.arctan2, np.logaddexp, np.logical_and, np.logical_or, np.logical_xor}


def array_function(
    _: Tensor, function: Callable[..., Any], types: Any, args: Any, kwargs: dict[str, Any]
) -> Any:
    return _dispatch(function, args, kwargs)
