"""Noticing in a few microseconds that none of some Python objects has changed.

A fingerprint is one generated expression, `x0[x1] is x2 and len(x3) == 4 and ...`, in which every
object is a variable. So none of the user's text is in it, and none of their code runs.
"""

import functools
import gc
import operator
import sys
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core.storage import Storage
from ...functions import Tensor

ABSENT = object()
_COUNTED = Tensor, Storage, tuple  # A replay may reuse these, if nobody else refers to them.
_MOST_SPELLED_OUT = 64
# As a condition, a chain of `and` takes a third fewer instructions than as a value.
_SOURCE = """
def is_same({variables}):
    try:
        return True if {tests} else False
    except (KeyError, ValueError):
        return False
"""


class Pin:
    """The compiler's one reference to an object, however many steps are watching it.

    So the object's reference count still tells whether the user has kept it.
    """

    __slots__ = ("__weakref__", "thing")
    thing: Any


_pins: weakref.WeakValueDictionary[int, Pin] = weakref.WeakValueDictionary()
_pinned = operator.attrgetter("thing")


def pin(thing: object) -> Pin:
    found = _pins.setdefault(id(thing), Pin())
    found.thing = thing
    return found


def reference_counts(pins: Sequence[Pin]) -> list[int]:
    """Count the references to each pinned object. The pin and the counting are two of them."""
    return [*map(sys.getrefcount, map(_pinned, pins))]


class Fingerprint:
    """Say what to watch, and call `take` for a function that says whether all is as it was."""

    def __init__(self) -> None:
        self._tests: dict[str, None] = {}
        self._variables: dict[int, str] = {}
        self._scope: dict[str, Any] = {"addresses": _addresses, "referents": gc.get_referents}
        self._scope |= {"get": dict.get, "attribute": object.__getattribute__, "ABSENT": ABSENT}

    def _name(self, thing: object) -> str:
        if id(thing) not in self._variables:
            name, is_counted = f"x{len(self._variables)}", issubclass(type(thing), _COUNTED)
            self._scope[name] = pin(thing) if is_counted else thing
            self._variables[id(thing)] = f"{name}.thing" if is_counted else name
        return self._variables[id(thing)]

    def _expect(self, expression: str, value: object) -> None:
        self._tests[f"{expression} is {self._name(value)}"] = None

    def watch_entry(self, space: dict[Any, Any], key: Any, expected: str | None = None) -> None:
        value, holder, name = dict.get(space, key, ABSENT), self._name(space), self._name(key)
        is_plain = type(space) is dict and value is not ABSENT
        entry = f"{holder}[{name}]" if is_plain else f"get({holder}, {name}, ABSENT)"
        self._tests[f"{entry} is {expected or self._name(value)}"] = None

    def watch_attributes(self, thing: object, *names: str) -> None:
        """Watch some fields of a function, a cell or one of our own objects."""
        for name in names:
            self._expect(f"{self._name(thing)}.{name}", getattr(thing, name))

    def watch_name(self, thing: Any) -> None:
        self._tests[f"{self._name(thing)}.__name__ == {self._name(thing.__name__)}"] = None

    def watch_class(self, thing: object) -> None:
        self._expect(f"type({self._name(thing)})", type(thing))

    def watch_dict(self, thing: object, space: dict[str, Any]) -> None:
        is_plain = type(thing).__getattribute__ is object.__getattribute__
        name = self._name(thing)
        self._expect(f"{name}.__dict__" if is_plain else f"attribute({name}, '__dict__')", space)

    def watch_size(self, sized: Any) -> None:
        name = self._name(sized)
        self._tests[f"len({name}) == {len(sized)}" if sized else f"not {name}"] = None

    def watch_items(self, items: Any) -> None:
        """Watch a dict's keys or values, or a list."""
        name, now = self._name(items), list(items)
        if not now:
            self.watch_size(items)
        elif all(type(item) is str for item in now):
            self._tests[f"[*{name}] == {self._name(now)}"] = None
        elif len(now) > _MOST_SPELLED_OUT:
            self._watch_addresses(f"[*{name}]", now)
        else:
            listed = f"y{len(self._tests)}"
            self._tests[f"len({listed} := [*{name}]) == {len(now)}"] = None
            for position, item in enumerate(now):
                self._expect(f"{listed}[{position}]", item)

    def watch_contents(self, holder: object) -> None:
        """Watch all that any object refers to."""
        self._watch_addresses(f"referents({self._name(holder)})", gc.get_referents(holder))

    def _watch_addresses(self, expression: str, now: list[Any]) -> None:
        self._tests[f"addresses({expression}) == {self._name(_addresses(now))}"] = None
        # While they live, no other object can take one's address.
        self._name([pin(x) if issubclass(type(x), _COUNTED) else x for x in now])

    def take(self) -> Callable[[], bool]:
        # As parameters with defaults, the variables load sooner than globals would.
        code = _compiled(", ".join(self._scope), " and ".join(self._tests) or "True")
        own = code.replace()  # Python tunes each copy apart.
        return types.FunctionType(own, {}, argdefs=tuple(self._scope.values()))


def hold(entries: list[tuple[dict[str, Any], str]], values: list[Any]) -> Callable[[], bool]:
    """Return a function that says whether some entries hold what a list holds at that time."""
    fingerprint = Fingerprint()
    for position, (space, key) in enumerate(entries):
        fingerprint.watch_entry(space, key, f"{fingerprint._name(values)}[{position}]")
    return fingerprint.take()


@functools.lru_cache(maxsize=64)
def _compiled(variables: str, tests: str) -> types.CodeType:
    scope: dict[str, types.FunctionType] = {}
    exec(compile(_SOURCE.format(variables=variables, tests=tests), "<fingerprint>", "exec"), scope)
    return scope["is_same"].__code__


def _addresses(objects: list[Any]) -> bytes:
    return np.fromiter(objects, object, len(objects)).tobytes()
