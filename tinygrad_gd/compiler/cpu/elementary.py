"""exp, log, sin and their kin from plain arithmetic, so that they run on whole vectors.

Each is accurate to a few units in the last place, and treats NaN and infinity as NumPy does.
"""

import functools
import math
from fractions import Fraction
from typing import Any

import numpy as np

from .llvm import BOOL, Builder, Vector, constant

# ln 2 in two parts. The first has so few digits that multiplying it by an exponent is exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = -2.1219444005469058277e-4
_HALF_PI = Fraction("3.14159265358979323846264338327950288419716939937510582") / 2


class _Number:
    """A vector under construction, with Python's operators."""

    def __init__(self, code: Builder, vector: Vector) -> None:
        self.code, self.vector, self.dtype = code, vector, vector.dtype

    def like(self, other: Any) -> Vector:
        is_built = isinstance(other, _Number)
        return (
            other.vector
            if is_built
            else constant(self.dtype.type(other), self.dtype, self.vector.lanes)
        )

    def apply(self, op: Any, *others: Any, dtype: Any = None) -> _Number:
        args = [self.vector, *map(self.like, others)]
        return _Number(self.code, self.code.apply(op, args, dtype or self.dtype))

    def raw(self, instruction: str, dtype: Any) -> _Number:
        """Apply an instruction written with {x} for this vector and {type} for the result's."""
        result = self.vector._replace(dtype=np.dtype(dtype))
        name = self.code.let(instruction.format(x=self.vector, type=result.type))
        return _Number(self.code, result._replace(name=name))

    def unless(self, condition: _Number, other: Any) -> _Number:
        args = [condition.vector, self.like(other), self.vector]
        return _Number(self.code, self.code.apply(np.where, args, self.dtype))

    def __add__(self, other: Any) -> _Number:
        return self.apply(np.add, other)

    def __sub__(self, other: Any) -> _Number:
        return self.apply(np.subtract, other)

    def __mul__(self, other: Any) -> _Number:
        return self.apply(np.multiply, other)

    def __truediv__(self, other: Any) -> _Number:
        return self.apply(np.divide, other)

    def __lt__(self, other: Any) -> _Number:
        return self.apply(np.less, other, dtype=BOOL)

    def __gt__(self, other: Any) -> _Number:
        return self.apply(np.greater, other, dtype=BOOL)

    def shifted(self, bits: int) -> _Number:
        """Shift an integer left, or for negative `bits` right."""
        how = "shl" if bits > 0 else "ashr"
        return self.raw(f"{how} {{x}}, {self.like(abs(bits)).name}", self.dtype)

    def reinterpreted(self) -> _Number:
        """Read a float's bits as an integer, or the reverse."""
        kind = "i" if self.dtype.kind == "f" else "f"
        return self.raw("bitcast {x} to {type}", f"{kind}{self.dtype.itemsize}")

    def times_plus(self, factor: Any, term: Any) -> _Number:
        fused = self.code.multiply_add(self.vector, self.like(factor), self.like(term))
        return _Number(self.code, fused)

    def polynomial(self, coefficients: list[float]) -> _Number:
        total = self.times_plus(coefficients[-1], coefficients[-2])
        for coefficient in reversed(coefficients[:-2]):
            total = total.times_plus(self, coefficient)
        return total


def _nearest_integer(x: _Number, factor: float) -> tuple[_Number, _Number]:
    """Round x · factor. Return it as a float, and as an integer."""
    # Adding this pushes the fraction out of the mantissa, and leaves the rest in its low bits.
    magic = np.array(1.5 * 2.0 ** np.finfo(x.dtype).nmant, x.dtype)
    pushed = x.times_plus(factor, magic)
    return pushed - magic, pushed.reinterpreted() - magic.view(f"i{x.dtype.itemsize}")


def _split_exp(x: _Number, low: float, high: float) -> tuple[_Number, _Number]:
    """Return the integer k and eʳ − 1, where x = k ln 2 + r once x is clamped to [low, high]."""
    x = x.unless(x < low, low).unless(x > high, high)
    k, exponent = _nearest_integer(x, math.log2(math.e))
    # |r| ≤ 0.35, so Taylor's series converges quickly.
    r = k.times_plus(-_LN2_LOW, k.times_plus(-_LN2_HIGH, x))
    terms = range(2, 8 if x.dtype.itemsize == 4 else 14)
    return exponent, (r * r).times_plus(r.polynomial([1 / math.factorial(n) for n in terms]), r)


