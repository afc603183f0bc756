"""Everything a step can reach in Python, so that a replay is never stale.

A replay skips the step's Python. That is right if the step depends only on what is listed here and
on its batch, and leaves the list as it found it: then the next step would do the same again.
Anything whose behaviour cannot be seen from outside, such as `print`, a clock or NumPy's random
generator, is a reason not to replay at all.
"""

import builtins
import dis
import enum
import functools
import itertools
import operator
import os
import types
import zlib
from collections import deque
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from ..engine.modes import mode
from ..ops import Array, Primitive
from ..tensors import Generator, Tensor, device, dtype, get_default_dtype
from .program import element_strides

PACKAGE = __name__.partition(".")[0]
PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep

_ATOMS = (
    type(None), type(...), int, float, complex, str, bytes, range, enum.Enum, np.generic, np.dtype,
    np.ufunc, dtype, device, Generator, Primitive,
)  # fmt: skip
_CONTAINERS = (list, tuple, set, frozenset, deque, dict)
_PURE_PACKAGES = {
    PACKAGE, "builtins", "numpy", "math", "operator", "_operator", "functools", "_functools",
    "itertools", "collections", "typing", "abc",
}  # fmt: skip
_IMPURE_NAMES = {
    "print", "input", "open", "eval", "exec", "globals", "breakpoint", "id", "__import__", "load",
    "loadtxt", "genfromtxt", "fromfile", "memmap", "save", "savez", "savez_compressed", "savetxt",
}  # fmt: skip
_REFLECTION = {"getattr", "vars", "attrgetter", "methodcaller", "__dict__"}
_MOST_OBJECTS, _MOST_ARRAY_BYTES = 200_000, 2**24
_ABSENT = object()


class _Plain:
    """An instance of this size has nothing but a `__dict__`: no slots, and no state in C."""


class _Unknown(Exception):
    """Something was reached whose behaviour cannot be seen."""


