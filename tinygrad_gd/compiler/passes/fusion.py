"""A growing list of tasks, in which a new loop joins an earlier one wherever it can."""

import itertools
import math
from collections import defaultdict

import numpy as np

from ...ops import Shape
from .formulas import Buffer, Expr, Load, effort, loads, memory_order, viewed, whole
from .layout import NeedsCopy
from .plan import Call, Kernel, Shaped, Task, can_fail
from .products import LARGE_PRODUCT

_MOST_EPILOGUE = 24  # The work after a reduction is written out for every element of its tile.
_MOST_FUSED = 400
_MOST_GATHERED = 100
_MOST_LARGE_EPILOGUE = 2  # A large product's tile would also wait for memory, row by row.

Rank = tuple[int, ...]  # Tasks run in the order of their ranks, so a new one moves no other.
_START: Rank = (-1, -1, 0)


def _reads_where_written(reads: list[Load], kernel: Kernel) -> bool:
    """Say whether each read of a kernel's results is at the index where that element arises."""
    results = {target.buffer: target for target, _ in kernel.stores}
    return all(results.get(load.buffer, load) == load for load in reads)


class TaskList:
    def __init__(self, native: bool) -> None:
        self.native = native
        self.ranks: dict[Task, Rank] = {}
        self.producer: dict[Buffer, Task] = {}  # The last task to write each temporary.
        self._serial = itertools.count()
        self.pieced: set[Buffer] = set()  # Those that several tasks write.

    @property
    def tasks(self) -> list[Task]:
        return sorted(self.ranks, key=self.ranks.__getitem__)

    def append(self, task: Task, rank: Rank | None = None) -> None:
        self.ranks[task] = rank or (next(self._serial), 0, 0)
        for buffer in task.writes:
            self._note(buffer, task)

    def _note(self, buffer: Buffer, producer: Task) -> None:
        if buffer in self.producer:
            self.pieced.add(buffer)
        self.producer[buffer] = producer

    def last_producer(self, *exprs: Expr) -> Task | None:
        producers = [self.producer[x.buffer] for x in loads(*exprs) if x.buffer in self.producer]
        return max(producers, key=self.ranks.__getitem__, default=None)

    def store(self, shape: Shape, target: Load, formula: Expr) -> None:
        """Write a formula's elements as soon as its operands are ready."""
        if not self.native:
            assert isinstance(formula, Load) or not loads(formula)
            self.append(Call(np.copy, (Shaped(formula, shape),), Shaped(target, shape)))  # type: ignore[arg-type]
            return
        latest = self.last_producer(target, formula)
        if latest and self._fuse(latest, shape, target, formula):
            self._note(target.buffer, latest)
        else:
            kernel = Kernel(shape, [(target, formula)]).reordered(memory_order(shape, target))
            self.append(kernel, (self.ranks[latest][0] if latest else -1, next(self._serial), 0))

    def fill_before(self, target: Buffer, value: Expr, later: Expr) -> None:
        """Fill a buffer, just ahead of the task with which `later` could be fused."""
        latest = self.last_producer(later)
        *place, turn = self.ranks[latest] if latest else _START
        self.append(Kernel(target.shape, [(whole(target), value)]), (*place, turn - 1))

    def _fuse(self, task: Task, shape: Shape, target: Load, formula: Expr) -> bool:
        """Add a store to a kernel, if it needs the kernel's results only where each arises."""
        if not isinstance(task, Kernel) or math.prod(task.shape) != math.prod(shape):
            return False
        work = effort(formula, *(expr for _, expr in task.stores))
        most = _MOST_EPILOGUE if task.reduction and math.prod(shape) > 8 else _MOST_FUSED
        is_large_sum = (
            task.reduction is not None and math.prod(shape + task.extent) >= LARGE_PRODUCT
        )
        if work > (_MOST_LARGE_EPILOGUE if is_large_sum else most):
            return False
        results = task.writes
        shared = [load for load in loads(formula) if load.buffer in results]
        if not shared or target.buffer in results or not self.pieced.isdisjoint(results):
            return False
        # Walk the elements in the order in which the kernel lays them down.
        order = sorted(range(len(shape)), key=lambda axis: -shared[0].at.strides[axis])

        def moved[E: Expr](expr: E) -> E:
            turned = viewed(expr, shape, np.transpose, order)
            return viewed(turned, tuple(shape[axis] for axis in order), np.reshape, task.shape)

        try:
            target, formula = moved(target), moved(formula)
        except NeedsCopy:
            return False
        if not _reads_where_written(loads(formula), task):
            return False
        long = [axis for axis, n in enumerate(task.shape) if n > 1]
        strides = [x.at.strides[long[-1]] for x in loads(target, formula) if long]
        if is_large_sum and any(abs(stride) > 3 for stride in strides):
            return False  # A kernel of its own transposes in registers.
        task.stores.append((target, formula))
        return True

    def gather_elementwise(self) -> None:
        """Let each elementwise kernel join its first reader, as Adam's averages do the update.

        `store` can join only the latest of a formula's producers.
        """
        first_reader: dict[Buffer, Task] = {}
        for task in reversed(self.tasks):
            readers = [first_reader[x] for x in task.writes if x in first_reader]
            host = min(readers, key=self.ranks.__getitem__, default=task)
            if host is task or not self._prepend(task, host):
                host = task
            for load in task.reads:
                earlier = first_reader.get(load.buffer, host)
                if load.buffer not in host.writes:
                    first_reader[load.buffer] = min(earlier, host, key=self.ranks.__getitem__)

    def _prepend(self, task: Task, host: Task) -> bool:
        if not (isinstance(task, Kernel) and isinstance(host, Kernel)) or task.shape != host.shape:
            return False
        if task.reduction or host.reduction or self.pieced & {*task.writes, *host.writes}:
            return False
        if not _reads_where_written(host.reads, task):
            return False
        if effort(*task.hot, *host.hot) > _MOST_GATHERED:
            return False
        host.stores[:0] = task.stores
        self.producer |= dict.fromkeys(task.writes, host)
        del self.ranks[task]
        return True

    def write_state(self, moves: list[tuple[Load, Load, Shape]]) -> None:
        """Have each new state computed straight into the old one's place, or copied at the end."""
        tasks = self.tasks
        self._last_failure = max((self.ranks[x] for x in tasks if can_fail(x)), default=_START)
        self._readers: dict[object, set[Task]] = defaultdict(set)  # By source, or else by buffer.
        for task in tasks:
            for load in task.reads:
                self._readers[load.buffer.source or load.buffer].add(task)
        for turn, (old, new, _) in enumerate(moves):
            self._delay(self.producer[new.buffer], old.buffer, turn)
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
        for copy in copies:
            self.append(copy)

    def _last_obstacle(self, state: Buffer) -> Rank:
        """Return the last task that needs the old state: by reading it, or by possibly failing."""
        return max([self._last_failure, *(self.ranks[x] for x in self._readers[state.source])])

    def _delay(self, task: Task, state: Buffer, turn: int) -> None:
        """Move a task behind its obstacles, unless something on the way needs its results."""
        start, end = self.ranks[task], self._last_obstacle(state)
        readers = (self.ranks[x] for buffer in task.writes for x in self._readers[buffer])
        movable = not can_fail(task) and self.pieced.isdisjoint(task.writes)
        if start < end and movable and not any(start < reader <= end for reader in readers):
            self.ranks[task] = (*end, -turn)

    def _may_overwrite(self, old: Load, new: Load) -> bool:
        task = self.producer[new.buffer]
        if can_fail(task) or new.buffer in self.pieced:
            return False
        if self.ranks[task] < self._last_obstacle(old.buffer):
            return False
        if not isinstance(task, Kernel):
            return True  # NumPy itself copes with a result that overlaps an operand.
        place = next(target.at for target, _ in task.stores if target.buffer is new.buffer)
        same = [load for load in task.reads if load.buffer.source == old.buffer.source]
        summed = loads(task.reduction.term) if task.reduction else []
        return all(load.at == place and load not in summed for load in same)
