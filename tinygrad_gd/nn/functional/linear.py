"""The fully connected layer's arithmetic."""

import math

from ... import ops
from ...core.errors import check_same_dtype
from ...core.tensor import apply, array_of
from ...functions import Tensor
from .arguments import input_shape

__all__ = ["linear"]


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return input · weightᵀ + bias, over the last axis of `input`."""
    shape = input_shape(input)
    x, w = array_of(input), array_of(weight)
    if not (shape and w.ndim) or shape[-1] != w.shape[-1]:
        raise RuntimeError(
            f"An input of shape {x.shape} and a weight of shape {w.shape} cannot be multiplied: "
            f"the layer expects {math.prod(w.shape[-1:])} features on the last axis. Change "
            "in_features, or reshape the input to (rows, features)."
        )
    if x.dtype is not w.dtype or (bias is not None and array_of(bias).dtype is not w.dtype):
        check_same_dtype("linear", input=input, weight=weight, bias=bias)
    if x.ndim == 1 and bias is not None and array_of(bias).shape == (1, len(w)):
        bias = bias[0]  # As in PyTorch, a vector gives a vector.
    if w.ndim == 2 and (x.ndim == 2 or bias is None or bias.ndim < 2):
        return apply(ops.linear, input, weight, bias)
    return input @ weight.t() if bias is None else input @ weight.t() + bias
