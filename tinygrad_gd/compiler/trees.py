"""Separating the tensors in a step's arguments and results from the structure around them."""

from collections.abc import Callable
from typing import Any

from ..tensors import Tensor
from ..tensors.tensor import node_of
from .purity import ATOMS


def map_leaves(tree: Any, change: Callable[[Any], Any]) -> Any:
    """Rebuild nested tuples, lists and dicts with each leaf changed."""
    if type(tree) is dict:
        return {key: map_leaves(item, change) for key, item in tree.items()}
    if type(tree) in (list, tuple):
        return type(tree)([map_leaves(item, change) for item in tree])
    if isinstance(tree, tuple) and hasattr(tree, "_make"):
        return tree._make([map_leaves(item, change) for item in tree])
    return change(tree)


def describe(tree: Any, tensors: list[Tensor], objects: list[Any]) -> Any:
    """Return what a program may depend on in some arguments, and collect their other leaves."""
    if type(tree) in (tuple, list) or (isinstance(tree, tuple) and hasattr(tree, "_make")):
        return type(tree), *[describe(item, tensors, objects) for item in tree]
    if isinstance(tree, Tensor):
        tensors.append(tree)
        array = tree._array
        return array.shape, array.dtype, node_of(tree) is None, tree._grad is None
    if type(tree) is dict:
        return dict, *[(key, describe(item, tensors, objects)) for key, item in tree.items()]
    if isinstance(tree, ATOMS):
        return type(tree), tree
    objects.append(tree)
    return None
