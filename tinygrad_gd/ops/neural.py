"""Pieces of neural networks that are primitives for the sake of stability or speed."""

import math

import numpy as np

from .pointwise import add_backward, mask
from .primitives import Array, Shape, primitive
from .reductions import amax, sum


def _below_maximum(x: Array, axis: int) -> Array:
    """Softmax ignores a common shift, and after this one exp cannot overflow."""
    return x - amax(x, (axis % x.ndim,), True) if x.size else x


def _total(x: Array, axis: int) -> Array:
    return sum(x, (axis % x.ndim,), True)


@primitive
def softmax(x: Array, axis: int) -> Array:
    powers = np.exp(_below_maximum(x, axis))
    return powers / _total(powers, axis)


@primitive
def masked_softmax(x: Array, axis: int) -> Array:
    """Like softmax, but a row that is all −∞ gives zeros and not NaN."""
    top = np.maximum(amax(x, (axis % x.ndim,), True), np.finfo(x.dtype).min) if x.size else 0
    powers = np.exp(x - top)
    return powers / np.maximum(_total(powers, axis), 1)  # Any other row has e⁰ in its total.


@softmax.gradient("x")
@masked_softmax.gradient("x")
def softmax_backward(grad: Array, out: Array, axis: int) -> Array:
    return out * (grad - _total(grad * out, axis))


@primitive
def log_softmax(x: Array, axis: int) -> Array:
    shifted = _below_maximum(x, axis)
    return shifted - np.log(_total(np.exp(shifted), axis))


@log_softmax.gradient("x")
def log_softmax_backward(grad: Array, out: Array, axis: int) -> Array:
    return grad - np.exp(out) * _total(grad, axis)


# NumPy has no erf, but erf(x) = tanh(x · P) for a smooth P. These polynomials, highest power first,
# are least-squares fits of P, in x² for float32 and in x² / (x² + 8) for float64. Both give erf to
# within two units in the last place.
_ERF_32 = (
    1.46356027e-07, -5.72300185e-06, 8.78089138e-05, -6.19777764e-04, -1.92382215e-04, 0.102769504,
    1.12837922,
)  # fmt: skip
_ERF_64 = (
    858.3846414182613, -4544.546062409039, 11198.142176073045, -16972.207491405894,
    17670.19921371361, -13386.826337480745, 7641.126076721619, -3357.8400486991504,
    1148.0618315205224, -304.526831976796, 64.33963204360074, -11.027156806141988,
    0.947569174369116, 0.33576090191064434, 0.8137094999365342, 0.5079339925055572,
    0.12717300176903054, 0.13985319432810825, 0.4932609129392946, 0.8087923693987583,
    0.8221808264156133, 1.1283791670955126,
)  # fmt: skip


@primitive
def erf(x: Array) -> Array:
    t = x * x
    if x.dtype == np.float64:
        t = np.minimum(t, 36)  # From x = 6, erf rounds to 1.
        t = t / (t + 8)
    p, *others = _ERF_64 if x.dtype == np.float64 else _ERF_32
    for coefficient in others:
        p = p * t + coefficient
    return np.tanh(p * x)


@erf.gradient("x")
def erf_backward(grad: Array, x: Array) -> Array:
    return grad * np.exp(-x * x) * (2 / math.sqrt(math.pi))


@primitive
def normal_cdf(x: Array) -> Array:
    return erf(x * math.sqrt(0.5)) * 0.5 + 0.5


@normal_cdf.gradient("x")
def normal_cdf_backward(grad: Array, x: Array) -> Array:
    return np.exp(x * x * -0.5) * grad * (1 / math.sqrt(2 * math.pi))


@primitive
def leaky_relu(x: Array, slope: float) -> Array:
    return np.maximum(x, x * slope) if 0 < slope < 1 else leaky_relu_backward(x, x, slope)


