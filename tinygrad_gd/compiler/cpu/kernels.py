"""Writing one kernel as a nest of loops over tiles of vectors."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...common.machine import Target
from ..passes.formulas import SHIFTED, Apply, Expr, Literal, Load, Total, loads, parts
from ..passes.layout import Layout
from ..passes.plan import ALIGNMENT, Kernel, Reduction
from .elementary import FUNCTIONS, elementary
from .llvm import Builder, Vector, constant, element_type
from .routines import Routine
from .tiling import (
    SHORT_STRIDES,
    TURN,
    Block,
    awaited,
    choose_tiling,
    is_scattering,
    loop_order,
    streams,
)


class Position(NamedTuple):
    """Along one axis: `lanes` indices from `offset`, which each turn of some loops moves on."""

    spans: tuple[tuple[str, int], ...]  # A loop's turn, and how far.
    offset: int
    lanes: int

    def looped(self, turn: str, span: int, offset: int = 0) -> Position:
        """Return a single index, further on, that one more loop moves."""
        return Position((*self.spans, (turn, span)), self.offset + offset, 1)


Point = tuple[Position, ...]


def write_kernel(routine: Routine, target: Target) -> tuple[list[str], Builder]:
    """Return the names of a routine's parameters, which are all pointers, and its body."""
    writer = _Writer(routine, target)
    names = [*writer.pointers.values(), "%order", *(["%table", "%later"] if routine.fetch else [])]
    return names, writer.code


def _identity(combine: np.ufunc, dtype: np.dtype[Any]) -> Any:
    if combine is np.add:
        return -0.0  # Unlike 0.0, adding it changes nothing, so LLVM drops the addition.
    if combine is np.multiply:
        return 1
    limits = (-np.inf, np.inf) if dtype.kind == "f" else (0, 1)
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else limits
    return low if combine is np.maximum else high


