"""Deciding, for each batch, whether to replay a program, to trace one, or to run plain Python."""

import functools
import itertools
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from ..engine.modes import mode
from ..ops import Array
from ..tensors import Tensor
from .plan import Plan
from .program import Program
from .replay import Replay
from .schedule import schedule
from .state import PACKAGE_FOLDER, State
from .trace import Trace

_MOST_TRACES = 16
_MOST_PLANS = 32
_plans: dict[tuple[str, int], tuple[Plan, Program]] = {}
_plans_lock = threading.Lock()


class EagerFallbackWarning(UserWarning):
    """A step runs as plain Python: with the right results, but more slowly."""


@functools.cache
def native_backend() -> ModuleType | None:
    try:
        from . import native
    except ModuleNotFoundError as error:
        if not (error.name or "").startswith("llvmlite"):
            raise
        return None
    return native


def _plan(program: Program, native: ModuleType | None) -> Plan:
    """Return a program's plan, from the cache if possible. Its machine code is cached in turn."""
    threads = native.thread_count() if native else 0
    key, generates = (str(program), threads), native.generates if native else None
    with _plans_lock:
        # The program is kept because its listing names some objects by address.
        found = _plans.pop(key, None) or (schedule(program, generates, max(threads, 1)), program)
        _plans[key] = found
        if len(_plans) > _MOST_PLANS:
            del _plans[next(iter(_plans))]
    return found[0]


@dataclass
class _Traced:
    """A program, and the conditions under which replaying it is right."""

    signature: object
    facts: list[Any]
    settings: set[int]
    program: Program
    constants: list[Array]
    replay: Replay | None = None
    bound_to: tuple[Array, ...] = ()


class CompiledStep:
    """Runs `step(*batch)`, which returns a loss, with the results that calling it would have."""

    def __init__(self, step: Callable[..., Tensor], enabled: bool = True) -> None:
        self.step = step
        self.backend = "eager"
        self.reason = None if enabled else "compiling was turned off"
        self._traced: list[_Traced] = []
        self._state: State | None = None
        self._ready: dict[object, Replay] = {}
        self._calls = self._unsettled = 0

    def shuffle_rows(self) -> Any:
        """Return the native form of the shuffle, if this step may run natively."""
        native = None if self.reason else native_backend()
        return native and native.shuffle_rows

    def notice_changes(self) -> None:
        """Look at the state again. Call this after any Python that could have changed it."""
        if self._state is not None and self.reason is None and not self._state.is_current():
            self._look()

    def _look(self) -> State:
        self._state = State(self.step, self._state.names if self._state else ())
        self._ready.clear()
        return self._state

    def _give_up(self, reason: str) -> None:
        self.backend, self.reason = "eager", f"the step {reason}"
        self._ready.clear()
        message = f"Running eagerly, because {self.reason}. Pass compile=False to accept that."
        warnings.warn(message, EagerFallbackWarning, stacklevel=_users_stack_level())

    def replay_for(self, signature: object, tables: list[Array]) -> Replay | None:
        """Return a replay that is right for the state as it was last seen, if there is one."""
        if signature in self._ready or self._state is None or self.reason is not None:
            return self._ready.get(signature)
        state = self._state
        for traced in self._traced:
            if traced.signature == signature and traced.facts == state.facts(traced.settings):
                arrays = (*state.arrays, *tables)
                if traced.replay is None or list(map(id, arrays)) != list(map(id, traced.bound_to)):
                    native = native_backend()
                    runner = native.NativeReplay if native else Replay
                    plan = _plan(traced.program, native)
                    traced.replay = runner(plan, state, traced.constants, tables)
                    traced.bound_to = arrays
                traced.replay.load_settings(state)
                self.backend = traced.replay.backend
                return self._ready.setdefault(signature, traced.replay)
        return None

    def __call__(self, batch: Sequence[Any]) -> float:
        """Run one step on any batch."""
        if self.reason is None and not all(type(x) is Tensor and x._node is None for x in batch):
            self._give_up("is given something other than tensors without gradients")
        if self.reason is not None:
            return self.run_python(batch, None, None)
        self.notice_changes()
        signature = tuple((x._array.shape, x._array.dtype) for x in batch)
        replay = self.replay_for(signature, [])
        if replay is None:
            return self.run_python(batch, signature, None)
        replay.load_arguments([x._array for x in batch])
        result = np.empty(1)
        if replay.run(np.empty((1, 0), np.int64), result):
            return float(result[0])
        return self.redo(batch, replay)

    def redo(self, batch: Sequence[Tensor], replay: Replay) -> float:
        """Run in Python a step whose replay failed. Usually that raises the real error."""
        loss = float(self.step(*batch))
        self._give_up(f"failed in replay but not in Python ({replay.failure or 'a check'})")
        return loss

    def run_python(
        self, batch: Sequence[Any], signature: object, tables: list[Array] | None
    ) -> float:
        """Run one step as Python, and trace it if that may pay."""
        self._calls += 1
        # The first step creates gradients and optimiser state, so no other is quite like it.
        if self.reason is not None or self._calls == 1:
            return float(self.step(*batch))
        before = self._state or self._look()
        if before.refusal or len(self._traced) == _MOST_TRACES:
            self._give_up(before.refusal or "keeps meeting new shapes or settings")
            return float(self.step(*batch))
        trace = Trace(before, [x._array for x in batch], tables)
        loss = self._trace(trace, batch)
        after = self._look()
        changed = after.refusal or before.difference(after)
        program = None if changed else trace.finish(loss._array, after)
        self._unsettled = self._unsettled + 1 if changed else 0
        if program is not None:
            facts = after.facts(trace.settings)
            self._traced.append(_Traced(signature, facts, trace.settings, program, trace.constants))
        elif trace.refusal or after.refusal or self._unsettled == 3:
            self._give_up(trace.refusal or after.refusal or f"changes {changed}")
        return float(loss)

    def _trace(self, trace: Trace, batch: Sequence[Tensor]) -> Tensor:
        outer, mode.trace = mode.trace, trace
        try:
            return self.step(*batch)
        finally:
            mode.trace = outer


def _users_stack_level() -> int:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    ours = itertools.takewhile(lambda f: f.f_code.co_filename.startswith(PACKAGE_FOLDER), frames)
    return len(list(ours)) + 1
