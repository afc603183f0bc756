"""Activation functions that are primitives for the sake of stability or speed."""

import itertools
import math

import numpy as np

from .elementary import clamp
from .fused import Fused
from .linalg import matmul
from .movement import along, joined
from .pointwise import mask, relu, sigmoid, sigmoid_backward
from .primitives import Array, primitive
from .reductions import amax, sum


def _below_maximum(x: Array, axis: int) -> Array:
    """Softmax ignores a common shift, and after this one exp cannot overflow."""
    return x - amax(x, (axis % x.ndim,), True)


def _total(x: Array, axis: int) -> Array:
    return sum(x, (axis % x.ndim,), True)


@primitive
def softmax(x: Array, axis: int) -> Array:
    powers = np.exp(_below_maximum(x, axis))
    powers /= _total(powers, axis)
    return powers


@primitive
def masked_softmax(x: Array, axis: int) -> Array:
    """Like softmax, but a row that is all −∞ gives zeros and not NaN."""
    top = np.maximum(amax(x, (axis % x.ndim,), True), np.finfo(x.dtype).min) if x.size else 0
    powers = np.exp(x - top)
    powers /= np.maximum(_total(powers, axis), 1)  # Any other row has e⁰ in its total.
    return powers


@softmax.gradient("x")
@masked_softmax.gradient("x")
def softmax_backward(grad: Array, out: Array, axis: int) -> Array:
    return out * (grad - _total(grad * out, axis))


@Fused
def attention_scores(query: Array, key: Array, mask: Array, scale: float) -> tuple[Array]:
    """Return scale · Q Kᵀ + mask, which as one op takes one pass over the scores."""
    scores = matmul(query, key.mT) * scale
    return (scores if mask is None else scores + mask,)


@attention_scores.gradient_of("query", "key")
def attention_scores_backward(
    grad: Array, needs: tuple[bool, ...], query: Array, key: Array, mask: Array, scale: float
) -> tuple[Array, ...]:
    pairs = itertools.compress([(grad, key), (grad.mT, query)], needs)
    return tuple([matmul(*pair) * scale for pair in pairs])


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
    highest, *others, constant = _ERF_64 if x.dtype == np.float64 else _ERF_32
    p = t * highest
    for coefficient in others:
        p += coefficient
        p *= t
    p += constant
    p *= x
    return np.tanh(p)


@erf.gradient("x")
def erf_backward(grad: Array, x: Array) -> Array:
    return grad * np.exp(-x * x) * (2 / math.sqrt(math.pi))


@primitive
def normal_cdf(x: Array) -> Array:
    cdf = erf(x * math.sqrt(0.5))
    cdf += 1
    cdf *= 0.5
    return cdf


@normal_cdf.gradient("x")
def normal_cdf_backward(grad: Array, x: Array) -> Array:
    return normal_pdf(x) * grad


@primitive
def normal_pdf(x: Array) -> Array:
    exponent = x * x
    exponent += math.log(2 * math.pi)
    exponent *= -0.5
    return np.exp(exponent)


@normal_pdf.gradient("x")
def normal_pdf_backward(grad: Array, x: Array, out: Array) -> Array:
    return -grad * x * out


@Fused
def gelu(x: Array) -> tuple[Array, Array]:
    cdf = normal_cdf(x)
    return x * cdf, cdf


@gelu.gradient_of("x")
def gelu_backward(grad: Array, needs: tuple[bool], x: Array, cdf: Array) -> tuple[Array]:
    return (grad * (cdf + x * normal_pdf(x)),)


_CUBIC, _LINEAR = 0.044715 * 2 * math.sqrt(2 / math.pi), 2 * math.sqrt(2 / math.pi)


@primitive
def tanh_gelu(x: Array) -> Array:
    return x * _nearly_normal_cdf(x)


