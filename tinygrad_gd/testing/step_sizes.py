"""Judging claimed slopes along one direction, by differences at many step sizes.

A small step drowns in rounding and a large one in curvature, and where the good steps lie depends
on the function. So we try them from small to large, and measure the error of each.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..ops import Array
from .subject import EPS64

# Each side gets a cubic through four points of its own, so a kink or a jump at the centre spoils
# neither. They are unevenly spaced, so that rounded values do not line up by chance.
NODES = np.array([1, 9, 22, 32]) / 32
# Row 1 of an inverse Vandermonde matrix turns values into their polynomial's slope at 0.
CUBIC_SLOPE = np.linalg.inv(np.vander(NODES, increasing=True))[1]
PARABOLA_SLOPE = np.append(np.linalg.inv(np.vander(NODES[:3], increasing=True))[1], 0)
ROUNDING_GAIN = np.abs(CUBIC_SLOPE).sum()  # If each value is off by 1, the slope is by this much.

SMALLEST_STEP = 128  # In last digits of x. The nearest node then moves x by 128 / 32 = 4 of them.
MOST_STEPS = 24  # About so many span the range, however small x is.
RESOLVED = 0.01  # A step shows the function once its errors are this part of what f moved.
ACQUIT, CONVICT = 2, 8  # A claim within 2 errors agrees, and one beyond 8 is wrong.
OVERRULE = 10  # To undo a conviction, a step must be 10 times sharper than the gap that was seen.
FLOAT32_NOISE = 1e-5  # About 100 roundings of a float32, relative to the values.
CLEAR_KINK = 100  # The two sides' slopes differ by so many errors.
# Agreement counts only if the error is this part of a typical slope: a third to a half of the
# digits that a difference can have. Beside a slope of 0, the absolute figures serve.
SHARP_FLOAT64, SHARP_FLOAT32, NEGLIGIBLE, FLAT = 1e-4, 1e-2, 1e-9, 1e-4


class Section(NamedTuple):
    """A function along one direction. Each of its outputs is judged separately."""

    change: Callable[[float], Array]  # t ↦ f(x + t·v) − f(x)
    size: float  # Of x along the direction.
    height: Array  # |f(x)|, which sets the rounding error.
    precision: float
    mixing: Array  # The slopes to judge are this matrix times those of the outputs.


class Slopes(NamedTuple):
    numeric: Array  # At a kink, the middle of the two one-sided slopes.
    margin: Array  # A right claim is within this of `numeric`.
    wrong: Array
    settled: Array  # Whether the numbers were good enough to tell.
    kinked: bool


def _steps(section: Section) -> tuple[list[float], list[float]]:
    """Return the ordinary steps, and huge ones for a slope that is lost in a huge value.

    All are powers of two, so that x + step is exact.
    """
    last_digit = max(section.size * section.precision, math.ulp(0))
    smallest = math.frexp(last_digit * SMALLEST_STEP)[1]
    largest = math.frexp(max(section.size, 1) / 16)[1]  # An eighth of x, or of 1.
    stride = max(4 if section.precision == EPS64 else 3, (largest - smallest) // MOST_STEPS)
    ordinary = reversed(range(largest, smallest - 1, -stride))
    return [2.0**n for n in ordinary], [2.0 ** (largest + n) for n in range(4, 100, 6)]


def _measure(section: Section, step: float) -> tuple[Array, Array, Array, Array]:
    """Return the slope, half the jump in it, how far f moved, and how far it is from a parabola."""
    sides = np.array([[s * section.change(s * step * t) for t in NODES] for s in (1, -1)])
    sides = np.where(np.isfinite(sides).all(1, keepdims=True), sides, np.nan)  # Off the domain.
    sides = sides - sides[:, :1]  # Removes any jump at the centre, exactly.
    slopes, spread = CUBIC_SLOPE @ sides / step, np.abs(section.mixing)
    low, high = np.fmin(*slopes), np.fmax(*slopes)
    travel = np.fmax(*np.ptp(sides, 1))
    scatter = np.fmax(*np.abs((CUBIC_SLOPE - PARABOLA_SLOPE) @ sides))
    middle, kink = section.mixing @ (low + high) / 2, spread @ (high - low) / 2
    return middle, kink, spread @ travel, spread @ scatter


def judge_slopes(
    section: Section, claimed: Array, scale: float, atol: float, rtol: float
) -> Slopes:
    """Judge the claims. `scale` is a typical slope, beside which a tiny error does not matter."""
    height = np.abs(section.mixing) @ section.height
    rounding = ROUNDING_GAIN * section.precision * height
    # A value near 0 may hide larger terms, as 1 − cos(x) does.
    hidden_rounding = np.maximum(rounding, ROUNDING_GAIN * section.precision)
    # Terms are as large as f, or as its slope times x, or else we suppose 0.1.
    float32_noise = FLOAT32_NOISE * (height + np.abs(claimed) * section.size + 0.1)

    # For each claim, what the best step so far has said. `excess` > 0 is by how much it is wrong.
    numeric, excess, noise, error_allowed = np.zeros((4, len(claimed)))
    best_error, margin = np.full((2, len(claimed)), np.inf)
    agreed, kinked = np.zeros(len(claimed), bool), False

    ordinary, huge = _steps(section)
    for step in ordinary + huge:
        is_ordinary = step in ordinary
        if not is_ordinary and ((excess > 0) | (agreed & (best_error <= error_allowed))).all():
            break
        slope, kink, travel, scatter = _measure(section, step)
        noise = np.fmax(noise, scatter)  # What a smaller step showed is there, even if missed now.
        resolved = noise + rounding < RESOLVED * travel
        error = (noise + np.where(resolved, rounding, hidden_rounding)) / step
        width = kink + ACQUIT * error
        gap = np.nan_to_num(np.abs(claimed - slope), nan=np.inf) - atol - rtol * np.abs(slope)

        agrees = (gap <= width) & np.isfinite(width) & (resolved | (travel == 0) | is_ordinary)
        convicts = gap > kink + CONVICT * error
        convicts &= resolved | ((noise <= hidden_rounding) & is_ordinary)
        # A larger step may sharpen what a smaller one saw, but not overturn it. The exception is
        # a function that rounds to float32 inside, and so looks flat to a small step.
        may_overturn = noise < float32_noise
        cleared = agrees & may_overturn & (OVERRULE * width < excess)
        excess[cleared] = 0
        looked_flat = may_overturn & resolved & (excess > 0) & (numeric == 0)
        convicts &= (np.abs(slope - numeric) <= margin + width) | looked_flat

        better = cleared | (agrees & (excess == 0) & (error < best_error))
        better |= convicts & ((excess == 0) | (width < margin) | looked_flat)
        for kept, new in (numeric, slope), (best_error, error), (margin, width), (agreed, agrees):
            kept[better] = new[better]
        excess[better & convicts] = (gap - kink)[better & convicts]
        kinked |= bool((better & agrees & (kink > CLEAR_KINK * error)).any())
        if step == ordinary[-1]:  # At a stationary point, the slopes nearby say what is typical.
            typical = np.fmax(scale, np.where(resolved, travel / step, 0))
            sharp = SHARP_FLOAT64 if section.precision == EPS64 else SHARP_FLOAT32
            is_flat = (claimed == 0) & (numeric == 0)
            error_allowed = sharp * typical + NEGLIGIBLE + atol + FLAT * is_flat

    wrong = excess > 0
    if not np.isfinite(claimed).all():  # 0·∞ spreads NaN, so one unclear output excuses them all.
        wrong &= wrong.all()
    return Slopes(numeric, margin, wrong, wrong | (agreed & (best_error <= error_allowed)), kinked)
