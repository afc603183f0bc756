"""Stopping at the first NaN or infinity, with the op and the user's line that made it."""

import math
import threading
from typing import Any
lazy import traceback

import numpy as np

from ..common.packages import Line, users_line
from ..ops import Array, Primitive
from .modes import Overlay, mode, unreplayable
from .node import Edge, Node, OpNode
from .walk import backpropagate

GONE = sentinel("GONE")  # Stands for an array that has since been freed or overwritten.


def _anomaly(text: str, op: Primitive | None, inputs: list[Any]) -> RuntimeError:
    """The error also holds `op`, and the `largest` finite number that it was given."""
    sizes = [np.abs(x) for x in inputs if isinstance(x, np.ndarray | np.floating)]
    error = RuntimeError(text)
    largest = max((np.max(x, initial=0, where=np.isfinite(x)) for x in sizes), default=0)
    vars(error).update(op=op, largest=largest)
    return error


class set_detect_anomaly:
    """Switch detection on or off in this thread. In a `with` statement, switch back at its end.

    An infinity that an op was given, such as an attention mask, passes. With `check_nan=False`
    nothing is checked, and lines are only noted for `explain.why`.
    """

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self.outer = _switch(bool(mode), check_nan)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _switch(*self.outer)


class detect_anomaly:
    """Raise RuntimeError at the first NaN or infinity of either pass, inside a `with` statement."""

    def __init__(self, check_nan: bool = True) -> None:
        self.check_nan = check_nan

    def __enter__(self) -> None:
        self.outer = _switch(True, self.check_nan)

    def __exit__(self, *exception: object) -> None:
        _switch(*self.outer)


class _Setting(threading.local):
    enabled = checks_values = False


_setting = _Setting()


def is_anomaly_enabled() -> bool:
    return _setting.enabled


def _switch(enabled: bool, check_nan: bool) -> tuple[bool, bool]:
    """Set the mode, and return what it was."""
    outer = _setting.enabled, _setting.checks_values
    if enabled and not _setting.enabled:
        _Detector().__enter__()
    elif not enabled and isinstance(mode.tool, _Detector):
        mode.tool.__exit__()
    _setting.enabled, _setting.checks_values = enabled, enabled and check_nan
    return outer


class _Detector(Overlay):
    observes = True

    def onlooker(self, *turn: Any) -> None:
        if _setting.checks_values:
            _check_backward(*turn)

    def observe(self, op: Primitive, args: tuple[Any, ...], result: Any) -> None:
        self.under.observe(op, args, result)
        note_line(result._node)
        if result._node is not None:  # Keep the inputs, to show them if the backward pass fails.
            result._node.notes += (list(map(_bare, args)),)
        if not _setting.checks_values or not (found := flaw(result._array)):
            return
        arrays = [_bare(arg) for arg in args]
        given = [flaw(array) for array in arrays]
        if found == "infinity" and any(given):
            return
        if any(frame.f_code is backpropagate.__code__ for frame, _ in traceback.walk_stack(None)):
            return  # A rule is running on tensors. The backward check knows whose rule it is.
        verb = "was given" if found in given else "made"
        raise _anomaly(
            f"{op.name} {verb} {found} in the forward pass.\n{describe_inputs(op, arrays)}\n"
            f"  result = {describe(result._array)}\n  at {users_line().quoted()}",
            op,
            arrays,
        )


def _check_backward(
    node: Node, grad: Array, shares: list[tuple[Node, Array]], totals: dict[Node, Array]
) -> None:
    """The watcher of the backward walk."""
    for parent, _ in shares:
        if found := flaw(total := _bare(totals[parent])):
            inputs = describe_inputs(node.op, arguments_of(node)) + "\n" if node.op else ""
            where = line_of(node) or "a line that ran before detection was switched on"
            raise _anomaly(
                f"Function '{node.name()}' returned {found.lower()} values in the backward pass.\n"
                f"{inputs}  incoming gradient = {describe(_bare(grad))}\n"
                f"  outgoing gradient = {describe(total)}\n  recorded at {where}",
                node.op,
                [*arguments_of(node), _bare(grad)],
            )


def note_line(node: Node | None) -> None:
    """If detection is on, remember which line of the user's made this node."""
    if _setting.enabled:
        unreplayable("runs under anomaly detection", "Switch it on outside the step")
        if node is not None:
            node.notes += (users_line(),)


def line_of(node: Node) -> str | None:
    return next((note.quoted() for note in node.notes if isinstance(note, Line)), None)


def last_seen(argument: Any) -> Any:
    """Return what an op was given, if that has been neither freed nor overwritten since."""
    if not isinstance(argument, Edge):
        return argument
    array = argument.array()
    return GONE if array is None or argument.storage.version != argument.version else array


def arguments_of(node: Node) -> list[Any]:
    return list(map(last_seen, node.inputs)) if isinstance(node, OpNode) else []


def _bare(value: Any) -> Any:
    return getattr(value, "_array", value)


def flaw(value: Any) -> str | None:
    """Return "NaN" or "infinity" if an array or a number holds one."""
    if not isinstance(value, float | np.floating | np.ndarray) or np.isfinite(value).all():
        return None
    return "NaN" if np.isnan(value).any() else "infinity"


def describe(value: Any) -> str:
    """Write a small array in full, and a large one as its shape and range."""
    if isinstance(value, dict):  # The gradients of a Function's several outputs.
        return ", ".join(f"output {i}: {describe(_bare(x))}" for i, x in sorted(value.items()))
    if not isinstance(value, np.ndarray | np.generic):
        return "(not kept)" if value is GONE else repr(value)
    array: Array = value
    if math.prod(filter(None, array.shape)) <= 8:
        if array.ndim:
            return f"[{', '.join(map(describe, array))}]"
        return f"{array + 0:.4g}" if array.dtype.kind == "f" else str(array)  # -0 + 0 is 0.
    finite = array[np.isfinite(array)]
    parts = []
    if finite.size:
        low, high = finite.min(), finite.max()
        parts.append(
            f"all {describe(low)}" if low == high else f"from {describe(low)} to {describe(high)}"
        )
    counts = (np.isnan(array).sum(), "NaN"), (np.isinf(array).sum(), "infinite")
    parts += [f"with {count} {kind}" for count, kind in counts if count]
    return " ".join(["×".join(map(str, array.shape)), "values", *parts])


def describe_inputs(op: Primitive, arguments: list[Any]) -> str:
    names = argument_names(op, len(arguments))
    return "\n".join(f"  {name} = {describe(value)}" for name, value in zip(names, arguments))


def argument_names(op: Primitive, count: int) -> list[str]:
    """Name each argument as the op's forward function does."""
    code = getattr(op.forward, "__code__", None)  # A bare ufunc has none.
    names = list(code.co_varnames[: code.co_argcount]) if code else []
    return (names + [f"input {position}" for position in range(len(names), count)])[:count]
