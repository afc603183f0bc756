"""Recording a step while it really runs.

Tensors keep their real arrays, and the trace notes which value of the program each array holds.
So a traced step is an ordinary step: if it cannot be replayed, nothing has to be undone.
"""

import itertools
import sys
import traceback
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import ops
from ..engine.modes import QUIET
from ..ops import Array, Primitive
from .program import INPUT, Program, Source, Value, contiguous_strides, element_strides
from .purity import PACKAGE_FOLDER
from .state import State
from .tracer import KEPT_WHOLE, Tracer, literal


@dataclass(slots=True)
class _Entry:
    array: Callable[[], Array]  # A weak reference: tracing must not keep every temporary alive.
    value: Value | None  # None for an array that is the same in every step.
    writes_seen: int


class Trace:
    """The `Recorder` that the engine reports to."""

    def __init__(self, state: State, batch: list[Array], tables: list[Array] | None) -> None:
        self.state = state
        self.refusal: str | None = None
        self.constants: list[Array] = []
        self.settings: set[int] = set()
        self._entries: dict[int, _Entry] = {}
        self._written: list[Array] = []
        self._effects: list[Value] = []
        self._results: list[Value] = []
        self.batch, self.gathers = batch, tables is not None
        self._state_inputs = [
            self._input(array, Source("state", i, element_strides(array)))
            for i, array in enumerate(state.arrays)
        ]
        for i, array in enumerate(batch):
            if id(array) in self._entries:
                self.refuse("is given a batch with a tensor that it already has")
            if tables is None:
                self._input(array, Source("argument", i, contiguous_strides(array.shape)))
            else:
                far = tables[i].nbytes > 2**19 and tables[i][:1].flags.c_contiguous
                self._input(array, Source("rows", i, element_strides(tables[i]), far=far))

    def _input(self, array: Array, source: Source) -> Value:
        value = Value(INPUT, (source,), array.shape, array.dtype)
        self._remember(array, value)
        return value

    def _remember(self, array: Array, value: Value | None) -> None:
        self._entries[id(array)] = _Entry(weakref.ref(array), value, len(self._written))

    def _varying(self, array: Array) -> Value | None:
        """Return the value that an array holds now, or None if it is a constant."""
        entry = self._entries.get(id(array))
        if entry is None or entry.array() is not array:
            entry = self._entries[id(array)] = _Entry(weakref.ref(array), None, 0)
        if self.has_written(array, entry.writes_seen):
            self.refuse("reads a tensor after writing to another view of its memory")
        entry.writes_seen = len(self._written)
        return entry.value

    def _value(self, array: Array) -> Value:
        if (value := self._varying(array)) is not None:
            return value
        bits = array.view(f"u{array.itemsize}")
        if array.size and (bits == bits.flat[0]).all():
            filled: Any = literal(array.flat[0], array.dtype)
            return np.broadcast_to(filled, array.shape).value  # type: ignore[attr-defined,no-any-return]
        self.constants.append(np.array(array, order="C"))
        source = Source("constant", len(self.constants) - 1, contiguous_strides(array.shape))
        return self._input(array, source)

    def refuse(self, reason: str) -> None:
        if self.refusal is None:
            frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
            inside = itertools.takewhile(lambda f: f.f_code.co_name != "run_traced", frames)
            theirs = [f for f in inside if not f.f_code.co_filename.startswith(PACKAGE_FOLDER)]
            where = f" at {theirs[0].f_code.co_filename}:{theirs[0].f_lineno}" if theirs else ""
            self.refusal = reason + where

    def call(self, op: Primitive, args: list[Any]) -> Array:
        out = np.asarray(QUIET.copy().run(op.forward, *args))
        if self.refusal is not None:
            return out
        filled = [isinstance(arg, np.ndarray) and arg.size > 0 for arg in args]
        varying = [self._varying(arg) for arg in itertools.compress(args, filled)]
        if not (any(varying) and out.size) and not op.has_effect:
            self._remember(out, None)
            return out
        operands = [self._value(arg) if full else arg for arg, full in zip(args, filled)]
        has_empty = any(isinstance(arg, np.ndarray) for arg in operands)
        if op.has_effect and (has_empty or not out.size):
            self.refuse("checks or draws an empty tensor")
            return out
        if op is ops.require:  # Only the verdict: running the step in Python raises the error.
            holds = np.minimum.reduce(Tracer(operands[0]), None).value
            value = Value(op, (holds,), (), out.dtype)
        else:
            whole = Value(op, tuple(operands), out.shape, out.dtype)
            value = whole if op.has_effect or has_empty or op in KEPT_WHOLE else _look_inside(whole)
        if op.has_effect:
            self._effects.append(value)
        self._results.append(value)
        self._remember(out, value)
        return out

    def write(self, target: Array, value: Array) -> None:
        if not target.size:
            return
        new = self._value(value)
        self._written.append(target)
        self._remember(target, new)

    def setting(self, holder: dict[str, Any], key: str, index: int | None) -> Array:
        array = np.array(holder[key] if index is None else holder[key][index], np.float64)
        number = self.state.setting_number(holder, key)
        if number is not None:
            self.settings.add(number)
            self._input(array, Source("setting", number, (), -1 if index is None else index))
        return array

    def has_written(self, array: Array, since: int = 0) -> bool:
        return any(np.may_share_memory(array, other) for other in self._written[since:])

    def finish(self, results: list[Array], after: State) -> Program | None:
        """Return the program that takes the state from where it was to `after`, if there is one."""
        stores = []
        for old, array in zip(self._state_inputs, after.arrays):
            new = self._value(array)
            if new is not old:
                stores.append((old, new))
                others = [x for x in (*after.arrays, *after.raw, *self.batch) if x is not array]
                if not array.flags.writeable or any(np.may_share_memory(array, x) for x in others):
                    self.refuse("changes a tensor that shares its memory with another")
        outputs = list(map(self._value, results))
        if not all(value.size for value in (*outputs, *(old for old, _ in stores))):
            self.refuse("returns or stores an empty tensor")
        if self.refusal is not None:
            return None
        roots = [*outputs, *(value for store in stores for value in store)]
        needed = set(_in_order([*self._effects, *roots]))
        steps = [value for value in self._results if value in needed]
        return Program(_in_order([*steps, *roots]), stores, outputs)


def _look_inside(whole: Value) -> Value:
    """Return a primitive's result as the NumPy calls inside it, if the tracer knows them all."""
    try:
        args = (Tracer(arg) if isinstance(arg, Value) else arg for arg in whole.args)
        value: Value = whole.op.forward(*args).value
    except Exception:  # The real arrays gave no error, so this is the tracer's limit.
        return whole
    return value if (value.shape, value.dtype) == (whole.shape, whole.dtype) else whole


def _in_order(roots: list[Value]) -> list[Value]:
    """Return the roots in their order, each preceded by whatever it still needs."""
    ordered: dict[Value, None] = {}
    stack = roots[::-1]
    while stack:
        missing = [operand for operand in stack[-1].operands if operand not in ordered]
        if missing:
            stack += reversed(missing)
        else:
            ordered[stack.pop()] = None
    return list(ordered)
