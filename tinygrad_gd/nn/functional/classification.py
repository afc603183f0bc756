"""Losses for choosing one class out of many."""

import numpy as np

from ... import ops
from ...core.fused import apply_fused
from ...core.kernels import LARGE
from ...core.modes import mode
from ...core.tensor import apply, array_of, converted, node_of, wrap
from ...functions import Tensor, where
from ...functions.promotion import floating
from .activations import log_softmax
from .arguments import input_shape
from .embedding import check_indices
from .losses import chosen_reduction, reduced

__all__ = ["nll_loss", "cross_entropy"]


def _class_axis(input: Tensor) -> int:
    if not input_shape(input):
        raise ValueError("The input needs a score for each class, but it is a single number.")
    return 0 if input.ndim == 1 else 1


def _keeping(result: Tensor, *constants: Tensor) -> Tensor:
    """Keep small tensors alive with the graph, so that `explain` can look after backward()."""
    if (node := node_of(result)) is not None:
        node.notes += constants
    return result


def _weighted(log_p: Tensor, weight: Tensor | None, axis: int) -> Tensor:
    if weight is None:
        return log_p
    if weight.shape != (log_p.shape[axis],):
        raise RuntimeError(
            f"weight needs one number for each of {log_p.shape[axis]} classes, but has shape "
            f"{tuple(weight.shape)}."
        )
    weight = converted(weight, array_of(log_p).dtype).reshape(-1, *[1] * (log_p.ndim - axis - 1))
    return _keeping(log_p * weight, weight)


def _label_loss(
    log_p: Tensor,
    labels: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float = 0,
    are_scores: bool = False,  # Whether softmax is still to come. Not with weights or smoothing.
) -> Tensor:
    axis, shape = _class_axis(log_p), array_of(log_p).shape
    count, expected = shape[axis], shape[:axis] + shape[axis + 1 :]
    if input_shape(labels) != expected and (expected or labels.shape != (1,)):
        raise ValueError(
            f"Scores of shape {shape} need labels of shape {expected}, not {tuple(labels.shape)}: "
            "the classes are on axis 1. Flatten the scores to (rows, classes), and the labels to "
            "(rows,)."
        )
    if len(shape) != 2:
        rows = log_p.movedim(axis, -1).contiguous().reshape(labels.numel(), count)
        options = weight, ignore_index, reduction, smoothing, are_scores
        loss = _label_loss(rows, labels.reshape(-1), *options)
        return loss.reshape(expected) if reduction == "none" else loss
    check_indices("Class labels", labels, count, IndexError, ignore_index)
    # A kernel compares twice as many int32 at once. But ignore_index has to fit the type.
    integer = np.dtype(np.int32 if are_scores and abs(ignore_index) < 2**31 else np.int64)
    labels = converted(labels, integer)
    rest = labels, wrap(np.arange(count, dtype=integer)), ignore_index
    if are_scores:
        return _keeping(apply_fused(ops.cross_entropy, log_p, *rest, reduction)[0], *rest[:2])
    if weight is None and not smoothing:
        return _keeping(apply(ops.negative_log_likelihood, log_p, *rest, reduction), *rest[:2])

    log_p, counted = _weighted(log_p, weight, 1), labels.ne(ignore_index)
    losses = _keeping(apply(ops.negative_log_likelihood, log_p, *rest, "none"), *rest[:2], counted)
    if smoothing:
        losses = (1 - smoothing) * losses - smoothing * where(counted, log_p.mean(1), 0.0)
    if reduction != "mean":
        return reduced(losses, reduction)
    dtype = array_of(log_p).dtype
    if weight is None:
        total = converted(counted.sum(), dtype)
    else:  # A label counts as much as its class.
        weights = converted(weight, dtype).expand(shape)
        total = -apply(ops.negative_log_likelihood, weights, *rest, "sum")
    return _keeping(losses.sum() / total, total)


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
    return _label_loss(floating(input), target, weight, ignore_index, reduction)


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
    has_labels = input_shape(target) != array_of(input).shape
    fuses = array_of(input).size >= LARGE and not mode.tool.observes  # A tool sees the two steps.
    if fuses and has_labels and weight is None and not label_smoothing:
        return _label_loss(floating(input), target, None, ignore_index, reduction, are_scores=True)
    log_p = log_softmax(input, axis)
    if has_labels:
        return _label_loss(log_p, target, weight, ignore_index, reduction, label_smoothing)
    if not target.is_floating_point() or ignore_index >= 0:
        raise RuntimeError(
            f"A target of the input's shape {tuple(input.shape)} holds probabilities, so it must "
            f"be floating point with no ignore_index, but got {target.dtype} and {ignore_index}."
        )
    if label_smoothing:
        target = target * (1 - label_smoothing) + label_smoothing / input.shape[axis]
    return reduced(-_keeping(_weighted(log_p, weight, axis) * target, target).sum(axis), reduction)
