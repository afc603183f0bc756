"""Whose code is it: ours, Python's or NumPy's, or the user's?"""

import linecache
import sys
import types
from typing import Any, NamedTuple

OURS = __name__.partition(".")[0]


def module_of(thing: Any) -> str:
    """Name the module that defines a function, a class or a running frame, or that a module is."""
    if isinstance(thing, types.FrameType):
        return str(thing.f_globals.get("__name__"))
    if isinstance(thing, types.FunctionType):  # functools.wraps would copy another's __module__.
        return str(thing.__globals__.get("__name__"))
    if isinstance(thing, types.ModuleType):
        return str(vars(thing).get("__name__"))
    return str(getattr(thing, "__module__", None) or type(thing).__module__)


def package_of(thing: Any) -> str:
    package = module_of(thing).partition(".")[0]
    return "collections" if package.startswith("namedtuple_") else package  # Its generated code.


def is_users(thing: Any) -> bool:
    package = package_of(thing)
    return package not in (OURS, "numpy") and package not in sys.stdlib_module_names


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"

    def quoted(self) -> str:
        """Return the place, and the source that stands there."""
        return f"{self}: {linecache.getline(*self).strip()}".removesuffix(": ")


def users_frame() -> types.FrameType:
    """Return the innermost call that the user wrote, or failing that the outermost."""
    frame = sys._getframe()
    while frame.f_back and not is_users(frame):
        frame = frame.f_back
    return frame


def users_line() -> Line:
    frame = users_frame()
    return Line(frame.f_code.co_filename, frame.f_lineno)


def users_stack_level() -> int:
    """Return the `stacklevel` with which our caller's warning points at the user's line."""
    frame, target, level = sys._getframe(1), users_frame(), 1
    while frame.f_back and frame is not target:
        frame, level = frame.f_back, level + 1
    return level