class _Writer:
    def __init__(self, routine: Routine, target: Target) -> None:
        kernel = Kernel(routine.shape, list(routine.stores), routine.reduction).simplified()
        self.kernel = kernel = kernel.reordered(loop_order(kernel))
        self.tiling = choose_tiling(kernel, target)
        self.blocks = [self.tiling.blocks(a, n) for a, n in enumerate(kernel.shape + kernel.extent)]
        self.code = Builder(routine.inlined, target.has_mask_registers)
        self.pointers = {buffer: f"%x{i}" for i, buffer in enumerate(routine.operands)}
        self.awaited = [x for x in awaited(kernel, self.tiling) if x.buffer in self.pointers]
        self.streams = streams(kernel, self.tiling)
        self.each_turn: Callable[[], None] = lambda: None
        if routine.fetch:
            turns = math.prod(sum(block.count for block in axis) for axis in self.blocks)
            self.each_turn = routine.fetch.spread(self.code, "%table", "%later", turns)
        tile = self._tile if self.tiling.turned < 0 else self._tile_by_fours
        self._nest(range(len(kernel.shape)), [], tile, [])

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
                here = [
                    Position(((index, block.span),), block.start + at, n) for at, n in block.pieces
                ]
                return self._nest(axes[1:], [*chosen, here], body, values)

            carried = self.code.loop(block.count, turn, carried)
        return carried

    def _tile_by_fours(self, points: list[Point], _: list[Vector]) -> list[Vector]:
        """Loop over a transposing tile. Written out whole, it would take LLVM far longer."""
        code, turned, fours = self.code, self.tiling.turned, len(points) // TURN
        whole = points[0][turned]

        def four(index: str, _: list[Vector]) -> list[Vector]:
            places = [whole.looped(index, TURN, at) for at in range(TURN)]
            return self._tile([_moved(points[0], turned, place) for place in places], [])

        if fours:
            code.loop(fours, four)
        return self._tile(points[fours * TURN :], []) if len(points) % TURN else []

    def _tile(self, points: list[Point], _: list[Vector]) -> list[Vector]:
        reduction = self.kernel.reduction
        for load, point in itertools.product(self.awaited, points):
            self.code.prefetch(self._address(load, point))
        if not reduction:
            self.each_turn()
            self._ask_ahead(points)
            self._finish(points, [])
        elif is_scattering(self.kernel, self.tiling):
            self._finish_by_lanes(points, self._totals(reduction, points))
        else:
            self._finish(points, self._totals(reduction, points))
        return []

    def _finish_by_lanes(self, points: list[Point], totals: list[Vector]) -> None:
        """Loop over the lanes of sums whose places lie apart, by way of the stack."""
        code, axis, dtype = self.code, self.tiling.axis, totals[0].dtype
        kind = element_type(dtype, stored=True)
        slots = {point: code.on_stack(total) for point, total in zip(points, totals)}
        for lanes in sorted(set(map(_lanes, points))):
            alike = [point for point in points if _lanes(point) == lanes]

            def lane(index: str, _: list[Vector], alike: list[Point] = alike) -> None:
                places = [code.moving(kind, slots[x], {index: 1}) for x in alike]
                singles = [_moved(x, axis, x[axis].looped(index, 1)) for x in alike]
                self._finish(singles, [code.load(place, dtype, 1) for place in places])

            code.loop(lanes, lane)

    def _finish(self, points: list[Point], totals: list[Vector]) -> None:
        """Evaluate and store the kernel's formulas."""
        for number, point in enumerate(points):
            known: dict[Expr, Vector] = {Total(totals[0].dtype): totals[number]} if totals else {}
            for target, formula in self.kernel.stores:
                known[target] = self._evaluate(formula, point, known)
            # Only now, since a result may overwrite an operand of a later formula.
            for target, formula in self.kernel.stores:
                if target.buffer in self.pointers:
                    offsets = _offsets_of(target, formula)
                    shift = offsets and self._shift(self._evaluate(offsets, point, known), 0)
                    self._store(target, point, known[target], shift)
            if self.kernel.overlaps:
                self.code.forget_loads()

    def _ask_ahead(self, points: list[Point]) -> None:
        """Ask for the lines that a later turn will need, as this one needs those of `points`."""
        for load, ahead in self.streams.items():
            if load.buffer not in self.pointers:
                continue
            later = load._replace(at=load.at._replace(offset=load.at.offset + ahead))
            per_line = ALIGNMENT // load.dtype.itemsize
            lines: dict[int, Point] = {}
            for single in itertools.chain(*map(self._split, points)):
                place = load.at.position(tuple(position.offset for position in single))
                lines.setdefault(place // per_line, single)
            for single in lines.values():
                self.code.prefetch(self._address(later, single), level=1)

    def _totals(self, reduction: Reduction, points: list[Point]) -> list[Vector]:
        code, (combine, term, extent), dtype = self.code, reduction, reduction.term.dtype
        first, identity = len(self.kernel.shape), _identity(combine, dtype)
        across = self.tiling.axis >= first
        ways = min(4, math.prod(self.tiling.tile[first:]))  # Independent sums for each result.

        is_product = isinstance(term, Apply) and term.op is np.multiply and dtype.kind == "f"

        def add_term(point: Point, total: Vector) -> Vector:
            if isinstance(term, Apply) and is_product and combine is np.add:
                a, b = (self._evaluate(factor, point, {}) for factor in term.args)
                a, b = code.widen(a, total.lanes, identity), code.widen(b, total.lanes, 1)
                return code.multiply_add(a, b, total)
            value = code.widen(self._evaluate(term, point, {}), total.lanes, identity)
            return code.apply(combine, [total, value], dtype)

        # The tile's longest side goes outermost, so that only the shorter one needs registers.
        longest = max(range(first), key=self.tiling.tile.__getitem__, default=0)
        in_turn = sorted(enumerate(points), key=lambda pair: pair[1][longest : longest + 1])

        def accumulate(inner: list[Point], sums: list[Vector]) -> list[Vector]:
            self.each_turn()
            self._ask_ahead([point + rest for point in points for rest in inner])
            for way, rest in enumerate(inner):
                for number, point in in_turn:
                    slot = number * ways + way % ways
                    sums[slot] = add_term(point + rest, sums[slot])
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
        if isinstance(expr, Apply) and expr.op is SHIFTED:
            table, offsets = loads(expr)
            return self._gathered(table, offsets, self._evaluate(offsets, point, known), point)
        if isinstance(expr, Apply):
            args = [self._evaluate(arg, point, known) for arg in expr.args]
            if expr.op in FUNCTIONS:
                return elementary(self.code, expr.op, args[0])
            return self.code.apply(expr.op, args, expr.dtype)
        if isinstance(expr, Literal):
            return constant(np.frombuffer(expr.bits, expr.dtype)[0], expr.dtype, _lanes(point))
        if isinstance(expr, Total) or expr in known:
            return known[expr]
        code, lanes, stride = self.code, _lanes(point), self._stride(expr, point)
        if stride in SHORT_STRIDES:
            return code.load(self._address(expr, point), expr.dtype, lanes, stride)
        if stride == 0:
            return code.shuffle(code.load(self._address(expr, point), expr.dtype, 1), [0] * lanes)
        turned = self.tiling.turned
        is_turned = turned >= 0 and expr.at.strides[turned] == 1 and not expr.row
        has_four = is_turned and point[turned].offset < self.kernel.shape[turned] // TURN * TURN
        if has_four and lanes == self.tiling.lanes:
            return self._transposed(expr, point)
        each = [code.load(self._address(expr, p), expr.dtype, 1) for p in self._split(point)]
        return code.join([code.lane(x, 0) for x in each], expr.dtype)

    def _gathered(self, table: Load, offsets: Load, shifts: Vector, point: Point) -> Vector:
        code, lanes = self.code, _lanes(point)
        if lanes == 1 or (self._stride(table, point), self._stride(offsets, point)) == (1, 0):
            return code.load(
                self._address(table, point, self._shift(shifts, 0)), table.dtype, lanes
            )
        each = [
            code.load(self._address(table, single, self._shift(shifts, lane)), table.dtype, 1)
            for lane, single in enumerate(self._split(point))
        ]
        return code.join([code.lane(x, 0) for x in each], table.dtype)

    def _shift(self, shifts: Vector, lane: int) -> str:
        return f"{element_type(shifts.dtype)} {self.code.lane(shifts, lane)}"

    def _transposed(self, load: Load, point: Point) -> Vector:
        """Load four adjacent elements for each lane, and transpose each 4 × 4 block of them.

        Three other points of the tile need the same loads, which are written only once.
        """
        code, turned, lanes = self.code, self.tiling.turned, _lanes(point)
        column = point[turned].offset % TURN
        first = point[turned]._replace(offset=point[turned].offset - column)
        corner = _moved(point, turned, first)
        fours = [code.load(self._address(load, p), load.dtype, TURN) for p in self._split(corner)]
        a, b, c, d = (code.concatenate(fours[row::TURN]) for row in range(TURN))

        def mixed(x: Vector, y: Vector, *picks: int) -> Vector:
            return code.shuffle(x, [at + pick for at in range(0, lanes, TURN) for pick in picks], y)

        half, pair = column & 2, 2 * (column & 1)
        interleaved = half, lanes + half, half + 1, lanes + half + 1
        upper, lower = mixed(a, b, *interleaved), mixed(c, d, *interleaved)
        return mixed(upper, lower, pair, pair + 1, lanes + pair, lanes + pair + 1)

    def _store(self, target: Load, point: Point, value: Vector, shift: str | None) -> None:
        stride = self._stride(target, point)
        if stride == 1 or (stride in SHORT_STRIDES and self.code.masks_stores):
            self.code.store(self._address(target, point, shift), value, stride)
        else:
            for lane, single in enumerate(self._split(point)):
                pointer = self._address(target, single, shift)
                self.code.store(pointer, self.code.shuffle(value, [lane]))

    def _stride(self, load: Load, point: Point) -> int:
        """Return the distance between the lanes of a vector, or −1 if they are in other rows."""
        if _lanes(point) == 1:
            return 1
        axis = self.tiling.axis
        return -1 if load.row and load.row.strides[axis] else load.at.strides[axis]

    def _split(self, point: Point) -> list[Point]:
        axis = self.tiling.axis
        spans, offset, lanes = point[axis]
        singles = [Position(spans, offset + lane, 1) for lane in range(lanes)]
        return [_moved(point, axis, single) for single in singles]

    def _address(self, load: Load, point: Point, shift: str | None = None) -> str:
        code, kind = self.code, element_type(load.dtype, stored=True)
        pointer = self._element(kind, self.pointers[load.buffer], load.at, point)
        if load.row and load.buffer.source:
            row = code.let(f"load i64, ptr {self._element('i64', '%order', load.row, point)}")
            start = code.let(f"mul i64 {row}, {load.buffer.source.strides[0]}")
            pointer = code.offset(kind, pointer, start)
        return code.let(f"getelementptr {kind}, ptr {pointer}, {shift}") if shift else pointer

    def _element(self, kind: str, first: str, layout: Layout, point: Point) -> str:
        axes = zip(layout.strides, point)
        steps = {turn: stride * span for stride, at in axes for turn, span in at.spans}
        offset = layout.position(tuple([at.offset for at in point]))
        return self.code.offset(kind, self.code.moving(kind, first, steps), offset)


def _offsets_of(target: Load, formula: Expr) -> Load | None:
    """A formula that adds to a shifted element of its own target is stored back to that element."""
    shifted = (loads(x) for x in parts(formula) if isinstance(x, Apply) and x.op is SHIFTED)
    return next((offsets for table, offsets in shifted if table == target), None)


def _moved(point: Point, axis: int, position: Position) -> Point:
    return (*point[:axis], position, *point[axis + 1 :])


def _lanes(point: Point) -> int:
    return max((position.lanes for position in point), default=1)
