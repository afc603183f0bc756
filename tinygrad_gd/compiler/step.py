"""Deciding, for each call, whether to replay a program, to trace one, or to run plain Python."""

import contextlib
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from ..common.packages import Line, users_line, users_stack_level
from ..common.trees import DICTS, map_leaves
from ..core.kernels import are_deterministic_algorithms_enabled as is_deterministic
from ..core.modes import is_watched
from ..core.tensor import node_of
from ..functions import Tensor
from ..ops import Array
from .cpu.replay import Replay, StepFailed, Workspace
from .guards.arguments import Arguments, is_plain_branch
from .guards.bytecode import Read
from .guards.fingerprint import pin
from .guards.kinds import Transparent, atom, is_atom
from .guards.state import State
from .guards.walk import Walk, state_of
from .guards.witness import Evidence, Witness
from .halves import SplittingTrace
from .recording import Recording
from .refusal import Refusal

_MOST_RECORDINGS, _MOST_STATES, _MOST_UNSETTLED = 16, 3, 3
_FREE_DETOURS, _REPLAYS_PER_DETOUR = 20, 30
_NO_TABLES: list[Array] = []

_VARIETY = Refusal(
    "keeps meeting new shapes, arguments or settings",
    "Pad to a few shapes, and pass changing numbers as tensors",
)
_KEPT = Refusal(
    "makes a new .grad or other tensor in each call, and the caller keeps it", "Keep a clone()"
)
_SHARED = Refusal("writes to memory that is read-only or shared", "Give it a clone()")


class EagerFallbackWarning(UserWarning):
    """A step runs as plain Python: with the right results, but more slowly."""


