"""`torch.utils._pytree`, with which torchvision's transforms find the images in a sample."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from ..common.trees import leaves, map_leaves, rebuild

tree_map, tree_leaves = map_leaves, leaves


class TreeSpec(NamedTuple):
    skeleton: object  # The tree, with None for each leaf.


def tree_flatten(tree: object) -> tuple[list[Any], TreeSpec]:
    return leaves(tree), TreeSpec(map_leaves(lambda leaf: None, tree))


def tree_unflatten(leaves: Iterable[object], treespec: TreeSpec) -> Any:
    return rebuild(treespec.skeleton, leaves)
