"""Losses that are primitives for the sake of stability or speed."""

import numpy as np

from .pointwise import sigmoid
from .primitives import Array, primitive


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
