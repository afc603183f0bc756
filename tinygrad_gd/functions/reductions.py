"""Sums, means and extremes."""

import builtins
import functools
import math
from typing import Any

import numpy as np

from .. import ops
from ..core import dtypes
from ..core.arguments import Dims, axes_of, axis_of, numpy_keywords
from ..core.tensor import Tensor, accumulating, apply
from .pointwise import maximum, minimum
from .promotion import floating, real
from .public import public
from .sorting import picked

__all__ = [
    "sum", "mean", "var", "std", "amax", "amin", "max", "min", "argmax", "argmin", "any",
    "all", "prod", "cumsum", "cumprod", "logsumexp", "count_nonzero", "var_mean", "std_mean",
]  # fmt: skip


sum = public(Tensor.sum)


@public
def prod(
    input: Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    input = accumulating(input, dtype)
    if dim is None or not axes_of(dim, input.ndim):
        return apply(ops.prod, input.reshape(-1), 0).reshape(())
    product = apply(ops.prod, input, axis_of(dim, input.ndim))
    return product if keepdim else product.squeeze(dim)


def _scan(op: ops.Primitive, input: Tensor, dim: int) -> Tensor:
    axis = axis_of(dim, input.ndim)
    return apply(op, input, axis) if input.ndim else input.clone()


@public
def cumsum(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    return _scan(ops.cumsum, accumulating(input, dtype), dim)


@public
def cumprod(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    return _scan(ops.cumprod, accumulating(input, dtype), dim)


@public
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """Return log Σ exp(x), without overflow."""
    return apply(ops.logsumexp, floating(input), axes_of(dim, input.ndim), keepdim)


@public
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    return sum(input != 0, dim)


@public
def mean(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Tensor:
    return apply(ops.mean, real(input, dtype), axes_of(dim, input.ndim), keepdim)


@numpy_keywords
def _variance(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """It is in float64, which holds the square of any float32."""
    if isinstance(dim, bool):
        return _variance(input, None, dim)
    axes = axes_of(dim, input.ndim)
    count = math.prod([input._array.shape[axis] for axis in axes])
    freedom = builtins.max(count - (unbiased if correction is None else correction), 0)
    centred = apply(ops.center, real(input).double(), axes)
    return apply(ops.sum, centred**2, axes, keepdim) / freedom


@public
@functools.wraps(_variance, assigned=())
def var(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Return the variance, dividing by n − correction: by default, n − 1."""
    return _variance(input, *args, **kwargs).type_as(input)


@public
@functools.wraps(_variance, assigned=())
def std(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Return the square root of `var`."""
    return apply(ops.root, _variance(input, *args, **kwargs), 2).type_as(input)


@numpy_keywords
def _centre(
    input: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, **_: float
) -> Tensor:
    """Return the mean about which `var`, with the same arguments, measures."""
    return mean(input, None if isinstance(dim, bool) else dim, keepdim)


@public
@functools.wraps(_variance, assigned=())
def var_mean(input: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    return var(input, *args, **kwargs), _centre(input, *args, **kwargs)


@public
@functools.wraps(_variance, assigned=())
def std_mean(input: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    return std(input, *args, **kwargs), _centre(input, *args, **kwargs)


@public
def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return apply(ops.amax, input, axes_of(dim, input.ndim), keepdim)


@public
def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return apply(ops.amin, input, axes_of(dim, input.ndim), keepdim)


def _arg_extreme(op: ops.Primitive, input: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    axes = () if dim is None else axes_of(dim, input.ndim)
    return apply(op, input, axes[0] if axes else None, keepdim)


@public
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _arg_extreme(ops.argmax, input, dim, keepdim)


@public
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _arg_extreme(ops.argmin, input, dim, keepdim)


@public
def max(
    input: Tensor,
    dim: int | Tensor | None = None,
    keepdim: bool = False,
    *,
    other: Tensor | None = None,
) -> Any:
    """Return the largest element; (values, indices) along a dim; or the larger of two tensors.

    Along a dim, the one element that is picked gets all the gradient.
    """
    if isinstance(dim, Tensor):
        return maximum(input, dim)
    if dim is None:
        return amax(input) if other is None else maximum(input, other)
    return picked("max", input, dim, _arg_extreme(ops.argmax, input, dim, True), keepdim)


@public
def min(
    input: Tensor,
    dim: int | Tensor | None = None,
    keepdim: bool = False,
    *,
    other: Tensor | None = None,
) -> Any:
    """Return the smallest element; (values, indices) along a dim; or the smaller of two tensors."""
    if isinstance(dim, Tensor):
        return minimum(input, dim)
    if dim is None:
        return amin(input) if other is None else minimum(input, other)
    return picked("min", input, dim, _arg_extreme(ops.argmin, input, dim, True), keepdim)


def _verdict(holds: Tensor, input: Tensor) -> Tensor:
    return holds.byte() if input._array.dtype == np.uint8 else holds  # PyTorch's old mask type.


@public
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _verdict(sum(input != 0, dim, keepdim) > 0, input)


@public
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _verdict(sum(input == 0, dim, keepdim) < 1, input)
