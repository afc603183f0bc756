"""Putting objects back as they were."""

from collections.abc import Callable, Iterable
from typing import Any


def remember(things: Iterable[Any]) -> Callable[[], None]:
    """Return a function that makes some objects and dicts refer again to what they do now.

    It can be called any number of times. What they refer to is not copied.
    """
    objects = [(thing, type(thing)) for thing in things]
    spaces = [thing if isinstance(thing, dict) else vars(thing) for thing, _ in objects]
    contents = list(map(dict, spaces))
    slots = [(thing, *slot) for thing, _ in objects for slot in _slots_of(thing).items()]

    def put_back() -> None:
        for thing, kind in objects:
            if type(thing) is not kind:  # As when a lazy layer has met its first batch.
                thing.__class__ = kind
        for space, content in zip(spaces, contents):
            space.clear()
            space.update(content)
        for thing, name, value in slots:
            object.__setattr__(thing, name, value)

    return put_back


def _slots_of(thing: object) -> dict[str, Any]:
    state = object.__getstate__(thing)  # With slots, this is a pair: the dict, and they.
    return state[1] if isinstance(state, tuple) else {}
