"""A shortcut for the gradient of a large tensor that was cut into slices.

By the rule of `select`, each slice's gradient is padded with zeros, and then they are all added.
Laying them side by side gives the same in one pass. Tools that follow the walk still get the rule.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import ops
from ..ops import Array
from .bundles import Bundle
from .modes import is_watched, mode
from .node import Node, OpNode, Revive, Shares, Wanted
from .tensor import Tensor, apply, required_node


class Joining(Node):
    """It waits for all the slices' gradients. No node lists it as a parent."""

    def __init__(self, whole: Node, axis: int, starts: ops.Shape) -> None:
        super().__init__(Bundle.shape, Bundle.dtype)
        self.whole, self.axis, self.starts = whole, axis, starts

    @property
    def parents(self) -> Sequence[Node]:
        return [self.whole]

    def backward(self, grad: Array, wanted: Wanted, revive: Revive | None) -> Shares:
        shape, parts = list(self.whole.shape), []
        for position in range(len(self.starts) - 1):
            shape[self.axis] = self.starts[position + 1] - self.starts[position]
            part = grad[position] if position in grad else np.zeros(shape, self.whole.dtype)
            parts.append(part.reshape(shape))
        return [(self.whole, mode.tool.derive(ops.cat, [self.axis, self.starts, *parts]))]


class Piece(OpNode):
    joining: Joining
    position: int

    def backward(self, grad: Array, wanted: Wanted, revive: Revive | None) -> Shares:
        if revive or is_watched() or mode.tool.onlooker:
            return super().backward(grad, wanted, revive)
        return [(self.joining, Bundle({self.position: grad}))]


def cut(whole: Tensor, axis: int, starts: ops.Shape, keys: Sequence[ops.Key]) -> list[Tensor]:
    """Return whole[key] for keys that each take an axis from one of `starts` to the next."""
    joining, pieces = Joining(required_node(whole), axis, starts), []
    for position, key in enumerate(keys):
        piece = apply(ops.select, whole, key)
        node: Any = piece._node
        node.__class__ = Piece
        node.joining, node.position = joining, position
        pieces.append(piece)
    return pieces
