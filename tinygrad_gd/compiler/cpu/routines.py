"""A kernel as a routine and its operands. Kernels that differ only in those share their code."""

import functools
from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np

from ...ops import Shape
from ..passes.formulas import Buffer, Expr, Load, replace_loads
from ..passes.layout import Layout
from ..passes.plan import Kernel, Reduction
from ..tracing.program import Source
from .prefetch import Fetch


class Routine(NamedTuple):
    """A kernel whose operands are parameters. A result that is not among them is not stored."""

    shape: Shape
    stores: tuple[tuple[Load, Expr], ...]
    reduction: Reduction | None
    operands: tuple[Buffer, ...]
    fetch: Fetch | None = None
    inlined: bool = False


class Use(NamedTuple):
    """A routine, and where each chunk's operands and row numbers start, by the chunk's indices."""

    routine: Routine
    operands: list[Load]
    rows: Layout


@functools.lru_cache(1024)
def _parameter(number: int, dtype: np.dtype[Any], pitch: Shape) -> Buffer:
    return Buffer(dtype, (), Source("", number, pitch))


def use_of(kernel: Kernel, depth: int, unstored: Container[Buffer]) -> Use:
    """Return what runs one chunk of a kernel, whose first `depth` axes number its chunks."""
    parameters: dict[Load, Buffer] = {}
    rows = [load.row for load in kernel.reads if load.row]
    first_row = min((row.offset for row in rows), default=0)

    def rename(load: Load) -> Load:
        pitch = load.buffer.source.strides[:1] if load.row and load.buffer.source else ()
        start = Load(load.buffer, Layout(load.at.offset, load.at.strides[:depth]))
        buffer = parameters.setdefault(start, _parameter(len(parameters), load.dtype, pitch))
        row = load.row and Layout(load.row.offset - first_row, load.row.strides[depth:])
        return Load(buffer, Layout(0, load.at.strides[depth:]), row)

    stores = tuple((rename(target), replace_loads(x, rename)) for target, x in kernel.stores)
    reduction = kernel.reduction
    reduction = reduction and reduction._replace(term=replace_loads(reduction.term, rename))
    used = {start: x for start, x in parameters.items() if start.buffer not in unstored}
    routine = Routine(kernel.shape[depth:], stores, reduction, tuple(used.values()))
    row_strides = rows[0].strides[:depth] if rows else (0,) * depth
    return Use(routine, list(used), Layout(first_row, row_strides))
