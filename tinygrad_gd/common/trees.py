"""Trees of tuples, lists and dicts (frozen too), of any subclass. All else in them is a leaf."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

DICTS = dict, frozendict


def is_branch(tree: object) -> bool:
    return isinstance(tree, (tuple, list, *DICTS))


def map_leaves(
    function: Callable[..., Any],
    tree: Any,
    *others: Any,
    descend: Callable[[Any], bool] = is_branch,
) -> Any:
    """Return `tree` with each leaf replaced by `function(leaf, *what the others have there)`."""
    if not descend(tree):
        return function(tree, *others)
    keyed = isinstance(tree, DICTS)
    keys = list(tree if keyed else range(len(tree)))
    for other in others:
        alike = isinstance(other, DICTS if keyed else (tuple, list)) and len(other) == len(tree)
        if not alike or (keyed and set(other) != set(keys)):
            raise ValueError(f"These must be nested alike, but are not: {tree!r} and {other!r}.")
    parts = [
        map_leaves(function, tree[key], *(other[key] for other in others), descend=descend)
        for key in keys
    ]
    if not keyed:
        return getattr(type(tree), "_make", type(tree))(parts)  # A named tuple has `_make`.
    if isinstance(tree, frozendict):
        return type(tree)(zip(keys, parts))
    rebuilt = copy.copy(tree)
    for key, part in zip(keys, parts):
        rebuilt[key] = part
    return rebuilt


def leaves(tree: Any, descend: Callable[[Any], bool] = is_branch) -> list[Any]:
    if not descend(tree):
        return [tree]
    parts = tree.values() if isinstance(tree, DICTS) else tree
    return [leaf for part in parts for leaf in leaves(part, descend)]


def rebuild(tree: Any, new_leaves: Iterable[Any]) -> Any:
    remaining = iter(new_leaves)
    return map_leaves(lambda _: next(remaining), tree)
