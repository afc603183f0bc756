"""Recording a step while it really runs.

Tensors keep their real arrays, and the trace notes which value of the program each array holds.
So a traced step is an ordinary step: if it cannot be replayed, nothing has to be undone.
"""

import bisect
import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ... import ops
from ...common.packages import Line, users_line
from ...core.modes import Overlay, Tool
from ...core.tensor import array_of
from ...functions import Tensor
from ...ops import Array, Primitive
from ..guards.memory import can_write
from ..guards.state import Setting, State
from ..refusal import Refusal
from .program import INPUT, Program, Source, Value, contiguous_strides, element_strides
from .tracer import KEPT_WHOLE, Tracer, Untraceable, literal

_SKIP_EMPTY = "Skip empty batches"
MOST_OPS = 100_000  # Such a step takes about twenty seconds to trace and compile.


@dataclass(slots=True)
class _Entry:
    array: Callable[[], Array]  # A weak reference: tracing must not keep every temporary alive.
    value: Value | None  # None for an array that is the same in every step.
    writes_seen: int


class Trace(Overlay):
    """The tool that records a step."""

    needs_tensors = True

    def __init__(
        self, tensors: list[Tensor], tables: list[Array] | None = None, state: State | None = None
    ) -> None:
        self.state = state or State()
        self.refusal: Refusal | None = None
        self.is_confused = False  # Whether an array turned out to be state after it had been used.
        self.constants: list[Array] = []
        self.settings: list[Setting] = []
        self.batch = [array_of(x) for x in tensors]
        self._entries: dict[int, _Entry] = {}
        self._written: list[Array] = []
        self._writes_by_owner: dict[int | None, list[int]] = defaultdict(list)
        self._effects: list[Value] = []
        self._results: list[Value] = []
        self._state_inputs: list[Value] = []
        for i, array in enumerate(self.batch):
            if tables is not None:
                far = tables[i].nbytes > 2**19 and tables[i][:1].flags.c_contiguous
                self._input(array, Source("rows", i, element_strides(tables[i]), far=far))
            elif id(array) not in self._entries:
                self._input(array, Source("argument", i, contiguous_strides(array.shape)))
        self.take_state()

    def __enter__(self) -> Self:
        self.trace = self
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        self.trace = None  # In a cycle, the trace would keep the state's tensors alive.
        super().__exit__()

    def take_state(self) -> None:
        """Make inputs of the arrays that the walk has found since the last time."""
        self.refusal = self.refusal or self.state.refusal
        for number in range(len(self._state_inputs), len(self.state.arrays)):
            array = self.state.arrays[number]
            entry = self._entries.get(id(array))
            self.is_confused |= entry is not None and entry.array() is array
            source = Source("state", number, element_strides(array))
            self._state_inputs.append(self._input(array, source))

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
            deed = "reads a tensor after writing to another view of its memory"
            self.refuse(deed, "Write x[i] = x[i] + y, not x[i] += y")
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

    def refuse(self, deed: str, remedy: str, line: Line | None = None) -> None:
        self.refusal = self.refusal or Refusal(deed, remedy, line or users_line())

    def compute(self, op: Primitive, args: list[Any]) -> Array:
        try:
            out = Tool.compute(self, op, args)
        except Exception:  # If the step goes on, it takes a branch that depends on the values.
            self.refuse(f"catches an error from {op.name}", "Handle that case outside the step")
            raise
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
            self.refuse("checks or draws an empty tensor", _SKIP_EMPTY)
            return out
        if op is ops.require:  # Only the verdict: running the step in Python raises the error.
            holds = np.minimum.reduce(Tracer(operands[0]), None).value
            value = Value(op, (holds,), (), out.dtype)
        else:
            value = self._expanded(Value(op, tuple(operands), out.shape, out.dtype))
        if op.has_effect:
            self._effects.append(value)
        self._results.append(value)
        self._remember(out, value)
        if len(self._results) > MOST_OPS:
            self.refuse(f"runs more than {MOST_OPS:,} ops", "Compile the part that repeats")
        return out

    def _expanded(self, whole: Value) -> Value:
        """Looking inside can wait until the step is known to have no effects to repeat."""
        return whole

    def write(self, target: Array, value: Array) -> None:
        if not target.size:
            return
        new = self._value(value)
        self._writes_by_owner[_owner(target)].append(len(self._written))
        self._written.append(target)
        self._remember(target, new)

    def setting(self, holder: dict[str, Any], key: str, index: int | None) -> Array:
        array = np.array(holder[key] if index is None else holder[key][index], np.float64)
        setting = self.state.numbers.get(id(holder), -1), key
        if setting in self.state.settings:
            self.settings += [] if setting in self.settings else [setting]
            number = self.settings.index(setting)
            self._input(array, Source("setting", number, (), -1 if index is None else index))
        return array

    def has_written(self, array: Array, since: int = 0) -> bool:
        if since == len(self._written):
            return False
        suspects: Sequence[int] = range(since, len(self._written))
        if (owner := _owner(array)) is not None:
            lists = (self._writes_by_owner.get(key, ()) for key in (owner, None))
            suspects = [n for writes in lists for n in writes[bisect.bisect_left(writes, since) :]]
        return any(np.may_share_memory(array, self._written[n]) for n in suspects)

    def finish(self, results: list[Array], state: list[Array], raw: list[Array]) -> Program | None:
        """Return the program that takes the state's arrays to their new values, if there is one."""
        written: list[Array] = []
        stores, others = [], [*raw, *self.batch]
        for old, array in zip(self._state_inputs, state):
            new = self._value(array)
            stores += [] if new is old else [(old, new)]
            (others if new is old else written).append(array)
        if not can_write(written, others) or any(map(self.has_written, raw)):
            self.refuse("changes a tensor that shares its memory with another", "Store a clone()")
        outputs = list(map(self._value, results))
        if not all(value.size for value in (*outputs, *(old for old, _ in stores))):
            self.refuse("returns or stores an empty tensor", _SKIP_EMPTY)
        if self.refusal is not None:
            return None
        roots = [*outputs, *(value for store in stores for value in store)]
        needed = set(in_order([*self._effects, *roots]))
        steps = [value for value in self._results if value in needed]
        inner: dict[Value, Value] = {}
        for value in in_order([*steps, *roots]):
            value.args = tuple(inner[x] if isinstance(x, Value) else x for x in value.args)
            inner[value] = look_inside(value) if isinstance(value.op, Primitive) else value
        return Program(
            in_order([inner[value] for value in (*steps, *roots)]),
            [(old, inner[new]) for old, new in stores],
            [inner[value] for value in outputs],
        )


