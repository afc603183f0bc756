"""The logarithm of the gamma function, and its derivatives of every order. NumPy has none.

Each is Stirling's series, which is accurate for large arguments. Γ(x + 1) = x Γ(x) moves a small
argument up to there, and Γ(x) Γ(1 − x) = π / sin(πx) mirrors a negative one.
"""

import functools
import math

import numpy as np

from .primitives import Array, primitive

_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_LARGE = 10  # From here on, those seven terms give log Γ to double precision.


def _polynomial(coefficients: list[float], x: Array) -> Array:
    """The coefficients start with the constant."""
    return functools.reduce(lambda total, c: total * x + c, reversed(coefficients))


def _angle(x: Array) -> Array:
    """Return πx less a multiple of π, which is exactly 0 at the poles."""
    return math.pi * (x - np.rint(x))


@primitive
def lgamma(x: Array) -> Array:
    """Return log |Γ(x)|."""
    wide = np.astype(x, np.float64)
    mirrored = np.where(wide < 0, 1 - wide, wide)
    is_small = mirrored < _LARGE
    z = np.where(is_small, mirrored + _LARGE, mirrored)
    skipped = np.where(is_small, math.prod(mirrored + k for k in range(_LARGE)), 1)
    series = _polynomial([b / (k * (k - 1)) for k, b in _BERNOULLI.items()], 1 / (z * z)) / z
    out = (z - 0.5) * (np.log(z) - 1) + (math.log(math.tau) - 1) / 2 + series - np.log(skipped)
    out = np.where(wide < 0, math.log(math.pi) - np.log(np.abs(np.sin(_angle(wide)))) - out, out)
    out = np.where((wide == 1) | (wide == 2), 0, out)  # 0! = 1! = 1, with no rounding.
    return np.astype(np.where(np.abs(wide) == math.inf, math.inf, out), x.dtype)


@lgamma.gradient("x")
def lgamma_backward(grad: Array, x: Array) -> Array:
    return grad * polygamma(x, 0)


def _cot_derivative(x: Array, n: int) -> Array:
    """Return the n-th derivative of π cot(πx). It is a polynomial in cot, as cot′ = −1 − cot²."""
    in_cot = np.polynomial.Polynomial([0, math.pi])
    for _ in range(n):
        in_cot = in_cot.deriv() * [-math.pi, 0, -math.pi]
    return _polynomial(in_cot.coef.astype(float).tolist(), 1 / np.tan(_angle(x)))


@primitive
def polygamma(x: Array, n: int) -> Array:
    """Return derivative n + 1 of log Γ."""
    wide = np.astype(x, np.float64)
    mirrored = np.where(wide < 0, 1 - wide, wide)
    steps = _LARGE + n  # The series of a higher derivative settles later.
    z, scale = mirrored + steps, float(math.factorial(n))
    terms = [b * math.factorial(k + n - 1) / math.factorial(k) for k, b in _BERNOULLI.items()]
    leading = scale / n if n else -np.log(z)
    series = (leading + scale / (2 * z) + _polynomial(terms, 1 / (z * z)) / (z * z)) / z**n
    size = series + scale * sum(1 / (mirrored + k) ** (n + 1) for k in range(steps))
    reflected = -size - _cot_derivative(wide, n)
    if n % 2 == 0:  # The two sides of a pole disagree.
        reflected = np.where(wide == np.rint(wide), math.nan, reflected)
    return np.astype(np.where(wide < 0, reflected, size if n % 2 else -size), x.dtype)


@polygamma.gradient("x")
def polygamma_backward(grad: Array, x: Array, n: int) -> Array:
    return grad * polygamma(x, n + 1)
