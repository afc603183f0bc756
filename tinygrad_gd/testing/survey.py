"""A wrong gradient as its author sees it: an array beside the right one.

Differences are plain here. They only describe a fault that `comparison.py` has already proved.
"""

import numpy as np

from ..ops import Array
from .comparison import Comparison, Finding
from .subject import unit

MOST_ELEMENTS, SAMPLE = 4096, 16  # Of a larger input, only a sample is measured.
MOST_TERMS = 256
CLEAR = 30  # An error of so many margins has a shape that can be told from noise.


class Survey:
    """Its arrays have the input's shape. An unmeasured element has an infinite margin."""

    def __init__(self, comparison: Comparison, finding: Finding) -> None:
        self.comparison, self.input = comparison, finding.input
        self.x = x = comparison.subject.point[self.input]
        self.incoming = comparison.incoming
        self.analytic = comparison.rows[self.input][-1].reshape(x.shape)
        self.worst = int(finding.elements[finding.worst[0]])
        self.elements = np.flatnonzero(comparison.sizes[self.input])
        self.is_complete = len(self.elements) <= MOST_ELEMENTS
        if not self.is_complete:
            sample = np.random.default_rng(0).choice(self.elements, SAMPLE)
            self.elements = np.array([self.worst, *sample])
        self.numeric, margin = np.zeros(x.shape), np.full(x.shape, np.inf)
        for k in self.elements:
            slopes, margins = slopes_along(comparison, self.input, unit(x.size, k))
            slope, doubt = weighted(self.incoming, slopes, margins)
            if np.isfinite(doubt):
                self.numeric.flat[k], margin.flat[k] = slope, doubt
        self.margin = margin + 1e-6 * np.abs(self.numeric).max() + 1e-300
        self.gap = self.numeric - self.analytic
        self.is_clear = bool((np.abs(self.gap) > CLEAR * self.margin).any())

    def pull(self, incoming: Array) -> Array:
        return self.comparison.subject.pull(incoming)[self.input].ravel()

    def fits(self, repaired: Array, margins: float = 1) -> bool:
        return bool((np.abs(repaired - self.numeric) <= margins * self.margin).all())


def slopes_along(comparison: Comparison, i: int, direction: Array) -> tuple[Array, Array]:
    """Return each output's slope, and a margin that spans the slopes on the two sides."""
    subject, length = comparison.subject, comparison.lengths[i][direction != 0].max()
    step = 2.0 ** np.round(np.log2(length * subject.precision**0.4))
    ahead, behind = (comparison.change(i, sign * step * direction) for sign in (1, -1))
    rounding = 4 * subject.precision * np.abs(np.where(comparison.live, subject.value, 0))
    return (ahead - behind) / (2 * step), (np.abs(ahead + behind) + rounding) / step


def terms(comparison: Comparison, i: int, element: int) -> tuple[Array, Array, Array, Array]:
    """Return outputs that an element affects, their two slopes, and a mask of the unaffected."""
    slopes, margins = slopes_along(comparison, i, unit(len(comparison.sizes[i]), element))
    outputs = np.flatnonzero(np.abs(slopes) > margins)
    outputs = outputs[:: len(outputs) // MOST_TERMS + 1]
    claimed = [comparison.subject.pull(unit(len(slopes), out))[i].flat[element] for out in outputs]
    return outputs, np.array(claimed), slopes[outputs], (slopes == 0) & (margins < np.inf)


def weighted(weights: Array, slopes: Array, margins: Array) -> tuple[float, float]:
    """Return a weighted sum of slopes, and its margin."""
    return float(weights @ slopes), float(np.linalg.norm(weights * margins))
