"""Naming the likely mistake: undo each common one in turn, and see whether the numbers then fit."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ops import Array, Shape
from .comparison import Comparison, Finding


class Mistake(NamedTuple):
    kind: str | None
    advice: str
    factor: float | None = None


CUT = Mistake(
    "graph cut",
    "the graph is cut. A value that depends on the input enters here as a constant: look for "
    "detach(), .data, .item(), numpy() or no_grad().",
)
RANDOM = Mistake(
    "not deterministic",
    "it draws random numbers or keeps state. Seed it inside the function, or use "
    "testing.check_module, which holds dropout still.",
)
NOT_FINITE = Mistake(
    "not finite",
    "the gradient is not finite, though the function has a slope. Look for 0/0 or 0 * inf, which "
    "arise even in a branch that where() discards.",
)
TRANSPOSE = Mistake("transpose", "a transpose is missing, or is one too many.")
MISSING_SUM = Mistake("missing sum", "the sum over a broadcast axis is missing.")
TIES = Mistake("ties", "equal elements must share the gradient, and not each get all of it.")
SHARED_STATE = Mistake(
    "shared state",
    "each op is right alone, so a backward reads something that changed after its forward: a "
    "global, a class attribute, or a tensor that was overwritten. Use ctx.save_for_backward.",
)
HOOK = Mistake("hook", "a hook changes the gradient.")


def diagnose(comparison: Comparison, finding: Finding, constants: Sequence[Any] = ()) -> Mistake:
    subject, i = comparison.subject, finding.input
    rows, shape = comparison.rows[i], subject.point[i].shape
    analytic, numeric = finding.analytic, finding.numeric
    margin = 2 * finding.margin + 1e-4 * np.abs(numeric)

    def fits(repaired: Array) -> bool:
        return bool((np.abs(repaired.T[finding.elements] - numeric) <= margin).all())

    if not np.isfinite(analytic).all():
        return NOT_FINITE
    weights = comparison.mixing[-1] @ comparison.weights
    first, again, doubled = (subject.pull(k * weights)[i] for k in (1, 1, 2))
    if not np.array_equal(first, again, equal_nan=True):
        return Mistake(RANDOM.kind, "the backward pass is not deterministic.")
    if again.any() and np.array_equal(again, doubled):
        return Mistake("ignored gradient", "the incoming gradient is ignored. Multiply by it.")
    if not finding.flagged[:, :-1].any():
        return Mistake("not linear", "the rule is not linear in the incoming gradient.")
    for j, other in enumerate(comparison.rows):
        if j != i and other.shape == rows.shape and fits(other) and comparison.examine_input(j):
            return Mistake("swapped inputs", "the gradients of two inputs are swapped.")

    transposes = []
    if len(shape) >= 2:
        for stored in shape, (*shape[:-2], shape[-1], shape[-2]):
            transposes.append(rows.reshape(-1, *stored).mT.reshape(rows.shape))
    if len(subject.value) == rows.shape[1]:  # With W where Wᵀ belongs, the rule multiplies by J.
        transposes.append(rows.copy())
        for element, unit in zip(finding.elements, comparison.units(i, finding.elements)):
            slopes = comparison.weights @ subject.pull(unit)[i].ravel()
            transposes[-1][:, element] = comparison.mixing @ slopes
    clear = np.where(finding.flagged, np.abs(numeric) / margin, 0).argmax()
    factor = float(analytic.flat[clear] / numeric.flat[clear])
    scaled = math.isfinite(factor) and factor != 0 and fits(rows / factor)
    if scaled and math.isclose(factor, -1, rel_tol=1e-4):
        return Mistake("sign", "the sign is flipped.", -1.0)
    if any(map(fits, transposes)):
        return TRANSPOSE

    copies = _copies(shape, subject.output_shapes[0])
    if scaled:
        size = f"too large by a factor of {abs(factor):.5g}"
        size = size if abs(factor) > 1 else f"too small by a factor of {1 / abs(factor):.5g}"
        advice = f"the gradient is {size}{', and its sign is flipped' if factor < 0 else ''}."
        if copies > 1 and math.isclose(factor * copies, 1, rel_tol=1e-4):
            advice += " A broadcast axis needs a sum: is it averaged instead?"
            return Mistake("missing sum", advice, factor)
        return Mistake("factor", advice, factor)

    _, claimed, measured = column(comparison, finding)
    dropped = (claimed == 0) & (measured != 0)
    if dropped.any() and np.allclose(claimed[~dropped], measured[~dropped], 1e-3, 0) and rows.any():
        copied = copies < 2 and np.count_nonzero(np.isclose(measured, 1)) > 1
        if copied or any(map(_has_repeats, constants)):
            advice = (
                "repeated indices are not accumulated: x[i] += g writes a repeated i only once."
            )
            return Mistake("repeated indices", advice + " Use index_add_ or np.add.at.")
        if copies > 1:
            return MISSING_SUM
    if not rows.any():
        return Mistake("zero", "the gradient is zero or None, though the input matters.")
    return Mistake(None, "")


def from_shapes(returned: Shape, expected: Shape) -> Mistake | None:
    if returned == expected[::-1]:
        return TRANSPOSE
    return MISSING_SUM if _copies(expected, returned) > 1 else None


def worst(finding: Finding) -> tuple[int, int]:
    """Return the place in the finding's matrices of the largest flagged difference."""
    gaps = np.nan_to_num(np.abs(finding.analytic - finding.numeric), nan=np.inf)
    gaps = np.where(finding.flagged, gaps, -1)
    gaps = gaps[:, :-1] if finding.flagged[:, :-1].any() else gaps
    element, row = np.unravel_index(gaps.argmax(), gaps.shape)
    return int(element), int(row)


def column(comparison: Comparison, finding: Finding) -> tuple[Array, Array, Array]:
    """Return some outputs, with their claimed and measured slopes along the worst element."""
    subject, i, k = comparison.subject, finding.input, worst(finding)[0]
    if comparison.by_output:
        clear = np.abs(finding.numeric[k]) > finding.margin[k]
        measured = np.where(clear, finding.numeric[k], 0)[:-1]
        return np.arange(len(measured)), finding.analytic[k, :-1], measured
    element, offset = finding.elements[k], np.zeros(subject.point[i].size)
    offset[element] = step = (abs(subject.point[i].flat[element]) or 1) * subject.precision**0.33
    slopes = (comparison.change(i, offset) - comparison.change(i, -offset)) / (2 * step)
    moved = np.flatnonzero(slopes)
    outputs = moved[:: len(moved) // 16 + 1]
    everyone = np.arange(len(slopes))
    claimed = np.array([subject.pull((everyone == out) * 1.0)[i].flat[element] for out in outputs])
    return outputs, claimed, slopes[outputs] + (claimed if subject.remainder else 0)


def _copies(shape: Shape, output_shape: Shape) -> int:
    """Return how many times broadcasting to the output would repeat each element."""
    stretches = all(n in (1, m) for n, m in zip(reversed(shape), reversed(output_shape)))
    return math.prod(output_shape) // max(math.prod(shape), 1) if stretches else 0


def _has_repeats(constant: Any) -> bool:
    array = getattr(constant, "_array", constant)
    if isinstance(array, list) and all(type(item) is int for item in array):
        array = np.array(array)
    return (
        isinstance(array, np.ndarray)
        and array.dtype.kind == "i"
        and len(np.unique(array)) < array.size
    )
