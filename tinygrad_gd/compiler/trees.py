"""Separating the tensors in a step's arguments and results from the structure around them."""

from collections.abc import Callable, Iterable
from typing import Any

from ..tensors import Tensor
from ..tensors.tensor import node_of
from .purity import ATOMS, atom


def map_leaves(tree: Any, change: Callable[[Any], Any]) -> Any:
    """Rebuild nested tuples, lists and dicts with each leaf changed."""
    if type(tree) is dict:
        return {key: map_leaves(item, change) for key, item in tree.items()}
    if type(tree) in (list, tuple):
        return type(tree)([map_leaves(item, change) for item in tree])
    if isinstance(tree, tuple) and hasattr(tree, "_make"):
        return tree._make([map_leaves(item, change) for item in tree])
    return change(tree)


def describe(items: Iterable[Any], tensors: list[Tensor], objects: list[Any]) -> tuple[Any, ...]:
    """Return what a program may depend on in some arguments, and collect their other leaves."""
    facts: list[Any] = []
    for x in items:
        if isinstance(x, Tensor):
            tensors.append(x)
            node = x._node if x._view is None else node_of(x)
            facts.append((x._array.shape, x._array.dtype, node is None, x._grad is None))
        elif type(x) in (tuple, list) or (isinstance(x, tuple) and hasattr(x, "_make")):
            facts.append((type(x), *describe(x, tensors, objects)))
        elif type(x) is dict:
            facts.append((dict, *describe(x.items(), tensors, objects)))
        elif isinstance(x, ATOMS):
            facts.append(atom(x))
        else:
            objects.append(x)
            facts.append(None)
    return tuple(facts)
