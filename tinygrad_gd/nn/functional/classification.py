"""Losses for choosing one class out of many."""

import numpy as np

from ... import ops
from ...tensors import Tensor
from ...tensors.promotion import converted
from ...tensors.tensor import apply, wrap
from .activations import log_softmax
from .arguments import input_shape
from .embedding import check_indices
from .losses import chosen_reduction, reduced

__all__ = ["nll_loss", "cross_entropy"]


def _class_axis(input: Tensor) -> int:
    if not input_shape(input):
        raise ValueError("The input needs a score for each class, but it is a single number.")
    return 0 if input.ndim == 1 else 1


def _weighted(log_p: Tensor, weight: Tensor | None, axis: int) -> Tensor:
    if weight is None:
        return log_p
    if weight.shape != (log_p.shape[axis],):
        raise RuntimeError(
            f"weight needs one number for each of {log_p.shape[axis]} classes, but has shape "
            f"{tuple(weight.shape)}."
        )
    return log_p * converted(weight, log_p._array.dtype).reshape(-1, *[1] * (log_p.ndim - axis - 1))


def _label_loss(
    log_p: Tensor,
    labels: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float = 0,
) -> Tensor:
    axis = _class_axis(log_p)
    shape, dtype = log_p._array.shape, log_p._array.dtype
    count, expected = shape[axis], shape[:axis] + shape[axis + 1 :]
    if input_shape(labels) != expected and (expected or labels.shape != (1,)):
        raise ValueError(
            f"Scores of shape {shape} need labels of shape {expected}, not {tuple(labels.shape)}: "
            "the classes are on axis 1. Flatten to (rows, classes) and (rows,), or squeeze() labels."
        )
    check_indices("Class labels", labels, count, IndexError, ignore_index)
    labels = labels.reshape(*shape[:axis], 1, *shape[axis + 1 :])
    classes = np.arange(count).reshape(-1, *[1] * (len(shape) - axis - 1))
    chosen, counted = labels == wrap(classes), labels != ignore_index
    if 0 <= ignore_index < count:
        chosen = chosen & counted
    axes = (axis,) if reduction == "none" else tuple(range(len(shape)))
    divisor: Tensor | float = 1.0
    if reduction == "mean":  # Each label counts as much as its class weighs.
        shares = converted(counted if weight is None else chosen, dtype)
        divisor = apply(ops.sum, _weighted(shares, weight, axis), axes, False)
    log_p = _weighted(log_p, weight, axis)
    loss = apply(ops.negative_log_likelihood, log_p, chosen, axes, divisor)
    if not smoothing:
        return loss
    uniform = apply(ops.negative_log_likelihood, log_p, counted.expand(shape), axes, divisor)
    return (1 - smoothing) * loss + smoothing / count * uniform


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the mean of −input[row, target[row]], for an input of log-probabilities."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    return _label_loss(input, target, weight, ignore_index, reduction)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Return the mean of −log softmax(input) at the target: labels, or a chance for each class."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(f"label_smoothing must be between 0 and 1, not {label_smoothing}.")
    axis = _class_axis(input)
    log_p = log_softmax(input, axis)
    if input_shape(target) != input._array.shape:
        return _label_loss(log_p, target, weight, ignore_index, reduction, label_smoothing)
    if not target.is_floating_point() or ignore_index >= 0:
        raise RuntimeError(
            f"A target of the input's shape {tuple(input.shape)} holds probabilities, so it must be "
            f"floating point with no ignore_index, but got {target.dtype} and {ignore_index}."
        )
    if label_smoothing:
        target = target * (1 - label_smoothing) + label_smoothing / input.shape[axis]
    return reduced(-(_weighted(log_p, weight, axis) * target).sum(axis), reduction)
