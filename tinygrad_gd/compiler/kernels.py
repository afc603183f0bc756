"""Writing one kernel as a nest of loops over tiles of vectors."""

import itertools
import math
from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..ops import Shape
from .layout import Layout
from .llvm import Builder, Vector, constant, element_type
from .plan import Apply, Buffer, Expr, Kernel, Literal, Load, Reduction, Total, loads, viewed
from .tiling import Block, Target, choose_tiling


class Position(NamedTuple):
    """Along one axis: `lanes` indices from turn · span + offset, where `turn` counts a loop."""

    turn: str
    span: int
    offset: int
    lanes: int


Point = tuple[Position, ...]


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


def _simplified(kernel: Kernel) -> Kernel:
    """Return the same kernel with as few axes as possible."""
    old, reduction = kernel.shape, kernel.reduction
    accesses = kernel.reads + [target for target, _ in kernel.stores]
    layouts = [x.strides for load in accesses for x in (load.at, load.row) if x]
    shape = _merged(old, layouts)
    if reduction:
        inner = [x.strides[len(old) :] for y in loads(reduction.term) for x in (y.at, y.row) if x]
        extent = _merged(reduction.extent, inner)
        term = viewed(reduction.term, old + reduction.extent, np.reshape, shape + extent)
        reduction = Reduction(reduction.combine, term, extent)
    stores: Any = [tuple(viewed(x, old, np.reshape, shape) for x in s) for s in kernel.stores]
    return Kernel(shape, stores, reduction)


def _identity(combine: np.ufunc, dtype: np.dtype[Any]) -> Any:
    if combine is np.add:
        return -0.0  # Unlike 0.0, adding it changes nothing, so LLVM drops the addition.
    limits = (-np.inf, np.inf) if dtype.kind == "f" else (0, 1)
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else limits
    return low if combine is np.maximum else high


