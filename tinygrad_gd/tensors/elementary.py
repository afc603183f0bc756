"""The less common functions of each element, and softmax."""

import math
from collections.abc import Callable

import numpy as np

from .. import ops
from . import dtypes
from .arguments import axis_of, numpy_keywords
from .pointwise import choose, masked_fill, maximum
from .promotion import check_tensor, floating, promote, real
from .tensor import Tensor, apply

__all__ = [
    "expm1", "log2", "log10", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "rsqrt",
    "floor", "ceil", "trunc", "round", "frac", "logaddexp", "nan_to_num", "arcsin", "arccos",
    "arctan", "arctan2", "erf", "softmax", "log_softmax",
]  # fmt: skip


def _of_floats(op: ops.Primitive) -> Callable[[Tensor], Tensor]:
    def function(input: Tensor) -> Tensor:
        return apply(op, floating(input))

    function.__name__ = function.__qualname__ = op.name
    return function


expm1, log2, log10 = _of_floats(ops.expm1), _of_floats(ops.log2), _of_floats(ops.log10)
tan, asin, acos = _of_floats(ops.tan), _of_floats(ops.asin), _of_floats(ops.acos)
sinh, cosh, erf = _of_floats(ops.sinh), _of_floats(ops.cosh), _of_floats(ops.erf)


def atan2(input: Tensor, other: Tensor) -> Tensor:
    """Return the angle of the point (other, input)."""
    check_tensor(other, "atan2")
    return apply(ops.atan2, *promote(input, other, to_float=True))


def atan(input: Tensor) -> Tensor:
    return apply(ops.atan2, floating(input), 1)


def rsqrt(input: Tensor) -> Tensor:
    return 1 / input.sqrt()


def _rounded(input: Tensor, how: np.ufunc) -> Tensor:
    return apply(ops.rounded, input, how) if input._array.dtype.kind == "f" else input.clone()


def floor(input: Tensor) -> Tensor:
    return _rounded(input, np.floor)


def ceil(input: Tensor) -> Tensor:
    return _rounded(input, np.ceil)


def trunc(input: Tensor) -> Tensor:
    return _rounded(input, np.trunc)


def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Round to the nearest. A half goes to the even neighbour."""
    if not decimals:
        return _rounded(input, np.rint)
    scale = 10.0 ** abs(decimals)
    return round(input * scale) / scale if decimals > 0 else round(input / scale) * scale


def frac(input: Tensor) -> Tensor:
    return input - trunc(input)


def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """Return log(exp(input) + exp(other)), without overflow."""
    top = maximum(input, other).detach()
    top = choose(top.isfinite(), top, 0.0)
    return ((input - top).exp() + (other - top).exp()).log() + top


def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN and the infinities: by default, with 0 and the dtype's extremes."""
    if not input.is_floating_point():
        return input.clone()
    largest = np.finfo(input._array.dtype).max.item()
    result = masked_fill(input, input.isnan(), nan or 0.0)
    result = masked_fill(result, input == math.inf, largest if posinf is None else posinf)
    return masked_fill(result, input == -math.inf, -largest if neginf is None else neginf)


def _normalised(op: ops.Primitive, input: Tensor, dim: int, dtype: dtypes.dtype | None) -> Tensor:
    input, axis = real(input, dtype), axis_of(dim, input.ndim)
    if not input.numel():
        return input.clone()
    return apply(op, input.contiguous(), axis) if input.ndim else apply(op, input[None], axis)[0]


@numpy_keywords
def softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    """Return exp(x) / Σ exp(x) along `dim`, without overflow."""
    return _normalised(ops.softmax, input, dim, dtype)


@numpy_keywords
def log_softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    return _normalised(ops.log_softmax, input, dim, dtype)


arcsin, arccos, arctan, arctan2 = asin, acos, atan, atan2
