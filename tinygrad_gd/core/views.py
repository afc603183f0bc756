"""Tensors that show another's memory. A write to that base moves its views in the graph too."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..ops import Primitive, Shape, detach, reshape
from .modes import Tool, mode
from .node import Node

if TYPE_CHECKING:
    from .tensor import Tensor


class View(NamedTuple):
    """The last of a chain of view operations that starts from `base`."""

    base: Tensor
    base_node: Node | None  # The base's place in the graph when the view was last up to date,
    version: int  # and how often their memory had been written by then.
    previous: View | None
    op: Primitive
    args: tuple[Any, ...]
    is_hidden: bool  # It was cut under no_grad, so the graph must not see a write to it.
    base_shape: Shape  # squeeze_() and unsqueeze_() may have changed it since.

    def steps(self) -> list[tuple[Any, ...]]:
        """Return each op of the chain with its arguments, from the base on."""
        chain = [self]
        while chain[-1].previous is not None:
            chain.append(chain[-1].previous)
        steps = [(link.op, *link.args) for link in reversed(chain)]
        shape = chain[-1].base_shape
        return steps if shape == self.base._array.shape else [(reshape, shape), *steps]


def cut(tensor: Tensor, steps: list[tuple[Any, ...]]) -> Tensor:
    """Cut the same view from another tensor of the base's shape."""
    for op, *args in steps:
        tensor = op(tensor, *args)
    return tensor


def link(result: Tensor, op: Primitive, args: tuple[Any, ...]) -> None:
    """Make a result a view of the op's first argument, unless NumPy had to copy."""
    source = args[0]
    if np.may_share_memory(result._array, source._array):
        previous, storage = source._view, source._storage
        base = previous.base if previous else source
        hidden = is_hidden(source) or (source._node is not None and not mode.grad_enabled)
        result._storage = storage
        result._view = View(
            base, base._node, storage.version, previous, op, args[1:], hidden, base._array.shape
        )


def detached(tensor: Tensor) -> Tensor:
    """Detach by an op that tools can see: forward mode has to drop the tangent there."""
    result: Tensor = detach(tensor)
    result._view = None
    return result


def view_of(tensor: Tensor) -> View | None:
    return tensor._view


def is_hidden(tensor: Tensor) -> bool:
    return tensor._view is not None and tensor._view.is_hidden


def follow_base(tensor: Tensor, view: View) -> None:
    """Bring a view's node up to date: in-place writes move its base in the graph."""
    version = tensor._storage.version
    if view.base._storage is not tensor._storage:
        tensor._view = None  # The base was given other memory through `.data`.
        return
    if view.base._node is view.base_node or view.is_hidden:
        return
    if view.base_node is not None and view.version == version:
        return  # The base was only detached, which does not concern its views.
    outer = mode.grad_enabled, mode.tool
    # This rebuilds the graph and computes nothing, so there is nothing to compile.
    mode.grad_enabled, mode.tool = True, mode.tool if mode.tool.trace is None else Tool()
    try:
        move_to_node(tensor, cut(view.base, view.steps())._node)
    finally:
        mode.grad_enabled, mode.tool = outer
    tensor._view = view._replace(base_node=view.base._node, version=version)


def move_to_node(tensor: Tensor, node: Node | None) -> None:
    """Give a tensor a new place in the graph. `retain_grad()` goes with it."""
    if tensor._node is not None and node is not None:
        node.keeper, tensor._node.keeper = tensor._node.keeper, None
    tensor._node = node