def _nearly_normal_cdf(x: Array) -> Array:
    return sigmoid(x * (x * x * _CUBIC + _LINEAR))  # (1 + tanh u) / 2 is sigmoid(2u).


@tanh_gelu.gradient("x")
def tanh_gelu_backward(grad: Array, x: Array) -> Array:
    cdf = _nearly_normal_cdf(x)
    return grad * (cdf + sigmoid_backward(x, cdf) * (x * x * (3 * _CUBIC) + _LINEAR))


@primitive
def glu(x: Array, axis: int) -> Array:
    value, gate = _halves(x, axis)
    return value * sigmoid(gate)


def _halves(x: Array, axis: int) -> tuple[Array, Array]:
    middle = x.shape[axis] // 2
    return x[along(axis, slice(middle))], x[along(axis, slice(middle, None))]


@glu.gradient("x")
def glu_backward(grad: Array, x: Array, axis: int) -> Array:
    value, gate = _halves(x, axis)
    opening = sigmoid(gate)
    return joined([grad * opening, sigmoid_backward(grad * value, opening)], axis)


@primitive
def hardtanh(x: Array, low: float, high: float) -> Array:
    return clamp(x, low, high)


@hardtanh.gradient("x")
def hardtanh_backward(grad: Array, x: Array, low: float, high: float) -> Array:
    return mask(grad, (x > low) & (x < high))


@primitive
def hardsigmoid(x: Array) -> Array:
    return clamp(x + 3, 0, 6) / 6


@hardsigmoid.gradient("x")
def hardsigmoid_backward(grad: Array, x: Array) -> Array:
    return hardtanh_backward(grad / 6, x, -3, 3)


@primitive
def hardswish(x: Array) -> Array:
    return x * hardsigmoid(x)


@hardswish.gradient("x")
def hardswish_backward(grad: Array, x: Array) -> Array:
    return grad * (hardsigmoid(x) + hardsigmoid_backward(x, x))


@primitive
def prelu(x: Array, slope: Array) -> Array:
    return np.where(x > 0, x, x * slope)


@prelu.gradient("x")
def prelu_backward(grad: Array, x: Array, slope: Array) -> Array:
    return np.where(x > 0, grad, grad * slope)


@prelu.gradient("slope")
def prelu_backward_slope(grad: Array, x: Array) -> Array:
    return mask(grad * x, ~(x > 0))


@primitive
def silu(x: Array) -> Array:
    return x * sigmoid(x)


@silu.gradient("x")
def silu_backward(grad: Array, x: Array) -> Array:
    gate = sigmoid(x)
    return grad * gate * (1 + x * (1 - gate))


@primitive
def softplus(x: Array, beta: float, threshold: float) -> Array:
    scaled = x * beta
    excess = mask(np.log1p(np.exp(-np.abs(scaled))), ~(scaled > threshold))  # exp cannot overflow.
    return (mask(scaled, scaled > min(0, threshold)) + excess) / beta


@softplus.gradient("x")
def softplus_backward(grad: Array, x: Array, beta: float, threshold: float) -> Array:
    scaled = x * beta
    return grad * np.where(scaled > threshold, 1, sigmoid(scaled))


@primitive
def leaky_relu(x: Array, slope: float) -> Array:
    return np.maximum(x, x * slope) if 0 < slope < 1 else leaky_relu_backward(x, x, slope)


@leaky_relu.gradient("x")
def leaky_relu_backward(grad: Array, x: Array, slope: float) -> Array:
    positive = np.astype(x > 0, x.dtype)  # Arithmetic is faster than np.where, which branches.
    return ((1 - positive) * slope + positive) * grad


@primitive
def elu(x: Array, alpha: float) -> Array:
    return np.expm1(clamp(x, None, 0)) * alpha + relu(x)


@elu.gradient("x")
def elu_backward(grad: Array, x: Array, alpha: float) -> Array:
    return leaky_relu_backward(np.exp(mask(x, x <= 0)) * grad, x, alpha)
