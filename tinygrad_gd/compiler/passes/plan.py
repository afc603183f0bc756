"""A step as a list of tasks over buffers: what both back ends run."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...ops import SHORT_SUM, Shape
from ..tracing.program import REDUCTIONS
from .formulas import Buffer, Expr, Literal, Load, effort, loads, viewed

ALIGNMENT = 64  # A cache line.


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

    @property
    def extent(self) -> Shape:
        return self.reduction.extent if self.reduction else ()

    @property
    def overlaps(self) -> list[Load]:
        """The targets that are added to, because several indices may share one element."""
        return [target for target, formula in self.stores if target in loads(formula)]

    @property
    def window_axes(self) -> list[int]:
        """The axes within windows that are added up: the shorter of two with the same stride.

        Loading a vector that half overlaps one just stored stalls the processor, so these axes go
        in the outer loops, and never in a tile.
        """
        axes = list(zip(self.overlaps[0].at.strides, self.shape)) if self.overlaps else []
        return [
            a
            for a, (stride, n) in enumerate(axes)
            if any(other == stride and (m, a) > (n, b) for b, (other, m) in enumerate(axes))
        ]

    @property
    def hot(self) -> list[Expr]:
        """The work of the innermost loop."""
        return (
            [self.reduction.term] if self.reduction else [x for pair in self.stores for x in pair]
        )

    @property
    def hot_loads(self) -> list[Load]:
        return loads(*self.hot)

    @property
    def cost(self) -> int:
        """About how many instructions it would take without vectors, counting memory double."""
        each = max(1, effort(*self.hot)) if self.reduction else effort(*self.hot) + 4
        return math.prod(self.shape + self.extent) * each + 4 * math.prod(self.shape) * bool(
            self.extent
        )

    def can_cut(self, axis: int) -> bool:
        """Say whether different indices of an axis never add into the same element."""
        if len({(x.row.strides + (0,) * axis)[axis] for x in self.reads if x.row}) > 1:
            return False  # A chunk has one pointer to the numbers of its rows.
        if axis >= len(self.shape):
            return not self.overlaps
        for target in self.overlaps:
            strides = [abs(stride) for stride in target.at.strides]
            period = max(1, self.shape[axis] * strides[axis])
            others = (pair for a, pair in enumerate(zip(self.shape, strides)) if a != axis)
            if strides[axis] <= sum((n - 1) * stride for n, stride in others if stride % period):
                return False
        return True

    def _viewed(self, view: Any, outer: Any, inner: Any, shape: Shape, extent: Shape) -> Kernel:
        how = self.shape, view, outer
        stores = [(viewed(target, *how), viewed(formula, *how)) for target, formula in self.stores]
        if self.reduction is None:
            return Kernel(shape, stores)
        term = viewed(self.reduction.term, self.shape + self.extent, view, (*outer, *inner))
        return Kernel(shape, stores, Reduction(self.reduction.combine, term, extent))

    def reordered(self, order: Sequence[int]) -> Kernel:
        """Reorder the axes. Those of the extent follow the shape's, and may be left out."""
        sizes, count = self.shape + self.extent, len(self.shape)
        outer, inner = order[:count], order[count:] or range(count, len(sizes))
        shapes = (tuple(sizes[axis] for axis in axes) for axes in (outer, inner))
        return self._viewed(np.transpose, outer, inner, *shapes)

    def simplified(self) -> Kernel:
        """Return the same kernel with as few axes as possible."""
        count = len(self.shape)
        accesses = self.reads + [target for target, _ in self.stores]
        layouts = [x.strides for load in accesses for x in (load.at, load.row) if x]
        shape = _merged(self.shape, layouts)
        extent = _merged(self.extent, [strides[count:] for strides in layouts if strides[count:]])
        return self._viewed(np.reshape, shape, extent, shape, extent)


def _merged(shape: Shape, layouts: list[Shape]) -> Shape:
    """Drop axes of length 1, and join neighbours that every layout walks as if they were one."""
    merged: list[int] = []
    previous = None
    for axis, n in enumerate(shape):
        if n > 1:
            joins = previous is not None and all(s[previous] == n * s[axis] for s in layouts)
            merged.append(n * merged.pop() if joins else n)
            previous = axis
    return tuple(merged)


@dataclass(eq=False)
class Parallel:
    """Work in chunks, which threads claim. Each kernel's first `depth` axes number its chunks.

    The first kernel has the chunks of full size, and any others have what is left over.
    """

    kernels: list[Kernel]
    depth: int

    @property
    def chunks(self) -> int:
        return sum(math.prod(kernel.shape[: self.depth]) for kernel in self.kernels)

    @property
    def reads(self) -> list[Load]:
        return [load for kernel in self.kernels for load in kernel.reads]

    @property
    def writes(self) -> list[Buffer]:
        return self.kernels[0].writes


