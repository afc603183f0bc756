"""The less common functions of each element: trigonometry, rounding and remainders."""

import numpy as np

from .pointwise import add_backward, flat_backward, mask
from .primitives import Array, primitive


@primitive
def expm1(x: Array) -> Array:
    return np.expm1(x)


@expm1.gradient("x")
def expm1_backward(grad: Array, out: Array) -> Array:
    return grad * (out + 1)


@primitive
def log2(x: Array) -> Array:
    return np.log2(x)  # log(x) / log(2) would miss the whole numbers.


@log2.gradient("x")
def log2_backward(grad: Array, x: Array) -> Array:
    return grad / (x * float(np.log(2)))


@primitive
def log10(x: Array) -> Array:
    return np.log10(x)


@log10.gradient("x")
def log10_backward(grad: Array, x: Array) -> Array:
    return grad / (x * float(np.log(10)))


@primitive
def tan(x: Array) -> Array:
    return np.tan(x)


@tan.gradient("x")
def tan_backward(grad: Array, out: Array) -> Array:
    return grad * (1 + out * out)


@primitive
def asin(x: Array) -> Array:
    return np.arcsin(x)


@asin.gradient("x")
def asin_backward(grad: Array, x: Array) -> Array:
    return grad / np.sqrt(1 - x * x)


@primitive
def acos(x: Array) -> Array:
    return np.arccos(x)


@acos.gradient("x")
def acos_backward(grad: Array, x: Array) -> Array:
    return -asin_backward(grad, x)


@primitive
def atan2(y: Array, x: Array) -> Array:
    return np.arctan2(y, x)


@atan2.gradient("y")
def atan2_backward_y(grad: Array, y: Array, x: Array) -> Array:
    squared = x * x + y * y
    return grad * x / (squared + (squared == 0))  # At the origin PyTorch gives 0.


@atan2.gradient("x")
def atan2_backward_x(grad: Array, y: Array, x: Array) -> Array:
    return -atan2_backward_y(grad, x, y)


@primitive
def sinh(x: Array) -> Array:
    return np.sinh(x)


@sinh.gradient("x")
def sinh_backward(grad: Array, x: Array) -> Array:
    return grad * np.cosh(x)


@primitive
def cosh(x: Array) -> Array:
    return np.cosh(x)


@cosh.gradient("x")
def cosh_backward(grad: Array, x: Array) -> Array:
    return grad * np.sinh(x)


@primitive
def logit(x: Array) -> Array:
    return np.log(x / (1 - x))


@logit.gradient("x")
def logit_backward(grad: Array, x: Array) -> Array:
    return np.where((x < 0) | (x > 1), np.nan, grad / (x * (1 - x)))  # Where it has no value.


@primitive
def root(x: Array, p: float) -> Array:
    """Return the p-th root. At 0 its slope is taken to be 0, not infinite."""
    return x ** (1 / p)


@root.gradient("x")
def root_backward(grad: Array, x: Array, p: float, out: Array) -> Array:
    return grad * out / (p * (x + (x == 0)))


@primitive
def integer_power(base: Array, exponent: Array) -> Array:
    """NumPy refuses negative exponents. They give fractions, which round to 0 unless |base| = 1."""
    return base ** np.abs(exponent) * ((exponent >= 0) | (np.abs(base) == 1))


@primitive
def rounded(x: Array, how: np.ufunc) -> Array:
    """Round to whole numbers with np.floor, np.ceil, np.trunc or np.rint."""
    return how(x)


@primitive
def floor_divide(a: Array, b: Array) -> Array:
    return a // b


rounded.gradient("x")(flat_backward)
floor_divide.gradient("a")(flat_backward)
floor_divide.gradient("b")(flat_backward)


@primitive
def remainder(a: Array, b: Array, how: np.ufunc) -> Array:
    """Return a − q · b for a whole q: np.remainder takes the sign of b, and np.fmod that of a."""
    return how(a, b)


remainder.gradient("a")(add_backward)


@remainder.gradient("b")
def remainder_backward_b(grad: Array, a: Array, b: Array, out: Array) -> Array:
    return grad * rounded((out - a) / b, np.rint)


@primitive
def clamp(x: Array, low: Array, high: Array) -> Array:
    """Either bound may be None. Where they cross, `high` wins."""
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


@clamp.gradient("x")
def clamp_backward(grad: Array, x: Array, low: Array, high: Array) -> Array:
    if low is None or high is None:
        return mask(grad, x <= high if low is None else x >= low)
    return mask(grad, (x >= low) & (x <= high))


@clamp.gradient("low")
def clamp_backward_low(grad: Array, x: Array, low: Array, high: Array) -> Array:
    return mask(grad, x < low if high is None else (x < low) & (low < high))


@clamp.gradient("high")
def clamp_backward_high(grad: Array, x: Array, low: Array, high: Array) -> Array:
    return mask(grad, x > high if low is None else (x > high) | (high < low))