def _owner(array: Array) -> int | None:
    """Return the id of the array that owns some memory, or None if NumPy did not allocate it."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return id(array) if array.flags.owndata else None


def look_inside(whole: Value) -> Value:
    """Return a primitive's result as the NumPy calls inside it, if the tracer knows them all."""
    op, has_empty = whole.op, any(isinstance(arg, np.ndarray) for arg in whole.args)
    # The user's `except` would catch the tracer's own errors, and go on to something else.
    catches = op.is_users and getattr(
        getattr(op.forward, "__code__", None), "co_exceptiontable", b""
    )
    if op.has_effect:
        whole.reason = "draws random numbers, or has another effect"
    elif has_empty or catches:
        whole.reason = "is given an empty array" if has_empty else "has a try or with statement"
    elif op not in KEPT_WHOLE:
        try:
            args = (Tracer(arg) if isinstance(arg, Value) else arg for arg in whole.args)
            value: Value = Tracer.__primitive__(op, *args).value
        except Exception as error:  # The real arrays gave no error, so this is the tracer's limit.
            is_named = isinstance(error, Untraceable | AttributeError)
            whole.reason = str(error) if is_named else f"cannot be followed: {error}"
        else:
            if (value.shape, value.dtype) == (whole.shape, whole.dtype):
                return value
            whole.reason = "gives another shape or dtype without its values"
    return whole


def in_order(roots: list[Value], known: Container[Value] = ()) -> list[Value]:
    """Return the roots in their order, each preceded by whatever it still needs."""
    ordered: dict[Value, None] = {}
    stack = roots[::-1]
    while stack:
        missing = [x for x in stack[-1].operands if x not in ordered and x not in known]
        if missing:
            stack += reversed(missing)
        else:
            ordered[stack.pop()] = None
    return list(ordered)
