"""The less common functions of each element, and softmax."""

import math

import numpy as np

from .. import ops
from ..core import dtypes
from ..core.arguments import axis_of
from ..core.tensor import Tensor, apply, promote
from .pointwise import choose, masked_fill
from .promotion import check_tensor, floating, real
from .public import public

__all__ = [
    "atan", "atan2", "rsqrt", "floor", "ceil", "trunc", "round", "frac", "logaddexp", "nan_to_num",
    "arctan", "arctan2", "softmax", "log_softmax",
]  # fmt: skip


@public
def atan2(input: Tensor, other: Tensor) -> Tensor:
    """Return the angle of the point (other, input)."""
    check_tensor(other, "atan2")
    return apply(ops.atan2, *promote(input, other, to_float=True))


@public
def atan(input: Tensor) -> Tensor:
    return apply(ops.atan2, floating(input), 1)


@public
def rsqrt(input: Tensor) -> Tensor:
    return 1 / input.sqrt()


def _rounded(input: Tensor, how: np.ufunc) -> Tensor:
    return apply(ops.rounded, input, how) if input._array.dtype.kind == "f" else input.clone()


@public
def floor(input: Tensor) -> Tensor:
    return _rounded(input, np.floor)


@public
def ceil(input: Tensor) -> Tensor:
    return _rounded(input, np.ceil)


@public
def trunc(input: Tensor) -> Tensor:
    return _rounded(input, np.trunc)


@public
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Round to the nearest. A half goes to the even neighbour."""
    if not decimals:
        return _rounded(input, np.rint)
    scale = 10.0 ** abs(decimals)
    return round(input * scale) / scale if decimals > 0 else round(input / scale) * scale


@public
def frac(input: Tensor) -> Tensor:
    return input - trunc(input)


@public
def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """Return log(exp(input) + exp(other)), without overflow."""
    check_tensor(other, "logaddexp")
    a, b = promote(input, other, to_float=True)
    top, rest = choose(a >= b, a, b), choose(a >= b, b, a)
    gap = masked_fill(rest - top, rest.isinf() & (rest == top), 0)  # ∞ − ∞ would be NaN.
    return top + gap.exp().log1p()


@public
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


@public
def softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    """Return exp(x) / Σ exp(x) along `dim`, without overflow."""
    return _normalised(ops.softmax, input, dim, dtype)


@public
def log_softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    return _normalised(ops.log_softmax, input, dim, dtype)


arctan, arctan2 = atan, atan2
