"""Compiling a plan to machine code with LLVM, and running it."""

import ctypes
import functools
import time
from typing import Any

import numpy as np

from ...common.cores import get_num_threads
from ...common.machine import INTEGER, POINTER, Symbol, Target, address, compile_symbols, host
from ...ops import Array
from ..passes.plan import Plan
from ..passes.schedule import CodeGenerator
from .codegen import generates, is_one_piece, write_module
from .entry import Request, entry
from .replay import NO_ROWS, Replay, StepFailed, Workspace
from .tables import Tables
from .threads import Pacer, task_runner, team


def code_generator() -> CodeGenerator:
    return CodeGenerator(generates, host())


@functools.lru_cache(maxsize=32)
def _compiled(plan: Plan, target: Target) -> tuple[Symbol, Tables | None]:
    # Only inlining needs LLVM's optimiser, which would take as long as all the rest.
    driver = _driver(write_module(plan, target), target, optimise=is_one_piece(plan))
    if is_one_piece(plan):
        return driver, None
    tables = Tables(plan)
    tables.link(target)
    return driver, tables


@functools.lru_cache(maxsize=32)
def _driver(text: str, target: Target, optimise: bool) -> Symbol:
    return compile_symbols(text, target, ["run"], optimise)[0]


class MachineCode:
    """A compiled plan. Its owner fills in `calls`, and the `pointers` that stay the same."""

    def __init__(self, plan: Plan, bindings: list[tuple[int, int]]) -> None:
        """Each binding has the number of a pointer, and a place in the list that `run` is given."""
        self._driver, self._tables = _compiled(plan, host())
        self._enter, self._is_parallel = entry(), plan.is_parallel
        self.pointers = (POINTER * (1 + len(plan.sources)))()
        self.calls = (POINTER * len(plan.calls))()
        self.completed = (INTEGER * 1)()
        self._bindings, self._unread_loss = np.array(bindings, np.int64), np.empty(1)
        self.one_step = self.request(NO_ROWS, self._unread_loss)
        self.one_step.bindings, self.one_step.bound = address(self._bindings), len(bindings)

    def request(self, order: Array, losses: Array) -> Request:
        """Ask for a step on each row of `order`. The caller keeps both arrays alive."""
        return Request(
            driver=self._driver.address,
            pointers=ctypes.addressof(self.pointers),
            count=len(order),
            completed=ctypes.addressof(self.completed),
            order=address(order),
            losses=address(losses),
            calls=ctypes.addressof(self.calls),
            runner=self._tables and task_runner().symbol.address,
            tasks=self._tables and address(self._tables.tasks),
        )

    def run(self, request: Request, arrays: list[Any], with_helpers: bool) -> bool:
        """Say whether every step was done."""
        threads = get_num_threads() if with_helpers and self._is_parallel else 1
        slots = team().slots_for(threads) if threads > 1 else 0
        return self._enter(ctypes.addressof(request), arrays, slots, threads)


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
        # Arguments are read where they lie, unless a call to NumPy is bound to our buffers.
        self._bound = {load.buffer.source for call in plan.calls for load in call.reads}
        places = {"result": 0, "argument": len(plan.results)}
        bindings = [
            (pointer, places[source.kind] + source.number)
            for source, pointer in plan.pointer_numbers.items()
            if source.kind in places
        ]
        self._code, self._pacer = MachineCode(plan, bindings), Pacer()
        super().__init__(plan, state, constants, tables, workspace)
        self.completed = self._code.completed

    def _prepare(self) -> None:
        numbers = self.plan.pointer_numbers
        self._code.pointers[0] = address(self.arena)
        for source, array in self.arrays.items():
            self._code.pointers[numbers[source]] = address(array)
        self._code.calls[:] = [id(call) for call in self.calls.values()]
        self._copies = [(x.number, own, x in self._bound) for x, own in self._arguments]

    def _call(self, request: Request, arrays: list[Array]) -> None:
        if self.plan.is_parallel and get_num_threads() > 1:
            started = time.perf_counter()
            finished = self._code.run(request, arrays, self._pacer.together)
            self._pacer.note(self.completed[0], started)
        else:
            finished = self._code.run(request, arrays, False)
        if not finished:
            raise StepFailed("a check")

    def _run(self, order: Array, results: Array) -> None:
        done, order = 0, np.ascontiguousarray(order)
        is_paced = self.plan.is_parallel and get_num_threads() > 1
        while done < len(order):
            part = order[done : done + self._pacer.most_steps() if is_paced else None]
            self.completed[0] = 0
            try:
                self._call(self._code.request(part, results[done:]), [])
            finally:
                self.completed[0] = done = done + self.completed[0]

    def run_once(self, arguments: list[Array], results: list[Array]) -> None:
        arrays = results + arguments
        for number, own, is_bound in self._copies:
            if is_bound or not arguments[number].flags.carray:
                own[...] = arguments[number]
                arrays[len(results) + number] = own
        if self.calls:
            self._guarded(self._call, self._code.one_step, arrays)
        else:
            self._call(self._code.one_step, arrays)