@leaky_relu.gradient("x")
def leaky_relu_backward(grad: Array, x: Array, slope: float) -> Array:
    positive = np.astype(x > 0, x.dtype)  # Arithmetic is faster than np.where, which branches.
    return ((1 - positive) * slope + positive) * grad


@primitive
def elu(x: Array, alpha: float) -> Array:
    return np.expm1(np.minimum(x, 0)) * alpha + np.maximum(x, 0)


@elu.gradient("x")
def elu_backward(grad: Array, x: Array, alpha: float) -> Array:
    return leaky_relu_backward(np.exp(mask(x, x <= 0)) * grad, x, alpha)


def mean_over(x: Array, axes: Shape) -> Array:
    return sum(x, axes, True) / math.prod(x.shape[axis] for axis in axes)


@primitive
def center(x: Array, axes: Shape) -> Array:
    return x - mean_over(x, axes)


@center.gradient("x")
def center_backward(grad: Array, axes: Shape) -> Array:
    return center(grad, axes)  # A projection is its own adjoint.


@primitive
def mean_square(x: Array, axes: Shape) -> Array:
    return mean_over(x * x, axes)


@mean_square.gradient("x")
def mean_square_backward(grad: Array, x: Array, axes: Shape) -> Array:
    return x * (grad * 2 / math.prod(x.shape[axis] for axis in axes))


@primitive
def inverse_deviation(variance: Array, eps: float) -> Array:
    return 1 / np.sqrt(variance + eps)


@inverse_deviation.gradient("variance")
def inverse_deviation_backward(grad: Array, out: Array) -> Array:
    return grad * out * out * out * -0.5


@primitive
def scale_shift(x: Array, scale: Array, shift: Array) -> Array:
    return x * scale + shift


@scale_shift.gradient("x")
def scale_shift_backward_x(grad: Array, scale: Array) -> Array:
    return grad * scale


@scale_shift.gradient("scale")
def scale_shift_backward_scale(grad: Array, x: Array) -> Array:
    return grad * x


scale_shift.gradient("shift")(add_backward)


@primitive
def first_max(x: Array, countdown: Array) -> Array:
    """Return the maximum over the leading axes, which `countdown` numbers from n down to 1."""
    return np.maximum.reduce(x, tuple(range(countdown.ndim)))


@first_max.gradient("x")
def first_max_backward(grad: Array, x: Array, countdown: Array, out: Array) -> Array:
    spread = np.reshape(countdown, (*countdown.shape, *[1] * out.ndim))
    return mask(np.broadcast_to(grad, x.shape), spread == first_match(x, countdown, out))


@primitive
def first_match(x: Array, countdown: Array, top: Array) -> Array:
    """Return the countdown's number for the first element that equals `top`, or is NaN."""
    spread = np.reshape(countdown, countdown.shape + (1,) * top.ndim)
    return np.maximum.reduce(((x == top) | (x != x)) * spread, tuple(range(countdown.ndim)))


@primitive
def huber(error: Array, delta: float) -> Array:
    slope = np.minimum(np.maximum(error, -delta), delta)
    return slope * (error - slope * 0.5)


@huber.gradient("error")
def huber_backward(grad: Array, error: Array, delta: float) -> Array:
    return grad * np.minimum(np.maximum(error, -delta), delta)


@primitive
def labels_fit(labels: Array, count: int, ignored: int) -> Array:
    return ((labels >= 0) & (labels < count)) | (labels == ignored)


@primitive
def negative_log_likelihood(log_p: Array, chosen: Array, axes: Shape, divisor: Array) -> Array:
    """Return minus the sum of the chosen log-probabilities, over the divisor."""
    return sum(mask(log_p, chosen), axes, False) / -divisor


@negative_log_likelihood.gradient("log_p")
def negative_log_likelihood_backward(
    grad: Array, chosen: Array, axes: Shape, divisor: Array
) -> Array:
    kept = [1 if axis in axes else n for axis, n in enumerate(chosen.shape)]
    return mask(np.broadcast_to(np.reshape(grad / -divisor, kept), chosen.shape), chosen)
