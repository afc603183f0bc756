"""Where several elements are equal, moving one at a time can mislead in both directions."""

from dataclasses import replace

import numpy as np

from ..ops import Array
from .comparison import Comparison, Finding
from .subject import Settings, Subject


def _tied_values(point: list[Array]) -> Array:
    values, counts = np.unique(np.concatenate(point, None), return_counts=True)
    return values[(counts > 1) & np.isfinite(values)]


def is_right_nearby(finding: Finding) -> bool:
    """Say whether each flagged slope is the true one for some way of breaking the ties.

    The median of three equal numbers ignores any one of them, yet has a slope of 1 nearby.
    """
    comparison = finding.comparison
    point, i = comparison.subject.point, finding.input
    tied, unexplained = _tied_values(point), finding.flagged[:, :-1]
    if not (tied.size and unexplained.any()):
        return False
    for _ in range(48):
        shifts = [comparison.random.normal(0, 1e-4, x.shape) * np.where(x, x, 1) for x in point]
        moved = [np.where(np.isin(x, tied), x + shift, x) for x, shift in zip(point, shifts)]
        if (nearby := comparison.moved(moved)) is None:
            continue
        same = np.isclose(nearby.rows[i].T[finding.elements], finding.analytic, 1e-2, 1e-9)[:, :-1]
        if (same & unexplained).any() and nearby.examine_input(i):
            return False
        unexplained = unexplained & ~same
        if not unexplained.any():
            return True
    return False


def shared_badly(subject: Subject, settings: Settings) -> Finding | None:
    """Move equal elements together. A maximum then moves once, however many of them tie for it."""
    tied = _tied_values(subject.point)
    for value in tied[:: len(tied) // 8 + 1]:
        finding = Comparison(_together(subject, value), settings).examine()
        if finding is not None and finding.verdict == "wrong":
            return finding
    return None


def _together(subject: Subject, value: float) -> Subject:
    """Return the subject as a function of one number, which replaces `value` everywhere."""
    places = [x == value for x in subject.point]

    def evaluate(point: list[Array]) -> Array:
        return subject.evaluate([np.where(at, point[0], x) for at, x in zip(places, subject.point)])

    def pull(weights: Array) -> list[Array]:
        return [np.array(sum(grad[at].sum() for at, grad in zip(places, subject.pull(weights))))]

    return replace(subject, point=[np.array(value)], evaluate=evaluate, pull=pull, frozen={})
