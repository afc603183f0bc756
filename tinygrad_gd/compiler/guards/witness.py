"""Noting what a step really runs and reads, just before it does so."""

import gc
import sys
import types
from collections.abc import Callable, Container
from typing import Any, NamedTuple

from ...common.packages import OURS, Line, is_users, module_of, package_of
from ...core.tensor import Tensor, wrap
from .bytecode import ANY_MEMBER, Read, names_in, reads_by_offset

_TENSOR_FIELDS = {"_grad", "hooks", "after_backward"}  # Watched only if some code reads them.
_MAKING_TENSORS = {wrap.__code__, Tensor.__init__.__code__}  # These only fill in the fields.
_BLIND = {"common", "ops", "core", "functions", "compiler"}


def is_blind(code: types.FunctionType | types.FrameType) -> bool:
    """Say whether this is a part of ours that looks into nothing of the user's but tensors."""
    package, part, *_ = *module_of(code).split("."), ""
    return package == OURS and part in _BLIND


class Evidence(NamedTuple):
    line: Line | None = None  # Where the user's code made the read.
    owner: Any = None  # What `Read.owner` is the id of.


class Witness:
    """Calls a function under `sys.settrace`, and passes every event on to a debugger or coverage.

    The user's code is followed one instruction at a time, so a branch that is not taken reads
    nothing. Ours is trusted, and is taken to read every name in it.

    `sys.monitoring` would cost less, but there a second tool can silence the first one's
    instruction events, and each thread would need a tool.
    """

    def __init__(self, report: Callable[[Read, Evidence], None], reached: Container[int]) -> None:
        """`reached` has the ids of the user's code objects that can be accounted for."""
        self._report, self._reached = report, reached
        self.stray_code: types.CodeType | None = None  # Some other that ran.
        self.saw_everything = True
        self._entered: dict[int, types.CodeType] = {}
        self._unseen: dict[tuple[int, int], dict[int, list[Read]]] = {}
        self._silent: set[types.FrameType] = set()  # Frames that have shown no instruction yet.
        self._hook = self._on_call
        self._outer: Callable[..., Any] | None = None

    def run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self._outer, collects = sys.gettrace(), gc.isenabled()
        gc.disable()  # Finalisers are no part of the step.
        sys.settrace(self._hook)
        try:
            return function(*args, **kwargs)
        finally:
            if sys.gettrace() is self._hook:
                sys.settrace(self._outer)
            else:  # A debugger has taken over.
                self.saw_everything = False
            if collects:
                gc.enable()
            # At a debugger's prompt, Python sends no events at all.
            self.saw_everything &= bool(self._entered) and not self._silent
            self._silent.clear()
            del self._hook, self._report  # In a cycle, they would keep the state's tensors alive.

    def _on_call(self, frame: types.FrameType, event: str, arg: Any) -> Any:
        code = frame.f_code
        if id(code) not in self._entered:
            self._enter(frame)
        theirs = self._outer and self._forward(self._outer, frame, event, arg)
        if id(code) not in self._reached:
            return theirs
        place = id(code), id(frame.f_globals)
        if place not in self._unseen:
            self._unseen[place] = dict(reads_by_offset(code))
            self._silent.add(frame)
        unseen, they_step = self._unseen[place], frame.f_trace_opcodes

        def on_event(frame: types.FrameType, event: str, arg: Any) -> Any:
            nonlocal theirs
            if event == "opcode":
                self._silent.discard(frame)
                for read in unseen.pop(frame.f_lasti, ()):
                    self._report_users(read, frame)
            if theirs and (they_step or event != "opcode"):
                theirs = self._forward(theirs, frame, event, arg) or theirs
            return on_event

        frame.f_trace, frame.f_trace_opcodes = on_event, True
        return on_event

    def _forward(self, tracer: Any, frame: types.FrameType, event: str, arg: Any) -> Any:
        following = tracer(frame, event, arg)
        if hasattr(self, "_hook") and sys.gettrace() is not self._hook:
            self._outer = sys.gettrace()  # Coverage installs itself anew; a debugger may leave.
            sys.settrace(self._hook)
        return following

    def _enter(self, frame: types.FrameType) -> None:
        code = self._entered[id(frame.f_code)] = frame.f_code
        self._report(Read("code", owner=id(code)), Evidence(owner=code))
        if is_users(frame):
            self.stray_code = self.stray_code if id(code) in self._reached else code
        elif is_blind(frame):
            names = () if code in _MAKING_TENSORS else code.co_names
            for name in sorted(_TENSOR_FIELDS.intersection(names)):
                self._report(Read("our attribute", name), Evidence())
        elif package_of(frame) == OURS:
            for name in names_in(code):
                self._report(Read("our attribute", name), Evidence())
            if "vars" in code.co_names or "getattr" in code.co_names:
                self._report(ANY_MEMBER, Evidence())

    def _report_users(self, read: Read, frame: types.FrameType) -> None:
        if not hasattr(self, "_report"):  # A generator of the step's has outlived it.
            return
        line = Line(frame.f_code.co_filename, frame.f_lineno or frame.f_code.co_firstlineno)
        if read.kind == "global":
            self._report(read._replace(owner=id(frame.f_globals)), Evidence(line, frame.f_globals))
        else:
            self._report(read, Evidence(line))
