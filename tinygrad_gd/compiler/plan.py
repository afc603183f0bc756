"""A step as a list of tasks over buffers: what both back ends run."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..ops import Primitive, Shape
from .layout import Layout
from .program import Source

ALIGNMENT = 64  # A cache line.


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


class Literal(NamedTuple):
    bits: bytes  # As a number, −0.0 would equal 0.0, and NaN nothing at all.
    dtype: np.dtype[Any]


class Apply(NamedTuple):
    op: Any
    args: tuple["Expr", ...]
    dtype: np.dtype[Any]


class Total(NamedTuple):
    """The result of the kernel's own reduction."""

    dtype: np.dtype[Any]


# A formula for one element. All its loads have the same shape, which its kernel knows.
Expr: TypeAlias = Load | Literal | Apply | Total


def parts(expr: Expr) -> Iterator[Expr]:
    yield expr
    for arg in expr.args if isinstance(expr, Apply) else ():
        yield from parts(arg)


def loads(*exprs: Expr) -> list[Load]:
    return [part for expr in exprs for part in parts(expr) if isinstance(part, Load)]


def replace_loads(expr: Expr, change: Callable[[Load], Expr]) -> Expr:
    if isinstance(expr, Apply):
        return expr._replace(args=tuple(replace_loads(arg, change) for arg in expr.args))
    return change(expr) if isinstance(expr, Load) else expr


def viewed(expr: Any, shape: Shape, view: Any, argument: Any) -> Any:
    """A view of an elementwise formula is the same formula of views."""

    def move(load: Load) -> Load:
        row = load.row and load.row.viewed(shape, view, argument)
        return Load(load.buffer, load.at.viewed(shape, view, argument), row)

    return replace_loads(expr, move)


class Reduction(NamedTuple):
    """Combine `term` over the extra axes `extent`. A matrix product is a sum of products."""

    combine: np.ufunc
    term: Expr
    extent: Shape


@dataclass(eq=False)
class Kernel:
    """A loop nest: at each index of `shape`, reduce, then evaluate and store some formulas.

    A formula may load what an earlier one of the same kernel stores at that index.
    """

    shape: Shape
    stores: list[tuple[Load, Expr]]
    reduction: Reduction | None = None

    @property
    def reads(self) -> list[Load]:
        terms = [self.reduction.term] if self.reduction else []
        return loads(*terms, *(expr for _, expr in self.stores))

    @property
    def writes(self) -> list[Buffer]:
        return [target.buffer for target, _ in self.stores]


class Operand(NamedTuple):
    expr: Load | Literal
    shape: Shape


@dataclass(eq=False)
class Call:
    """A call to NumPy, or to a primitive's forward function, with the result put in `out`."""

    op: Any
    args: tuple[Any, ...]
    out: Operand

    @property
    def reads(self) -> list[Load]:
        return loads(*(arg.expr for arg in self.args if isinstance(arg, Operand)))

    @property
    def writes(self) -> list[Buffer]:
        return [load.buffer for load in loads(self.out.expr)]


@dataclass(eq=False)
class Check:
    """Abandon the step unless a truth value holds."""

    holds: Load | Literal
    writes: list[Buffer] = field(default_factory=list)

    @property
    def reads(self) -> list[Load]:
        return loads(self.holds)


Task: TypeAlias = Kernel | Call | Check


def can_fail(task: Task) -> bool:
    return isinstance(task, Check) or (isinstance(task, Call) and isinstance(task.op, Primitive))


class Plan:
    """The state is written only after the last task that can fail, so a step is all or nothing."""

    def __init__(self, tasks: list[Task], result: Load) -> None:
        self.tasks, self.result = tasks, result
        self.calls = [task for task in tasks if isinstance(task, Call)]
        used = [[*(load.buffer for load in task.reads), *task.writes] for task in tasks]
        used.append([result.buffer])
        self.last_use = {buffer: time for time, buffers in enumerate(used) for buffer in buffers}
        self.sources = sorted({buffer.source for buffer in self.last_use if buffer.source})
        self.arena_bytes = self._place_temporaries(used)

    def _place_temporaries(self, used: list[list[Buffer]]) -> int:
        """Give each temporary a place in the arena, reusing those that are done with."""
        end, placed = 0, set()
        free: dict[int, list[int]] = {}
        for time, buffers in enumerate(used):
            temporaries = [buffer for buffer in dict.fromkeys(buffers) if buffer.source is None]
            sizes = [-(-buffer.nbytes // ALIGNMENT) * ALIGNMENT for buffer in temporaries]
            for buffer, size in zip(temporaries, sizes):
                if buffer not in placed:
                    placed.add(buffer)
                    if free.get(size):
                        buffer.arena_offset = free[size].pop()
                    else:
                        buffer.arena_offset, end = end, end + size
            for buffer, size in zip(temporaries, sizes):
                if self.last_use[buffer] == time:
                    free.setdefault(size, []).append(buffer.arena_offset)
        return end
