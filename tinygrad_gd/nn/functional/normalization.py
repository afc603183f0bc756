"""Normalisation. Batch, instance, group and layer norm differ only in the axes they average."""

import math
from collections.abc import Sequence

import numpy as np

from ... import ops
from ...core.arguments import Dims, axis_of
from ...core.errors import check_same_dtype
from ...core.fused import apply_fused
from ...core.inplace import write
from ...core.modes import no_grad
from ...core.tensor import apply, array_of, promote
from ...functions import Tensor, einsum
from .arguments import dense_floats, input_shape

__all__ = [
    "batch_norm", "instance_norm", "group_norm", "layer_norm", "rms_norm", "normalize",
    "cosine_similarity",
]  # fmt: skip


def _check_operands(what: str, input: Tensor, shape: ops.Shape, **operands: Tensor | None) -> None:
    for name, operand in operands.items():
        if operand is not None and array_of(operand).shape != shape:
            raise RuntimeError(
                f"{what} of an input of shape {tuple(input.shape)} needs a {name} of shape "
                f"{shape}, not {tuple(operand.shape)}. Give the layer the size of that axis."
            )
    check_same_dtype(what, input=input, **operands)


def _normalized(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    shapes: tuple[ops.Shape, ops.Shape],
    axes: ops.Shape,
    eps: float,
    centers: bool = True,
) -> list[Tensor]:
    args = dense_floats(input), weight, bias, shapes, axes, float(eps), centers
    return apply_fused(ops.normalize, *args)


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
    shape = array_of(input).shape
    _check_operands("layer_norm", input, shape[axes[0] :], weight=weight, bias=bias)
    return _normalized(input, weight, bias, (shape, shape[axes[0] :]), axes, eps)[0]


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """Like `layer_norm`, but without subtracting the mean or adding a bias."""
    axes = _last_axes(input, normalized_shape)
    shape, x = array_of(input).shape, dense_floats(input)
    _check_operands("rms_norm", input, shape[axes[0] :], weight=weight)
    eps = float(np.finfo(array_of(x).dtype).eps) if eps is None else eps
    return _normalized(x, weight, None, (shape, shape[axes[0] :]), axes, eps, centers=False)[0]


def _check_channels(what: str, input: Tensor, **operands: Tensor | None) -> None:
    shape = input_shape(input)
    if len(shape) < 2:
        raise ValueError(f"{what} takes an input of shape (batch, channels, ...), not {shape}.")
    _check_operands(what, input, shape[1:2], **operands)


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
    shape, axes = array_of(input).shape, (*first_axes, *range(2, input.ndim))
    column = shape[1], *[1] * (len(shape) - 2)  # Like this, a vector broadcasts over the channels.
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise ValueError(f"{what} needs both running_mean and running_var, or in training neither.")
    momentum = momentum if isinstance(momentum, Tensor) else float(momentum)
    if eps < 0 or (eps == 0 and training and what == "batch_norm"):
        raise ValueError(f"{what} needs an eps above 0, such as 1e-5, but got {eps}.")
    if not training and running_mean is not None and running_var is not None:
        scale = (running_var.detach() + eps).rsqrt()
        scale = (scale if weight is None else scale * weight).reshape(column)
        mean = running_mean.detach().reshape(column).clone()  # Training may move it meanwhile.
        shift = 0 if bias is None else bias.reshape(column)
        return apply(ops.standardize, dense_floats(input), mean, scale, shift)
    count = math.prod([shape[axis] for axis in axes])
    if count == 1:
        raise ValueError(
            "Expected more than 1 value per channel when training, but the input has shape "
            f"{shape}. Call model.eval() to predict, or pass drop_last=True to the DataLoader if "
            "this is a last batch of one."
        )
    output, variance, mean = _normalized(input, weight, bias, (shape, column), axes, eps)
    if running_mean is not None and running_var is not None and 0 not in shape:
        unbiased = count / (count - 1)
        with no_grad():
            write(running_mean, apply(ops.moving_average, running_mean, mean, momentum, 1.0))
            write(running_var, apply(ops.moving_average, running_var, variance, momentum, unbiased))
    return output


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
    operands = running_mean, running_var, weight, bias
    return _tracked_norm("batch_norm", (0,), input, *operands, training, momentum, eps)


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
    operands = running_mean, running_var, weight, bias
    return _tracked_norm("instance_norm", (), input, *operands, use_input_stats, momentum, eps)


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
    if 0 in shape[1:]:
        raise RuntimeError(f"group_norm has nothing to average in an input of shape {shape}.")
    if num_groups < 1 or shape[1] % num_groups:
        raise RuntimeError(f"{shape[1]} channels do not divide into {num_groups} equal groups.")
    channels = num_groups, shape[1] // num_groups
    shapes = (shape[0], *channels, math.prod(shape[2:])), (*channels, 1)
    return _normalized(input, weight, bias, shapes, (2, 3), eps)[0]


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
