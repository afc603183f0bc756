"""Deciding, for each call, whether to replay a program, to trace one, or to run plain Python."""

import itertools
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from ..engine.modes import mode
from ..ops import Array
from ..tensors import Tensor
from ..tensors.tensor import wrap
from .purity import PACKAGE_FOLDER
from .recording import Recording, arrays_of, run_traced
from .replay import Replay
from .state import State, Transparent
from .trace import Trace
from .trees import describe, map_leaves

_MOST_RECORDINGS, _MOST_STATES = 16, 3
_FREE_DETOURS, _REPLAYS_PER_DETOUR = 20, 30
_NO_TABLES: list[Array] = []


class EagerFallbackWarning(UserWarning):
    """A step runs as plain Python: with the right results, but more slowly."""


class CompiledStep(Transparent):
    """Runs a step, with the results and effects that calling it would have."""

    def __init__(self, step: Callable[..., Any], enabled: bool = True) -> None:
        self.step = step
        self.backend = "eager"  # Of the latest replay, unless the step has been given up.
        self.last_call = "eager"
        self.reason = None if enabled else "compiling was turned off"
        self.recordings: list[Recording] = []
        self.states: list[State] = []  # The current one first.
        self._objects: list[Any] = []  # Arguments other than tensors and constants.
        self._busy = threading.Lock()
        self._ready: dict[object, Recording] = {}
        self._traces = self._unsettled = self._detours = self._replays = 0

    def notice_changes(self) -> None:
        """Look at the state again. Call this after any Python that could have changed it."""
        if not self.states or self.states[0].is_current():
            return
        for state in self.states:
            if state.update_settings():
                self.states.remove(state)
                self._enter(state)
                return
        self._look()

    def _look(self) -> State:
        names = self.states[0].names if self.states else None
        return self._enter(State((self.step, self._objects), names))

    def _enter(self, state: State) -> State:
        self.states = [state, *self.states[: _MOST_STATES - 1]]
        self._ready.clear()
        return state

    def _give_up(self, reason: str) -> None:
        self.backend, self.reason = "eager", f"the step {reason}"
        self.recordings, self.states, self._ready = [], [], {}
        message = f"Running eagerly, because {self.reason}."
        warnings.warn(message, EagerFallbackWarning, stacklevel=_users_stack_level())

    def _detour(self, reason: str) -> None:
        """Count a call that cost more than plain Python. Too many mean that compiling is a loss."""
        self._detours += 1
        if self._detours > _FREE_DETOURS + self._replays // _REPLAYS_PER_DETOUR:
            self._give_up(reason)

    def _recording_for(self, signature: object, tables: list[Array]) -> Recording | None:
        """Return a recording that is right for the state as it was last seen, if there is one."""
        if signature not in self._ready and self.states:
            state = self.states[0]
            for recording in self.recordings:
                if (recording.signature, recording.facts) == (
                    signature,
                    state.facts(recording.settings),
                ):
                    if not recording.is_differentiable:
                        self.backend = recording.attach(state, tables).backend
                    return self._ready.setdefault(signature, recording)
        return self._ready.get(signature)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.last_call = "eager"
        watched = mode.trace is not None or mode.observer is not None
        # A replay has one set of buffers, so a second thread or a recursive call runs in Python.
        if self.reason is not None or watched or not self._busy.acquire(False):
            return self.step(*args, **kwargs)
        try:
            return self._call(args, kwargs)
        finally:
            self._busy.release()

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tensors: list[Tensor] = []
        objects: list[Any] = []
        signature = describe(args, tensors, objects)
        if kwargs:
            signature += ..., describe(kwargs.items(), tensors, objects)
        if objects or self._objects:
            self._objects[:] = objects
        self.notice_changes()
        recording = self._ready.get(signature) or self._recording_for(signature, _NO_TABLES)
        if recording is None:
            return self._record(args, kwargs, signature, None)
        if recording.is_differentiable or not recording.suits(tensors):
            return self.step(*args, **kwargs)
        if recording.would_overwrite():
            self._detour("makes a new .grad or other tensor in each call, and the caller keeps it")
            return self.step(*args, **kwargs)
        succeeded, returned = recording.run(tensors)
        if not succeeded:
            return self._redo(args, kwargs, recording.replay)
        self._replays += 1
        self.last_call = self.backend
        return returned

    def _redo(self, args: Any, kwargs: Any, replay: Any) -> Any:
        """Run in Python a step whose replay failed. Usually that raises the real error."""
        returned = self.step(*args, **kwargs)
        self._give_up(f"failed in replay but not in Python ({replay.failure or 'a check'})")
        return returned

    def _record(self, args: Any, kwargs: Any, signature: object, tables: list[Array] | None) -> Any:
        """Run the step as Python, and keep its program if that can be replayed."""
        self.notice_changes()
        before = self.states[0] if self.states else self._look()
        tensors: list[Tensor] = []
        taken = {id(array) for array in before.arrays}

        def separate(x: Any) -> Any:
            """The trace tells arrays apart by identity, so no two inputs may be one object."""
            if isinstance(x, Tensor):
                if id(x._array) in taken and not x.requires_grad:
                    x = wrap(x._array.view(), None, x._storage)
                taken.add(id(x._array))
                tensors.append(x)
            return x

        map_leaves((args, kwargs), separate)
        if before.refusal:
            self._give_up(before.refusal)
        elif any(x.requires_grad and (not x.is_leaf or x._node.hooks) for x in tensors):  # type: ignore[union-attr]
            return self.step(*args, **kwargs)  # Its gradient goes on into a graph that is not ours.
        else:
            self._detour("keeps meeting new shapes, arguments or settings")
        if self.reason is not None:
            return self.step(*args, **kwargs)

        given, separated = [], iter(tensors)  # type: ignore[var-annotated]
        describe((args, kwargs), given, [])
        if list(map(id, given)) != list(map(id, tensors)):
            args, kwargs = map_leaves(
                (args, kwargs), lambda x: next(separated) if isinstance(x, Tensor) else x
            )
        trace = Trace(before, arrays_of(tensors), tables)
        returned = run_traced(trace, self.step, args, kwargs)
        after = self._look()
        del self.states[1:]
        self._traces += 1
        # A first call creates gradients and optimiser state, and may read values to do so.
        if (changed := after.refusal or before.difference(after)) is not None:
            self._unsettled += 1
            if after.refusal or self._unsettled == 3:
                self._give_up(after.refusal or trace.refusal or f"changes {changed}")
            return returned
        self._unsettled = 0
        recording = Recording(trace, after, signature, tensors, returned)
        if recording.program is None and not recording.is_differentiable:
            self._give_up(trace.refusal or "")
        else:
            self.recordings = [recording, *self.recordings[: _MOST_RECORDINGS - 1]]
        return returned

    # The rest is for `fit`, whose step returns a loss, and whose batches may be rows of tables.

    def __call__(self, batch: Sequence[Any]) -> float:
        return float(self.call(tuple(batch), {}))

    def replay_for(self, signature: object, tables: list[Array]) -> Replay | None:
        recording = None if mode.observer else self._recording_for(signature, tables)
        self._replays += _REPLAYS_PER_DETOUR // 10
        return None if recording is None or recording.is_differentiable else recording.replay

    def redo(self, batch: Sequence[Tensor], replay: Replay) -> float:
        return float(self._redo(batch, {}, replay))

    def run_python(self, batch: Sequence[Any], signature: object, tables: list[Array]) -> float:
        """Run one step as Python, and trace it if that may pay."""
        first, self._traces = not self._traces, self._traces or 1
        if first or self.reason is not None or mode.observer or signature in self._ready:
            return float(self.step(*batch))
        return float(self._record(tuple(batch), {}, signature, tables))


def _users_stack_level() -> int:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    ours = itertools.takewhile(lambda f: f.f_code.co_filename.startswith(PACKAGE_FOLDER), frames)
    return len(list(ours)) + 1
