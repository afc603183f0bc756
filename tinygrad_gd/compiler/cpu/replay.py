"""Running a plan with NumPy, in buffers that are allocated once.

A signal handler can raise wherever Python code runs. So the tasks that write the state, which come
last, are all calls into C, and are run by a loop in C: a step is done wholly or not at all.
"""

import ctypes
import itertools
import operator
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ... import ops
from ...core.modes import QUIET
from ...functions.generator import remember_streams
from ...ops import Array, Primitive
from ..passes.formulas import Literal
from ..passes.plan import ALIGNMENT, Call, Check, Plan, Shaped
from ..tracing.program import Source

NO_ROWS, _NO_LOSSES = np.empty((1, 0), np.int64), np.empty(1)
_call: Callable[[Callable[[], object]], object] = operator.call


class StepFailed(Exception):
    """A replay met values that it cannot handle, and has left the step undone."""


class Workspace:
    """Memory for temporaries, shared by replays that never run at once, as for one step's shapes.

    A replay's results lie in it, so they stand only until another one runs or is bound.
    """

    def __init__(self) -> None:
        self._memory = aligned(0)
        self._replays = weakref.WeakSet["Replay"]()

    def admit(self, replay: Replay) -> None:
        if replay.plan.arena_bytes > self._memory.nbytes:
            self._memory = aligned(max(replay.plan.arena_bytes, 2 * self._memory.nbytes))
            for other in self._replays:
                try:
                    other.move_to(self._memory)
                except BaseException:  # A signal handler must not leave it half in each place.
                    other.move_to(self._memory)
                    raise
        replay.move_to(self._memory)
        self._replays.add(replay)


class Replay:
    """A plan, bound to the arrays of one state."""

    backend = "numpy"
    gathers_itself = False

    def __init__(
        self,
        plan: Plan,
        state: list[Array],
        constants: list[Array],
        tables: list[Array],
        workspace: Workspace,
    ) -> None:
        self.plan, self.tables = plan, tables
        self.completed = (ctypes.c_int64 * 1)()  # Steps of the latest run, however that ended.
        given = {"state": state, "constant": constants} | (
            {"rows": tables} if self.gathers_itself else {}
        )
        self.arrays: dict[Source, Array] = {
            x.source: given[x.source.kind][x.source.number]
            if x.source.kind in given
            else aligned(x.nbytes).view(x.dtype).reshape(x.shape)
            for x in plan.last_use
            if x.source and x.source.kind != "result"
        }
        self._settings, self._arguments = self._of_kind("setting"), self._of_kind("argument")
        self._generators = {task.args[0] for task in plan.calls if task.op is ops.draw}
        workspace.admit(self)

    def move_to(self, arena: Array) -> None:
        self.arena, plan = arena, self.plan
        self.calls = {task: self._bind(task) for task in plan.calls}
        self._draws = [self.calls[task] for task in plan.calls if task.op is ops.draw]
        self.results = [self._view(result) for result in plan.results]
        self._prepare()

    def _of_kind(self, kind: str) -> list[tuple[Source, Array]]:
        return [(source, x) for source, x in self.arrays.items() if source.kind == kind]

    def _prepare(self) -> None:
        self._tasks = [self.calls.get(task) or self._bind(task) for task in self.plan.tasks]  # type: ignore[arg-type]
        self._rows = [
            (self.tables[source.number], batch) for source, batch in self._of_kind("rows")
        ]

    @property
    def is_random(self) -> bool:
        return bool(self._draws)

    def _view(self, operand: Shaped) -> Array:
        expr, shape = operand
        if isinstance(expr, Literal):
            return np.broadcast_to(np.frombuffer(expr.bits, expr.dtype)[0], shape)
        buffer, (offset, strides), size = expr.buffer, expr.at, expr.dtype.itemsize
        if buffer.source and buffer.source.kind == "result":  # Each run gets new memory for it.
            return np.broadcast_to(np.zeros((), expr.dtype), shape)
        if buffer.source is None:
            base = self.arena[buffer.arena_offset :][: buffer.nbytes].view(expr.dtype)
        else:
            base = self.arrays[buffer.source]
        first = as_strided(base, (2,), (offset * size,))[1:]
        return as_strided(first, shape, [stride * size for stride in strides])

    def _bind(self, task: Call | Check) -> Callable[[], object]:
        if isinstance(task, Check):
            holds = self._view(Shaped(task.holds, ()))
            return partial(ops.require.forward, holds, StepFailed, "a check")
        op, out = task.op, self._view(task.out)
        args = [self._view(arg) if isinstance(arg, Shaped) else arg for arg in task.args]
        if op in (np.copy, np.astype):
            return partial(operator.setitem, out, ..., args[0])
        if task.runs_in_c:
            return partial(op, *args, out=out)
        if op == np.add.reduce:
            return partial(_call_into, out, ops.sum.compute, [*args, False])
        if isinstance(op, Primitive) and op.has_effect:
            return lambda: np.copyto(out, op.compute(*args))
        return partial(_call_into, out, op.compute if isinstance(op, Primitive) else op, args)

    def load_settings(self, values: list[Any]) -> None:
        for source, array in self._settings:
            value = values[source.number]
            array[()] = value if source.item < 0 else value[source.item]

    def next_results(self) -> list[Array]:
        """Return where `run_once` may leave its results. Those that own their memory are new."""
        results = self.results.copy()
        for number in self.plan.handed_over:
            results[number] = np.empty(results[number].shape, results[number].dtype)
        return results

    def run_once(self, arguments: list[Array], results: list[Array]) -> None:
        """Run one step on a batch that is handed over, not gathered from tables."""
        for source, own in self._arguments:
            own[...] = arguments[source.number]
        self.run(NO_ROWS, _NO_LOSSES)

    def run(self, order: Array, results: Array) -> None:
        """Run one step for each row of `order`, whose entries must be valid rows of the tables."""
        self._guarded(self._run, order, results)

    def _guarded(self, steps: Callable[..., None], *args: Any) -> None:
        """Run steps so that one that raises leaves no trace, random draws included."""
        self.completed[0] = 0
        rewind = remember_streams(self._generators)
        try:
            QUIET.copy().run(steps, *args)
        except BaseException:
            rewind()
            for draw in self._draws * self.completed[0]:
                draw()
            raise

    def _run(self, order: Array, results: Array) -> None:
        for step, rows in enumerate(order):
            for table, batch in self._rows:
                if table.flags.c_contiguous:
                    table.take(rows, 0, batch, "clip")  # The default mode copies twice.
                else:
                    batch[...] = table[rows]
            count: Callable[[], object] = partial(operator.setitem, self.completed, 0, step + 1)
            tasks = itertools.chain(self._tasks, [count])
            deque(map(_call, tasks), 0)
            results[step] = self.results[0].flat[0] if self.results else 0


def to_keep(result: Array) -> Array:
    """Return one of `next_results` in memory that no later run will overwrite."""
    return result if result.base is None else result.copy()


def aligned(size: int) -> Array:
    padded = np.empty(size + ALIGNMENT, np.uint8)
    return padded[-padded.ctypes.data % ALIGNMENT :][:size]


def _call_into(out: Array, function: Callable[..., Array], args: list[Any]) -> None:
    try:
        result = function(*args)
    except Exception as error:
        # A pure function fails again if the error is its own, and not a signal handler's.
        try:
            function(*args)
        except Exception as again:
            if type(again) is type(error):
                raise StepFailed(error) from None
        raise
    if np.shape(result) != out.shape:
        raise StepFailed("a primitive gives a shape that depends on the values")
    out[...] = result
