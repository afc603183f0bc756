"""Everything a step can reach in Python, so that a replay is never stale.

A replay skips the step's Python. That is right if the step depends only on what is listed here and
on its batch, and leaves the list as it found it: then the next step would do the same again.
Anything whose behaviour cannot be seen from outside, such as `print`, a clock or NumPy's random
generator, is a reason not to replay at all.
"""

import builtins
import functools
import itertools
import types
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from inspect import ismodule
from typing import Any, NamedTuple

import numpy as np

from ..engine.modes import mode
from ..ops import Array
from ..tensors import Tensor, get_default_dtype
from . import purity
from .program import element_strides
from .purity import ATOMS, CONTAINERS, PACKAGE, PURE_PACKAGES, is_pure, package_of
from .watch import Pin, Watch, pin

_MOST_OBJECTS, _MOST_ARRAY_BYTES = 200_000, 2**24
_ABSENT = object()
_IMPURE = "may have effects or randomness of its own"

Paths = Iterator[tuple[str, Any]]  # What an object leads to, each with a label for messages.


class Transparent:
    """An object that does just what calling its `step` would do."""

    step: Any


class Setting(NamedTuple):
    """A number in a dict, or a tuple of them, which a replay may be able to read afresh."""

    holder: dict[str, Any]
    key: str
    fact: int


class _Unknown(Exception):
    """Something was reached whose behaviour cannot be seen."""


