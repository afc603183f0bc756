"""Judging claimed slopes along one direction, by differences at many step sizes.

A small step drowns in rounding and a large one in curvature, and where the good steps lie depends
on the function. So we climb a ladder of steps, and measure the error on each rung.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..ops import Array

# Each side gets a cubic through four points of its own, so a kink or a jump at the centre spoils
# neither. They are unevenly spaced, so that rounded values do not line up by chance.
_NODES = np.array([1, 9, 22, 32]) / 32
_SLOPE = np.linalg.inv(np.vander(_NODES, increasing=True))[1]
_RESIDUAL = _SLOPE - np.append(np.linalg.inv(np.vander(_NODES[:3], increasing=True))[1], 0)
_ROUNDING = np.abs(_SLOPE).sum()


class Line(NamedTuple):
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


def climb(line: Line, claimed: Array, scale: float, atol: float, rtol: float) -> Slopes:
    """Judge the claims. `scale` is a typical slope, beside which a tiny error does not matter."""
    spread = np.abs(line.mixing)
    height = spread @ line.height
    rounding = _ROUNDING * line.precision * height
    hidden_rounding = np.maximum(rounding, _ROUNDING * line.precision)  # As inside 1 − cos(x).
    numeric, error, margin = np.zeros_like(claimed), *np.full((2, len(claimed)), np.inf)
    noise, excess = np.zeros((2, len(claimed)))  # excess > 0: by how much the claim is wrong.
    agreed = np.zeros(len(claimed), bool)
    enough, kinked = np.zeros(len(claimed)), False

    finest = math.frexp(line.size * line.precision * 128)[1]
    reach = max(math.frexp(line.size)[1], 1) - 4
    near = range(reach, finest - 1, -max(3 if line.precision > 1e-9 else 4, (reach - finest) // 24))
    for exponent in [*reversed(near), *range(reach + 4, reach + 100, 6)]:
        far, step = exponent > reach, 2.0**exponent
        if far and ((excess > 0) | (agreed & (error <= enough))).all():
            break  # Huge steps are only for a slope that is lost in a huge value.
        sides = np.array([[s * line.change(s * step * t) for t in _NODES] for s in (1, -1)])
        sides[~np.isfinite(sides).all(1, keepdims=True).repeat(4, 1)] = np.nan  # Off the domain.
        sides -= sides[:, :1].copy()  # Removes any jump at the centre, exactly.
        slopes = _SLOPE @ sides / step
        low, high = np.fmin(*slopes), np.fmax(*slopes)
        middle, kink = line.mixing @ (low + high) / 2, spread @ (high - low) / 2
        travel = spread @ np.fmax(*np.ptp(sides, 1))
        # Whatever scatter a smaller step showed is still there, even if this one misses it.
        noise = np.fmax(noise, spread @ np.fmax(*np.abs(_RESIDUAL @ sides)))
        resolved = noise + rounding < 1e-2 * travel
        doubt = (noise + np.where(resolved, rounding, hidden_rounding)) / step
        width = kink + 2 * doubt
        gap = np.nan_to_num(np.abs(claimed - middle), nan=np.inf) - atol - rtol * np.abs(middle)

        agrees = (gap <= width) & (resolved | (travel == 0) | (not far)) & np.isfinite(width)
        # A function that rounds to float32 inside looks flat to a small step. A larger one knows.
        rounds = noise < 1e-5 * (height + np.abs(claimed) * line.size + 0.1)
        cleared = agrees & rounds & (width < excess / 10)
        excess[cleared] = 0
        convicts = (gap > kink + 8 * doubt) & (resolved | ((noise <= hidden_rounding) & (not far)))
        # A larger step may sharpen what a smaller one saw, but not overturn it.
        unmasked = rounds & resolved & (excess > 0) & (numeric == 0)
        convicts &= (np.abs(middle - numeric) <= margin + width) | unmasked
        better = (convicts & ((excess == 0) | (width < margin) | unmasked)) | cleared
        better |= agrees & (excess == 0) & (doubt < error)
        for kept, new in (numeric, middle), (error, doubt), (margin, width), (agreed, agrees):
            kept[better] = new[better]
        excess[better & convicts] = (gap - kink)[better & convicts]
        kinked |= bool((better & agrees & (kink > 100 * doubt)).any())
        if exponent == reach:  # At a stationary point, the slopes nearby say what is typical.
            typical = np.fmax(scale, np.where(resolved, travel / step, 0))
            enough = (1e-2 if line.precision > 1e-9 else 1e-4) * typical + 1e-9 + atol
            enough += 1e-4 * ((claimed == 0) & (numeric == 0))  # Flat, and claimed to be.

    wrong = excess > 0
    if not np.isfinite(claimed).all():  # 0·∞ spreads NaN, so one unclear output excuses them all.
        wrong &= wrong.all()
    return Slopes(numeric, margin, wrong, wrong | (agreed & (error <= enough)), kinked)
