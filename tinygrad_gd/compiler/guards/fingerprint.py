"""Noticing in a few microseconds that none of some Python objects has changed.

A fingerprint is the list of the addresses of all that those objects hold. Everything is gathered
by loops that run in C, and no `__eq__` is ever called.
"""

import gc
import itertools
import operator
import sys
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

ABSENT = object()
_ALWAYS_ABSENT, _ALWAYS_DICT = itertools.repeat(ABSENT), itertools.repeat("__dict__")
_BOUNDARY = [object()]  # After each container, so that an item cannot pass unseen to the next.
_OBJECT = np.dtype(object)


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
    return list(map(sys.getrefcount, map(_pinned, pins)))


class _Probe:
    def __init__(self) -> None:
        self.attribute = None


# Some versions of Python do not report what an instance's `__dict__` refers to.
_probe = _Probe()
_SEES_ATTRIBUTES = bool(gc.get_referents(vars(_probe)))


class Fingerprint:
    """Say what to watch, call `take`, and from then on ask `compare`."""

    def __init__(self) -> None:
        self._holders: list[Any] = []
        self._views: list[Iterable[Any]] = []
        self._empty: list[Any] = []  # Most are, and asking whether they still are is quicker.
        self._sized: list[dict[str, Any]] = []
        self._instances: list[Any] = []
        self._typed: list[Pin] = []
        self._spaces: list[dict[Any, Any]] = []
        self._names: list[Any] = []
        self._settings: list[tuple[dict[str, Any], str]] = []

    def watch_entry(self, space: dict[Any, Any], name: Any) -> None:
        self._spaces.append(space)
        self._names.append(name)

    def watch_setting(self, space: dict[str, Any], name: str) -> None:
        self._settings.append((space, name))

    def watch_view(self, view: Any) -> None:
        """Watch a dict's keys or values."""
        (self._views if view else self._empty).append(view)

    def watch_size(self, space: dict[str, Any]) -> None:
        self._sized.append(space)

    def watch_contents(self, holder: Any) -> None:
        """Watch all that a list, a cell, a function or the like refers to."""
        self._holders += holder, _BOUNDARY

    def watch_fields(self, fields: dict[str, Any]) -> None:
        """Watch every value in the `__dict__` of a tensor or a node."""
        if _SEES_ATTRIBUTES:
            self._holders.append(fields)
        else:
            self._views += fields.values(), _BOUNDARY

    def watch_class_of(self, thing: object) -> None:
        self._typed.append(pin(thing))

    def watch_dict_of(self, thing: object) -> None:
        self._instances.append(thing)

    def take(self) -> None:
        for space, name in self._settings:  # They come last, so that they can be told apart.
            self.watch_entry(space, name)
        members = self._members()
        self._addresses, self._sizes = _addresses(members), list(map(len, self._sized))
        fixed = len(members) - len(self._settings)
        self._fixed_bytes = fixed * _OBJECT.itemsize
        # While they live, no other object can take one's address.
        self._alive = [pin(x) if gc.is_tracked(x) else x for x in members[:fixed]]
        self._values = members[fixed:]

    def _members(self) -> list[Any]:
        members = gc.get_referents(*self._holders)
        members += itertools.chain(*self._views)
        members += map(type, map(_pinned, self._typed))
        members += map(object.__getattribute__, self._instances, _ALWAYS_DICT)
        members += map(dict.get, self._spaces, self._names, _ALWAYS_ABSENT)
        return members

    def compare(self) -> str:
        """Return "same", "changed", or "settings" if only those differ from the last time."""
        if any(self._empty) or list(map(len, self._sized)) != self._sizes:
            return "changed"
        members = self._members()
        now, before = _addresses(members), self._addresses
        if now == before:
            return "same"
        if len(now) != len(before) or not now.startswith(before[: self._fixed_bytes]):
            return "changed"
        self._addresses, self._values = now, members[-len(self._settings) :]
        return "settings"


def _addresses(objects: list[Any]) -> bytes:
    return np.fromiter(objects, _OBJECT, len(objects)).tobytes()