class State:
    """A walk from a function through its closure, globals, attributes and containers.

    Our own code is trusted. In users' code, an attribute or global is followed only if some
    reachable function mentions its name.
    """

    def __init__(self, root: object, names: Collection[str] = ()) -> None:
        self.names = set(names)
        self.refusal: str | None = None
        known = -1
        while known < len(self.names) and self.refusal is None:  # New names open new paths.
            known = len(self.names)
            self._walk(root)
        self._lengths = list(map(len, self._watched))
        self._members = list(itertools.chain.from_iterable(self._watched))

    def _walk(self, root: object) -> None:
        self.arrays: list[Array] = []  # Of tensors. Their elements are the program's to change.
        self.raw: list[Array] = []  # Bare arrays, which Python could read without being traced.
        self.settings: list[tuple[dict[str, Any], str, int]] = []  # A dict, its key, their fact.
        self._facts: list[Any] = [_modes()]
        self._labels = ["the grad mode"]
        self._seen: dict[int, tuple[int, object]] = {}
        self._watched: list[Collection[Any]] = []
        self._probes: list[tuple[Any, Any]] = []
        self._checksums: list[int] = []
        stack = [("the step", root)]
        try:
            while stack:
                label, thing = stack.pop()
                stack += reversed(list(self._visit(label, thing)))
                if len(self._facts) + len(stack) > _MOST_OBJECTS:
                    raise _Unknown("holds too many objects to watch")
        except _Unknown as reason:
            self.refusal = f"can reach {label}, which {reason}"

    def _note(self, label: str, *fact: Any) -> None:
        self._facts.append(fact)
        self._labels.append(label)

    def _is_new(self, label: str, thing: object) -> bool:
        """Note which earlier object this is, if any: sharing is part of the state."""
        count = len(self._seen)
        number, _ = self._seen.setdefault(id(thing), (count, thing))
        self._note(label, type(thing), number)
        return number == count

    def _visit(self, label: str, thing: Any) -> Iterator[tuple[str, Any]]:
        """Note the facts about one object, and yield what it leads to."""
        if isinstance(thing, _ATOMS) or thing is _ABSENT:
            self._note(label, type(thing), thing)
        elif not self._is_new(label, thing):
            return
        elif isinstance(thing, Tensor):
            yield from self._tensor(label, thing)
        elif isinstance(thing, np.ndarray):
            if thing.nbytes > _MOST_ARRAY_BYTES or thing.dtype.hasobject:
                raise _Unknown("is an array that cannot be watched; make it a tensor")
            self.raw.append(thing)
            self._checksums.append(_checksum(thing))
            self._note(label, thing.shape, thing.dtype, self._checksums[-1])
        elif isinstance(thing, _CONTAINERS):
            yield from self._container(label, thing)
        elif isinstance(thing, types.FunctionType):
            yield from self._function(thing)
        elif isinstance(thing, types.ModuleType):
            if _package(thing) != PACKAGE:
                yield from self._named(
                    vars(thing), self.names & vars(thing).keys(), f"{label}.{{}}"
                )
        elif isinstance(thing, type):
            yield from self._class(thing, constructed=True)
        elif isinstance(thing, types.MethodType | staticmethod | classmethod):
            yield from ((label, thing.__func__), (label, getattr(thing, "__self__", None)))
        elif isinstance(thing, functools.partial):
            yield from ((label, part) for part in (thing.func, *thing.args, thing.keywords))
        elif isinstance(thing, property):
            yield from ((label, thing.fget), (label, thing.fset))
        elif isinstance(thing, slice):
            yield from ((label, part) for part in (thing.start, thing.stop, thing.step))
        elif not isinstance(owner := getattr(thing, "__self__", None), types.ModuleType | None):
            self._note(label, thing.__name__)  # A built-in method, such as a list's append.
            yield label, owner
        elif callable(thing) and hasattr(thing, "__name__") and _is_pure(thing):
            self._note(label, thing)
        else:
            yield from self._instance(label, thing)

    def _tensor(self, label: str, tensor: Tensor) -> Iterator[tuple[str, Any]]:
        if not tensor.is_leaf:
            raise _Unknown("is part of a graph; store tensor.detach() instead")
        array, node = tensor._array, tensor._node
        if self._is_new(label, array):
            self.arrays.append(array)
        self._note(label, array.shape, array.dtype, element_strides(array), node is None)
        self._watched.append(vars(tensor).values())
        yield f"{label}.grad", tensor._grad
        if node is not None:
            self._watched.append(vars(node).values())
            yield f"a hook on {label}", node.hooks
        for name in sorted(vars(tensor).keys() & self.names):
            yield f"{label}.{name}", vars(tensor)[name]

    def _container(self, label: str, items: Any) -> Iterator[tuple[str, Any]]:
        self._note(label, len(items))
        self._watched.append(items)
        if isinstance(items, dict):
            self._watched.append(items.values())
            for key, item in items.items():
                yield label, _ABSENT if type(key) is object else key  # A hook's anonymous key.
                if isinstance(key, str) and isinstance(item, float | int | np.floating):
                    self.settings.append((items, key, len(self._facts)))
                    self._note(f"{label}[{key!r}]", type(item), item)
                else:
                    yield f"{label}[{key!r}]" if isinstance(key, str) else label, item
        else:
            yield from ((label, item) for item in items)
        if _package(type(items)) not in _PURE_PACKAGES:
            yield from self._class(type(items), constructed=False)
            yield label, getattr(items, "__dict__", None)
        yield label, getattr(items, "default_factory", None)

    def _named(self, space: Any, names: Collection[str], label: str) -> Iterator[tuple[str, Any]]:
        for name in sorted(names):
            read = functools.partial(space.get, name, _ABSENT)
            self._probes.append((read, read()))
            self._note(label.format(name), name)
            yield label.format(name), read()

    def _function(self, function: types.FunctionType) -> Iterator[tuple[str, Any]]:
        code = function.__code__
        where = f"{{}} in {code.co_qualname} ({code.co_filename}:{code.co_firstlineno})"
        self._note(code.co_qualname, code)
        home = function.__globals__.get("__name__", "")
        if home.partition(".")[0] == "numpy":
            if not _is_pure(function):
                raise _Unknown("has effects or randomness of its own")
            return
        if home.partition(".")[0] != PACKAGE:
            names, used_globals, imports = _read_code(code)
            if imports:
                raise _Unknown("imports inside the function; import at the top of the file")
            self.names |= names
            yield from self._named(function.__globals__, used_globals, where)
            for name in sorted(used_globals - function.__globals__.keys()):
                yield where.format(name), getattr(builtins, name, None)
            for extra in function.__defaults__, function.__kwdefaults__, vars(function):
                yield where.format("a default"), extra
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            if name != "__class__":
                read = functools.partial(_cell_contents, cell)
                self._probes.append((read, read()))
                yield name if home.startswith(PACKAGE) else where.format(name), read()

    def _class(self, cls: type, constructed: bool) -> Iterator[tuple[str, Any]]:
        """Follow the methods that users' code names, that Python calls, or that override ours."""
        self._note(cls.__name__, cls)
        if constructed and _package(cls) in _PURE_PACKAGES and not _is_pure(cls):
            raise _Unknown("has effects or randomness of its own")
        ours = [base for base in cls.__mro__ if _package(base) == PACKAGE]
        skipped = {"__repr__", "__str__", "extra_repr", "reset_parameters"}
        skipped |= set() if constructed else {"__init__", "__post_init__", "__new__"}
        for base in cls.__mro__:
            if _package(base) not in _PURE_PACKAGES:
                names = [
                    name
                    for name, member in vars(base).items()
                    if (
                        isinstance(member, types.FunctionType)
                        if name.startswith("__")
                        else self._mentions(name) or any(hasattr(own, name) for own in ours)
                    )
                ]
                yield from self._named(vars(base), set(names) - skipped, f"{base.__name__}.{{}}")

    def _mentions(self, name: str) -> bool:
        return name in self.names or not _REFLECTION.isdisjoint(self.names)

    def _instance(self, label: str, thing: Any) -> Iterator[tuple[str, Any]]:
        cls = type(thing)
        plain = cls.__basicsize__ == _Plain.__basicsize__ or cls is types.SimpleNamespace
        if not (plain and hasattr(thing, "__dict__")):
            raise _Unknown("may have effects or randomness of its own")
        self._watched += [vars(thing), vars(thing).values()]
        for name, member in vars(thing).items():
            if self._mentions(name) or _we_might_read(member):
                self._note(label, name)
                yield label if name in ("_modules", "_parameters") else f"{label}.{name}", member
        yield from self._class(cls, constructed=False)

    def setting_number(self, holder: dict[str, Any], key: str) -> int | None:
        """Return the index in `settings` of a number that only our own code reads."""
        if self._mentions(key) or "param_groups" in self.names:
            return None
        places = [(id(other), name) for other, name, _ in self.settings]
        return places.index((id(holder), key)) if (id(holder), key) in places else None

    def facts(self, varying: Collection[int] = ()) -> list[Any]:
        """Describe the state. Of the settings that a replay reads afresh, only zero matters."""
        facts = self._facts.copy()
        for number in varying:
            if number < len(self.settings):
                position = self.settings[number][2]
                facts[position] = bool(facts[position][1])
        return facts

    def difference(self, other: "State") -> str | None:
        """Name the first thing that differs between two states."""
        pairs = itertools.zip_longest(self._facts, other._facts, self._labels, fillvalue="")
        return next((label for ours, theirs, label in pairs if ours != theirs), None)

    def is_current(self) -> bool:
        """Say whether a new walk would find the very same objects, at a fraction of its cost."""
        return (
            self._facts[0] == _modes()
            and self._lengths == list(map(len, self._watched))
            and all(map(operator.is_, self._members, itertools.chain.from_iterable(self._watched)))
            and all(read() is seen for read, seen in self._probes)
            and self._checksums == list(map(_checksum, self.raw))
        )


