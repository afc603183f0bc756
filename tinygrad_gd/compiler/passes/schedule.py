"""From a program to a plan: which values get a buffer, and what loop or call computes each."""

import math
import operator
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import ops
from ...ops import SHORT_SUM, Shape
from ..tracing.program import INPUT, LITERAL, REDUCTIONS, VIEWS, Program, Value, contiguous_strides
from .formulas import Apply, Buffer, Expr, Literal, Load, Total, parts, viewed, whole
from .fusion import TaskList
from .layout import Layout, NeedsCopy
from .partition import divide
from .plan import Call, Check, Kernel, Plan, Reduction, Shaped

_LONGEST_FORMULA = 48


def schedule(program: Program, generates: Callable[[Value], bool] | None, threads: int) -> Plan:
    """Plan a program. Values that the back end `generates` become kernels, and the rest calls."""
    scheduler = _Scheduler(program, generates)
    for value in program.values:
        scheduler.add(value)
    results = [Shaped(scheduler.own_buffer(value), value.shape) for value in program.results]
    moves = [
        (scheduler.input(old), scheduler.own_buffer(new), new.shape) for old, new in program.stores
    ]
    scheduler.list.write_state(moves)
    divided = [divide(x, threads) if isinstance(x, Kernel) else [x] for x in scheduler.list.tasks]
    return Plan([task for tasks in divided for task in tasks], results)


def _literal(number: Any, dtype: np.dtype[Any]) -> Literal:
    return Literal(np.array(number, dtype).tobytes(), dtype)


class _Scheduler:
    def __init__(self, program: Program, generates: Callable[[Value], bool] | None) -> None:
        self.generates = generates
        self.list = TaskList(native=generates is not None)
        self.formulas: dict[Value, Expr] = {}  # A view has one only if it had to be copied.
        self.views: dict[Value, Expr] = {}  # The others', until what they show is stored anew.
        self.viewed: set[Value] = set()
        self.uses = Counter([*program.results, *(value for _, value in program.stores)])
        for value in reversed(program.values):
            for operand in set(value.operands):
                self.uses[operand] += self.uses[value] if value.op in VIEWS else 1

    def add(self, value: Value) -> None:
        op, args = value.op, value.args
        if op is INPUT:
            self.formulas[value] = self.input(value)
        elif op is LITERAL:
            self.formulas[value] = _literal(args[0], value.dtype)
        elif op in VIEWS:
            pass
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
            if op == np.add.reduce and x.dtype == np.float32 and x.size > SHORT_SUM * value.size:
                term = Apply(np.astype, (term,), np.dtype(np.float64))  # Or it would lose digits.
            self._reduce(value, REDUCTIONS[op], term, tuple(x.shape[axis] for axis in axes))
        elif op in _PIECEWISE:
            _PIECEWISE[op](self, value, *args)
        else:
            formula = Apply(op, tuple(map(self._formula, value.operands)), value.dtype)
            self.formulas[value] = formula
            if self.uses[value] > 1 or len(list(parts(formula))) > _LONGEST_FORMULA:
                self._store(value, formula)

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
                formula = viewed(self._store(base, formula), base.shape, view.op, *view.args[1:])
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
        return self._store(value, formula)

    def _new_buffer(self, value: Value) -> Load:
        return self._define(value, whole(Buffer(value.dtype, value.shape)))

    def _store(self, value: Value, formula: Expr) -> Load:
        target = self._new_buffer(value)
        self.list.store(value.shape, target, formula)
        return target

    def _reduce(self, value: Value, combine: np.ufunc, term: Expr, extent: Shape) -> None:
        total: Expr = Total(term.dtype)
        total = total if term.dtype == value.dtype else Apply(np.astype, (total,), value.dtype)
        stores = [(self._new_buffer(value), total)]
        self.list.append(Kernel(value.shape, stores, Reduction(combine, term, extent)))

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
            # Vectors can run along the result's rows only where this factor's elements are adjacent
            # along them. Otherwise they run along the sum, and must be added across at the end.
            # When the sum is short, a copy in a better layout costs less than that.
            along = term.find(result[-1:] or "-")
            if isinstance(factor, Load) and along >= 0 and factor.at.strides[along] != 1:
                depth = math.prod(shape) // value.size
                if x.shape[along] >= 8 and uses >= 4 and depth < 2 * uses:
                    factor = self._relaid(x, factor, along)
            order = [term.index(letter) for letter in letters if letter in term]
            factor = viewed(factor, x.shape, np.transpose, order)
            spaced = tuple(sizes[letter] if letter in term else 1 for letter in letters)
            factors.append(viewed(factor, tuple(x.shape[i] for i in order), np.reshape, spaced))
        product = Apply(np.multiply, tuple(factors), value.dtype)
        self._reduce(value, np.add, product, shape[len(result) :])

    def _relaid(self, value: Value, old: Load, last: int) -> Load:
        """Copy a value so that its elements are adjacent along the axis `last`."""
        order = [*(axis for axis in range(len(value.shape)) if axis != last), last]
        shape = tuple(value.shape[axis] for axis in order)
        target = whole(Buffer(value.dtype, shape))
        self.list.append(Kernel(shape, [(target, viewed(old, value.shape, np.transpose, order))]))
        return self._define(value, viewed(target, shape, np.transpose, np.argsort(order).tolist()))

    def _place(self, value: Value, background: Any, pieces: list[tuple[Value, Any]]) -> None:
        """Make a value from a background number, if any, and from parts written at given keys."""
        formulas = [self._formula(part) for part, _ in pieces]
        target = self._new_buffer(value)
        if background is not None:
            self.list.fill_before(
                value.shape, target, _literal(background, value.dtype), formulas[0]
            )
        for (part, key), formula in zip(pieces, formulas):
            self.list.store(part.shape, viewed(target, value.shape, operator.getitem, key), formula)

    def _pad(self, value: Value, x: Value, widths: Any, number: Any) -> None:
        key = tuple(slice(before, before + n) for (before, _), n in zip(widths, x.shape))
        self._place(value, number, [(x, key)])

    def _scatter(self, value: Value, x: Value, shape: Shape, key: Any) -> None:
        self._place(value, 0, [(x, key)])

    def _cat(self, value: Value, axis: int, starts: Shape, *pieces: Value) -> None:
        keys = [(*[slice(None)] * axis, slice(*ends)) for ends in zip(starts, starts[1:])]  # noqa: RUF007
        self._place(value, None, list(zip(pieces, keys)))

    def _fold(self, value: Value, columns: Value, shape: Shape, stride: Any, dilation: Any) -> None:
        """Add each window back to where it came from, without first storing them all."""
        formula, target = self._formula(columns), self._new_buffer(value)
        kernel = columns.shape[-len(stride) :]
        windows = viewed(target, value.shape, ops.windows, kernel, stride, dilation)
        apart = all((k - 1) * d < s for k, s, d in zip(kernel, stride, dilation))
        if not (apart and columns.size == value.size):
            self.list.fill_before(value.shape, target, _literal(0, value.dtype), formula)
        total = formula if apart else Apply(np.add, (windows, formula), value.dtype)
        self.list.store(columns.shape, windows, total)


_PIECEWISE: dict[Any, Callable[..., None]] = {
    ops.pad: _Scheduler._pad,
    ops.scatter_add: _Scheduler._scatter,
    ops.cat: _Scheduler._cat,
    ops.fold: _Scheduler._fold,
}
