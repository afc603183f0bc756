"""Running a plan with NumPy, in buffers that are allocated once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .. import ops
from ..ops import Array, Primitive
from .formulas import Literal
from .plan import ALIGNMENT, Call, Check, Operand, Plan
from .program import REDUCTIONS, Source
from .state import Setting

NO_ROWS, _NO_LOSSES = np.empty((1, 0), np.int64), np.empty(1)


class Replay:
    """A plan, bound to the arrays of one state."""

    backend = "numpy"
    gathers_itself = False

    def __init__(
        self, plan: Plan, state: list[Array], constants: list[Array], tables: list[Array]
    ) -> None:
        self.plan, self.tables = plan, tables
        self.failure: Exception | None = None
        self.arena = _aligned(plan.arena_bytes)
        given = {"state": state, "constant": constants} | (
            {"rows": tables} if self.gathers_itself else {}
        )
        self.arrays: dict[Source, Array] = {
            x.source: given[x.source.kind][x.source.number]
            if x.source.kind in given
            else _aligned(x.nbytes).view(x.dtype).reshape(x.shape)
            for x in plan.last_use
            if x.source
        }
        self._settings, self._arguments = self._of_kind("setting"), self._of_kind("argument")
        self.calls = {task: self._bind(task) for task in plan.calls}
        self._draws = [self.calls[task] for task in plan.calls if task.op is ops.draw]
        self._generators = {task.args[0] for task in plan.calls if task.op is ops.draw}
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

    def _view(self, operand: Operand) -> Array:
        expr, shape = operand
        if isinstance(expr, Literal):
            return np.broadcast_to(np.frombuffer(expr.bits, expr.dtype)[0], shape)
        buffer, (offset, strides), size = expr.buffer, expr.at, expr.dtype.itemsize
        if buffer.source is None:
            base = self.arena[buffer.arena_offset :][: buffer.nbytes].view(expr.dtype)
        else:
            base = self.arrays[buffer.source]
        first = as_strided(base, (2,), (offset * size,))[1:]
        return as_strided(first, shape, [stride * size for stride in strides])

    def _bind(self, task: Call | Check) -> Callable[[], object]:
        if isinstance(task, Check):
            holds = self._view(Operand(task.holds, ()))
            return partial(ops.require.forward, holds, partial(RuntimeError, "a check failed"))
        op, out = task.op, self._view(task.out)
        args = [self._view(arg) if isinstance(arg, Operand) else arg for arg in task.args]
        if op in (np.copy, np.astype):
            return partial(np.copyto, out, args[0], "unsafe")
        if isinstance(op, np.ufunc) or op in REDUCTIONS:
            return partial(op, *args, out=out)
        return partial(_call_into, out, op.forward if isinstance(op, Primitive) else op, args)

    def load_settings(self, settings: list[Setting]) -> None:
        for source, array in self._settings:
            holder, key, _ = settings[source.number]
            array[()] = holder[key] if source.item < 0 else holder[key][source.item]

    def run_once(self, arguments: list[Array]) -> int:
        """Run one step on a batch that is handed over, not gathered from tables."""
        for source, own in self._arguments:
            own[...] = arguments[source.number]
        return self.run(NO_ROWS, _NO_LOSSES)

    def run(self, order: Array, results: Array) -> int:
        """Run one step for each row of `order`, whose entries must be valid rows of the tables.

        Return how many steps were completed. One that fails leaves no trace, random draws included.
        """
        if not self._draws:
            return self._run(order, results)
        saved = [(g, g.twister.state, g.spare_normal) for g in self._generators]
        done = self._run(order, results)
        if done < len(order):
            for generator, twister, spare in saved:
                generator.twister.state, generator.spare_normal = twister, spare
            for draw in self._draws * done:
                draw()
        return done

    @np.errstate(all="ignore")
    def _run(self, order: Array, results: Array) -> int:
        for step, rows in enumerate(order):
            for table, batch in self._rows:
                if table.flags.c_contiguous:
                    table.take(rows, 0, batch, "clip")  # The default mode copies twice.
                else:
                    batch[...] = table[rows]
            try:
                for task in self._tasks:
                    task()
            except Exception as error:
                self.failure = error
                return step
            results[step] = self.results[0].flat[0] if self.results else 0
        return len(order)


def _aligned(size: int) -> Array:
    padded = np.empty(size + ALIGNMENT, np.uint8)
    return padded[-padded.ctypes.data % ALIGNMENT :][:size]


def _call_into(out: Array, function: Callable[..., Array], args: list[Any]) -> None:
    result = function(*args)
    if result.shape != out.shape:
        raise RuntimeError(f"{function.__name__} gives a shape that depends on the values")
    out[...] = result
