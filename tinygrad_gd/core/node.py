"""The recorded graph: one node for each value that needs a gradient."""

import itertools
from collections.abc import Callable, Container, Sequence
from typing import Any
from weakref import ref

from ..ops import OUT, Array, Primitive, Recipe, Shape
from . import errors
from .modes import mode
from .storage import Storage

type Shares = list[tuple[Node, Array]]  # Parents, each with its part of a gradient.
# Turns a saved array back into a tensor, so that a rule can itself be differentiated.
type Revive = Callable[[Array, Node | None, Storage], Array]
type Wanted = Container[Node] | None  # The parents that need a share. None means all.

next_serial = itertools.count().__next__


class Node:
    """A value in the graph. Nodes point only at their parents, so it dies with its last tensor."""

    is_leaf = False
    op: Primitive | None = None
    keeper: Callable[[], Any] | None = None  # A weak reference to the tensor that wants `.grad`.
    hooks: dict[object, Callable[[Array], Array]] | None = None
    after_backward: Callable[[], None] | None = None  # Called once every `.grad` is filled.
    notes: tuple[Any, ...] = ()  # For tools, which may add whatever they want to find again.

    def __init__(self, shape: Shape, dtype: Any) -> None:
        self.shape, self.dtype, self.serial = shape, dtype, next_serial()

    @property
    def parents(self) -> Sequence[Node]:
        return ()

    def backward(self, grad: Array, wanted: Wanted, revive: Revive | None) -> Shares:
        """Return each wanted parent with its share of `grad`."""
        return []

    def hooked(self, grad: Array) -> Array:
        """Pass a gradient through the hooks. One may remove itself meanwhile."""
        for hook in list((self.hooks or {}).values()):
            grad = hook(grad)
        return grad

    def release(self) -> None:
        """Drop the arrays that were saved for `backward`."""

    # PyTorch's names, for those who inspect `grad_fn`.

    def name(self) -> str:
        return type(self).__name__

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        return tuple((parent, 0) for parent in self.parents)

    @property
    def variable(self) -> Any:
        """The tensor whose `.grad` this node fills."""
        return self.keeper and self.keeper()

    def __repr__(self) -> str:
        return f"<{self.name()}>"


class Leaf(Node):
    """A tensor that the user made. Gradients arrive here, and go no further."""

    is_leaf = True

    def __init__(self, tensor: Any) -> None:
        super().__init__(tensor._array.shape, tensor._array.dtype)
        self.keeper = ref(tensor)

    def name(self) -> str:
        return "AccumulateGrad"


class Edge:
    """A tensor that an op was given, as it was then."""

    __slots__ = ("array", "parent", "saved", "shape", "storage", "version")
    parent: Node | None
    shape: Shape
    saved: Array  # Its array, but only if a rule reads it.
    array: Callable[[], Array]  # The same, for those who look back. It keeps no memory alive.
    storage: Storage
    version: int  # How many in-place writes that storage had seen.


class OpNode(Node):
    """The result of a primitive."""

    op: Primitive
    recipe: Recipe
    frame: list[Any]  # Its arguments, with an edge for each tensor; then the result's, or None.
    is_freed = False

    def __init__(self, op: Primitive, recipe: Recipe, args: Sequence[Any], result: Any) -> None:
        self.shape, self.dtype = result._array.shape, result._array.dtype
        self.op, self.recipe, self.serial = op, recipe, next_serial()
        self.frame = [*args, None]
        for position, is_saved in recipe.edges:
            tensor = result if position == OUT else args[position]
            array, storage = tensor._array, tensor._storage
            self.frame[position] = edge = Edge()
            edge.parent, edge.storage, edge.version = tensor._node, storage, storage.version
            edge.shape, edge.array = array.shape, ref(array)
            edge.saved = array if is_saved else None

    @property
    def inputs(self) -> list[Any]:
        return self.frame[:OUT]

    @property
    def parents(self) -> Sequence[Node]:
        return [self.frame[rule.position].parent for rule in self.recipe.rules]

    def backward(self, grad: Array, wanted: Wanted, revive: Revive | None) -> Shares:
        if self.is_freed:
            raise errors.freed(self)
        shares, frame, derive = [], self.frame, mode.tool.derive
        for rule in self.recipe.rules:
            parent, values = frame[rule.position].parent, [grad]
            if wanted is not None and parent not in wanted:
                continue
            for position, shape_only in rule.reads:
                edge = frame[position]
                if shape_only or type(edge) is not Edge:  # That is a number, an axis or the like.
                    values.append(edge.shape if shape_only else edge)
                elif edge.storage.version != edge.version:
                    raise errors.overwritten(self, edge.shape)
                else:
                    values.append(self._revived(position, revive) if revive else edge.saved)
            shares.append((parent, derive(rule.function, values, parent.shape)))
        return shares

    def _revived(self, position: int, revive: Revive) -> Array:
        edge = self.frame[position]
        return revive(edge.saved, self if position == OUT else edge.parent, edge.storage)

    def release(self) -> None:
        self.is_freed = self.recipe.reads_operand  # As in PyTorch, even if that is a number.
        for position in self.recipe.saves:
            if type(edge := self.frame[position]) is Edge:
                edge.saved, self.is_freed = None, True

    def name(self) -> str:
        return self.op.name.title().replace("_", "") + "Backward0"

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        rules = self.op.recipe_for(*[True] * len(self.inputs)).rules
        return tuple((getattr(self.frame[rule.position], "parent", None), 0) for rule in rules)
