"""Compiling a plan to machine code with LLVM, and running it."""

import ctypes
import functools
import os
import time
from typing import Any

import numpy as np

from ...common.machine import INTEGER, POINTER, Target, address, compile_text, host
from ...core.modes import QUIET
from ...ops import Array
from ..passes.plan import Plan, kernels_of
from .codegen import generates as generates
from .codegen import write_module
from .replay import NO_ROWS, Replay, StepFailed
from .threads import Pacer, Team, new_slots, protocol
from .threads import thread_count as thread_count


@functools.lru_cache(maxsize=32)
def compile_plan(plan: Plan, target: Target) -> Any:
    signature = None, POINTER, POINTER, INTEGER, *[POINTER] * 4
    return compile_text(write_module(plan, target), target, *signature, calls_python=True)


@functools.cache
def _team(threads: int, process: int) -> Team:
    """Start the helper threads. A forked process has lost its parent's, and gets its own."""
    watch = compile_text(protocol(host(), helper=True), host(), None, POINTER, optimise=False)
    return Team(watch, threads - 1)


class NativeReplay(Replay):
    """Machine code runs the loop over batches, and calls back for the tasks left to NumPy."""

    backend = "native"
    gathers_itself = True

    def _prepare(self) -> None:
        self._function = compile_plan(self.plan, host())
        arrays = [self.arena, *(self.arrays[source] for source in self.plan.sources)]
        self._pointers = (POINTER * len(arrays))(*(array.ctypes.data for array in arrays))
        self._threads = max(map(len, map(kernels_of, self.plan.tasks)), default=1)
        self._unwatched, self._pacer = new_slots(), Pacer()
        self._unread = (ctypes.c_double * 1)()  # Takes a single step's loss.
        bound = {load.buffer.source for call in self.plan.calls for load in call.reads}
        self._slots = [
            (x.number, own, own.nbytes > 4096 and x not in bound and self.plan.sources.index(x) + 1)
            for x, own in self._arguments
        ]
        self._calls = (POINTER * len(self.calls))(*map(id, self.calls.values()))

    def _call(self, order: Any, count: int, losses: Any) -> None:
        args = self._pointers, order, count, losses, self._calls
        if self._threads == 1:
            self._function(*args, None, self.completed)
        else:
            team, started = _team(self._threads, os.getpid()), time.perf_counter()
            if self._pacer.together and not team.lock.locked():
                with team.lock:
                    team.wake()
                    self._function(*args, team.slots, self.completed)
            else:
                self._function(*args, self._unwatched[1], self.completed)
            self._pacer.note(self.completed[0], started)
        if self.completed[0] < count:
            raise StepFailed("a check")

    def _run(self, order: Array, results: Array) -> None:
        done = 0
        while done < len(order):
            most = self._pacer.most_steps() if self._threads > 1 else len(order)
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
