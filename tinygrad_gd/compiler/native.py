"""Compiling a plan to machine code with LLVM, and running it."""

import ctypes
import functools
import os
import time
from typing import Any

import numpy as np

from ..engine.modes import QUIET
from ..machine import INTEGER, POINTER, Target, address, compile_text, host
from ..ops import Array
from .codegen import generates as generates
from .codegen import write_module
from .plan import Plan, kernels_of
from .replay import NO_ROWS, Replay
from .threads import Pacer, Team, new_slots, protocol
from .threads import thread_count as thread_count

_CALLBACK = ctypes.CFUNCTYPE(INTEGER, INTEGER)


@functools.lru_cache(maxsize=32)
def compile_plan(plan: Plan, target: Target) -> Any:
    signature = INTEGER, POINTER, POINTER, INTEGER, POINTER, _CALLBACK, POINTER
    return compile_text(write_module(plan, target), target, *signature)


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
        self._errors: list[BaseException] = []
        calls, errors = list(self.calls.values()), self._errors

        def callback(number: int) -> bool:
            try:
                calls[number]()
            except BaseException as error:  # It cannot pass through machine code.
                errors.append(error)
            return not errors

        self._callback = _CALLBACK(callback)

    def _call(self, order: Any, count: int, losses: Any) -> int:
        if self._threads == 1 and not self.calls:
            return int(self._function(self._pointers, order, count, losses, self._callback, None))
        args: Any = self._function, self._pointers, order, count, losses, self._callback
        function: Any = QUIET.copy().run
        if self._threads == 1:
            done = function(*args, None)
        else:
            team, started = _team(self._threads, os.getpid()), time.perf_counter()
            if self._pacer.together and team.lock.acquire(False):
                try:
                    team.wake()
                    done = function(*args, team.slots)
                finally:
                    team.lock.release()
            else:
                done = function(*args, self._unwatched[1])
            self._pacer.note(done, started)
        if self._errors:
            error = self._errors.pop()
            if not isinstance(error, Exception):
                raise error
            self.failure = error
        return int(done)

    def _run(self, order: Array, results: Array) -> int:
        done = 0
        while done < len(order):
            count = min(
                len(order) - done, self._pacer.most_steps() if self._threads > 1 else len(order)
            )
            ran = self._call(address(order[done:]), count, address(results[done:]))
            done += ran
            if ran < count:
                break
        return done

    def run_once(self, arguments: list[Array]) -> int:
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
            return self.run(NO_ROWS, np.empty(1))
        return self._call(None, 1, self._unread)
