"""Compiling a plan to machine code with LLVM, and running it."""

import ctypes
import functools
import time
from typing import Any

import numpy as np

from ...common.cores import get_num_threads
from ...common.machine import INTEGER, POINTER, Target, address, compile_text, host
from ...core.modes import QUIET
from ...ops import Array
from ..passes.plan import Plan
from ..passes.schedule import CodeGenerator
from .codegen import Request, generates, is_one_piece, write_module
from .replay import NO_ROWS, Replay, StepFailed, Workspace
from .tables import Tables
from .threads import Pacer, task_runner, team

_LEAST_UNCOPIED = 4096  # In bytes. A smaller argument is copied sooner than it is looked at.


def code_generator() -> CodeGenerator:
    return CodeGenerator(generates, host())


@functools.lru_cache(maxsize=32)
def _compiled(plan: Plan, target: Target) -> tuple[Any, Tables | None]:
    # Only inlining needs LLVM's optimiser, which would take as long as all the rest.
    function = _driver(write_module(plan, target), target, optimise=is_one_piece(plan))
    if is_one_piece(plan):
        return function, None
    tables = Tables(plan)
    tables.link(target)
    return function, tables


@functools.lru_cache(maxsize=32)
def _driver(text: str, target: Target, optimise: bool) -> Any:
    signature = None, POINTER, POINTER, INTEGER
    return compile_text(text, target, *signature, optimise=optimise, calls_python=True)


class MachineCode:
    """A compiled plan. Its owner fills in `pointers` and `calls`."""

    def __init__(self, plan: Plan) -> None:
        self._function, self._tables = _compiled(plan, host())
        self._is_parallel = plan.is_parallel
        self._runner = self._tables and ctypes.cast(task_runner(), POINTER)
        self.pointers = (POINTER * (1 + len(plan.sources)))()
        self.calls = (POINTER * len(plan.calls))()
        self.completed = (INTEGER * 1)()
        self._unread_loss = np.empty(1)
        self.one_step = self.request(NO_ROWS, self._unread_loss)

    def request(self, order: Array, losses: Array) -> Request:
        """Ask for a step on each row of `order`. The caller keeps both arrays alive."""
        return Request(
            pointers=ctypes.addressof(self.pointers),
            order=address(order),
            count=len(order),
            losses=address(losses),
            calls=ctypes.addressof(self.calls),
            runner=self._runner,
            tasks=self._tables and address(self._tables.tasks),
            completed=ctypes.addressof(self.completed),
        )

    def run(self, request: Request, with_helpers: bool) -> None:
        threads = get_num_threads() if with_helpers and self._is_parallel else 1
        if threads == 1 or (helpers := team()).lock.locked():
            self._function(ctypes.addressof(request), None, 1)
        else:
            with helpers.lock:
                self._function(ctypes.addressof(request), helpers.slots_for(threads), threads)


class NativeReplay(Replay):
    """Machine code runs the loop over batches, and calls back for the tasks left to NumPy."""

    backend = "native"
    gathers_itself = True

    def __init__(
        self,
        plan: Plan,
        state: list[Array],
        constants: list[Array],
        tables: list[Array],
        workspace: Workspace,
    ) -> None:
        self._code, self._pacer = MachineCode(plan), Pacer()
        super().__init__(plan, state, constants, tables, workspace)
        self.completed = self._code.completed

    def _prepare(self) -> None:
        numbers = self.plan.pointer_numbers
        self._code.pointers[0] = address(self.arena)
        for source, array in self.arrays.items():
            self._code.pointers[numbers[source]] = address(array)
        self._code.calls[:] = [id(call) for call in self.calls.values()]
        bound = {load.buffer.source for call in self.plan.calls for load in call.reads}
        self._result_slots = [(x.number, slot) for x, slot in numbers.items() if x.kind == "result"]
        self._slots = [
            (x.number, own, own.nbytes > _LEAST_UNCOPIED and x not in bound and numbers[x])
            for x, own in self._arguments
        ]

    def _call(self, request: Request, count: int) -> None:
        if self.plan.is_parallel and get_num_threads() > 1:
            started = time.perf_counter()
            self._code.run(request, self._pacer.together)
            self._pacer.note(self.completed[0], started)
        else:
            self._code.run(request, False)
        if self.completed[0] < count:
            raise StepFailed("a check")

    def _run(self, order: Array, results: Array) -> None:
        done, order = 0, np.ascontiguousarray(order)
        is_paced = self.plan.is_parallel and get_num_threads() > 1
        while done < len(order):
            part = order[done : done + self._pacer.most_steps() if is_paced else None]
            self.completed[0] = 0
            try:
                self._call(self._code.request(part, results[done:]), len(part))
            finally:
                self.completed[0] = done = done + self.completed[0]

    def run_once(self, arguments: list[Array], results: list[Array]) -> None:
        """Read a large argument where it lies, unless a call to NumPy is bound to our buffer."""
        for number, own, slot in self._slots:
            given = arguments[number]
            if not (slot and given.flags.carray):
                own[...], given = given, own
            if slot:
                self._code.pointers[slot] = address(given)
        for number, slot in self._result_slots:
            self._code.pointers[slot] = address(results[number])
        if self._draws:
            self.run(NO_ROWS, np.empty(1))
        elif self.calls:
            QUIET.copy().run(self._call, self._code.one_step, 1)
        else:
            self._call(self._code.one_step, 1)
