"""Noticing in a few microseconds that none of some Python objects has changed."""

import gc
import itertools
import operator
import sys
import weakref
from collections.abc import Callable, Sequence, Sized
from typing import Any

import numpy as np

from ..engine.node import Storage
from ..tensors import Tensor

_NUMBERS = (int, float, np.floating, tuple)
_OBJECT = np.dtype(object)
_BOUNDARY = [object()]  # After each container, so that an item cannot pass unseen to the next.


class Pin:
    """The compiler's one reference to an object, however many steps are watching it.

    So the object's reference count still tells whether the user has kept it.
    """

    __slots__ = ("__weakref__", "thing")
    thing: Any


_pins: weakref.WeakValueDictionary[int, Pin] = weakref.WeakValueDictionary()
_pinned = operator.attrgetter("thing")


class _Probe:
    def __init__(self) -> None:
        self.attribute = None


# Some versions of Python do not report what an instance's `__dict__` refers to.
_probe = _Probe()
_SEES_ATTRIBUTES = bool(gc.get_referents(vars(_probe)))


def pin(thing: object) -> Pin:
    found = _pins.setdefault(id(thing), Pin())
    found.thing = thing
    return found


def reference_counts(pins: Sequence[Pin]) -> list[int]:
    """Count the references to each pinned object. The pin and the counting are two of them."""
    return list(map(sys.getrefcount, map(_pinned, pins)))


class Watch:
    """Remembers exactly which objects some containers hold, and what some look-ups give."""

    def __init__(
        self, holders: list[Any], keyed: list[Any], look_ups: list[Callable[[], Any]]
    ) -> None:
        if not _SEES_ATTRIBUTES:
            keyed = [
                *keyed,
                *(x for h in holders if type(h) is dict for x in (h.values(), _BOUNDARY)),
            ]
        # Most containers in a model are empty, and asking whether they still are is quicker.
        self._empty = [x for x in holders if isinstance(x, dict | list) and not x]
        skipped = set(map(id, self._empty))
        self._holders = []
        for holder in holders:
            if id(holder) not in skipped:
                self._holders += [holder, _BOUNDARY] if isinstance(holder, Sized) else [holder]
        self._keyed, self._look_ups = keyed, look_ups
        members = self._members()
        self._addresses = _addresses(members)
        # While they live, no other object can take one's address.
        self._alive = [pin(x) if isinstance(x, Tensor | Storage) else x for x in members]

    def accept_numbers(self) -> None:
        """Compare with things as they are now, given that only numbers and tuples have changed."""
        members = self._members()
        self._addresses = _addresses(members)
        self._numbers = [x for x in members if isinstance(x, _NUMBERS)]

    def _members(self) -> list[Any]:
        members = gc.get_referents(*self._holders)  # Of a dict with string keys: its values.
        if self._keyed:
            members += itertools.chain(*self._keyed)
        if self._look_ups:
            members += map(operator.call, self._look_ups)
        return members

    def is_current(self) -> bool:
        return _addresses(self._members()) == self._addresses and not any(self._empty)


def _addresses(objects: list[Any]) -> bytes:
    return np.fromiter(objects, _OBJECT, len(objects)).tobytes()
