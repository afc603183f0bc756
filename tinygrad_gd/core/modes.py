"""What each thread is doing: whether it records a graph, and which tools are at work on it."""

import contextvars
import functools
import inspect
import threading
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol, Self, cast

import numpy as np
from numpy import ndarray

from ..ops import Array, ArrayFunction, Primitive, Shape
from . import errors, kernels
from .kernels import MEDIUM, is_worth_counting

# Overflow and NaN follow IEEE 754 without NumPy's warnings. NumPy keeps that setting in a context
# variable, and `QUIET.copy().run(f)` costs a twentieth of `with np.errstate(...)`.
QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")
((NUMPY_ERRORS, IGNORED),) = QUIET.items()  # For code that must keep the user's other variables.


class Tool:
    """The one seam in the core. Whatever watches, records or speeds up ops is a tool.

    This one only computes. Others are laid over it, each passing on what it does not handle.
    """

    observes = False  # Whether to call `observe`.
    needs_tensors = False  # Whether rules must be handed tensors, so that their ops are seen too.
    onlooker: Callable[..., None] | None = None  # Sees each node's turn in a backward walk.
    trace: Recorder | None = None
    under: Tool | None = None

    def compute(self, op: Primitive, arrays: list[Any]) -> Array:
        try:
            for x in arrays:
                if type(x) is ndarray and x.size >= MEDIUM and self._counts(op, arrays, x.size):
                    return np.asarray(QUIET.copy().run(kernels.run, op, arrays))
            return np.asarray(QUIET.copy().run(op.compute, *arrays))
        except ValueError as error:
            raise errors.op_failed(op.name, arrays, error) from None

    def _counts(self, op: Primitive, arrays: list[Any], size: int) -> bool:
        return op.is_pure and self.trace is None and is_worth_counting(op, arrays, size)

    def derive(self, rule: ArrayFunction, values: list[Any], shape: Shape | None = None) -> Array:
        """Run a rule. Its result may come back summed down to `shape` already."""
        for x in values:
            if type(x) is ndarray and x.size >= MEDIUM and is_worth_counting(rule, values, x.size):
                return kernels.run(rule, values, shape)
        return rule(*values)

    def observe(self, op: Primitive, args: tuple[Any, ...], result: Any) -> None:
        """See an op with its arguments and its result, as tensors."""


class Overlay(Tool):
    """A tool that works inside a `with` statement, on top of those that were already at work."""

    under: Tool

    def __enter__(self) -> Self:
        self.under = under = mode.tool
        self.observes |= under.observes
        self.needs_tensors |= under.needs_tensors
        self.onlooker = self.onlooker or under.onlooker
        self.trace = self.trace or under.trace
        mode.tool = self
        return self

    def __exit__(self, *exception: object) -> None:
        mode.tool = self.under

    def compute(self, op: Primitive, arrays: list[Any]) -> Array:
        return self.under.compute(op, arrays)

    def observe(self, op: Primitive, args: tuple[Any, ...], result: Any) -> None:
        self.under.observe(op, args, result)


class observing(Overlay):
    """Show each op that runs to a function."""

    observes = True

    def __init__(self, observer: Callable[[Primitive, tuple[Any, ...], Any], None]) -> None:
        self.observer = observer

    def observe(self, op: Primitive, args: tuple[Any, ...], result: Any) -> None:
        self.observer(op, args, result)
        self.under.observe(op, args, result)


class Recorder(Protocol):
    """What code must tell a tool that is recording a step, beside the ops that it runs."""

    def write(self, target: Array, value: Array) -> None:
        """Record that `target` now holds `value`."""

    def setting(self, holder: dict[str, Any], key: str, index: int | None) -> Array:
        """Return `holder[key]`, or an item of it, as a 0-d array that each replay reads afresh."""

    def refuse(self, deed: str, remedy: str) -> None:
        """Note that the step did something that a replay could not repeat."""


class _Mode(threading.local):
    grad_enabled = True
    tool = Tool()


mode = _Mode()


def is_watched() -> bool:
    """Say whether some tool needs to see every op that runs."""
    return mode.tool.observes or mode.tool.needs_tensors


def uncompiled() -> AbstractContextManager[object]:
    """Make compiled functions run as Python inside a block, as they do under any watcher."""
    return nullcontext() if is_watched() else observing(lambda op, args, result: None)


def unreplayable(deed: str, remedy: str = "Do that outside the step") -> None:
    """Tell the compiler, if it is recording, that this step has to run as Python."""
    if (trace := mode.tool.trace) is not None:
        trace.refuse(deed, remedy)


def is_grad_enabled() -> bool:
    return mode.grad_enabled


class _GradMode:
    """A context manager and decorator that switches recording on or off in this thread."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self.outer: list[bool] = []

    def __enter__(self) -> None:
        self.outer.append(mode.grad_enabled)
        mode.grad_enabled = self.enabled

    def __exit__(self, *exception: object) -> None:
        mode.grad_enabled = self.outer.pop()

    def __call__[Decorated: Callable[..., Any]](self, function: Decorated) -> Decorated:
        enabled = self.enabled

        def call(*args: Any, **kwargs: Any) -> Any:
            with _GradMode(enabled):
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            # The mode covers the generator's body, but not its caller between two items.
            generator = function(*args, **kwargs)
            resume, message = generator.send, None
            while True:
                try:
                    with _GradMode(enabled):
                        item = resume(message)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, message = generator.send, (yield item)
                except BaseException as error:
                    resume, message = generator.throw, error

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        return cast(Decorated, functools.wraps(function)(wrapper))


def no_grad(function: Callable[..., Any] | None = None) -> Any:
    """Stop recording the graph, as `with no_grad():`, `@no_grad()` or `@no_grad`."""
    return _GradMode(False) if function is None else _GradMode(False)(function)


def enable_grad(function: Callable[..., Any] | None = None) -> Any:
    """Record the graph again, inside `no_grad`."""
    return _GradMode(True) if function is None else _GradMode(True)(function)


def inference_mode(mode: Any = True) -> Any:
    """Stop recording the graph, exactly as `no_grad` does."""
    if callable(mode):
        return no_grad(mode)
    return no_grad() if mode else enable_grad()


class set_grad_enabled(_GradMode):
    """Switch recording on or off at once. In a `with` statement, switch back at its end."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        super().__enter__()

    def __enter__(self) -> None:
        pass

    def __call__[Decorated: Callable[..., Any]](self, function: Decorated) -> Decorated:
        self.__exit__()
        return super().__call__(function)
