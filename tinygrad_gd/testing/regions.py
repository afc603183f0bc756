"""Saying where a gradient is wrong: in a part of the input, or from a part of the output."""

import functools
import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from ..ops import Array, Shape
from .survey import CLEAR, Survey, slopes_along, weighted

LONG_AXIS = 64  # Along a longer one, we give up if both ends are wrong, or more slices than this.
MOST_RUNS = 3  # "Rows 0, 2 and 5 to 7" is a place. A longer list is not.


class Region(NamedTuple):
    """The gradient is right everywhere else."""

    text: str
    mask: Array  # Of the input's shape, or else over all the outputs, end to end.
    of_output: bool = False


def locate(survey: Survey) -> Region | None:
    if not survey.is_clear:
        return None
    comparison, x = survey.comparison, survey.x
    direction = comparison.random_direction(survey.input)
    slopes, margins = slopes_along(comparison, survey.input, direction)
    incoming, sharp = survey.incoming, np.abs(survey.gap[survey.margin < np.inf]).max() / CLEAR

    def is_suspect(claimed: Array, measured: Array, margin: Array) -> Array:
        return (np.abs(claimed - measured) > margin + 1e-6 * np.abs(measured)) | (margin > sharp)

    def from_inputs(part: Array) -> bool:
        moved = direction * part.ravel()
        if not moved.any():
            return False
        measured = weighted(incoming, *slopes_along(comparison, survey.input, moved))
        return bool(is_suspect(survey.analytic.ravel() @ moved, *measured))

    def from_outputs(start: int, part: Array) -> bool:
        weights = incoming * np.pad(part.ravel(), (start, len(incoming) - start - part.size))
        claimed = survey.pull(weights) @ direction
        return bool(is_suspect(claimed, *weighted(weights, slopes, margins)))

    # A place says something only if a gradient that is not zero comes out right elsewhere.
    if survey.is_complete:
        wrong = is_suspect(survey.analytic, survey.numeric, survey.margin)
    else:
        wrong = _wrong_slices(x.shape, from_inputs)
    if wrong.any() and (region := _describe(wrong, x)) and survey.analytic[~region.mask].any():
        return region

    shapes = comparison.subject.output_shapes
    starts = np.cumsum([0, *map(math.prod, shapes)])
    masks = [_wrong_slices(s, functools.partial(from_outputs, at)) for s, at in zip(shapes, starts)]
    faulty = [k for k, mask in enumerate(masks) if mask.any()]
    if len(faulty) != 1:
        return None
    text, masks[faulty[0]], _ = _box(masks[faulty[0]])
    mask = np.concatenate(masks, None)
    name = f"output {faulty[0]}" if len(shapes) > 1 else "the output"
    text = f"in what comes back from {text}{' of ' if text else ''}{name}"
    return Region(text, mask, True) if slopes[~mask].any() else None


def _wrong_slices(shape: Shape, is_wrong: Callable[[Array], bool]) -> Array:
    """Return the elements whose slices are wrong along every axis, by halving each axis."""
    indices = np.indices(shape, sparse=True)

    def search(axis: int, start: int, stop: int) -> Iterator[int]:
        if is_wrong(np.broadcast_to((start <= indices[axis]) & (indices[axis] < stop), shape)):
            if stop - start == 1:
                yield start
            else:
                yield from search(axis, start, (start + stop) // 2)
                yield from search(axis, (start + stop) // 2, stop)

    mask = np.full(shape, is_wrong(np.ones(shape, bool)))
    for axis, n in enumerate(shape):
        if not (n > LONG_AXIS and [*search(axis, 0, 1)] and [*search(axis, n - 1, n)]):
            found = list(islice(search(axis, 0, n), LONG_AXIS + 1))
            mask &= np.isin(indices[axis], found) | (len(found) > LONG_AXIS)
    return mask


def _describe(wrong: Array, x: Array) -> Region | None:
    """Return the smallest place with a name that holds the wrong elements, and is half full."""
    box = _box(wrong)
    places = [box._replace(text=f"in {box.text}")]
    for text, mask in ("negative", x < 0), ("positive", x > 0), ("zero", x == 0):
        places.append(Region(f"where the input is {text}", mask))
    if x.ndim >= 2:
        *_, row, column = np.indices(x.shape)
        inside = (row > 0) & (row < row.max()) & (column > 0) & (column < column.max())
        last = (row == row.max()) | (column == column.max())
        places += [Region("in the last row and the last column", last)]
        places += [Region("on the border", ~inside)] * (x.ndim > 2)
        if x.shape[-1] == x.shape[-2]:
            places += [Region("on the diagonal", row == column)]
            places += [Region("off the diagonal", row != column)]
        if (wrong.sum(-1) == 1).all():
            places.append(Region("in one element of each row", wrong))
    fitting = [p for p in places if p.mask[wrong].all() and not p.mask.all()]
    fitting = [p for p in fitting if p is places[0] or 2 * wrong.sum() >= p.mask.sum()]
    return min(fitting, key=lambda place: place.mask.sum(), default=None)


def _box(wrong: Array) -> Region:
    """Name the rows, columns and so on that hold the wrong elements."""
    texts, mask = [], np.ones(wrong.shape, bool)
    for axis, n in enumerate(wrong.shape):
        hit = wrong.any(tuple(a for a in range(wrong.ndim) if a != axis), keepdims=True)
        found = np.flatnonzero(hit)
        runs = np.split(found, np.flatnonzero(np.diff(found) > 1) + 1)
        if len(found) == n or len(runs) > MOST_RUNS:
            continue
        spans = listed([f"{run[0]} to {run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs])
        end = {"0": "first", str(n - 1): "last"}.get(spans)
        noun = {1: ["element"], 2: ["row", "column"]}.get(wrong.ndim, ["slice"] * wrong.ndim)[axis]
        text = f"the {end} {noun}" if end else f"{noun}{'s' * (len(found) > 1)} {spans}"
        text += f" along axis {axis}" * (wrong.ndim > 2)
        if end and wrong.ndim == 3 and axis < 2:
            text += f" (the {end} time step, if that axis is time)"
        texts.append(text)
        mask &= hit
    return Region(" of ".join(reversed(texts)), mask)


def listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
