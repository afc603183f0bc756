"""From a program to a plan: which values get a buffer, and which loops are fused into one."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import ops
from ..ops import Shape
from .layout import Layout, NeedsCopy
from .plan import (
    Apply,
    Buffer,
    Call,
    Check,
    Expr,
    Kernel,
    Literal,
    Load,
    Operand,
    Plan,
    Reduction,
    Task,
    Total,
    can_fail,
    loads,
    parts,
    viewed,
)
from .program import INPUT, LITERAL, REDUCTIONS, VIEWS, Program, Value, contiguous_strides

_LONGEST_FORMULA = 48


def schedule(program: Program, generates: Callable[[Value], bool] | None) -> Plan:
    """Plan a program. Values that the back end `generates` become kernels, and the rest calls."""
    scheduler = _Scheduler(program, generates)
    for value in program.values:
        scheduler.add(value)
    result = scheduler.own_buffer(program.result)
    scheduler.write_state(program.stores)
    return Plan(scheduler.tasks, result)


def _whole(buffer: Buffer) -> Load:
    return Load(buffer, Layout(0, contiguous_strides(buffer.shape)))


class _Scheduler:
    def __init__(self, program: Program, generates: Callable[[Value], bool] | None) -> None:
        self.generates = generates
        self.tasks: list[Task] = []
        self.formulas: dict[Value, Expr] = {}  # A view has one only if it had to be copied.
        self.producer: dict[Buffer, Task] = {}
        self.uses = Counter([program.result, *(value for _, value in program.stores)])
        for value in reversed(program.values):
            for operand in set(value.operands):
                self.uses[operand] += self.uses[value] if value.op in VIEWS else 1

    def add(self, value: Value) -> None:
        if value.op is INPUT:
            self.formulas[value] = self._input(value)
        elif value.op is LITERAL:
            self.formulas[value] = Literal(
                np.array(value.args[0], value.dtype).tobytes(), value.dtype
            )
        elif value.op in VIEWS:
            pass
        elif value.op is ops.require:
            self.tasks.append(Check(self._in_memory(value.args[0])))
        elif not (self.generates and self.generates(value)):
            args = [self._operand(arg) if isinstance(arg, Value) else arg for arg in value.args]
            self._call(value, value.op, args)
        elif value.op is np.matmul:
            self._product(value, *value.args)
        elif value.op in REDUCTIONS:
            x, axes = value.args
            order = (*(axis for axis in range(len(x.shape)) if axis not in axes), *axes)
            term = viewed(self._formula(x), x.shape, np.transpose, order)
            self._reduce(value, REDUCTIONS[value.op], term, tuple(x.shape[axis] for axis in axes))
        else:
            formula = Apply(value.op, tuple(map(self._formula, value.operands)), value.dtype)
            self.formulas[value] = formula
            if self.uses[value] > 1 or len(list(parts(formula))) > _LONGEST_FORMULA:
                self._store(value, formula)

    def _input(self, value: Value) -> Load:
        (source,) = value.args
        buffer = Buffer(value.dtype, value.shape, source)
        if source.kind != "rows":
            return Load(buffer, Layout(0, source.strides))
        if not self.generates:  # NumPy gathers the batch before the step.
            return _whole(buffer)
        first = (int(value.shape[0] > 1), *[0] * (len(value.shape) - 1))
        return Load(buffer, Layout(0, (0, *source.strides[1:])), Layout(0, first))

    def _formula(self, value: Value) -> Expr:
        """Return how to get one element of a value, computing it on the spot if need be."""
        if value in self.formulas:
            return self.formulas[value]
        base, argument = value.args
        formula = self._formula(base)
        if value.size > base.size and isinstance(formula, Apply):
            formula = self._in_memory(base)  # Broadcasting would repeat the arithmetic.
        try:
            return viewed(formula, base.shape, value.op, argument)  # type: ignore[no-any-return]
        except NeedsCopy:
            self._store(base, formula)
            return self._formula(value)

    def _in_memory(self, value: Value, gathered: bool = False) -> Load | Literal:
        """Return a value as a strided view of a buffer, or if allowed as rows of a table."""
        formula = self._formula(value)
        if isinstance(formula, Literal) or (
            isinstance(formula, Load) and (gathered or not formula.row)
        ):
            return formula
        if value in self.formulas:
            return self._store(value, formula)
        self._in_memory(value.args[0], gathered)
        return self._in_memory(value, gathered)

    def _operand(self, value: Value) -> Operand:
        return Operand(self._in_memory(value), value.shape)

    def own_buffer(self, value: Value) -> Load:
        """Return a value as the whole of a temporary buffer."""
        formula = self._formula(value)
        if isinstance(formula, Load) and formula.buffer.source is None:
            fills = math.prod(formula.buffer.shape) == value.size
            if fills and formula.at == Layout(0, contiguous_strides(value.shape)):
                return formula
        return self._store(value, formula)

    def _new_buffer(self, value: Value) -> Load:
        target = self.formulas[value] = _whole(Buffer(value.dtype, value.shape))
        return target

    def _append(self, task: Task, position: int | None = None) -> None:
        self.tasks.insert(len(self.tasks) if position is None else position, task)
        self.producer |= dict.fromkeys(task.writes, task)

    def _call(self, value: Value, op: Any, args: list[Any]) -> Load:
        target = self._new_buffer(value)
        self._append(Call(op, tuple(args), Operand(target, value.shape)))
        return target

    def _store(self, value: Value, formula: Any) -> Load:
        """Put a formula's elements in a new buffer, as soon as its operands are ready."""
        if not self.generates:
            return self._call(value, np.copy, [Operand(formula, value.shape)])
        target = self._new_buffer(value)
        producers = {self.producer[x.buffer] for x in loads(formula) if x.buffer in self.producer}
        latest = max(map(self.tasks.index, producers), default=-1)
        if producers and self._fuse(self.tasks[latest], value.shape, target, formula):
            self.producer[target.buffer] = self.tasks[latest]
        else:
            self._append(Kernel(value.shape, [(target, formula)]), latest + 1)
        return target

    def _fuse(self, task: Task, shape: Shape, target: Load, formula: Expr) -> bool:
        """Add a store to a kernel, if it needs the kernel's results only where each arises."""
        if not isinstance(task, Kernel) or math.prod(task.shape) != math.prod(shape):
            return False
        try:
            target, formula = (viewed(x, shape, np.reshape, task.shape) for x in (target, formula))
        except NeedsCopy:
            return False
        results = {stored.buffer: stored for stored, _ in task.stores}
        if any(results.get(load.buffer, load) != load for load in loads(formula)):
            return False
        task.stores.append((target, formula))
        return True

    def _reduce(self, value: Value, combine: np.ufunc, term: Expr, extent: Shape) -> None:
        stores: list[tuple[Load, Expr]] = [(self._new_buffer(value), Total(value.dtype))]
        self._append(Kernel(value.shape, stores, Reduction(combine, term, extent)))

    def _product(self, value: Value, a: Value, b: Value) -> None:
        *stack, rows, columns = value.shape
        depth = a.shape[-1]
        left = self._in_memory(a, gathered=True) if columns > 1 else self._formula(a)
        right = self._in_memory(b, gathered=True) if rows > 1 else self._formula(b)
        # Vectors can run along the columns only if those are adjacent. Otherwise they run along the
        # depth and must be summed across at the end. Copying is cheaper when the depth is small.
        scattered = isinstance(right, Load) and right.at.strides[-1] != 1
        if scattered and columns >= 8 and rows >= 4 and depth < 2 * rows:
            right = self._store(b, right)
        right = viewed(right, b.shape, np.transpose, (*range(len(stack)), -1, -2))
        left = viewed(left, a.shape, np.reshape, (*stack, rows, 1, depth))
        right = viewed(right, (*stack, columns, depth), np.reshape, (*stack, 1, columns, depth))
        self._reduce(value, np.add, Apply(np.multiply, (left, right), value.dtype), (depth,))

    def write_state(self, stores: list[tuple[Value, Value]]) -> None:
        """Have each new state computed straight into its place, or else copied there at the end."""
        moves = [(self._input(old), self.own_buffer(new), new.shape) for old, new in stores]
        for old, new, _ in moves:
            self._delay(self.producer[new.buffer], old.buffer)
        direct: dict[Buffer, Buffer] = {}
        copies: list[Task] = []
        for old, new, shape in moves:
            if new.buffer not in direct and old.at == new.at and self._may_overwrite(old, new):
                direct[new.buffer] = old.buffer
            elif self.generates:
                copies.append(Kernel(shape, [(old, new)]))
            else:
                copies.append(Call(np.copy, (Operand(new, shape),), Operand(old, shape)))
        for temporary, state in direct.items():
            temporary.source = state.source
        self.tasks += copies

    def _last_obstacle(self, state: Buffer) -> int:
        """Return the last task that needs the old state: by reading it, or by possibly failing."""
        for position, task in reversed(list(enumerate(self.tasks))):
            if can_fail(task) or any(load.buffer.source == state.source for load in task.reads):
                return position
        return -1

    def _delay(self, task: Task, state: Buffer) -> None:
        """Move a task behind its obstacles, unless something on the way needs its results."""
        start, end = self.tasks.index(task), self._last_obstacle(state)
        needed = {load.buffer for other in self.tasks[start + 1 : end + 1] for load in other.reads}
        if start < end and not can_fail(task) and needed.isdisjoint(task.writes):
            self.tasks.insert(end, self.tasks.pop(start))

    def _may_overwrite(self, old: Load, new: Load) -> bool:
        task = self.producer[new.buffer]
        if can_fail(task) or self.tasks.index(task) < self._last_obstacle(old.buffer):
            return False
        if not isinstance(task, Kernel):
            return True  # NumPy itself copes with a result that overlaps an operand.
        place = next(target.at for target, _ in task.stores if target.buffer is new.buffer)
        same = [load for load in task.reads if load.buffer.source == old.buffer.source]
        summed = loads(task.reduction.term) if task.reduction else []
        return all(load.at == place and load not in summed for load in same)