class KernelWriter:
    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.kernel = kernel = _simplified(kernel)
        reduction = kernel.reduction
        self.extent = reduction.extent if reduction else ()
        hot = [reduction.term] if reduction else [x for store in kernel.stores for x in store]
        self.tiling = choose_tiling(kernel.shape, self.extent, hot, target)
        self.blocks = [self.tiling.blocks(a, n) for a, n in enumerate(kernel.shape + self.extent)]
        self.work = math.prod(kernel.shape + self.extent)
        self.turns = math.prod(sum(block.count for block in axis) for axis in self.blocks)

    def write(
        self,
        code: Builder,
        pointers: Mapping[Buffer, str],
        order: str,
        kept: Container[Buffer],
        each_turn: Callable[[], None],
    ) -> None:
        """Write the loops. Only results in `kept` reach memory; `order` lists the batch's rows."""
        self.code, self.pointers, self.order = code, pointers, order
        self.kept, self.each_turn = kept, each_turn
        self._nest(range(len(self.kernel.shape)), [], self._tile, [])

    def _nest(
        self,
        axes: range,
        chosen: list[list[Position]],
        body: Callable[[list[Point], list[Vector]], list[Vector]],
        carried: list[Vector],
    ) -> list[Vector]:
        """Loop over `axes`, handing the points of each tile to `body`."""
        if not axes:
            return body(list(itertools.product(*chosen)), carried)
        for block in self.blocks[axes[0]]:

            def turn(index: str, values: list[Vector], block: Block = block) -> list[Vector]:
                here = [Position(index, block.span, block.start + at, n) for at, n in block.pieces]
                return self._nest(axes[1:], [*chosen, here], body, values)

            carried = self.code.loop(block.count, turn, carried)
        return carried

    def _tile(self, points: list[Point], _: list[Vector]) -> list[Vector]:
        reduction = self.kernel.reduction
        totals = self._totals(reduction, points) if reduction else None
        if not reduction:
            self.each_turn()
        for number, point in enumerate(points):
            known: dict[Expr, Vector] = {Total(totals[0].dtype): totals[number]} if totals else {}
            for target, formula in self.kernel.stores:
                known[target] = self._evaluate(formula, point, known)
            # Only now, since a result may overwrite an operand of a later formula.
            for target, _formula in self.kernel.stores:
                if target.buffer in self.kept:
                    self._store(target, point, known[target])
        return []

    def _totals(self, reduction: Reduction, points: list[Point]) -> list[Vector]:
        code, (combine, term, extent), dtype = self.code, reduction, reduction.term.dtype
        first, identity = len(self.kernel.shape), _identity(combine, dtype)
        across = self.tiling.axis >= first
        ways = min(4, math.prod(self.tiling.tile[first:]))  # Independent sums for each result.

        def accumulate(inner: list[Point], sums: list[Vector]) -> list[Vector]:
            self.each_turn()
            for way, rest in enumerate(inner):
                for number, point in enumerate(points):
                    slot = number * ways + way % ways
                    value = code.widen(
                        self._evaluate(term, point + rest, {}), sums[slot].lanes, identity
                    )
                    sums[slot] = code.apply(combine, [sums[slot], value], dtype)
            return sums

        lanes = [self.tiling.lanes if across else _lanes(point) for point in points]
        start = [constant(identity, dtype, n) for n in lanes for _ in range(ways)]
        sums = self._nest(range(first, first + len(extent)), [], accumulate, start)
        totals = []
        for slot in range(0, len(sums), ways):
            total = sums[slot]
            for other in sums[slot + 1 : slot + ways]:
                total = code.apply(combine, [total, other], dtype)
            while across and total.lanes > 1:
                half = 1 << (total.lanes - 1).bit_length() - 1
                total = code.widen(total, 2 * half, identity)
                halves = [code.shuffle(total, range(at, at + half)) for at in (0, half)]
                total = code.apply(combine, halves, dtype)
            totals.append(total)
        return totals

    def _evaluate(self, expr: Expr, point: Point, known: dict[Expr, Vector]) -> Vector:
        if isinstance(expr, Apply):
            args = [self._evaluate(arg, point, known) for arg in expr.args]
            return self.code.apply(expr.op, args, expr.dtype)
        if isinstance(expr, Literal):
            return constant(np.frombuffer(expr.bits, expr.dtype)[0], expr.dtype, _lanes(point))
        if isinstance(expr, Total) or expr in known:
            return known[expr]
        code, lanes, stride = self.code, _lanes(point), self._stride(expr, point)
        if stride == 1:
            return code.load(self._address(expr, point), expr.dtype, lanes)
        if stride == 0:
            return code.shuffle(code.load(self._address(expr, point), expr.dtype, 1), [0] * lanes)
        each = [code.load(self._address(expr, p), expr.dtype, 1) for p in self._split(point)]
        return code.join([code.lane(x, 0) for x in each], expr.dtype)

    def _store(self, target: Load, point: Point, value: Vector) -> None:
        if self._stride(target, point) == 1:
            self.code.store(self._address(target, point), value)
        else:
            for lane, single in enumerate(self._split(point)):
                self.code.store(self._address(target, single), self.code.shuffle(value, [lane]))

    def _stride(self, load: Load, point: Point) -> int | None:
        """Return the distance between the lanes of a vector, or None if they are in other rows."""
        if _lanes(point) == 1:
            return 1
        axis = self.tiling.axis
        return None if load.row and load.row.strides[axis] else load.at.strides[axis]

    def _split(self, point: Point) -> list[Point]:
        axis = self.tiling.axis
        turn, span, offset, lanes = point[axis]
        singles = [Position(turn, span, offset + lane, 1) for lane in range(lanes)]
        return [(*point[:axis], single, *point[axis + 1 :]) for single in singles]

    def _address(self, load: Load, point: Point) -> str:
        kind, pointer = element_type(load.dtype, stored=True), self.pointers[load.buffer]
        if load.row and load.buffer.source:
            row = self.code.let(f"load i64, ptr {self._step('i64', self.order, load.row, point)}")
            start = self.code.let(f"mul i64 {row}, {load.buffer.source.strides[0]}")
            pointer = self.code.let(f"getelementptr {kind}, ptr {pointer}, i64 {start}")
        return self._step(kind, pointer, load.at, point)

    def _step(self, kind: str, pointer: str, layout: Layout, point: Point) -> str:
        offset = layout.offset
        for stride, position in zip(layout.strides, point):
            offset += stride * position.offset
            if stride and position.turn != "0":
                distance = self.code.let(f"mul i64 {position.turn}, {stride * position.span}")
                pointer = self.code.let(f"getelementptr {kind}, ptr {pointer}, i64 {distance}")
        return self.code.let(f"getelementptr {kind}, ptr {pointer}, i64 {offset}")


def _lanes(point: Point) -> int:
    return max((position.lanes for position in point), default=1)