def _power_of_two(k: _Number) -> _Number:
    info = np.finfo(f"f{k.dtype.itemsize}")
    return (k + (info.maxexp - 1)).shifted(info.nmant).reinterpreted()


def _exp(x: _Number) -> _Number:
    info = np.finfo(x.dtype)
    lowest = (info.minexp - info.nmant - 2) * math.log(2)
    gone = x < lowest  # Reaching 0 through subnormal numbers is slow on many processors.
    k, rest = _split_exp(x.unless(gone, 0), -math.inf, (info.maxexp + 1) * math.log(2))
    half = k.shifted(-1)  # Near the limits, 2ᵏ itself is out of range.
    return ((rest + 1) * _power_of_two(half) * _power_of_two(k - half)).unless(gone, 0)


def _expm1(x: _Number) -> _Number:
    return _small_expm1(x).unless(x > 40, _exp(x))


def _small_expm1(x: _Number) -> _Number:
    k, rest = _split_exp(x, -40, 40)  # Beyond ±40, eˣ or 1 is lost beside the other.
    scale = _power_of_two(k)
    return scale.times_plus(rest, scale - 1)


def _tanh(x: _Number) -> _Number:
    t = _small_expm1(x + x)
    return t / (t + 2)


def _log(x: _Number) -> _Number:
    """Write x = 2ᵏ m with m near 1. Then log m = 2 atanh(s), where s = (m − 1)/(m + 1)."""
    info = np.finfo(x.dtype)
    subnormal = x < info.tiny
    bits = x.unless(subnormal, x * 2.0**info.nmant).reinterpreted()
    exponent = (bits - np.array(math.sqrt(0.5), x.dtype).view(bits.dtype)).shifted(-info.nmant)
    m = (bits - exponent.shifted(info.nmant)).reinterpreted()
    k = exponent.apply(np.astype, dtype=x.dtype)
    k = k.unless(subnormal, k - info.nmant)
    s = (m - 1) / (m + 1)
    series = [2 / (2 * n + 1) for n in range(5 if x.dtype.itemsize == 4 else 11)]
    result = k * _LN2_HIGH + (s * (s * s).polynomial(series) + k * _LN2_LOW)
    result = result.unless(x.apply(np.equal, 0, dtype=BOOL), -math.inf)
    return x.unless(x < math.inf, result).unless(x < 0, math.nan)


def _log1p(x: _Number) -> _Number:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded  # What the rounding took away, to first order.
    result = _log(rounded)
    return result.unless(lost.apply(np.isfinite, dtype=BOOL), result + lost)


@functools.cache
def _half_pi_in_parts(bits: int) -> list[float]:
    """Return four numbers that add up to π/2. The first three have at most so many bits."""
    parts, rest = [], _HALF_PI
    for _ in range(3):
        unit = Fraction(2) ** (math.frexp(rest)[1] - bits)
        parts.append(float(rest // unit * unit))
        rest %= unit
    return [*parts, float(rest)]


def _wave(op: np.ufunc, x: _Number) -> _Number:
    """Write x = k π/2 + r with |r| ≤ π/4. Each quarter turn takes sin to cos, and cos to −sin."""
    bits = (np.finfo(x.dtype).nmant + 1) // 2
    k, quarters = _nearest_integer(x, 2 / math.pi)
    r = x
    for part in _half_pi_in_parts(bits):  # While k has as few bits, these products are exact.
        r = k.times_plus(-part, r)
    terms = range(10 if x.dtype.itemsize == 4 else 18)
    series = [(-1) ** (n // 2) / math.factorial(n) for n in terms]
    sine, cosine = r * (r * r).polynomial(series[1::2]), (r * r).polynomial(series[::2])
    quarters = quarters + int(op is np.cos)
    wave = sine.unless(quarters.apply(np.bitwise_and, 1) > 0, cosine)
    wave = wave.unless(quarters.apply(np.bitwise_and, 2) > 0, wave.apply(np.negative))
    is_far = x.apply(np.absolute) > 2.0**bits  # Only the C library knows π well enough for those.
    result = x.code.unless_any(is_far.vector, wave.vector, lambda: x.apply(op).vector)
    return _Number(x.code, result)


FUNCTIONS: dict[Any, Any] = {
    np.exp: _exp, np.expm1: _expm1, np.tanh: _tanh, np.log: _log, np.log1p: _log1p,
    np.sin: functools.partial(_wave, np.sin), np.cos: functools.partial(_wave, np.cos),
}  # fmt: skip


def elementary(code: Builder, op: np.ufunc, x: Vector) -> Vector:
    result: _Number = FUNCTIONS[op](_Number(code, x))
    return result.vector
