"""Compiling a plan to machine code with LLVM, and running it."""

import ctypes
import functools
import os
import time
from typing import Any

import numpy as np

from ...common.cores import get_num_threads
from ...common.machine import INTEGER, POINTER, Target, address, compile_text, host
from ...core.modes import QUIET
from ...ops import Array
from ..passes.plan import Plan
from .codegen import generates as generates
from .codegen import is_one_piece, write_module
from .replay import NO_ROWS, Replay, StepFailed, Workspace
from .threads import Pacer, Team, task_runner


@functools.lru_cache(maxsize=32)
def compile_plan(plan: Plan, target: Target) -> Any:
    signature = None, POINTER, POINTER, INTEGER, *[POINTER] * 4, INTEGER, POINTER
    # Only inlining needs LLVM's optimiser, which would take as long as all the rest.
    text, optimise = write_module(plan, target), is_one_piece(plan)
    return compile_text(text, target, *signature, optimise=optimise, calls_python=True)


@functools.cache
def _team(process: int) -> Team:
    """A forked process has lost its parent's helper threads, and gets its own."""
    return Team()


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
        super().__init__(plan, state, constants, tables, workspace)
        self._load()

    def _load(self) -> None:
        self._function = compile_plan(self.plan, host())
        self._runner = None if is_one_piece(self.plan) else task_runner()
        self._pacer = Pacer()

    def _prepare(self) -> None:
        arrays = [self.arena, *(self.arrays[source] for source in self.plan.sources)]
        self._pointers = (POINTER * len(arrays))(*(array.ctypes.data for array in arrays))
        self._unread = (ctypes.c_double * 1)()  # Takes a single step's loss.
        bound = {load.buffer.source for call in self.plan.calls for load in call.reads}
        numbers = {source: number for number, source in enumerate(self.plan.sources, 1)}
        self._slots = [
            (x.number, own, own.nbytes > 4096 and x not in bound and numbers[x])
            for x, own in self._arguments
        ]
        self._calls = (POINTER * len(self.calls))(*map(id, self.calls.values()))

    def _call(self, order: Any, count: int, losses: Any) -> None:
        args = self._pointers, order, count, losses, self._calls, self._runner
        if not self.plan.is_parallel or (threads := get_num_threads()) == 1:
            self._function(*args, None, 1, self.completed)
        else:
            team, started = _team(os.getpid()), time.perf_counter()
            if self._pacer.together and not team.lock.locked():
                with team.lock:
                    self._function(*args, team.slots_for(threads), threads, self.completed)
            else:
                self._function(*args, None, 1, self.completed)
            self._pacer.note(self.completed[0], started)
        if self.completed[0] < count:
            raise StepFailed("a check")

    def _run(self, order: Array, results: Array) -> None:
        done, shared = 0, self.plan.is_parallel and get_num_threads() > 1
        while done < len(order):
            most = self._pacer.most_steps() if shared else len(order)
            count, self.completed[0] = min(len(order) - done, most), 0
            try:
                self._call(address(order[done:]), count, address(results[done:]))
            finally:
                self.completed[0] = done = done + self.completed[0]

    def run_once(self, arguments: list[Array]) -> None:
        """Read a large argument where it lies, unless a call to NumPy is bound to our buffer."""
        for number, own, slot in self._slots:
            given = arguments[number]
            if slot and given.flags.carray:
                self._pointers[slot] = ctypes.addressof(ctypes.c_char.from_buffer(given))
            else:
                own[...] = given
                if slot:
                    self._pointers[slot] = own.ctypes.data
        if self._draws:
            self.run(NO_ROWS, np.empty(1))
        elif self.calls:
            QUIET.copy().run(self._call, None, 1, self._unread)
        else:
            self._call(None, 1, self._unread)
