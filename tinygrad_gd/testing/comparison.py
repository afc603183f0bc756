"""Comparing a claimed Jacobian with differences: quickly, and with care only where that fails."""

from typing import NamedTuple

import numpy as np

from ..ops import Array
from .step_sizes import Section, Slopes, judge_slopes
from .subject import EPS64, OFF_DOMAIN, ROUNDED_CONSTANT, Settings, Subject, nudged


class Finding(NamedTuple):
    """Evidence about one input. The matrices have a row for each element in `elements`."""

    comparison: Comparison
    verdict: str  # "wrong" or "undecided"
    input: int
    elements: Array
    analytic: Array
    numeric: Array
    margin: Array
    flagged: Array

    @property
    def worst(self) -> tuple[int, int]:
        """The place in the matrices of the largest flagged difference."""
        gaps = np.nan_to_num(np.abs(self.analytic - self.numeric), nan=np.inf)
        gaps = np.where(self.flagged, gaps, -1)
        gaps = gaps[:, :-1] if self.flagged[:, :-1].any() else gaps
        return divmod(int(gaps.argmax()), int(gaps.shape[1]))


class Comparison:
    """Holds the claimed Jacobian, seen through `weights`: one output a row, or a random few rows.

    One more row mixes the others with both signs, to expose a rule that is not linear in its
    incoming gradient.
    """

    def __init__(self, subject: Subject, settings: Settings) -> None:
        self.subject, self.settings = subject, settings
        self.random = np.random.Generator(np.random.PCG64(0))  # The user's streams are not used.
        self.live = np.isfinite(subject.value)  # A masked score of −∞ has no slope to check.
        self.met_kink = self.forgave = False
        self.all_live = bool(self.live.all())
        outputs, inputs = len(subject.value), sum(x.size for x in subject.point)
        self.by_output = outputs <= min(128, settings.exhaustive) and outputs * inputs < 2**17
        # Positive weights keep a sum of convex kinks convex.
        weights = np.eye(outputs) if self.by_output else self.random.uniform(0.5, 1.5, (2, outputs))
        self.weights = weights * self.live
        count = len(weights)
        mixture = self.random.uniform(0.3, 0.9, count) * (-1.0) ** np.arange(1, count + 1)
        self.mixing = np.concatenate([np.eye(count), mixture[None]])
        self.incoming = mixture @ self.weights  # The incoming gradient of that last row.
        self.height = np.sqrt(self.weights**2 @ np.where(self.live, subject.value, 0) ** 2)
        self.sizes = [_sizes(x, subject.frozen.get(i)) for i, x in enumerate(subject.point)]
        # A step in proportion to an element that is nearly zero would be lost in rounding.
        self.lengths = [
            np.maximum(s, np.sort(s)[len(s) // 2 :][:1] / 4) * (s > 0) for s in self.sizes
        ]
        pulled = zip(*map(subject.pull, self.mixing @ self.weights))
        self.rows = [np.array(rows).reshape(count + 1, rows[0].size) for rows in pulled]

    def moved(self, point: list[Array]) -> Comparison | None:
        """Return the comparison at another point, if the function has a value there."""
        try:
            subject = self.subject.at(list(map(np.asarray, point)))
            subject.frozen, subject.precision = self.subject.frozen, self.subject.precision
            alike = np.array_equal(np.isfinite(subject.value), self.live)
            return Comparison(subject, self.settings) if alike else None
        except OFF_DOMAIN:
            return None

    def wrong_nearby(self, seed: int = 0) -> Finding | None:
        """Look for a fault a little way off, where no zero or tie is left to make a kink."""
        point = self.subject.point
        others = zip(nudged(point, 2**-10, seed=seed), nudged(point, 2**-10, 1, seed))
        nearby = self.moved([np.where(x, *pair) for x, pair in zip(point, others)])
        finding = (nearby or self).examine()
        return finding if finding and finding.verdict == "wrong" else None

    def agrees(self) -> bool:
        """Say whether plain central differences confirm everything, to seven digits."""
        return all(
            self._glance(i) or self._quick(i, self._directions(i))[0].all()
            for i in range(len(self.rows))
        )

    def examine(self) -> Finding | None:
        """Return evidence against the first wrong input, or else about an undecided one."""
        undecided = None
        for i in range(len(self.rows)):
            finding = self.examine_input(i)
            if finding is not None and finding.verdict == "wrong":
                return finding
            undecided = undecided or finding
        return undecided

    def examine_input(self, i: int) -> Finding | None:
        if self._glance(i):
            return None
        directions = self._directions(i)
        passed, numeric, margin = self._quick(i, directions)
        if passed.all():
            return None
        elements = np.flatnonzero(self.sizes[i])
        large = self.is_large(i)
        if large:
            whole, sample = directions[0], self.random.choice(elements, 6)
            elements = np.array([self._narrow_down(i, whole), *sample])
            directions = self._units(i, elements)
            passed, numeric, margin = self._quick(i, directions)
        wrong, unsettled = np.zeros((2, *numeric.shape), bool)
        kinked, evidence_enough = False, 0 if self.subject.remainder else 3 if large else 8
        analytic = self.rows[i].T[elements]
        suspects = np.flatnonzero(~passed)
        gaps = np.nan_to_num(np.abs(analytic - numeric)[suspects], nan=np.inf).max(1, initial=0)
        for tried, k in enumerate(suspects[np.argsort(-gaps, kind="stable")]):
            if tried >= evidence_enough and wrong.any():
                break
            slopes = self._search_steps(i, directions[k])
            numeric[k], margin[k], wrong[k] = slopes[:3]
            unsettled[k], kinked, passed[k] = ~slopes.settled, kinked or slopes.kinked, True
        self.met_kink |= kinked
        self.forgave |= bool((np.abs(analytic - numeric) > 4 * margin).any())
        if large and not (wrong.any() or kinked):  # Then nothing yet explains the disagreement.
            slopes = self._search_steps(i, whole)
            unsettled[0] |= slopes.wrong | ~slopes.settled
        if not (wrong.any() or unsettled.any()):
            return None
        verdict, flagged = ("wrong", wrong) if wrong.any() else ("undecided", unsettled)
        evidence = elements, analytic, numeric, margin, flagged
        return Finding(self, verdict, i, *(part[passed] for part in evidence))

    def change(self, i: int, offset: Array) -> Array:
        """Return how each output changes when input i moves. NaN means that it cannot go there."""
        subject = self.subject
        point = subject.point.copy()
        point[i] = np.asarray(point[i] + offset.reshape(point[i].shape))
        try:
            change = subject.evaluate(point) - subject.value
        except OFF_DOMAIN:
            change = np.full(len(subject.value), np.nan)
        return change if self.all_live else np.where(self.live, change, 0)

    def _weighted_change(self, i: int, offset: Array) -> Array:
        change = self.change(i, offset)
        change = change if self.by_output else self.weights @ change
        return change + _along(self.rows[i][:-1], offset) if self.subject.remainder else change

    def is_large(self, i: int) -> bool:
        return bool(self.subject.point[i].size > self.settings.exhaustive)

    def _units(self, i: int, elements: Array) -> Array:
        units = np.zeros((len(elements), self.subject.point[i].size))
        units[np.arange(len(elements)), elements] = 1
        return units

    def _directions(self, i: int) -> Array:
        sizes = self.sizes[i]
        if not (self.is_large(i) and sizes.any()):
            return self._units(i, np.flatnonzero(sizes))
        return self.random_direction(i)[None]

    def random_direction(self, i: int) -> Array:
        sizes = self.sizes[i]
        draws = self.random.integers(-128, 128, len(sizes)) + 0.5
        # Each element moves in proportion to itself, so that none crosses zero.
        return sizes / sizes.max() * (draws + np.copysign(127.5, draws)) / 256

    def _glance(self, i: int) -> bool:
        """Try two random directions, to nine digits. Errors do not cancel that well by chance."""
        lengths = self.lengths[i]
        if self.is_large(i) or not (lengths.size and 0 < lengths.max() <= 256 * lengths.min()):
            return False  # A short move would hide behind a long one.
        draws = self.random.uniform(-0.5, 0.5, (2, len(lengths)))
        directions = lengths / lengths.max() * (draws + np.copysign(0.5, draws))
        return bool(self._quick(i, directions, 1e-9)[0].all())

    def _quick(self, i: int, directions: Array, rtol: float = 1e-7) -> tuple[Array, Array, Array]:
        """Return for each direction whether it agrees, the central difference, and its margin."""
        rows, eps = self.rows[i], self.settings.eps
        if not directions.size:
            return np.ones(0, bool), directions, directions
        claimed = _along(rows, directions)
        typical = np.sqrt(_along(rows * rows, directions * directions))
        lengths = ((directions != 0) * self.lengths[i]).max(1)
        fractions = [2.0**-17] if self.subject.precision == EPS64 else [2.0**-12]
        if len(directions) == 1 < np.count_nonzero(directions) and self.subject.precision == EPS64:
            fractions += [2.0**-21, 2.0**-24]  # A large network has a kink within most steps.
        for fraction in fractions:
            steps = (np.full_like(lengths, eps) if eps else lengths * fraction)[:, None]
            changes = [
                self._weighted_change(i, offset) - self._weighted_change(i, -offset)
                for offset in directions * steps
            ]
            numeric = np.array(changes) @ self.mixing.T / (2 * steps)
            rounding = 4 * EPS64 * (np.abs(self.mixing) @ self.height) / steps
            margin = rtol * typical + rounding
            sharp = rounding <= 1e-5 * typical.max() + 1e-8
            passed = ((np.abs(numeric - claimed) <= margin) & sharp & np.isfinite(margin)).all(1)
            if passed.all():
                break
        return passed, numeric, margin

    def _narrow_down(self, i: int, direction: Array) -> int:
        """Halve the direction again and again, keeping the half that disagrees more."""
        step = self.sizes[i].max() * self.subject.precision ** (1 / 3)

        def gaps(part: Array) -> Array:
            offset = np.zeros_like(direction)
            offset[part] = direction[part] * step
            change = self._weighted_change(i, offset) - self._weighted_change(i, -offset)
            return self.mixing @ change / 2 - _along(self.rows[i], offset)

        elements = np.flatnonzero(direction)
        while len(elements) > 1:
            halves = np.array_split(elements, 2)
            elements = halves[np.argmax([np.abs(gaps(half)).max() for half in halves])]
        return int(elements[0])

    def _search_steps(self, i: int, direction: Array) -> Slopes:
        size = self.sizes[i][direction != 0].max()

        def change(t: float) -> Array:
            return self._weighted_change(i, t * direction)

        section = Section(change, size, self.height, self.subject.precision, self.mixing)
        scale = max(np.abs(rows[np.isfinite(rows)]).max(initial=0) for rows in self.rows)
        claimed, settings = _along(self.rows[i], direction), self.settings
        rtol = ROUNDED_CONSTANT if settings.rtol is None else settings.rtol
        slopes = judge_slopes(section, claimed, scale, settings.atol + settings.nondet_tol, rtol)
        if self.all_live or np.isfinite(claimed).all():
            return slopes
        nothing = np.zeros_like(slopes.wrong)  # Where a value is not finite, no slope need be.
        return slopes._replace(wrong=nothing, settled=nothing)


def _sizes(x: Array, frozen: Array | None) -> Array:
    """Return a power of two near each element, so that steps are exact. 0 means: stay put."""
    x = np.abs(x).ravel()
    movable = np.isfinite(x) if frozen is None else np.isfinite(x) & ~frozen.ravel()
    if not x.all():
        x = np.where(x == 0, x[movable].sum() / max(np.count_nonzero(x), 1) or 1, x)
    return np.ldexp(movable * 0.5, np.frexp(x)[1])


def _along(rows: Array, directions: Array) -> Array:
    """Return the slopes along directions. A NaN spoils only those that move its element."""
    finite = np.isfinite(rows)
    if finite.all():
        return directions @ rows.T
    return np.where((directions != 0) @ ~finite.T, np.nan, directions @ np.where(finite, rows, 0).T)
