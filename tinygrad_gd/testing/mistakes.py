"""Naming the likely mistake: undo each common one in turn, and see whether the numbers then fit.

A hint is right or absent. So the error must stand well clear of the noise, the repair must remove
all of it, and it must do so again at a second point, where a coincidence would not repeat.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..ops import Array, Shape
from .comparison import Finding
from .subject import ROUNDED_CONSTANT, nudged, unit
from .survey import CLEAR, MOST_TERMS, Survey, terms


class Mistake(NamedTuple):
    kind: str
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
UNSTEADY = Mistake(
    RANDOM.kind,
    "the gradient differs each time it is computed. Is it added to what an earlier call left?",
)
EPSILON = Mistake(
    "epsilon",
    "a small constant, such as eps, is not the same in the forward and the backward pass. The "
    "error is slight here, but grows as the inputs shrink.",
)
CONSTANT_TERM = Mistake(
    "constant term",
    "the error stays the same when this input changes, so look at a term that does not contain "
    "it, such as the one from the labels.",
)
EXTRA_TERMS = Mistake(
    "extra terms",
    "an element gets shares from outputs that it does not affect. Look at the axes of a sum, or "
    "for a missing mask.",
)
OWN_FACTOR = Mistake(
    "varying factor",
    "each element is off by a factor of its own, whatever the incoming gradient. The step of the "
    "chain rule that is nearest to this input is missing or wrong.",
)
MISPLACED = Mistake(
    "misplaced",
    "right numbers are in wrong places. Look at offsets, flips, reshapes and the order of pieces.",
)


def name_mistake(finding: Finding, survey: Survey, constants: Sequence[object]) -> Mistake | None:
    comparison, incoming = finding.comparison, survey.incoming
    if not np.isfinite(finding.analytic).all():
        return NOT_FINITE
    first, again, opposite = (survey.pull(k * incoming) for k in (1, 1, -2))
    if differ(first, again):
        return UNSTEADY
    if first.any() and np.array_equal(first, opposite):
        return Mistake("ignored gradient", "the incoming gradient is ignored. Multiply by it.")
    if differ(-2 * first, opposite):
        return Mistake("not linear", "each term must be the incoming gradient times something.")
    if not comparison.rows[finding.input].any():
        return Mistake("zero", "the gradient is zero or None, though the input matters.")
    if grows_as_inputs_shrink(finding):
        return EPSILON
    if not survey.is_clear:
        return None
    point = comparison.subject.point
    elsewhere = nudged(point, 1 / 32)
    if mistake := _pattern(survey, constants):
        there = comparison.moved(elsewhere)
        second = there and _pattern(Survey(there, finding), constants)
        if second and second.kind == mistake.kind:
            is_same = math.isclose(mistake.factor or 0, second.factor or 0, rel_tol=1e-3)
            return mistake if is_same else None
    if there := comparison.moved([new if x is survey.x else x for x, new in zip(point, elsewhere)]):
        moved = Survey(there, finding)
        change = np.abs(moved.numeric - survey.numeric) > CLEAR * survey.margin
        if change.any() and moved.fits(moved.analytic + survey.gap, 2):
            return CONSTANT_TERM
    return None


def differ(a: Array, b: Array) -> bool:
    return bool((np.abs(a - b) > 1e-4 * np.abs(a).max(initial=0)).any())


def grows_as_inputs_shrink(finding: Finding) -> bool:
    """A constant that is added to a norm or a variance matters 16 or 256 times more at x / 16."""

    def error(finding: Finding) -> Array:
        gap = np.abs(finding.analytic - finding.numeric)[finding.worst]
        return np.array([gap, gap / np.abs(finding.numeric).max()])  # Absolute, and relative.

    here, comparison = error(finding), finding.comparison
    shrunk = here[1] < 0.05 and comparison.moved([x / 16 for x in comparison.subject.point])
    there = shrunk and shrunk.examine_input(finding.input)
    if not there or there.verdict != "wrong":
        return False
    return bool((error(there) > 8 * here).all() and error(there)[1] > ROUNDED_CONSTANT)


def _pattern(survey: Survey, constants: Sequence[object]) -> Mistake | None:
    if not survey.numeric.any():
        return Mistake("flat", "the function does not change when this input moves a little.")
    for j, rows in enumerate(survey.comparison.rows):
        fits = rows[-1].size == survey.x.size and survey.fits(rows[-1].reshape(survey.x.shape))
        if fits and survey.comparison.examine_input(j):
            return Mistake("swapped inputs", "the gradients of two inputs are swapped.")
    return _scaled(survey) or _rearranged(survey) or _wrong_shares(survey, constants)


def _fit(survey: Survey, target: Array, parts: list[Array], axes: Shape | None = None) -> Array:
    """Return multiples of the parts that add up to `target`, the same all along `axes`, or None."""
    axes = tuple(range(target.ndim)) if axes is None else axes
    length = math.prod(target.shape[axis] for axis in axes)
    in_margins = np.stack([part / survey.margin for part in (*parts, target)], -1)
    system = np.moveaxis(in_margins, axes, range(-1 - len(axes), -1))
    system = system.reshape(-1, length, len(parts) + 1)
    if not np.isfinite(system).all() or (length <= len(parts) and target.size > 1):
        return None  # With as many unknowns as numbers, anything fits.
    system = system[:, system.any((0, 2))]
    multiples = np.linalg.pinv(system[..., :-1]) @ system[..., -1:]
    fits = (np.abs(system[..., :-1] @ multiples - system[..., -1:]) <= 1).all()
    return multiples[..., 0] if fits else None


def _scaled(survey: Survey) -> Mistake | None:
    fit = _fit(survey, survey.numeric, [survey.analytic])
    if fit is None or not fit.item():
        return None
    factor = 1 / fit.item()
    if math.isclose(factor, -1, rel_tol=1e-4):
        return Mistake("sign", "the sign is flipped.", -1.0)
    advice = f"the gradient is {_size(factor)}."
    copies = _copies(survey.x.shape, survey.comparison.subject.output_shapes[0])
    if copies > 1 and math.isclose(factor * copies, 1, rel_tol=1e-4):
        advice += " A broadcast axis needs a sum: is it averaged instead?"
        return Mistake("missing sum", advice, factor)
    return Mistake("factor", advice, factor)


def _size(factor: float) -> str:
    if math.isclose(factor, -1, rel_tol=1e-4):
        return "of the wrong sign"
    size, times = ("large", abs(factor)) if abs(factor) > 1 else ("small", 1 / abs(factor))
    return f"too {size} by a factor of {times:.5g}{' with its sign flipped' if factor < 0 else ''}"


def _rearranged(survey: Survey) -> Mistake | None:
    analytic, shape, size = survey.analytic, survey.x.shape, survey.x.size
    stored = [shape, (*shape[:-2], *shape[:-3:-1])] if len(shape) >= 2 else []
    if any(survey.fits(analytic.reshape(each).mT.reshape(shape)) for each in stored):
        return TRANSPOSE

    def fits_transposed(k: int) -> bool:
        """With W where Wᵀ belongs, the rule multiplies by J."""
        slope = survey.incoming @ survey.pull(unit(size, k))
        return bool(abs(slope - survey.numeric.flat[k]) <= survey.margin.flat[k])

    sample = survey.worst, *survey.elements[:MOST_TERMS]
    if len(survey.incoming) == size and all(map(fits_transposed, sample)):
        return TRANSPOSE
    return MISPLACED if _misplaced(analytic, survey.numeric, survey.margin) else None


def _misplaced(claimed: Array, measured: Array, margin: Array) -> bool:
    """Are many of the numbers that are missing from their places claimed for others?"""
    wrong = np.abs(claimed - measured) > margin
    missing = wrong & (np.abs(measured) > margin)
    wanted, margin = measured[missing], margin[missing]
    claimed = np.sort(claimed[wrong])

    def found(values: Array) -> int:
        low, high = np.searchsorted(claimed, [values - margin, values + margin])
        return len(np.unique(low[high > low]))

    by_chance = found(wanted * 1.1)
    return found(wanted) - by_chance >= max(3, len(wanted) / 3)


def _wrong_shares(survey: Survey, constants: Sequence[object]) -> Mistake | None:
    """An element's gradient is a sum, with a share from each output that it affects."""
    errors = np.abs(survey.gap) * (survey.analytic != 0) * (np.abs(survey.gap) > survey.margin)
    if not errors.any():
        return _wrong_term(survey)
    element, size = int(errors.argmax()), survey.x.size
    outputs, claimed, measured, unaffected = terms(survey.comparison, survey.input, element)
    kept, output_shape = claimed != 0, survey.comparison.subject.output_shapes[0]
    stray = abs(survey.pull(survey.incoming * unaffected)[element]) > 1e-3 * errors.max()
    if (stray and not kept.all()) or _misplaced(claimed, measured, 1e-6 * np.abs(measured)):
        return MISPLACED
    if stray:
        return EXTRA_TERMS if kept.any() and not differ(measured, claimed) else None
    if kept.all() and kept.any():
        factor = float(claimed[0] / measured[0])
        if not differ(measured, measured[::-1]) or differ(factor * measured, claimed):
            return _wrong_term(survey)
        if survey.fits(survey.analytic / np.where(np.abs(survey.gap) > survey.margin, factor, 1)):
            return Mistake("partial factor", f"a part of the gradient is {_size(factor)}.")
        return _wrong_term(survey) or OWN_FACTOR
    keeps_own = len(survey.incoming) == size and outputs[kept].tolist() == [element]
    analytic, incoming = survey.analytic.ravel(), survey.incoming
    if keeps_own and not differ(analytic, survey.pull(np.ones(size)) * incoming):
        advice = "the off-diagonal terms are missing: each input affects other outputs too."
        return Mistake("off-diagonal", advice)
    if not kept.any() or differ(measured[kept], claimed[kept]):
        return None
    if kept.sum() == 1 and np.allclose(measured, 1):  # The element is copied to several outputs.
        is_broadcast = _copies(survey.x.shape, output_shape) > 1
        is_lookup = len(output_shape) == survey.x.ndim and not is_broadcast
        if is_lookup or any(map(_has_repeats, constants)):
            advice = "x[i] += g writes a repeated index only once. Use index_add_ or np.add.at."
            return Mistake("repeated indices", f"repeated indices are not accumulated: {advice}")
        if is_broadcast:
            return MISSING_SUM
    return Mistake(
        "missing terms",
        "an element affects several outputs, but gets its share from only some. Look for = in "
        "place of +=, a loop that stops early, or a path that is left out.",
    )


