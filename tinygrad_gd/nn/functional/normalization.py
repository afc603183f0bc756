"""Normalisation. Batch, instance, group and layer norm differ only in the axes they average."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import ops
from ...core.arguments import Dims, axis_of
from ...core.errors import check_same_dtype
from ...core.inplace import write
from ...core.modes import no_grad
from ...core.tensor import apply, array_of, promote
from ...functions import Tensor, einsum
from .arguments import dense_floats, input_shape

__all__ = [
    "batch_norm", "instance_norm", "group_norm", "layer_norm", "rms_norm", "normalize",
    "cosine_similarity",
]  # fmt: skip


def _check_members(what: str, input: Tensor, shape: ops.Shape, **members: Tensor | None) -> None:
    for name, member in members.items():
        if member is not None and array_of(member).shape != shape:
            raise RuntimeError(
                f"{what} of an input of shape {tuple(input.shape)} needs a {name} of shape "
                f"{shape}, not {tuple(member.shape)}. Give the layer the size of that axis."
            )
    check_same_dtype(what, input=input, **members)


def _affine(x: Tensor, scale: Tensor | None, shift: Tensor | None) -> Tensor:
    if shift is None:
        return x if scale is None else x * scale
    return x + shift if scale is None else apply(ops.scale_shift, x, scale, shift)


def _unit_rms(x: Tensor, axes: ops.Shape, eps: float) -> Tensor:
    return x * apply(ops.inverse_deviation, apply(ops.mean_square, x, axes), float(eps))


def _last_axes(input: Tensor, sizes: Sequence[int]) -> ops.Shape:
    shape = input_shape(input)
    if not len(sizes) or shape[-len(sizes) :] != tuple(sizes):
        raise RuntimeError(
            f"normalized_shape={tuple(sizes)} must be the last sizes of the input's shape {shape}."
        )
    return tuple(range(len(shape) - len(sizes), len(shape)))


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Bring the last axes to mean 0 and variance 1, then scale and shift each element."""
    axes = _last_axes(input, normalized_shape)
    _check_members("layer_norm", input, tuple(normalized_shape), weight=weight, bias=bias)
    centered = apply(ops.center, dense_floats(input), axes)
    return _affine(_unit_rms(centered, axes, eps), weight, bias)


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """Like `layer_norm`, but without subtracting the mean or adding a bias."""
    axes = _last_axes(input, normalized_shape)
    _check_members("rms_norm", input, tuple(normalized_shape), weight=weight)
    x = dense_floats(input)
    eps = float(np.finfo(array_of(x).dtype).eps if eps is None else eps)
    return _affine(_unit_rms(x, axes, eps), weight, None)


def _check_channels(what: str, input: Tensor, **members: Tensor | None) -> None:
    shape = input_shape(input)
    if len(shape) < 2:
        raise ValueError(f"{what} takes an input of shape (batch, channels, ...), not {shape}.")
    _check_members(what, input, shape[1:2], **members)


def _against_channels(input: Tensor, *vectors: Tensor | None) -> list[Any]:
    """Shape vectors with one number for each channel to broadcast against the input."""
    column = (-1,) + (1,) * (input.ndim - 2)
    return [x if x is None or len(column) == 1 else apply(ops.reshape, x, column) for x in vectors]


def _tracked_norm(
    what: str,
    first_axes: ops.Shape,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float | Tensor,
    eps: float,
) -> Tensor:
    """Normalise by the input's own statistics and keep their moving averages, or by those."""
    _check_channels(
        what, input, running_mean=running_mean, running_var=running_var, weight=weight, bias=bias
    )
    input, axes = dense_floats(input), (*first_axes, *range(2, input.ndim))
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise ValueError(f"{what} needs both running_mean and running_var, or in training neither.")
    momentum = momentum if isinstance(momentum, Tensor) else float(momentum)
    if eps < 0 or (eps == 0 and training and what == "batch_norm"):
        raise ValueError(f"{what} needs an eps above 0, such as 1e-5, but got {eps}.")
    if training:
        count = math.prod(array_of(input).shape[axis] for axis in axes)
        if count == 1:
            raise ValueError(
                "Expected more than 1 value per channel when training, but the input has shape "
                f"{tuple(input.shape)}. Call model.eval() to predict, or pass drop_last=True to "
                "the DataLoader if this is a last batch of one."
            )
        centered = apply(ops.center, input, axes)
        variance = apply(ops.mean_square, centered, axes)
        if running_mean is not None and running_var is not None and input.numel():
            with no_grad():
                total = apply(ops.sum, input, axes, True)
                unbiased = count / (count - 1)
                write(
                    running_mean,
                    apply(ops.moving_average, running_mean, total, momentum, 1 / count),
                )
                write(
                    running_var,
                    apply(ops.moving_average, running_var, variance, momentum, unbiased),
                )
    else:
        mean, var = _against_channels(input, running_mean, running_var)
        centered, variance = input - mean.detach(), var.detach()
    return _standardized(centered, variance, eps, *_against_channels(input, weight, bias))


def _standardized(
    centered: Tensor, variance: Tensor, eps: float, weight: Tensor | None, bias: Tensor | None
) -> Tensor:
    """The weight joins the scale while that is small, which saves a pass over the input."""
    scale = apply(ops.inverse_deviation, variance, float(eps))
    return _affine(centered, scale if weight is None else scale * weight, bias)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Bring each channel, over the whole batch, to mean 0 and variance 1; then scale and shift."""
    if input_shape(input) == (0,):
        return input.clone()
    members = running_mean, running_var, weight, bias
    return _tracked_norm("batch_norm", (0,), input, *members, training, momentum, eps)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Like `batch_norm`, but each example is normalised alone."""
    members = running_mean, running_var, weight, bias
    return _tracked_norm("instance_norm", (), input, *members, use_input_stats, momentum, eps)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Like `instance_norm`, but the channels of a group share their statistics."""
    _check_channels("group_norm", input, weight=weight, bias=bias)
    shape = array_of(input).shape
    if num_groups < 1 or shape[1] % num_groups:
        raise RuntimeError(f"{shape[1]} channels do not divide into {num_groups} equal groups.")
    channels = num_groups, shape[1] // num_groups
    weight, bias = (None if x is None else x.reshape(*channels, 1) for x in (weight, bias))
    groups = dense_floats(input).reshape(shape[0], *channels, math.prod(shape[2:]))
    centered = apply(ops.center, groups, (2, 3))
    variance = apply(ops.mean_square, centered, (2, 3))
    return _standardized(centered, variance, eps, weight, bias).reshape(shape)


def normalize(input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> Tensor:
    """Scale each vector along `dim` to length 1."""
    return input / input.norm(p, dim, True).clamp(min=eps)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """Return the cosine of the angle between vectors along `dim`."""
    shape = np.broadcast_shapes(input_shape(x1), input_shape(x2))
    axis = axis_of(dim, len(shape))
    a, b = (x[(None,) * (len(shape) - x.ndim)] for x in promote(x1, x2, to_float=True))
    if a.shape == b.shape or a.size(axis) != b.size(axis):
        a, b = (normalize(x.expand(shape), 2, dim, eps) for x in (a, b))
        return (a * b).sum(dim)
    # Between all pairs, as for x[:, None] and y[None], a matrix product needs no huge temporary.
    a, b = (normalize(x, 2, dim, eps).movedim(axis, -1) for x in (a, b))
    return einsum("...i,...i->...", a, b).clone()
