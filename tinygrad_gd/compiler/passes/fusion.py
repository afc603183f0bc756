"""A growing list of tasks, in which a new loop joins an earlier one wherever it can."""

import math
from typing import Any

import numpy as np

from ...ops import Shape
from .formulas import Buffer, Expr, Load, effort, loads, viewed
from .layout import NeedsCopy
from .plan import Call, Kernel, Shaped, Task, can_fail

_MOST_EPILOGUE = 24  # The work after a reduction is written out for every element of its tile.
_MOST_FUSED = 400


class TaskList:
    def __init__(self, native: bool) -> None:
        self.native = native
        self.tasks: list[Task] = []
        self.producer: dict[Buffer, Task] = {}  # The last task to write each temporary.
        self.pieced: set[Buffer] = set()  # Those that several tasks write.

    def append(self, task: Task, position: int | None = None) -> None:
        self.tasks.insert(len(self.tasks) if position is None else position, task)
        self.pieced |= self.producer.keys() & task.writes
        self.producer |= dict.fromkeys(task.writes, task)

    def _ready_after(self, *exprs: Expr) -> int:
        producers = {self.producer.get(load.buffer) for load in loads(*exprs)}
        return next((i for i in reversed(range(len(self.tasks))) if self.tasks[i] in producers), -1)

    def store(self, shape: Shape, target: Load, formula: Expr) -> None:
        """Write a formula's elements as soon as its operands are ready."""
        if not self.native:
            assert isinstance(formula, Load) or not loads(formula)
            self.append(Call(np.copy, (Shaped(formula, shape),), Shaped(target, shape)))  # type: ignore[arg-type]
            return
        latest = self._ready_after(target, formula)
        if latest >= 0 and self._fuse(self.tasks[latest], shape, target, formula):
            self.pieced |= self.producer.keys() & {target.buffer}
            self.producer[target.buffer] = self.tasks[latest]
        else:
            self.append(Kernel(shape, [(target, formula)]), latest + 1)

    def fill_before(self, shape: Shape, target: Load, value: Expr, later: Expr) -> None:
        """Fill a buffer, just ahead of the task with which `later` could be fused."""
        self.append(Kernel(shape, [(target, value)]), max(0, self._ready_after(later)))

    def _fuse(self, task: Task, shape: Shape, target: Load, formula: Expr) -> bool:
        """Add a store to a kernel, if it needs the kernel's results only where each arises."""
        if not isinstance(task, Kernel) or math.prod(task.shape) != math.prod(shape):
            return False
        work = effort(formula, *(expr for _, expr in task.stores))
        if work > (_MOST_EPILOGUE if task.reduction and math.prod(shape) > 8 else _MOST_FUSED):
            return False
        results = {stored.buffer: stored for stored, _ in task.stores}
        shared = [load for load in loads(formula) if load.buffer in results]
        if not shared or target.buffer in results or not self.pieced.isdisjoint(results):
            return False
        # Walk the elements in the order in which the kernel lays them down.
        order = sorted(range(len(shape)), key=lambda axis: -shared[0].at.strides[axis])
        try:
            moved: Any = [
                viewed(
                    viewed(x, shape, np.transpose, order),
                    tuple(shape[axis] for axis in order),
                    np.reshape,
                    task.shape,
                )
                for x in (target, formula)
            ]
            target, formula = moved
        except NeedsCopy:
            return False
        if any(results.get(load.buffer, load) != load for load in loads(formula)):
            return False
        task.stores.append((target, formula))
        return True

    def write_state(self, moves: list[tuple[Load, Load, Shape]]) -> None:
        """Have each new state computed straight into the old one's place, or copied at the end."""
        self._sources_read = {task: {x.buffer.source for x in task.reads} for task in self.tasks}
        for old, new, _ in moves:
            self._delay(self.producer[new.buffer], old.buffer)
        direct: dict[Buffer, Buffer] = {}
        copies: list[Task] = []
        for old, new, shape in moves:
            if new.buffer not in direct and old.at == new.at and self._may_overwrite(old, new):
                direct[new.buffer] = old.buffer
            elif self.native:
                copies.append(Kernel(shape, [(old, new)]))
            else:
                copies.append(Call(np.copy, (Shaped(new, shape),), Shaped(old, shape)))
        for temporary, state in direct.items():
            temporary.source = state.source
        self.tasks += copies

    def _last_obstacle(self, state: Buffer) -> int:
        """Return the last task that needs the old state: by reading it, or by possibly failing."""
        for position in reversed(range(len(self.tasks))):
            task = self.tasks[position]
            if can_fail(task) or state.source in self._sources_read[task]:
                return position
        return -1

    def _delay(self, task: Task, state: Buffer) -> None:
        """Move a task behind its obstacles, unless something on the way needs its results."""
        start, end = self.tasks.index(task), self._last_obstacle(state)
        needed = {load.buffer for other in self.tasks[start + 1 : end + 1] for load in other.reads}
        movable = not can_fail(task) and self.pieced.isdisjoint(task.writes)
        if start < end and movable and needed.isdisjoint(task.writes):
            self.tasks.insert(end, self.tasks.pop(start))

    def _may_overwrite(self, old: Load, new: Load) -> bool:
        task = self.producer[new.buffer]
        if can_fail(task) or new.buffer in self.pieced:
            return False
        if self.tasks.index(task) < self._last_obstacle(old.buffer):
            return False
        if not isinstance(task, Kernel):
            return True  # NumPy itself copes with a result that overlaps an operand.
        place = next(target.at for target, _ in task.stores if target.buffer is new.buffer)
        same = [load for load in task.reads if load.buffer.source == old.buffer.source]
        summed = loads(task.reduction.term) if task.reduction else []
        return all(load.at == place and load not in summed for load in same)
