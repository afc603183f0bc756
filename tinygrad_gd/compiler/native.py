"""Compiling a plan to machine code with LLVM, and running it."""

import ctypes
import functools
import os
import time
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from ..engine.modes import QUIET
from ..ops import Array
from .codegen import generates as generates
from .codegen import write_module
from .plan import Plan, kernels_of
from .replay import NO_ROWS, Replay
from .shuffle import SHUFFLE
from .threads import Pacer, Team, new_slots, protocol
from .threads import thread_count as thread_count
from .tiling import Target

_POINTER, _INTEGER = ctypes.c_void_p, ctypes.c_int64
_CALLBACK = ctypes.CFUNCTYPE(_INTEGER, _INTEGER)


@functools.cache
def host() -> Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    width = 64 if features.get("avx512f") else 32 if features.get("avx2") else 16
    registers = 32 if features.get("avx512f") or features.get("neon") else 16
    return Target(llvm.get_host_cpu_name(), features.flatten(), width, registers)


def _compile(text: str, target: Target, *signature: Any, optimise: bool = True) -> Any:
    """Return the function `run` of an LLVM module. Its code lives as long as it does."""
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        target.name, target.features, opt=2 if optimise else 1, jit=True
    )
    context = llvm.create_context()
    module = llvm.parse_assembly(text, context)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    if optimise:  # The loops are vectorised and unrolled already.
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
        builder = llvm.create_pass_builder(machine, options)
        builder.getModulePassManager().run(module, builder)
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    function: Any = ctypes.CFUNCTYPE(*signature)(engine.get_function_address("run"))
    function.engine = engine
    return function


@functools.lru_cache(maxsize=32)
def compile_plan(plan: Plan, target: Target) -> Any:
    signature = _INTEGER, _POINTER, _POINTER, _INTEGER, _POINTER, _CALLBACK, _POINTER
    return _compile(write_module(plan, target), target, *signature)


@functools.cache
def _compile_shuffle() -> Any:
    return _compile(SHUFFLE, host(), None, _POINTER, _POINTER, _INTEGER, _INTEGER, optimise=False)


@functools.cache
def _team(threads: int, process: int) -> Team:
    """Start the helper threads. A forked process has lost its parent's, and gets its own."""
    watch = _compile(protocol(host(), helper=True), host(), None, _POINTER, optimise=False)
    return Team(watch, threads - 1)


def shuffle_rows(words: Array) -> Array:
    """Return `fisher_yates` of each row of a contiguous uint32 matrix."""
    epochs, swaps = words.shape
    orders = np.empty((epochs, swaps + 1), np.int64)
    orders[:] = np.arange(swaps + 1)
    if words.size:
        _compile_shuffle()(words.ctypes.data, orders.ctypes.data, epochs, swaps + 1)
    return orders


def _address(array: Array) -> Any:
    """Return a pointer to a contiguous array, five times as fast as `array.ctypes.data`."""
    return ctypes.byref(ctypes.c_char.from_buffer(array)) if array.size else None


class NativeReplay(Replay):
    """Machine code runs the loop over batches, and calls back for the tasks left to NumPy."""

    backend = "native"
    gathers_itself = True

    def _prepare(self) -> None:
        self._function = compile_plan(self.plan, host())
        arrays = [self.arena, *(self.arrays[source] for source in self.plan.sources)]
        self._pointers = (_POINTER * len(arrays))(*(array.ctypes.data for array in arrays))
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
            ran = self._call(_address(order[done:]), count, _address(results[done:]))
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
