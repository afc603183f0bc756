"""Noticing in a few microseconds that none of some Python objects has changed.

A fingerprint is one generated expression, `x0[x1] is x2 and len(x3) == 4 and ...`, in which every
object is a variable. So none of the user's text is in it, and none of their code runs.
"""

import functools
import gc
import re
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.storage import Storage
from ...functions import Tensor

ABSENT = object()
_COUNTED = Tensor, Storage, tuple  # A replay may reuse these, if nobody else refers to them.
_MOST_SPELLED_OUT = 64
_SOURCE = """
def compare({variables}):
    try:
        if {tests}:
            return "same" if {settings} else "settings"
    except (LookupError, ValueError):
        pass
    return "changed"
"""


class Pin:
    """The compiler's one reference to an object, however many steps are watching it.

    So the object's reference count still tells whether the user has kept it.
    """

    __slots__ = ("__weakref__", "thing")
    thing: Any


_pins: weakref.WeakValueDictionary[int, Pin] = weakref.WeakValueDictionary()


def pin(thing: object) -> Pin:
    found = _pins.setdefault(id(thing), Pin())
    found.thing = thing
    return found


class Fingerprint:
    """Say what to watch. `take` gives a function that says "same", "settings" or "changed"."""

    def __init__(self) -> None:
        self._tests: dict[str, None] = {}
        self._settings: list[str] = []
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

    def _entry(self, space: dict[Any, Any], key: Any) -> str:
        holder, name = self._name(space), self._name(key)
        is_plain = type(space) is dict and key in space
        return f"{holder}[{name}]" if is_plain else f"get({holder}, {name}, ABSENT)"

    def watch_entry(self, space: dict[Any, Any], key: Any) -> None:
        self._expect(self._entry(space, key), dict.get(space, key, ABSENT))

    def watch_setting(self, space: dict[str, Any], key: str, values: list[Any], place: int) -> None:
        """Watch an entry that may vary, against what a list will hold at the time."""
        self._settings.append(f"{self._entry(space, key)} is {self._name(values)}[{place}]")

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
        """Watch a dict's keys, or a list."""
        name, now = self._name(items), list(items)
        if not now:
            self.watch_size(items)
        elif all(type(item) is str for item in now):
            self._tests[f"[*{name}] == {self._name(now)}"] = None
        elif len(now) > _MOST_SPELLED_OUT or type(items) is not list:
            self._watch_addresses(f"[*{name}]", now)
        else:
            self.watch_size(items)
            for position, item in enumerate(now):
                self._expect(f"{name}[{position}]", item)

    def watch_values(self, space: dict[Any, Any]) -> None:
        """Watch the values of a dict whose keys, or size, are watched too."""
        if len(space) > _MOST_SPELLED_OUT or not all(type(key) is str for key in dict.keys(space)):
            self._watch_addresses(f"[*{self._name(dict.values(space))}]", [*dict.values(space)])
        else:
            for key in dict.keys(space):
                self.watch_entry(space, key)

    def watch_contents(self, holder: object) -> None:
        """Watch all that any object refers to."""
        self._watch_addresses(f"referents({self._name(holder)})", gc.get_referents(holder))

    def _watch_addresses(self, expression: str, now: list[Any]) -> None:
        self._tests[f"addresses({expression}) == {self._name(_addresses(now))}"] = None
        # While they live, no other object can take one's address.
        self._name([pin(x) if issubclass(type(x), _COUNTED) else x for x in now])

    def take(self) -> Callable[[], str]:
        # They run a little sooner with like tests side by side.
        tests = sorted(self._tests, key=lambda test: re.sub(r"\d+", "", test))
        conditions = (" and ".join(some) or "True" for some in (tests, self._settings))
        own = _compiled(", ".join(self._scope), *conditions).replace()  # Each copy is tuned apart.
        # As parameters with defaults, the variables load sooner than globals would.
        return types.FunctionType(own, {}, argdefs=tuple(self._scope.values()))


@functools.lru_cache(maxsize=64)
def _compiled(variables: str, tests: str, settings: str) -> types.CodeType:
    scope: dict[str, types.FunctionType] = {}
    source = _SOURCE.format(variables=variables, tests=tests, settings=settings)
    exec(compile(source, "<fingerprint>", "exec"), scope)
    return scope["compare"].__code__


def _addresses(objects: list[Any]) -> bytes:
    return np.fromiter(objects, object, len(objects)).tobytes()
