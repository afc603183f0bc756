"""All that a step's code has read, as a list of facts.

A replay skips the step's Python. That is right if the step depends only on these facts and on its
arguments, and leaves the facts as it found them: then the next call would do the same again.
"""

import itertools
import zlib
from collections import Counter
from typing import Any, NamedTuple

from ...common.packages import Line
from ...core import dtypes
from ...core.modes import mode
from ...ops import Array, Primitive
from ..refusal import Refusal
from . import kinds
from .bytecode import ANY_NAME, Read
from .fingerprint import Fingerprint, Pin, pin
from .witness import Evidence

Setting = tuple[int, str]  # The number of a dict, and a key.


class Route(NamedTuple):
    """How the walk came to an object."""

    label: str
    line: Line | None = None  # Of the user's last read on the way.
    attribute: str | None = None  # The last one on the way,
    containers: tuple[int, ...] = ()  # and the containers since.


class State:
    """What a walk has found."""

    def __init__(self) -> None:
        self.refusal: Refusal | None = None
        self.facts: list[Any] = [
            (mode.grad_enabled, dtypes.get_default_dtype(), Primitive.revision)
        ]
        self.facts_after: list[int] = []  # How many there were once each read had been followed.
        self.objects: list[Pin] = []
        self.numbers: dict[int, int] = {}  # Places in `objects`, by id.
        self.references: Counter[int] = Counter()  # To each object, by its number.
        self.arrays: list[Array] = []  # Of tensors. Their elements are the program's to change.
        self.array_numbers: dict[int, int] = {}
        self.storages: list[tuple[int, Pin]] = []  # Each tensor's, with its array's number.
        self.raw: list[Array] = []  # Bare arrays, which Python could read without being traced.
        self.settings: dict[Setting, Any] = {}
        self.code: set[int] = set()  # The ids of the code objects that were reached.
        self.fingerprint = Fingerprint()
        self.fingerprint.watch_attributes(mode, "grad_enabled")
        self.fingerprint.watch_attributes(dtypes, "_default")
        self.fingerprint.watch_attributes(Primitive, "revision")
        self.checksums: list[int] = []
        self.routes = [Route("the grad mode")]  # Of each fact.
        self.setting_routes: dict[Setting, Route] = {}
        self.reads: dict[Read, Evidence] = {}  # That the walk has followed.

    def note(self, route: Route, *fact: Any) -> None:
        self.facts.append(fact)
        self.routes.append(route)

    def is_new(self, route: Route, thing: object) -> bool:
        """Note which earlier object this is, if any: sharing is part of the state."""
        number = self.numbers.setdefault(id(thing), len(self.objects))
        self.note(route, id(type(thing)), number)
        self.references[number] += 1
        if number < len(self.objects):
            return False
        self.objects.append(pin(thing))
        return True

    def start_watching(self) -> State:
        self._values = list(self.settings.values())
        for place, (number, key) in enumerate(self.settings):
            self.fingerprint.watch_setting(self.objects[number].thing, key, self._values, place)
        self._compare = self.fingerprint.take()
        return self

    def may_vary(self, setting: Setting) -> bool:
        """Say whether only our own code can have seen a number in a dict."""
        route = self.setting_routes[setting]
        reads = Read("attribute", route.attribute or ""), Read("text", setting[1]), ANY_NAME
        is_hidden = route.attribute is not None and self.reads.keys().isdisjoint(reads)
        return is_hidden and all(self.references[number] == 1 for number in route.containers)

    def difference(self, other: State) -> Route | None:
        """Return the first thing that differs between two states."""
        for route, ours, theirs in zip(self.routes, self.facts, other.facts):
            if ours != theirs:
                return route
        for setting, value in self.settings.items():
            if kinds.atom(value) != kinds.atom(other.settings.get(setting)):
                return self.setting_routes[setting]
        longer = max(self.routes, other.routes, key=len)
        return next(itertools.islice(longer, min(len(self.facts), len(other.facts)), None), None)

    def route_to(self, number: int) -> Route:
        fact = id(type(self.objects[number].thing)), number
        return self.routes[self.facts.index(fact)]

    def compare(self) -> str:
        """Say what a new walk would find, at a fraction of its cost. Take in changed settings."""
        if self.raw and self.checksums != list(map(checksum, self.raw)):
            return "changed"
        if (verdict := self._compare()) != "settings":
            return verdict
        now = {(n, key): dict.get(self.objects[n].thing, key) for n, key in self.settings}
        if not all(map(kinds.is_setting, now.values())):
            return "changed"
        self.settings, self._values[:] = now, now.values()
        return "settings"


def checksum(array: Array) -> int:
    return zlib.crc32(
        repr((array.shape, array.strides, array.dtype.str)).encode() + array.tobytes()
    )