class State:
    """A walk from a function through its closure, globals, attributes and containers.

    Our own code is trusted. In users' code, an attribute or global is followed only if some
    reachable function mentions its name.
    """

    def __init__(self, root: object, names: Mapping[str, str] | None = None) -> None:
        self.names = dict(names or {})  # Each with the file and line of one mention.
        self.refusal: str | None = None
        known = -1
        while known < len(self.names) and self.refusal is None:  # New names open new paths.
            known = len(self.names)
            self._walk(root)
        del self._seen
        tuned = {id(holder): holder for holder, _, _ in self.settings}
        self._tuned = [(holder, self._others_in(holder)) for holder in tuned.values()]
        fixed = [holder for holder in self._holders if id(holder) not in tuned]
        self._objects = Watch(fixed, self._keyed, self._look_ups)
        self._everything = Watch(self._holders, self._keyed, self._look_ups)

    def _walk(self, root: object) -> None:
        self.arrays: list[Array] = []  # Of tensors. Their elements are the program's to change.
        self.tensors: list[tuple[Pin, Pin, int]] = []  # Each with its storage and array's number.
        self.references: Counter[int] = Counter()  # To each tensor and storage, by its id.
        self.raw: list[Array] = []  # Bare arrays, which Python could read without being traced.
        self.settings: list[Setting] = []
        self._facts: list[Any] = [(mode.grad_enabled, get_default_dtype())]
        self._labels = ["the grad mode"]
        self._seen: dict[int, tuple[int, object]] = {}
        self._classes: set[tuple[type, bool]] = set()
        self._array_numbers: dict[int, int] = {}
        self._holders: list[Any] = []
        self._keyed: list[Any] = []
        self._look_ups: list[Any] = []
        self._checksums: list[int] = []
        stack = [("the step", root)]
        try:
            while stack:
                label, thing = stack.pop()
                stack += reversed(list(self._visit(label, thing)))
                if len(self._facts) + len(stack) > _MOST_OBJECTS:
                    raise _Unknown("holds too many objects to watch")
        except _Unknown as reason:
            self.refusal = f"uses {self._located(label)}, which {reason}"

    def _located(self, label: str) -> str:
        places = (self.names.get(name.partition("[")[0]) for name in reversed(label.split(".")))
        return next((f"{label} at {place}" for place in places if place), label)

    def _note(self, label: str, *fact: Any) -> None:
        self._facts.append(fact)
        self._labels.append(label)

    def _is_new(self, label: str, thing: object) -> bool:
        """Note which earlier object this is, if any: sharing is part of the state."""
        count = len(self._seen)
        number, _ = self._seen.setdefault(id(thing), (count, thing))
        self._note(label, type(thing), number)
        return number == count

    def _visit(self, label: str, thing: Any) -> Paths:
        """Note the facts about one object, and yield what it leads to."""
        if isinstance(thing, ATOMS) or thing is _ABSENT:
            self._note(label, *purity.atom(thing))
        elif isinstance(thing, Tensor):
            self.references[id(thing)] += 1
            yield from self._tensor(label, thing) if self._is_new(label, thing) else ()
        elif not self._is_new(label, thing):
            return
        elif isinstance(thing, np.ndarray):
            if thing.nbytes > _MOST_ARRAY_BYTES or thing.dtype.hasobject:
                raise _Unknown("is an array that cannot be watched; make it a tensor")
            self.raw.append(thing)
            self._checksums.append(_checksum(thing))
            self._note(label, thing.shape, thing.dtype, self._checksums[-1])
        elif isinstance(thing, CONTAINERS):
            yield from self._container(label, thing)
        elif isinstance(thing, types.FunctionType):
            yield from self._function(thing)
        elif isinstance(thing, types.ModuleType):
            follow = self._replacements if package_of(thing) == PACKAGE else self._named
            yield from follow(vars(thing), self.names.keys() & vars(thing), f"{label}.")
        elif isinstance(thing, type):
            yield from self._class(thing, constructed=True)
        elif (inner := _parts_of(thing)) is not None:
            self._note(label, getattr(thing, "__name__", None))
            yield from ((label, part) for part in inner)
        elif callable(thing) and hasattr(thing, "__name__") and is_pure(thing):
            self._note(label, thing)
        else:
            yield from self._instance(label, thing)

    def _tensor(self, label: str, tensor: Tensor) -> Paths:
        if not tensor.is_leaf:
            raise _Unknown("is part of a graph; store tensor.detach() instead")
        array, node = tensor._array, tensor._node
        number = self._array_numbers.setdefault(id(array), len(self.arrays))
        self.arrays[number : number + 1] = [array]
        self.tensors.append((pin(tensor), pin(tensor._storage), number))
        self.references[id(tensor._storage)] += 1
        self._note(label, number, array.shape, array.dtype, element_strides(array), node is None)
        self._holders.append(vars(tensor))
        yield f"{label}.grad", tensor._grad
        if node is not None:
            self._holders.append(vars(node))
            yield f"a hook on {label}", node.hooks
        for name in sorted(vars(tensor).keys() & self.names):
            yield f"{label}.{name}", vars(tensor)[name]

    def _container(self, label: str, items: Any) -> Paths:
        self._note(label, len(items))
        self._holders += [] if isinstance(items, tuple | frozenset) else [items]
        if isinstance(items, dict):
            self._keyed += [items] if items else []
            for key, item in items.items():
                yield label, _ABSENT if type(key) is object else key  # A hook's anonymous key.
                if isinstance(key, str) and _is_setting(item):
                    self.settings.append(Setting(items, key, len(self._facts)))
                    self._note(f"{label}[{key!r}]", type(item), item)
                else:
                    yield f"{label}[{key!r}]" if isinstance(key, str) else label, item
        else:
            yield from ((label, item) for item in items)
        if package_of(type(items)) not in PURE_PACKAGES:
            yield from self._class(type(items), constructed=False)
            yield label, getattr(items, "__dict__", None)
        yield label, getattr(items, "default_factory", None)

    def _named(self, space: Any, names: Collection[str], prefix: str) -> Paths:
        for name in sorted(names):
            self._look_ups.append(functools.partial(space.get, name, _ABSENT))
            self._note(prefix + name, name)
            yield prefix + name, space.get(name, getattr(builtins, name, _ABSENT))

    def _replacements(self, space: Any, names: Collection[str], prefix: str) -> Paths:
        """Our own functions need not be followed, but a user may put others in their place."""
        for label, member in self._named(space, names, prefix):
            if purity.is_patch(member) or (ismodule(member) and package_of(member) == PACKAGE):
                yield label, member
            else:
                self._note(label, id(member))

    def _function(self, function: types.FunctionType) -> Paths:
        code, home = function.__code__, package_of(function)
        self._note(code.co_qualname, code)
        if home == "numpy":
            if not is_pure(function):
                raise _Unknown(_IMPURE)
            return
        if home != PACKAGE:
            places, used_globals, imports = purity.read_code(code, code.co_filename)
            if imports:
                raise _Unknown("imports inside the function; import at the top of the file")
            self.names = places | self.names
            self._holders.append(function)
            yield from self._named(function.__globals__, used_globals, "")
            for extra in function.__defaults__, function.__kwdefaults__, vars(function):
                yield f"a default of {code.co_name}", extra
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            if name != "__class__":
                self._holders.append(cell)
                yield name, _ABSENT if cell == types.CellType() else cell.cell_contents

    def _class(self, cls: type, constructed: bool) -> Paths:
        """Follow the methods that users' code names, that Python calls, or that override ours."""
        self._note(cls.__name__, cls)
        if (cls, constructed) in self._classes:
            return
        self._classes.add((cls, constructed))
        if constructed and package_of(cls) in PURE_PACKAGES and not is_pure(cls):
            raise _Unknown(_IMPURE)
        ours = [base for base in cls.__mro__ if package_of(base) == PACKAGE]
        skipped = {"__repr__", "__str__", "extra_repr", "reset_parameters"}
        skipped |= set() if constructed else {"__init__", "__post_init__", "__new__"}

        def can_run(name: str, member: object) -> bool:
            if name.startswith("__"):
                return isinstance(member, types.FunctionType)
            return self._mentions(name) or any(hasattr(own, name) for own in ours)

        for base in cls.__mro__:
            if package_of(base) not in PURE_PACKAGES:
                names = {name for name, member in vars(base).items() if can_run(name, member)}
                yield from self._named(vars(base), names - skipped, f"{base.__name__}.")
        if ours and hasattr(cls, "forward"):
            yield from self._replacements(vars(ours[0]), ["forward"], f"{ours[0].__name__}.")

    def _mentions(self, name: str) -> bool:
        return name in self.names or not purity.REFLECTION.isdisjoint(self.names)

    def _instance(self, label: str, thing: Any) -> Paths:
        if not purity.is_plain(thing):
            raise _Unknown(_IMPURE)
        self._holders += thing, vars(thing)  # The instance holds its class, which may be assigned.
        for name, member in vars(thing).items():
            if self._mentions(name) or purity.we_might_read(member):
                self._note(label, name)
                yield label if name in ("_modules", "_parameters") else f"{label}.{name}", member
        yield from self._class(type(thing), constructed=False)

    def setting_number(self, holder: dict[str, Any], key: str) -> int | None:
        """Return the index in `settings` of a number that only our own code reads."""
        if key in self.names or "param_groups" in self.names:
            return None
        places = [(id(other), name) for other, name, _ in self.settings]
        return places.index((id(holder), key)) if (id(holder), key) in places else None

    def facts(self, varying: Collection[int] = ()) -> list[Any]:
        """Describe the state. Of the settings that a replay reads afresh, only zero matters."""
        facts = self._facts.copy()
        for number in varying:
            if number < len(self.settings):
                position = self.settings[number].fact
                value = facts[position][1]
                facts[position] = tuple(map(bool, value)) if type(value) is tuple else bool(value)
        return facts

    def difference(self, other: "State") -> str | None:
        """Name the first thing that differs between two states."""
        pairs = itertools.zip_longest(self._facts, other._facts, self._labels, fillvalue="")
        return next((self._located(label) for ours, theirs, label in pairs if ours != theirs), None)

    def is_current(self, watch: Watch | None = None) -> bool:
        """Say whether a new walk would find the same, at a fraction of its cost."""
        return (
            (watch or self._everything).is_current()
            and self._facts[0] == (mode.grad_enabled, get_default_dtype())
            and (not self.raw or self._checksums == list(map(_checksum, self.raw)))
        )

    def update_settings(self) -> bool:
        """Take in new values of the settings. Fail if anything else has changed."""
        if not self.is_current(self._objects):
            return False
        for holder, (others, _) in self._tuned:
            if others != self._others_in(holder)[0]:
                return False
        for holder, key, fact in self.settings:
            self._facts[fact] = type(holder[key]), holder[key]
        self._everything.accept_numbers()
        return True

    def _others_in(self, holder: dict[str, Any]) -> tuple[list[int | None], list[Any]]:
        """Return the addresses of a dict's other values, and those values to keep them alive."""
        values = list(holder.values())
        return [None if _is_setting(value) else id(value) for value in values], values


def _is_setting(value: Any) -> bool:
    items = value if type(value) is tuple and value else [value]
    return all(isinstance(item, float | int | np.floating) for item in items)


def _parts_of(thing: Any) -> tuple[Any, ...] | None:
    """Return the objects that a wrapper is made of, or None if this is no wrapper."""
    if isinstance(thing, Transparent):
        return (thing.step,)
    if isinstance(thing, types.MethodType | staticmethod | classmethod):
        return thing.__func__, getattr(thing, "__self__", None)
    if isinstance(thing, functools.partial):
        return thing.func, *thing.args, thing.keywords
    if isinstance(thing, property):
        return thing.fget, thing.fset
    if isinstance(thing, slice):
        return thing.start, thing.stop, thing.step
    owner = getattr(thing, "__self__", None)  # Of a built-in method, such as a list's append.
    return None if isinstance(owner, types.ModuleType | None) else (owner,)


def _checksum(array: Array) -> int:
    return zlib.crc32(array.tobytes())
