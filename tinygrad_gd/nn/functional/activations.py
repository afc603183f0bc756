"""Activation functions."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import ops
from ...core import dtypes
from ...core.arguments import axis_of
from ...core.fused import apply_fused
from ...core.inplace import in_place
from ...core.tensor import apply, array_of, promote
from ...functions import Tensor, sigmoid, tanh
from ...functions.promotion import floating
from .arguments import dense_floats, input_shape

__all__ = [
    "relu", "relu6", "hardtanh", "leaky_relu", "elu", "selu", "gelu", "silu", "mish", "softplus",
    "sigmoid", "logsigmoid", "tanh", "softmax", "log_softmax", "prelu", "hardsigmoid", "hardswish",
    "glu", "gumbel_softmax",
]  # fmt: skip


@in_place
def _activate_in_place(input: Tensor, function: Callable[..., Tensor], *args: Any) -> Tensor:
    return function(input, *args)


def _activate(function: Callable[..., Tensor], input: Tensor, inplace: bool, *args: Any) -> Tensor:
    input_shape(input)
    if not input.is_floating_point():
        raise RuntimeError(
            f"This activation needs floating point, not {input.dtype}. Call .float()."
        )
    return _activate_in_place(input, function, *args) if inplace else function(input, *args)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return input.relu_() if inplace else input.relu()


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """Like `clamp`, but a value exactly on a bound gets no gradient."""
    if min_val > max_val:
        raise ValueError(f"min_val={min_val} cannot be above max_val={max_val}.")
    low, high = float(min_val), float(max_val)
    if (dtype := array_of(input).dtype).kind in "iu":  # NumPy refuses a bound that does not fit.
        limits = np.iinfo(dtype)
        low, high = (int(min(max(bound, limits.min), limits.max)) for bound in (min_val, max_val))
    if inplace:
        return _activate_in_place(input, ops.hardtanh, low, high)
    return apply(ops.hardtanh, input, low, high)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    return hardtanh(input, 0, 6, inplace)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return _activate(ops.leaky_relu, input, inplace, float(negative_slope))


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """Like `leaky_relu`, with a slope to learn: one for each channel, or one for all."""
    shape = input_shape(input)
    channels = shape[1] if len(shape) > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise RuntimeError(
            f"prelu() takes one slope, or one for each of the {channels} channels of shape "
            f"{shape}, but the weight has shape {tuple(weight.shape)}."
        )
    slopes = weight.reshape((-1, *[1] * (len(shape) - 2)) if shape else ())
    return apply(ops.prelu, *promote(input, slopes))


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """Rise in a straight line from 0 at −3 to 1 at 3."""
    return _activate(ops.hardsigmoid, input, inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    return _activate(ops.hardswish, input, inplace)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Return x where it is positive, and alpha · (eˣ − 1) elsewhere."""
    return _activate(ops.elu, input, inplace, float(alpha))


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """Return the ELU, scaled so that a standard normal input keeps its mean and variance."""
    return _activate(lambda x: elu(x, 1.6732632423543772) * 1.0507009873554805, input, inplace)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """Return x times the chance that a standard normal is below x."""
    x = floating(input)
    if approximate == "none":
        return apply_fused(ops.gelu, x)[0]
    if approximate != "tanh":
        raise RuntimeError(f"approximate must be 'none' or 'tanh', not {approximate!r}.")
    return apply(ops.tanh_gelu, x)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    return _activate(ops.silu, input, inplace)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    return _activate(lambda x: x * tanh(-logsigmoid(-x)), input, inplace)


def logsigmoid(input: Tensor) -> Tensor:
    return apply(ops.log_sigmoid, dense_floats(input))


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """Return log(1 + exp(beta · x)) / beta, or x itself where beta · x passes the threshold."""
    return apply(ops.softplus, floating(input), float(beta), float(threshold))


def _chosen_dim(input: Tensor, dim: int | None) -> int:
    if dim is None:
        dim = 0 if input.ndim in (0, 1, 3) else 1
        warnings.warn(f"Softmax was given no dim, and uses dim={dim}. Pass it.", stacklevel=3)
    return dim


def softmax(input: Tensor, dim: int | None = None, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """Return eˣ, scaled to sum to 1 along `dim`."""
    return input.softmax(_chosen_dim(input, dim), dtype)


def log_softmax(
    input: Tensor, dim: int | None = None, *, dtype: dtypes.dtype | None = None
) -> Tensor:
    """Return the log of `softmax`, accurately even where that rounds to 0."""
    return input.log_softmax(_chosen_dim(input, dim), dtype)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """Return the first half along `dim`, gated by the sigmoid of the second."""
    if input.size(dim) % 2:
        raise RuntimeError(f"glu() halves dim={dim}, which is odd in shape {tuple(input.shape)}.")
    return apply(ops.glu, floating(input), axis_of(dim, input.ndim))


def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, *, dim: int = -1) -> Tensor:
    """Draw a nearly one-hot sample. A `hard` one is one-hot, with the soft one's gradient."""
    noise = logits.new_empty(logits.shape).exponential_().log()
    soft = ((logits - noise) / tau).softmax(dim)
    if not hard:
        return soft
    return soft.new_zeros(soft.shape).scatter(dim, soft.argmax(dim, True), 1) - soft.detach() + soft