class CompiledStep(Transparent):
    """Runs a step, with the results and effects that calling it would have."""

    def __init__(self, step: Callable[..., Any], enabled: bool = True) -> None:
        self.step = step
        self._backend = "eager"  # Of the latest replay.
        self.last_call = "eager"
        self._reason = None if enabled else "compiling was turned off"
        self.recordings: list[tuple[object, Recording]] = []  # With their signatures, newest first.
        self.states: list[State] = []  # The current one first.
        self._reads: dict[Read, Evidence] = {}  # By any call that was traced, in their order.
        self._objects: list[Any] = []  # Arguments other than tensors and constants.
        self._workspace = Workspace()  # All shapes share it.
        self._busy = threading.Lock()
        self._ready: dict[object, Recording] = {}
        self._traces = self._unsettled = self._detours = self._replays = 0

    @property
    def reason(self) -> str | None:
        """Why every call runs as Python, if it does."""
        if is_deterministic():  # A replay rounds unlike the calls before it.
            return "use_deterministic_algorithms(True) is set"
        return self._reason

    @property
    def backend(self) -> str:
        return "eager" if self.reason else self._backend

    def notice_changes(self) -> None:
        """Look at the state again. Call this after any Python that could have changed it."""
        if not self.states or (verdict := self.states[0].compare()) == "same":
            return
        self._ready.clear()
        if verdict == "changed":
            earlier = (state for state in self.states[1:] if state.compare() != "changed")
            current = next(earlier, None) or self._look()
            self.states = [current, *(x for x in self.states if x is not current)][:_MOST_STATES]

    def _look(self) -> State:
        return state_of((self.step, self._objects), self._reads).start_watching()

    def _give_up(self, refusal: Refusal) -> None:
        self._reason = str(refusal._replace(line=refusal.line or users_line()))
        self._workspace = Workspace()
        self.recordings, self.states, self._ready, self._reads = [], [], {}, {}
        message = f"Running eagerly, because {self.reason}."
        warnings.warn(message, EagerFallbackWarning, stacklevel=users_stack_level())

    def _detour(self, refusal: Refusal) -> None:
        """Count a call that cost more than plain Python. Too many mean that compiling is a loss."""
        self._detours += 1
        if self._detours > _FREE_DETOURS + self._replays // _REPLAYS_PER_DETOUR:
            self._give_up(refusal)

    def _recording_for(self, signature: object, tables: list[Array]) -> Recording | None:
        """Return a recording that is right for the state as it was last seen, if there is one."""
        ready = self._ready.get(signature)
        if (ready is None or ready.tables is not tables) and self.states:
            state = self.states[0]
            for recorded, recording in self.recordings:
                if recorded == signature and not state.refusal and recording.fits(state):
                    if recording.python_because is None:
                        if not recording.attach(state, tables, self._workspace):
                            return None
                        self._backend = recording.backend
                    self._ready[signature] = recording
                    return recording
            return None
        return ready

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.last_call = "eager"
        # A replay has one set of buffers, so a second thread or a recursive call runs in Python.
        if self._reason or self._busy.locked() or is_watched() or is_deterministic():
            return self.step(*args, **kwargs)
        with self._busy:
            return self._call(args, kwargs)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        state = self.states[0] if self.states else None
        arguments = Arguments(args, kwargs, state.array_numbers if state else ())
        if arguments.objects or self._objects:
            self._objects[:] = arguments.objects
        self.notice_changes()
        if state and state is not self.states[0]:
            held = self.states[0].array_numbers
            if any(id(array) in held for array in arguments.arrays):
                return self._call(args, kwargs)  # Such a tensor is now part of the state.
        signature = arguments.signature
        recording = self._ready.get(signature) or self._recording_for(signature, _NO_TABLES)
        if recording is None:
            return self._record(args, kwargs, arguments, signature, None)
        if recording.python_because is not None:
            return self.step(*args, **kwargs)
        if (kept := recording.would_overwrite()) or not recording.suits(arguments):
            self._detour(_KEPT if kept else _SHARED)
            return self.step(*args, **kwargs)
        try:
            if recording.graph is None:
                returned = recording.run(arguments)
            else:
                returned = self._run_forward(recording, args, kwargs, arguments.tensors)
        except StepFailed as failure:
            cause = str(failure)
        else:
            self._replays, self._unsettled = self._replays + 1, 0
            self.last_call = self._backend
            return returned
        return self._redo(args, kwargs, cause)

    def _run_forward(
        self, recording: Recording, args: Any, kwargs: Any, tensors: list[Tensor]
    ) -> Any:
        for _, other in self.recordings:
            if other.graph is not None and other is not recording:
                other.graph.rest()
        args, kwargs = map_leaves(lambda x: x, (args, kwargs), descend=is_plain_branch)
        objects, reads = self._objects.copy(), self._reads

        def call_again() -> Any:
            if not recording.fits(state_of((self.step, objects), reads)):
                raise RuntimeError(
                    "This backward pass has to run a compiled call again as Python, but its model "
                    "or settings have changed since. Call backward() before changing them."
                )
            return self.step(*args, **kwargs)

        return recording.run_forward(tensors, call_again)

    def _redo(self, args: Any, kwargs: Any, cause: str) -> Any:
        """Run in Python a step whose replay failed. Usually that raises the real error."""
        returned = self.step(*args, **kwargs)
        deed = f"failed in replay but not in Python ({cause})"
        self._give_up(Refusal(deed, "Handle that case outside the step"))
        return returned

    def _record(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        arguments: Arguments,
        signature: object,
        tables: list[Array] | None,
    ) -> Any:
        """Run the step as Python, and keep its program if that can be replayed."""
        self._detour(_VARIETY)
        if self.reason is not None:
            return self.step(*args, **kwargs)
        walk = Walk((self.step, self._objects), self._reads)
        before, given = walk.state, _contents(args, kwargs, arguments)
        trace = SplittingTrace(arguments.tensors, tables, before)

        def follow(read: Read, evidence: Evidence) -> None:
            if read not in self._reads:
                self._reads[read] = evidence
                walk.follow(read, evidence)
                trace.take_state()

        witness = Witness(follow, before.code)
        with trace, contextlib.closing(walk):
            returned = witness.run(self.step, args, kwargs)
        after = self._look()
        self.states, self._traces = [after], self._traces + 1
        self._ready.clear()
        if refusal := before.refusal or after.refusal:
            self._give_up(refusal)
        elif refusal := _unsettled(witness, trace, before, after):
            self._unsettled += 1
            if self._unsettled == _MOST_UNSETTLED:
                self._give_up(trace.refusal or refusal)
        else:
            self._unsettled = 0
            if _contents(args, kwargs, arguments) != given:
                trace.refuse("changes an argument's items, attributes or hooks", "Return new ones")
            tensors = arguments.tensors
            if tables is not None:  # The batch is `fit`'s own, and it reads only the loss's value.
                tensors, returned = [], returned.detach()
            recording = Recording(trace, before, after, tensors, returned)
            if recording.refusal:
                self._give_up(recording.refusal)
            else:
                self.recordings = [(signature, recording), *self.recordings][:_MOST_RECORDINGS]
        return returned

    # The rest is for `fit`, whose step returns a loss, and whose batches may be rows of tables.

    def __call__(self, batch: Sequence[Any]) -> float:
        return float(self.call(tuple(batch), {}))

    def replay_for(self, signature: object, tables: list[Array]) -> Replay | None:
        """Return a replay that may be run now, if there is one."""
        recording = None if is_watched() or self.reason else self._recording_for(signature, tables)
        self._replays += _REPLAYS_PER_DETOUR // 10
        if recording is None or recording.replay is None or recording.would_overwrite():
            return None
        if recording.replay.plan.handed_over:  # Only `run_once` provides memory for those.
            return None
        recording.count_writes()
        self._unsettled = 0
        return recording.replay

    def redo(self, batch: Sequence[Tensor], failure: str) -> float:
        return float(self._redo(batch, {}, failure))

    def run_python(self, batch: Sequence[Any], signature: object, tables: list[Array]) -> float:
        """Run one step as Python, and trace it if that may pay."""
        first, self._traces = not self._traces, self._traces or 1
        if first or self.reason is not None or is_watched() or signature in self._ready:
            loss = float(self.step(*batch))
            self.notice_changes()
            return loss
        args = tuple(batch)
        return float(self._record(args, {}, Arguments(args, {}, ()), signature, tables))


def _contents(args: tuple[Any, ...], kwargs: dict[str, Any], arguments: Arguments) -> list[Any]:
    """Describe what the caller would notice in its arguments, beside values and gradients."""
    extras = [vars(x) for x in arguments.tensors]

    def outline(tree: Any) -> Any:
        if not is_plain_branch(tree):
            return atom(tree) if is_atom(tree) else pin(tree)
        return type(tree), [outline(x) for x in (tree.items() if isinstance(tree, DICTS) else tree)]

    hooked = [bool(getattr(node_of(x), "hooks", None)) for x in arguments.tensors]
    return [outline((args, kwargs, extras)), hooked]


def _unsettled(
    witness: Witness, trace: SplittingTrace, before: State, after: State
) -> Refusal | None:
    """Return what is wrong with this call, and may be right with the next.

    A first call creates gradients and the optimiser's state. A finaliser may run in any call.
    """
    if not witness.saw_everything:
        return Refusal("runs under a debugger", "Leave the debugger")
    if route := before.difference(after):
        return Refusal(f"changes {route.label}", "Do that outside the step", route.line)
    if code := witness.stray_code:
        deed = f"runs {code.co_qualname} by a way that cannot be watched"
        return Refusal(deed, "Call it directly", Line(code.co_filename, code.co_firstlineno))
    if trace.is_confused:
        return Refusal("is given a tensor that it also reaches by name", "Use only one of the two")
    return None