def _modes() -> tuple[bool, dtype]:
    return mode.grad_enabled, get_default_dtype()


def _checksum(array: Array) -> int:
    return zlib.crc32(array.tobytes())


def _cell_contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


def _package(thing: Any) -> str:
    name = thing.__name__ if isinstance(thing, types.ModuleType) else thing.__module__
    return str(name).partition(".")[0]


def _is_pure(function: Any) -> bool:
    home = getattr(function, "__module__", None) or ""
    impure = function.__name__ in _IMPURE_NAMES or home.startswith("numpy.random")
    return home.partition(".")[0] in _PURE_PACKAGES and not impure


def _we_might_read(member: Any) -> bool:
    """Say whether our own code could use an attribute that no code of the user's mentions."""
    ours = any(_package(base) == PACKAGE for base in type(member).__mro__)
    return ours or callable(member) or isinstance(member, _ATOMS + _CONTAINERS)


@functools.lru_cache(maxsize=1024)
def _read_code(code: types.CodeType) -> tuple[frozenset[str], frozenset[str], bool]:
    """Return the names and strings in some code, the globals among them, and whether it imports."""
    instructions = list(dis.get_instructions(code))
    names = {*code.co_names}
    used_globals = {i.argval for i in instructions if i.opname.endswith("_GLOBAL")}
    imports = any(i.opname == "IMPORT_NAME" for i in instructions)
    for constant in code.co_consts:
        if isinstance(constant, str):
            names.add(constant)
        elif isinstance(constant, types.CodeType):
            inner_names, inner_globals, inner_imports = _read_code(constant)
            names |= inner_names
            used_globals |= inner_globals
            imports |= inner_imports
    return frozenset(names), frozenset(used_globals), imports