class Shaped(NamedTuple):
    expr: Load | Literal
    shape: Shape


@dataclass(eq=False)
class Call:
    """A call to NumPy, or to a primitive's forward function, with the result put in `out`."""

    op: Any
    args: tuple[Any, ...]
    out: Shaped
    reason: str = ""  # Why it is not generated code, as in "uses np.sort".

    @property
    def runs_in_c(self) -> bool:
        """NumPy adds up rows one by one, and loses digits that `ops.sum` keeps."""
        if self.op == np.add.reduce:
            return math.prod(self.args[0].shape) <= SHORT_SUM * math.prod(self.out.shape)
        return isinstance(self.op, np.ufunc) or self.op in (np.copy, np.astype, *REDUCTIONS)

    @property
    def reads(self) -> list[Load]:
        return loads(*(arg.expr for arg in self.args if isinstance(arg, Shaped)))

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


type Task = Kernel | Parallel | Call | Check


def kernels_of(task: Task) -> list[Kernel]:
    return (
        task.kernels if isinstance(task, Parallel) else [task] if isinstance(task, Kernel) else []
    )


def can_fail(task: Task) -> bool:
    """Any Python can fail, if only because a signal handler may raise in it."""
    return isinstance(task, Check) or (isinstance(task, Call) and not task.runs_in_c)


class Plan:
    """The state is written only after the last task that can fail, so a step is all or nothing."""

    def __init__(self, tasks: list[Task], results: list[Shaped]) -> None:
        self.tasks, self.results = tasks, results
        self.is_parallel = any(isinstance(task, Parallel) for task in tasks)
        self.calls = [task for task in tasks if isinstance(task, Call)]
        used = [[*(load.buffer for load in task.reads), *task.writes] for task in tasks]
        used.append([load.buffer for result in results for load in loads(result.expr)])
        self.last_use = {buffer: time for time, buffers in enumerate(used) for buffer in buffers}
        self.sources = sorted({buffer.source for buffer in self.last_use if buffer.source})
        self.handed_over = {x.number for x in self.sources if x.kind == "result"}
        first_use = {x: time for time in reversed(range(len(used))) for x in used[time]}
        # What one kernel makes and uses up never leaves the registers.
        self.unstored = {
            x
            for time, task in enumerate(tasks)
            for x in (task.writes if kernels_of(task) else ())
            if x.source is None and first_use[x] == self.last_use[x] == time
        }
        arena = _Arena()
        for time, buffers in enumerate(used):
            stored = [x for x in dict.fromkeys(buffers) if not x.source and x not in self.unstored]
            for buffer in stored:
                if first_use[buffer] == time:
                    arena.place(buffer)
            for buffer in stored:
                if self.last_use[buffer] == time:
                    arena.release(buffer)
        self.arena_bytes = arena.end
        self.pointer_numbers = {source: number for number, source in enumerate(self.sources, 1)}

    def place(self, buffer: Buffer, element: int) -> tuple[int, int]:
        """Return which pointer an element is reached from, and at how many bytes.

        The first points to the arena, and the others to the sources.
        """
        distance = element * buffer.dtype.itemsize
        if buffer.source is None:
            return 0, buffer.arena_offset + distance
        return self.pointer_numbers[buffer.source], distance


class _Arena:
    """Gives each temporary the smallest hole that it fits, among those that others have left."""

    def __init__(self) -> None:
        self.end = 0
        self.holes: list[tuple[int, int]] = []  # (size, start), sorted.
        self.end_of: dict[int, int] = {}  # The same holes, by their starts and by their ends.
        self.start_of: dict[int, int] = {}

    def place(self, buffer: Buffer) -> None:
        size = _whole_lines(buffer)
        found = bisect.bisect_left(self.holes, (size, 0))
        start = self.holes[found][1] if found < len(self.holes) else None
        start = self.start_of.get(self.end, self.end) if start is None else start
        if (end := self._fill(start)) > start + size:
            self._open(start + size, end)
        buffer.arena_offset, self.end = start, max(self.end, start + size)

    def release(self, buffer: Buffer) -> None:
        start = self.start_of.get(buffer.arena_offset, buffer.arena_offset)
        self._fill(start)
        self._open(start, self._fill(buffer.arena_offset + _whole_lines(buffer)))

    def _open(self, start: int, end: int) -> None:
        bisect.insort(self.holes, (end - start, start))
        self.end_of[start], self.start_of[end] = end, start

    def _fill(self, start: int) -> int:
        """Remove the hole that starts here, if there is one, and return where it ended."""
        end = self.end_of.pop(start, start)
        if end > start:
            del self.start_of[end], self.holes[bisect.bisect_left(self.holes, (end - start, start))]
        return end


def _whole_lines(buffer: Buffer) -> int:
    return max(1, -(-buffer.nbytes // ALIGNMENT)) * ALIGNMENT
