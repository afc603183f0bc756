"""Buffers, and formulas for one element in terms of loads from them."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from ...ops import Shape
from ..tracing.program import Source, contiguous_strides
from .layout import Layout


@dataclass(eq=False)
class Buffer:
    dtype: np.dtype[Any]
    shape: Shape
    source: Source | None = None  # None for a temporary, which lives in the plan's arena.
    arena_offset: int = 0

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Load(NamedTuple):
    """Elements of a buffer. For a gathered batch, `row` says where in the order to find the row."""

    buffer: Buffer
    at: Layout
    row: Layout | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.buffer.dtype

    def moves(self, axis: int) -> bool:
        return bool(self.at.strides[axis] or (self.row and self.row.strides[axis]))

    def footprint(self, shape: Shape) -> int:
        """Return about how many different elements are loaded."""
        low, high = self.at.bounds(shape)
        rows = math.prod(n for n, step in zip(shape, self.row.strides) if step) if self.row else 1
        return rows * min(high - low + 1, math.prod(n for n, s in zip(shape, self.at.strides) if s))

    def outermost_axis(self) -> int:
        strides = [
            abs(s) for s in (self.row if self.row and any(self.row.strides) else self.at).strides
        ]
        return strides.index(max(strides))


def whole(buffer: Buffer) -> Load:
    return Load(buffer, Layout(0, contiguous_strides(buffer.shape)))


def laid_out(dtype: np.dtype[Any], shape: Shape, order: Sequence[int]) -> Load:
    """Return a new buffer whose axes lie in memory in some order, the slowest first."""
    stored = tuple(shape[axis] for axis in order)
    strides = dict(zip(order, contiguous_strides(stored)))
    return Load(Buffer(dtype, stored), Layout(0, tuple(strides[a] for a in range(len(shape)))))


def memory_order(shape: Shape, *exprs: Expr) -> list[int]:
    """Return the order of axes in which most of the elements that some formulas load are lying."""
    plain, votes = tuple(range(len(shape))), Counter[Shape]()
    for load in loads(*exprs):
        strides = load.at.strides
        # Axes along which it does not move stay where they are.
        moving = iter(sorted((a for a in plain if strides[a]), key=lambda a: -abs(strides[a])))
        votes[tuple(next(moving) if strides[a] else a for a in plain)] += load.footprint(shape)
    return list(max([*votes, plain], key=lambda order: (votes[order], order != plain)))


class Literal(NamedTuple):
    bits: bytes  # As a number, −0.0 would equal 0.0, and NaN nothing at all.
    dtype: np.dtype[Any]


class Apply(NamedTuple):
    op: Any
    args: tuple[Expr, ...]
    dtype: np.dtype[Any]


# Apply(SHIFTED, (load, offsets)) reads further on in the load's buffer, by so many elements.
SHIFTED = "shifted"


class Total(NamedTuple):
    """The result of the kernel's own reduction."""

    dtype: np.dtype[Any]


# A formula for one element. All its loads have the same shape, which its kernel knows.
type Expr = Load | Literal | Apply | Total


def parts(expr: Expr) -> list[Expr]:
    found = [expr]
    for part in found:
        if isinstance(part, Apply):
            found += part.args
    return found


def loads(*exprs: Expr) -> list[Load]:
    return [part for expr in exprs for part in parts(expr) if isinstance(part, Load)]


def effort(*exprs: Expr) -> int:
    """Return about how many instructions the arithmetic of one element takes."""
    applied = {part for expr in exprs for part in parts(expr) if isinstance(part, Apply)}
    return sum(25 if part.op in _COSTLY else 1 for part in applied)


_COSTLY = {np.exp, np.expm1, np.tanh, np.log, np.log1p, np.sin, np.cos, np.power}


def replace_loads(expr: Expr, change: Callable[[Load], Expr]) -> Expr:
    if isinstance(expr, Apply):
        return Apply(expr.op, tuple([replace_loads(arg, change) for arg in expr.args]), expr.dtype)
    return change(expr) if isinstance(expr, Load) else expr


def viewed[E: Expr](expr: E, shape: Shape, view: Any, *arguments: Any) -> E:
    """A view of an elementwise formula is the same formula of views."""

    def move(load: Load) -> Load:
        row = load.row and load.row.viewed(shape, view, *arguments)
        return Load(load.buffer, load.at.viewed(shape, view, *arguments), row)

    return cast(E, replace_loads(expr, move))
