"""Losses that are primitives for the sake of stability or speed."""

import numpy as np

from .elementary import clamp
from .fused import Fused
from .movement import detach
from .pointwise import mask, sigmoid
from .primitives import Array, primitive
from .reductions import amax, sum


@primitive
def squared_error(prediction: Array, target: Array, scale: float) -> Array:
    """Return scale · Σ (prediction − target)²."""
    error = prediction - target
    return np.add.reduce(error * error, None) * scale


@squared_error.gradient("prediction")
def squared_error_backward(grad: Array, prediction: Array, target: Array, scale: float) -> Array:
    return (prediction - target) * (2 * scale * grad)


@squared_error.gradient("target")
def squared_error_backward_target(
    grad: Array, prediction: Array, target: Array, scale: float
) -> Array:
    return squared_error_backward(grad, target, prediction, scale)


@primitive
def in_unit_interval(a: Array, b: Array) -> Array:
    return ~((np.minimum(a, b) < 0) | (np.maximum(a, b) > 1))  # NaN passes, to show in the loss.


LOG_FLOOR = -100  # Keeps the loss finite for a probability of exactly 0 or 1.
VARIANCE_FLOOR = float(np.float32(1e-12))  # Does the same for its gradient.


@primitive
def binary_cross_entropy(p: Array, target: Array) -> Array:
    log_p, log_not_p = np.maximum(np.log(p), LOG_FLOOR), np.maximum(np.log1p(-p), LOG_FLOOR)
    return (target - 1) * log_not_p - target * log_p


@binary_cross_entropy.gradient("p")
def binary_cross_entropy_backward(grad: Array, p: Array, target: Array) -> Array:
    return grad * (p - target) / np.maximum((1 - p) * p, VARIANCE_FLOOR)


@binary_cross_entropy.gradient("target")
def binary_cross_entropy_backward_target(grad: Array, p: Array) -> Array:
    return grad * (np.log1p(-p) - np.log(p))


@primitive
def log_sigmoid(x: Array) -> Array:
    return np.minimum(x, 0) - np.log1p(np.exp(-np.abs(x)))  # exp never sees a positive number.


@log_sigmoid.gradient("x")
def log_sigmoid_backward(grad: Array, x: Array) -> Array:
    return grad * sigmoid(-x)


@primitive
def logistic_loss(x: Array, target: Array, positive: Array) -> Array:
    """Return −(1 − target) log σ(−x) − positive · log σ(x). `positive` is a weighted target."""
    excess = np.log1p(np.exp(-np.abs(x)))  # The two logarithms have this in common.
    return (1 - target) * (np.maximum(x, 0) + excess) + positive * (excess - np.minimum(x, 0))


@logistic_loss.gradient("x")
def logistic_loss_backward(grad: Array, x: Array, target: Array, positive: Array) -> Array:
    return grad * ((1 - target) * sigmoid(x) - positive * sigmoid(-x))


@logistic_loss.gradient("target")
def logistic_loss_backward_target(grad: Array, x: Array) -> Array:
    return grad * log_sigmoid(-x)


@logistic_loss.gradient("positive")
def logistic_loss_backward_positive(grad: Array, x: Array) -> Array:
    return -grad * log_sigmoid(x)


@primitive
def huber(prediction: Array, target: Array, delta: float) -> Array:
    error = prediction - target
    slope = clamp(error, -delta, delta)
    return slope * (error - slope * 0.5)


@huber.gradient("prediction")
def huber_backward(grad: Array, prediction: Array, target: Array, delta: float) -> Array:
    return grad * clamp(prediction - target, -delta, delta)


@huber.gradient("target")
def huber_backward_target(grad: Array, prediction: Array, target: Array, delta: float) -> Array:
    return huber_backward(grad, target, prediction, delta)


@primitive
def labels_fit(labels: Array, count: int, ignored: int) -> Array:
    return ((labels >= 0) & (labels < count)) | (labels == ignored)


@primitive
def negative_log_likelihood(
    log_p: Array, labels: Array, classes: Array, ignored: int, reduction: str
) -> Array:
    """Return −log_p[row, labels[row]] for a matrix, reduced over the rows that are not ignored."""
    counted = labels != ignored
    if isinstance(log_p, np.ndarray) and log_p.size:
        picked = log_p[np.arange(len(labels)), labels * counted]
    else:
        picked = sum(mask(log_p, labels[:, None] == classes), (1,), False)
    return _over_rows(-picked, counted, reduction)


negative_log_likelihood.is_pure = False  # NumPy reads one element a row, and a kernel all of them.


def _over_rows(losses: Array, counted: Array, reduction: str) -> Array:
    losses = mask(losses, counted)
    if reduction == "none":
        return losses
    total = np.add.reduce(losses)
    return total / np.add.reduce(counted, 0, losses.dtype) if reduction == "mean" else total


def _row_shares(grad: Array, counted: Array, reduction: str) -> Array:
    """Return the gradient of each row's log-probability."""
    if reduction == "mean":
        grad = grad / sum(np.astype(counted, grad.dtype), (0,), False)
    return np.where(counted, -grad, 0)


@negative_log_likelihood.gradient("log_p")
def negative_log_likelihood_backward(
    grad: Array, labels: Array, classes: Array, ignored: int, reduction: str
) -> Array:
    counted = labels != ignored
    shares = _row_shares(grad, counted, reduction)
    if isinstance(shares, np.ndarray) and classes.size:
        result = np.zeros((len(labels), len(classes)), shares.dtype)
        result[np.arange(len(labels)), labels * counted] = shares
        return result
    return np.where(labels[:, None] == classes, shares[:, None], 0)


@Fused
def cross_entropy(
    x: Array, labels: Array, classes: Array, ignored: int, reduction: str
) -> tuple[Array, ...]:
    """The negative log likelihood of softmax(x), without storing a table of log-probabilities."""
    top = amax(detach(x), (1,), False)  # Softmax ignores this shift, which keeps exp finite.
    gap = top + negative_log_likelihood(x, labels, classes, ignored, "none")
    total = sum(np.exp(x - top[:, None]), (1,), False)
    return _over_rows(gap + np.log(total), labels != ignored, reduction), top, total


@cross_entropy.gradient_of("x")
def cross_entropy_backward(
    grad: Array,
    needs: tuple[bool, ...],
    x: Array,
    labels: Array,
    classes: Array,
    ignored: int,
    reduction: str,
    top: Array,
    total: Array,
) -> tuple[Array]:
    shares = _row_shares(grad, labels != ignored, reduction)
    at_labels = negative_log_likelihood_backward(grad, labels, classes, ignored, reduction)
    return (at_labels - np.exp(x - top[:, None]) * (shares / total)[:, None],)
