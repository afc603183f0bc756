"""Which of Python's and NumPy's objects are known to do nothing but compute."""

import dis
import enum
import functools
import os
import types
from collections import deque
from typing import Any

import numpy as np

from ..ops import Primitive
from ..tensors import Generator, device, dtype

PACKAGE = __name__.partition(".")[0]
PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep

ATOMS = (
    type(None), type(...), int, float, complex, str, bytes, range, enum.Enum, np.generic, np.dtype,
    np.ufunc, dtype, device, Generator, Primitive,
)  # fmt: skip
CONTAINERS = (list, tuple, set, frozenset, deque, dict)
PURE_PACKAGES = {
    PACKAGE, "builtins", "numpy", "math", "operator", "_operator", "functools", "_functools",
    "itertools", "collections", "typing", "abc",
}  # fmt: skip
_IMPURE_NAMES = {
    "print", "input", "open", "eval", "exec", "globals", "breakpoint", "id", "__import__", "load",
    "loadtxt", "genfromtxt", "fromfile", "memmap", "save", "savez", "savez_compressed", "savetxt",
}  # fmt: skip
REFLECTION = {"getattr", "vars", "attrgetter", "methodcaller", "__dict__"}


def atom(value: Any) -> tuple[Any, ...]:
    """Describe a constant so that 1 and 1.0, or 0.0 and −0.0, differ, and NaN equals itself."""
    is_odd = isinstance(value, float | np.floating) and (value == 0 or value != value)
    return type(value), repr(value) if is_odd else value


class _Plain:
    """An instance of this size has nothing but a `__dict__`: no slots, and no state in C."""


def is_plain(thing: object) -> bool:
    cls = type(thing)
    same_size = cls.__basicsize__ == _Plain.__basicsize__
    return (same_size or cls is types.SimpleNamespace) and hasattr(thing, "__dict__")


def package_of(thing: Any) -> str:
    if isinstance(thing, types.FunctionType):  # functools.wraps would copy another's __module__.
        name = thing.__globals__.get("__name__", "")
    else:
        name = thing.__name__ if isinstance(thing, types.ModuleType) else thing.__module__
    return str(name).partition(".")[0]


def is_pure(function: Any) -> bool:
    home = getattr(function, "__module__", None) or ""
    impure = function.__name__ in _IMPURE_NAMES or home.startswith("numpy.random")
    return home.partition(".")[0] in PURE_PACKAGES and not impure


def is_patch(member: Any) -> bool:
    """Say whether something in one of our namespaces is a user's code."""
    if isinstance(member, types.FunctionType):
        return package_of(member) not in PURE_PACKAGES
    return isinstance(member, functools.partial) or (
        callable(member) and package_of(type(member)) not in PURE_PACKAGES
    )


def we_might_read(member: Any) -> bool:
    """Say whether our own code could use an attribute that no code of the user's mentions."""
    ours = any(package_of(base) == PACKAGE for base in type(member).__mro__)
    return ours or callable(member) or isinstance(member, ATOMS + CONTAINERS)


@functools.lru_cache(maxsize=1024)
def read_code(code: types.CodeType, file: str) -> tuple[dict[str, str], set[str], bool]:
    """Return where each name and string in some code is, its globals, and whether it imports."""
    places: dict[str, str] = {}
    used_globals, imports = set(), False
    for instruction in dis.get_instructions(code):
        value, line = instruction.argval, instruction.positions and instruction.positions.lineno
        imports |= instruction.opname == "IMPORT_NAME"
        if instruction.opname.endswith("_GLOBAL"):
            used_globals.add(value)
        if isinstance(value, types.CodeType):
            inner_places, inner_globals, inner_imports = read_code(value, file)
            places, used_globals = inner_places | places, used_globals | inner_globals
            imports |= inner_imports
        elif line and "FAST" not in instruction.opname:
            for name in value if isinstance(value, tuple | frozenset) else [value]:
                if isinstance(name, str):
                    places.setdefault(name, f"{file}:{line}")
    return places, used_globals, imports
