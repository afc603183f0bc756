"""From a program to a plan: which values get a buffer, and what loop or call computes each."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ... import ops
from ...common.machine import Target
from ...ops import SHORT_SUM, Shape
from ..tracing.program import (
    INPUT,
    LITERAL,
    REDUCTIONS,
    VIEWS,
    Program,
    Source,
    Value,
    contiguous_strides,
)
from ..tracing.trace import in_order
from ..tracing.tracer import Tracer
from .formulas import (
    SHIFTED,
    Apply,
    Buffer,
    Expr,
    Literal,
    Load,
    Total,
    effort,
    laid_out,
    loads,
    memory_order,
    parts,
    viewed,
    whole,
)
from .fusion import TaskList
from .layout import Layout, NeedsCopy
from .partition import divide
from .pieces import find_mosaics
from .plan import Call, Check, Kernel, Plan, Reduction, Shaped, Task
from .products import Packer, last_axis

_LONGEST_FORMULA = 48
_LEAST_REPEATED, _MOST_REPEATED_EFFORT = 2**16, 3


class CodeGenerator(NamedTuple):
    """What the passes know of a back end that writes machine code."""

    generates: Callable[[Value], bool]
    target: Target


def schedule(
    program: Program, generator: CodeGenerator | None, handed_over: Iterable[int] = ()
) -> Plan:
    """Plan a program. Values that the back end `generates` become kernels, and the rest calls.

    Where it can, each result that is `handed_over` goes into memory that the caller provides.
    """
    scheduler = _Scheduler(program, generator.generates if generator else None)
    for value in program.values:
        scheduler.add(value)
    results = [Shaped(scheduler.own_buffer(value), value.shape) for value in program.results]
    moves = [
        (scheduler.input(old), scheduler.own_buffer(new), new.shape) for old, new in program.stores
    ]
    scheduler.list.gather_elementwise()
    scheduler.list.write_state(moves)
    tasks = scheduler.list.tasks
    if generator is None:
        return Plan(tasks, results)
    _leave_to_caller(handed_over, results, tasks)
    packer = Packer(tasks, generator.target.tile_bytes)
    divided = [divide(x, packer) if isinstance(x, Kernel) else [x] for x in tasks]
    return Plan([task for tasks in divided for task in tasks], results)


def _leave_to_caller(numbers: Iterable[int], results: list[Shaped], tasks: list[Task]) -> None:
    """A call to NumPy is bound to its operands for good, so those must stay where they are."""
    buffers = [load.buffer for result in results for load in loads(result.expr)]
    uses = Counter(buffers)
    for call in tasks:
        if isinstance(call, Call):
            uses.update([*call.writes, *(load.buffer for load in call.reads)])
    for number in numbers:
        if (buffer := buffers[number]).source is None and uses[buffer] == 1:
            buffer.source = Source("result", number, contiguous_strides(buffer.shape))


def _adds_up_windows(value: Value) -> bool:
    """Windows of one element each, and with no gaps between them, are just their array."""
    return value.op is ops.fold and (value.args[0].size != value.size or max(value.args[2]) > 1)


def _literal(number: Any, dtype: np.dtype[Any]) -> Literal:
    return Literal(np.array(number, dtype).tobytes(), dtype)


class _Scheduler:
    def __init__(self, program: Program, generates: Callable[[Value], bool] | None) -> None:
        self.generates = generates
        self.list = TaskList(native=generates is not None)
        self.formulas: dict[Value, Expr] = {}  # A view has one only if it had to be copied.
        self.views: dict[Value, Expr] = {}  # The others', until what they show is stored anew.
        self.viewed: set[Value] = set()
        self.offsets: dict[tuple[Value, int, int], Load] = {}
        self.uses = Counter([*program.results, *(value for _, value in program.stores)])
        self.row_major = set(self.uses)  # Any other value may lie in memory in any order.
        self.folded = {x.args[0]: x.args[2] for x in program.values if _adds_up_windows(x)}
        for value in reversed(program.values):
            if value in self.row_major and value.op not in (np.transpose, *_PIECEWISE):
                is_elementwise = value.op not in (np.matmul, ops.contract, *REDUCTIONS)
                self.row_major |= {
                    x for x in value.operands if is_elementwise and x.size == value.size
                }
            for operand in set(value.operands):
                self.uses[operand] += self.uses[value] if value.op in VIEWS else 1
        self.mosaics = find_mosaics(program.values, self.uses, generates) if generates else {}

    def add(self, value: Value) -> None:
        op, args = value.op, value.args
        if op is INPUT:
            self.formulas[value] = self.input(value)
        elif op is LITERAL:
            self.formulas[value] = _literal(args[0], value.dtype)
        elif op in VIEWS:
            pass
        elif value in self.mosaics:
            if mosaic := self.mosaics[value]:
                self._place(value, None if mosaic.covered.all() else 0, mosaic.pieces)
        elif op is ops.require:
            self.list.append(Check(self._in_memory(args[0])))
        elif not (self.generates and self.generates(value)):
            given = [
                Shaped(self._in_memory(x), x.shape) if isinstance(x, Value) else x for x in args
            ]
            reason = value.reason or ("has no faster generated form" if self.generates else "")
            out = Shaped(self._new_buffer(value), value.shape)
            self.list.append(Call(op, tuple(given), out, reason))
        elif op is np.matmul:
            stack = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"[: len(value.shape) - 2]
            self._contract(value, args[0], args[1], f"{stack}ik,{stack}kj->{stack}ij")
        elif op is ops.contract:
            self._contract(value, *args)
        elif op in REDUCTIONS:
            x, axes = args
            order = (*(axis for axis in range(len(x.shape)) if axis not in axes), *axes)
            term = viewed(self._formula(x), x.shape, np.transpose, order)
            lying = memory_order(tuple(x.shape[axis] for axis in order), term)
            if op == np.add.reduce and x.dtype == np.float32 and x.size > SHORT_SUM * value.size:
                term = Apply(np.astype, (term,), np.dtype(np.float64))  # Or it would lose digits.
            extent = tuple(x.shape[axis] for axis in axes)
            self._reduce(value, Reduction(REDUCTIONS[op], term, extent), lying)
        elif op is ops.index:
            table, rows = self._in_memory(args[0]), args[2]
            table = self.own_buffer(args[0]) if isinstance(table, Literal) else table
            self._elementwise(value, self._rows_of(table, args[0].shape, args[1], rows))
        elif op in _PIECEWISE:
            _PIECEWISE[op](self, value, *args)
        else:
            formula = Apply(op, tuple(map(self._formula, value.operands)), value.dtype)
            self._elementwise(value, formula)

    def _elementwise(self, value: Value, formula: Expr) -> None:
        self.formulas[value] = formula
        is_shared = self.uses[value] > 1 and not self._is_cheap_to_repeat(value, formula)
        if is_shared or len(parts(formula)) > _LONGEST_FORMULA:
            self._store(value, formula)

    def _is_cheap_to_repeat(self, value: Value, formula: Expr) -> bool:
        """Reading a large x and its means again costs less than another pass to store x − mean."""
        if value.size < _LEAST_REPEATED or effort(formula) > _MOST_REPEATED_EFFORT:
            return False
        large = {load for load in loads(formula) if 4 * load.footprint(value.shape) > value.size}
        latest = self.list.last_producer(formula)
        return len(large) <= 1 and latest is not self.list.last_producer(*large)

    def input(self, value: Value) -> Load:
        (source,) = value.args
        buffer = Buffer(value.dtype, value.shape, source)
        if source.kind != "rows":
            return Load(buffer, Layout(0, source.strides))
        if not self.generates:  # NumPy gathers the batch before the step.
            return whole(buffer)
        first = (int(value.shape[0] > 1), *[0] * (len(value.shape) - 1))
        return Load(buffer, Layout(0, (0, *source.strides[1:])), Layout(0, first))

    def _formula(self, value: Value) -> Expr:
        """Return how to get one element of a value, computing it on the spot if need be."""
        chain = [value]
        while chain[-1] not in self.formulas and chain[-1] not in self.views:
            chain.append(chain[-1].args[0])
        base = chain.pop()
        formula = self.formulas.get(base) or self.views[base]
        for view in reversed(chain):
            if view.size > base.size and isinstance(formula, Apply):
                formula = self._in_memory(base)  # Broadcasting would repeat the arithmetic.
            try:
                formula = viewed(formula, base.shape, view.op, *view.args[1:])
            except NeedsCopy:
                copy = self._store(base, formula, row_major=True)
                formula = viewed(copy, base.shape, view.op, *view.args[1:])
            self.viewed.add(base)
            self.views[view], base = formula, view
        return formula

    def _define(self, value: Value, formula: Load) -> Load:
        if value in self.viewed:
            self.views.clear()
            self.viewed.clear()
        self.formulas[value] = formula
        return formula

    def _in_memory(self, value: Value, gathered: bool = False) -> Load | Literal:
        """Return a value as a strided view of a buffer, or if allowed as rows of a table."""
        formula = self._formula(value)
        if isinstance(formula, Literal):
            return formula
        if isinstance(formula, Load) and (gathered or not formula.row):
            return formula
        base = value
        while base not in self.formulas:
            base = base.args[0]
        self._store(base, self.formulas[base])
        return self._in_memory(value, gathered)

    def own_buffer(self, value: Value) -> Load:
        """Return a value as the whole of a temporary buffer."""
        formula = self._formula(value)
        if isinstance(formula, Load) and formula.buffer.source is None:
            fills = math.prod(formula.buffer.shape) == value.size
            if fills and formula.at == Layout(0, contiguous_strides(value.shape)):
                return formula
        return self._store(value, formula, row_major=True)

    def _new_buffer(self, value: Value, order: list[int] | None = None) -> Load:
        order = order or list(range(len(value.shape)))
        return self._define(value, laid_out(value.dtype, value.shape, order))

    def _store(self, value: Value, formula: Expr, row_major: bool = False) -> Load:
        """Give a value a buffer. It lies as its operands do, so that one loop suits them all."""
        is_free = not (row_major or value in self.row_major) and self.generates
        target = self._new_buffer(value, memory_order(value.shape, formula) if is_free else None)
        self.list.store(value.shape, target, formula)
        return target

    def _reduce(self, value: Value, reduction: Reduction, order: list[int]) -> None:
        """Add a kernel whose loops have some order. Those of the extent go innermost."""
        count, dtype = len(value.shape), reduction.term.dtype
        outer = [axis for axis in order if axis < count]
        total: Expr = Total(dtype)
        total = total if dtype == value.dtype else Apply(np.astype, (total,), value.dtype)
        kernel = Kernel(value.shape, [(self._new_buffer(value, outer), total)], reduction)
        self.list.append(kernel.reordered([*outer, *(axis for axis in order if axis >= count)]))

    def _contract(self, value: Value, a: Value, b: Value, subscripts: str) -> None:
        """A sum of products, over the letters that the result lacks."""
        *terms, result = subscripts.replace("->", ",").split(",")
        sizes = dict(zip(terms[0] + terms[1], a.shape + b.shape))
        letters = result + "".join(letter for letter in terms[0] if letter not in result)
        shape = tuple(sizes[letter] for letter in letters)
        factors = []
        for x, term in (a, terms[0]), (b, terms[1]):
            uses = math.prod(shape) // x.size
            factor = self._in_memory(x, gathered=True) if uses > 1 else self._formula(x)
            order = [term.index(letter) for letter in letters if letter in term]
            factor = viewed(factor, x.shape, np.transpose, order)
            spaced = tuple(sizes[letter] if letter in term else 1 for letter in letters)
            factors.append(viewed(factor, tuple(x.shape[i] for i in order), np.reshape, spaced))
        product = Apply(np.multiply, tuple(factors), value.dtype)
        reduction = Reduction(np.add, product, shape[len(result) :])
        must_be_copied = value in self.row_major
        last = last_axis(
            Kernel(value.shape, [], reduction), must_be_copied, self.folded.get(value, ())
        )
        self._reduce(value, reduction, sorted(range(len(shape)), key=lambda axis: axis == last))

    def _place(self, value: Value, background: Any, pieces: list[tuple[Value, Any]]) -> None:
        """Make a value from a background number, if any, and from parts written at given keys."""
        formulas = [self._formula(part) for part, _ in pieces]
        first = pieces[0][0].shape
        is_alike = len(first) == len(value.shape) and value not in self.row_major
        target = self._new_buffer(value, memory_order(first, formulas[0]) if is_alike else None)
        if background is not None:
            self.list.fill_before(target.buffer, _literal(background, value.dtype), formulas[0])
        for (part, key), formula in zip(pieces, formulas):
            self.list.store(part.shape, viewed(target, value.shape, operator.getitem, key), formula)

    def _pad(self, value: Value, x: Value, widths: Any, number: Any) -> None:
        key = tuple(slice(before, before + n) for (before, _), n in zip(widths, x.shape))
        self._place(value, number, [(x, key)])

    def _scatter(self, value: Value, x: Value, shape: Shape, key: Any, rows: Value) -> None:
        table = self._new_buffer(value)
        old = self._rows_of(table, shape, key, rows)
        total = Apply(np.add, (old, self._formula(x)), value.dtype)
        self.list.append(Kernel(shape, [(table, _literal(0, value.dtype))]))
        self.list.append(Kernel(x.shape, [(loads(old)[0], total)]))

    def _rows_of(self, table: Load, shape: Shape, key: Any, rows: Value) -> Expr:
        """Return table[key] for rows along one axis, and abandon the step if one is not there."""
        axis = ops.indexed_axis(key, (rows,), len(shape))
        assert axis is not None
        strides = table.at.strides
        before, pitch, after = strides[:axis], strides[axis], strides[axis + 1 :]
        first = Layout(table.at.offset, (*before, *[0] * len(rows.shape), *after))
        if (known := (rows, shape[axis], pitch)) not in self.offsets:
            self.offsets[known] = self._checked_offsets(*known)
        spaced = (*[1] * len(before), *rows.shape, *[1] * len(after))
        shifts = viewed(self.offsets[known], rows.shape, np.reshape, spaced)
        start = Load(table.buffer, first)
        return Apply(SHIFTED, (start, shifts), table.dtype) if pitch else start

    def _checked_offsets(self, rows: Value, count: int, pitch: int) -> Load:
        numbers: Any = Tracer(rows).astype(np.int64)
        places = np.where(numbers < 0, numbers + count, numbers).astype(np.uint64)
        exist: Any = np.all(places < count)
        # A kernel may run ahead of the check, so even a stray number must stay in the table.
        dtype = np.int32 if count * abs(pitch) < 2**31 else np.int64
        offsets = np.minimum(places, count - 1).astype(dtype) * pitch
        for value in in_order([exist.value, offsets.value], known={rows}):
            self.add(value)
        self.list.append(Check(self._in_memory(exist.value)))
        return self.own_buffer(offsets.value)

    def _cat(self, value: Value, axis: int, starts: Shape, *pieces: Value) -> None:
        keys = [(*[slice(None)] * axis, slice(*ends)) for ends in zip(starts, starts[1:])]  # noqa: RUF007
        self._place(value, None, list(zip(pieces, keys)))

    def _fold(self, value: Value, columns: Value, shape: Shape, stride: Any, dilation: Any) -> None:
        """Add each window back to where it came from, without first storing them all."""
        formula = self._formula(columns)
        order = [axis for axis in memory_order(columns.shape, formula) if axis < len(shape)]
        target = self._new_buffer(value, order)
        kernel = columns.shape[-len(stride) :]
        windows = viewed(target, value.shape, ops.windows, kernel, stride, dilation)
        apart = all((k - 1) * d < s for k, s, d in zip(kernel, stride, dilation))
        if not (apart and columns.size == value.size):
            self.list.fill_before(target.buffer, _literal(0, value.dtype), formula)
        total = formula if apart else Apply(np.add, (windows, formula), value.dtype)
        self.list.store(columns.shape, windows, total)


_PIECEWISE: dict[Any, Callable[..., None]] = {
    ops.pad: _Scheduler._pad,
    ops.scatter_add: _Scheduler._scatter,
    ops.cat: _Scheduler._cat,
    ops.fold: _Scheduler._fold,
}
