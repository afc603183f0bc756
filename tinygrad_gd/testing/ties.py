"""Where several elements are equal, moving one at a time can mislead in both directions."""

from dataclasses import replace

import numpy as np

from ..ops import Array
from .comparison import Comparison, Finding
from .subject import Settings, Subject, unflatten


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
    finding = _wrong_together(subject, tied, settings) if tied.size else None
    if finding is None:
        return None
    culprit = tied[finding.elements[finding.worst[0]]]  # Alone, it makes a report with no index.
    return _wrong_together(subject, np.array(culprit), settings)


def _wrong_together(subject: Subject, tied: Array, settings: Settings) -> Finding | None:
    """Check the subject as a function of the sorted `tied` values, each in all of its places."""
    flat, shapes = np.concatenate(subject.point, None), [x.shape for x in subject.point]
    places = np.isin(flat, tied)
    which = np.searchsorted(tied.ravel(), flat[places])

    def evaluate(point: list[Array]) -> Array:
        moved = flat.copy()
        moved[places] = point[0].ravel()[which]
        return subject.evaluate(unflatten(moved, shapes))

    def pull(weights: Array) -> list[Array]:
        grads = np.concatenate(subject.pull(weights), None)
        return [np.bincount(which, grads[places]).reshape(tied.shape)]

    together = replace(subject, point=[tied], evaluate=evaluate, pull=pull, frozen={})
    finding = Comparison(together, settings).examine()
    return finding if finding and finding.verdict == "wrong" else None