def _wrong_term(survey: Survey) -> Mistake | None:
    """Try the terms that penalties and normalisations add to a gradient."""
    x, analytic, gap, ones = survey.x, survey.analytic, survey.gap, np.ones(survey.x.shape)
    is_loss = len(survey.incoming) == 1
    if is_loss and x.size > 2:
        if (fit := _fit(survey, gap, [x * survey.incoming[0]])) is not None:
            advice = f"adding {fit.item():.5g} * input would mend it. Look at the weight penalty."
            return Mistake("penalty term", advice)
        fit = _fit(survey, survey.numeric, [analytic, x])
        if fit is not None and not survey.fits(fit[0, 1] * x):
            advice = f"apart from a term like a weight penalty's, it is {_size(1 / fit[0, 0])}."
            return Mistake("factor", advice)
    every = range(x.ndim if survey.is_complete and x.size > 3 else 0)
    all_but_one = [tuple(a for a in every if a != axis) for axis in every if x.ndim > 2]
    for axes in [*all_but_one, *((axis,) for axis in every)]:
        along = f"axis {axes[0]}" if len(axes) == 1 else f"axes {axes}"
        if _fit(survey, gap, [ones], axes) is not None:
            advice = f"a term that is the same all along {along} is missing or wrong, such as"
            return Mistake("mean term", f"{advice} the one that comes through a mean or a sum.")
        if not is_loss and _fit(survey, gap, [ones, x], axes) is not None:
            advice = f"a term that is linear in the input along {along} is missing or wrong, such"
            return Mistake("variance term", f"{advice} as the one through a variance or a norm.")
        fit = _fit(survey, survey.numeric, [analytic], axes)
        if fit is not None and len(np.unique(fit.round(3))) > 2:  # Not merely 1 and another.
            advice = f"a factor is missing or wrong. It is the same all along {along}, and varies"
            return Mistake(
                "varying factor", f"{advice} across it, as a scale for each feature does."
            )
    return None


def from_shapes(returned: Shape, expected: Shape) -> Mistake | None:
    if returned == expected[::-1]:
        return TRANSPOSE
    extra = set(np.subtract(returned, expected)[-2:]) if len(returned) == len(expected) > 2 else ()
    if extra in ({2}, {4}, {6}) and returned[:-2] == expected[:-2]:
        return Mistake("padding", "the gradient of the padding is not cropped off.")
    return MISSING_SUM if _copies(expected, returned) > 1 else None


def _copies(shape: Shape, output_shape: Shape) -> int:
    """Return how many times broadcasting to the output would repeat each element."""
    stretches = all(n in (1, m) for n, m in zip(reversed(shape), reversed(output_shape)))
    return math.prod(output_shape) // max(math.prod(shape), 1) if stretches else 0


def _has_repeats(constant: object) -> bool:
    is_indices = isinstance(constant, list) and all(type(item) is int for item in constant)
    array = np.asarray(constant if is_indices or isinstance(constant, np.ndarray) else ())
    return array.dtype.kind == "i" and len(np.unique(array)) < array.size
