"""What each thread is doing: whether it records a graph, and whether the compiler is watching."""

import contextvars
import functools
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from ..ops import Array, Primitive

Decorated = TypeVar("Decorated", bound=Callable[..., Any])


class Recorder(Protocol):
    """The compiler's trace, as the code under it sees it."""

    def call(self, op: Primitive, args: list[Any]) -> Array:
        """Run a primitive and record it."""

    def write(self, target: Array, value: Array) -> None:
        """Record that `target` now holds `value`."""

    def setting(self, holder: dict[str, Any], key: str, index: int | None) -> Array:
        """Return `holder[key]`, or an item of it, as a 0-d array that each replay reads afresh."""

    def refuse(self, deed: str, remedy: str) -> None:
        """Note that the step did something that a replay could not repeat."""


class _Mode(threading.local):
    def __init__(self) -> None:
        self.grad_enabled = True
        self.trace: Recorder | None = None
        # Called with each primitive, its arguments and its result, by tools that study a run.
        self.observer: Callable[[Primitive, tuple[Any, ...], Any], None] | None = None
        self.notes_lines = self.checks_values = False  # See anomaly.py.


mode = _Mode()

# Overflow and NaN follow IEEE 754 without NumPy's warnings. NumPy keeps that setting in a context
# variable, and `QUIET.copy().run(f)` costs a twentieth of `with np.errstate(...)`.
QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")
((NUMPY_ERRORS, IGNORED),) = QUIET.items()  # For code that must keep the user's other variables.


def unreplayable(deed: str, remedy: str = "Do that outside the step") -> None:
    """Tell the compiler, if it is watching, that this step has to run as Python."""
    if mode.trace is not None:
        mode.trace.refuse(deed, remedy)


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

    def __call__(self, function: Decorated) -> Decorated:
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


class set_grad_enabled(_GradMode):
    """Switch recording on or off at once. In a `with` statement, switch back at its end."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        super().__enter__()

    def __enter__(self) -> None:
        pass

    def __call__(self, function: Decorated) -> Decorated:
        self.__exit__()
        return super().__call__(function)
