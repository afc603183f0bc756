"""Nests of tuples, lists and dicts. Whatever else they hold is a leaf."""

from collections.abc import Callable, Iterable
from typing import Any


def map_leaves(function: Callable[..., Any], nest: Any, *others: Any) -> Any:
    """Return `nest` with each leaf replaced by `function(leaf, *what the others have there)`."""
    if not isinstance(nest, tuple | list | dict):
        return function(nest, *others)
    keyed = isinstance(nest, dict)
    keys = list(nest if keyed else range(len(nest)))
    for other in others:
        alike = isinstance(other, dict if keyed else tuple | list) and len(other) == len(nest)
        if not alike or (keyed and set(other) != set(keys)):
            raise ValueError(f"These must be nested alike, but are not: {nest!r} and {other!r}.")
    parts = [map_leaves(function, nest[key], *(other[key] for other in others)) for key in keys]
    if keyed:
        return dict(zip(keys, parts))
    return getattr(type(nest), "_make", type(nest))(parts)  # A named tuple has `_make`.


def leaves(nest: Any) -> list[Any]:
    if not isinstance(nest, tuple | list | dict):
        return [nest]
    parts = nest.values() if isinstance(nest, dict) else nest
    return [leaf for part in parts for leaf in leaves(part)]


def rebuild(nest: Any, new_leaves: Iterable[Any]) -> Any:
    remaining = iter(new_leaves)
    return map_leaves(lambda _: next(remaining), nest)
