"""`Tensor`: an array that remembers how it was computed. `apply` does the remembering."""

from __future__ import annotations

import copy
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..engine.modes import QUIET, mode, unreplayable
from ..engine.node import Node, Operand, OpNode, Stamp, Storage
from ..ops import OUT, Primitive
from . import dtypes
from .arrays import legacy_array

if TYPE_CHECKING:  # At run time methods.py attaches these, since they are built on this module.
    from .methods import Methods
else:
    Methods = object

__all__ = ["Tensor", "is_tensor"]


class Tensor(Methods):
    """An n-dimensional array that can compute gradients.

    >>> x = Tensor([1.0, 2.0], requires_grad=True)
    >>> (x * x).sum().backward()
    >>> x.grad
    tensor([2., 4.])
    """

    _array: NDArray[Any]
    _storage: Storage
    _node: Node | None  # Its place in the graph. None if it needs no gradient.
    _view: View | None  # How it was cut from another tensor, whose memory it shares.
    _grad: Tensor | None = None
    _cut_under_no_grad = False  # A view that the graph does not know of, so cannot be written to.

    def __init__(self, *data: Any, requires_grad: bool = False) -> None:
        self._array = legacy_array(data, dtypes.numpy_dtype(None))
        self._storage, self._node, self._view = Storage(), None, None
        self.requires_grad = requires_grad

    @property
    def shape(self) -> dtypes.Size:
        return dtypes.Size(self._array.shape)

    @property
    def ndim(self) -> int:
        return self._array.ndim

    @property
    def dtype(self) -> dtypes.dtype:
        return dtypes.DTYPES[self._array.dtype]

    @property
    def device(self) -> dtypes.device:
        return dtypes.device("cpu")

    @property
    def requires_grad(self) -> bool:
        return node_of(self) is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if bool(wanted) == self.requires_grad:
            return
        if not self.is_leaf:
            raise RuntimeError(
                "requires_grad can be changed only on a leaf, and this tensor was computed by "
                f"{self.grad_fn}. Use tensor.detach() for its value without the graph."
            )
        if wanted and not self.dtype.is_floating_point:
            raise RuntimeError(
                f"Only floating point tensors can require gradients, but this one is {self.dtype}. "
                "Write 1.0 instead of 1, or convert it with .float()."
            )
        self._node = self._view = None
        if wanted:
            self._cut_under_no_grad = False
            self._node = Node(self._array.shape, self._array.dtype)
            self._node.keeper = weakref.ref(self)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    @property
    def grad_fn(self) -> Node | None:
        """The graph node that computed this tensor, or None for a leaf."""
        node = node_of(self)
        return node if node is not None and node.parents else None

    @property
    def is_leaf(self) -> bool:
        return self.grad_fn is None

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward()` has delivered to this tensor."""
        return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is not None:
            if not isinstance(grad, Tensor):
                raise TypeError(f".grad must be a Tensor or None, not {type(grad).__name__}.")
            if (grad.shape, grad.dtype) != (self.shape, self.dtype):
                raise RuntimeError(
                    f".grad must have its tensor's shape {tuple(self.shape)} and {self.dtype}, "
                    f"but got {tuple(grad.shape)} and {grad.dtype}."
                )
        self._grad = grad

    def detach(self) -> Tensor:
        """Return the same memory, cut loose from the graph."""
        return wrap(self._array, None, self._storage)

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, other: Tensor) -> None:
        if not isinstance(other, Tensor):
            raise TypeError(f".data must be a Tensor, not {type(other).__name__}.")
        old, alike = node_of(self), (other.shape, other.dtype) == (self.shape, self.dtype)
        if old is not None and not alike and (old.parents or not other.dtype.is_floating_point):
            raise RuntimeError(
                f"This tensor is in a graph, so its .data cannot become {other.dtype} of shape "
                f"{tuple(other.shape)}. Call detach() first."
            )
        self._array, self._storage, self._view = other._array, other._storage, None
        self._cut_under_no_grad = False
        if old is not None and not alike:
            self._node = Node(other._array.shape, other._array.dtype)
            self._node.keeper, self._node.hooks = old.keeper, old.hooks

    def __hash__(self) -> int:
        return id(self)

    def __getstate__(self) -> tuple[Any, ...]:
        if not self.is_leaf:
            raise RuntimeError("Only a leaf tensor can be copied or pickled. Call detach() first.")
        extras = {
            name: value for name, value in vars(self).items() if name not in FIELDS - {"_grad"}
        }
        return values(self), self._storage, self.requires_grad, extras

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Tensors that share memory have copies that share memory."""
        array, storage, requires_grad, extras = self.__getstate__()
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__((*storage.copy_view(array, memo), requires_grad, {}))
        vars(twin).update(copy.deepcopy(extras, memo))
        return twin

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._array, self._storage, requires_grad, extras = state
        self._node = self._view = None
        self.requires_grad = requires_grad
        vars(self).update(extras)


FIELDS = {"_array", "_storage", "_node", "_view", "_grad", "_cut_under_no_grad"}


def is_tensor(obj: object) -> bool:
    return isinstance(obj, Tensor)


def wrap(array: NDArray[Any], node: Node | None = None, storage: Storage | None = None) -> Tensor:
    """Return a tensor around an array, without copying or checking it."""
    tensor = object.__new__(Tensor)
    tensor._array = array
    tensor._storage = storage or Storage()
    tensor._node = node
    tensor._view = None
    return tensor


def values(tensor: Tensor) -> NDArray[Any]:
    """Return the array, for Python to look at. Computing on `_array` would fool the compiler."""
    unreplayable("reads a tensor's values into Python", "Read it outside the step, or use where()")
    return tensor._array


def apply(op: Primitive, *args: Any) -> Tensor:
    """Run a primitive on tensors, and record it in the graph if any of them needs a gradient."""
    arrays = []
    needs_grad = False
    for arg in args:
        if isinstance(arg, Tensor):
            if (arg._node if arg._view is None else node_of(arg)) is not None:
                needs_grad = True
            arg = arg._array
        arrays.append(arg)

    try:
        trace = mode.trace
        out = QUIET.copy().run(op.compute, *arrays) if trace is None else trace.call(op, arrays)
    except ValueError as error:
        shapes = " and ".join(str(arg._array.shape) for arg in args if isinstance(arg, Tensor))
        raise RuntimeError(f"{op.name} failed on shape {shapes}: {error}") from None
    result = wrap(out if type(out) is np.ndarray else np.asarray(out))

    recording = needs_grad and mode.grad_enabled
    if op.is_view and np.may_share_memory(out, arrays[0]):
        result._storage = args[0]._storage
        if (needs_grad and not recording) or args[0]._cut_under_no_grad:
            result._cut_under_no_grad = True
        if recording or not needs_grad:
            previous = args[0]._view
            base = previous.base if previous else args[0]
            result._view = View(base, base._node, base._storage.version, previous, op, args[1:])
    if recording and out.dtype.kind == "f":
        result._node = _record(op, args, result)
    if mode.observer is not None:
        mode.observer(op, args, result)
    return result


def _record(op: Primitive, args: tuple[Any, ...], result: Tensor) -> Node | None:
    """Make the result's node, saving only what the rules read."""
    parents, saved = [], []
    operands: list[Operand] = []
    for arg, rule in zip(args, op.rules[len(args)]):
        if not isinstance(arg, Tensor):
            operands.append((None, arg, None, 0))
            continue
        node, storage = arg._node, arg._storage
        operands.append((node, weakref.ref(arg._array), storage, storage.version))
        if rule is None or node is None:
            continue
        read: list[Any] = []
        stamps: list[Stamp] = []
        for position, shape_only in rule.reads:
            value = result if position == OUT else args[position]
            if shape_only:
                value = value._array.shape
            elif isinstance(value, Tensor):
                stamps.append((len(read), value._node, value._storage, value._storage.version))
                value = value._array
            read.append(value)
        parents.append(node)
        saved.append((node, rule, read, stamps))
    return OpNode(op, result._array, parents, saved, operands) if parents else None


class View(NamedTuple):
    """The last of a chain of view operations that starts from `base`."""

    base: Tensor
    base_node: (
        Node | None
    )  # The base's place in the graph when the view was last brought up to date.
    version: int  # Of the memory, at that time.
    previous: View | None
    op: Primitive
    args: tuple[Any, ...]

    def steps(self) -> list[tuple[Any, ...]]:
        """Return each op of the chain with its arguments, from the base on."""
        chain = [self]
        while chain[-1].previous is not None:
            chain.append(chain[-1].previous)
        return [(link.op, *link.args) for link in reversed(chain)]

    def replay(self, tensor: Tensor) -> Tensor:
        """Cut the same view from another tensor of the base's shape."""
        for op, *args in self.steps():
            tensor = apply(op, tensor, *args)
        return tensor


def node_of(tensor: Tensor) -> Node | None:
    """Return a tensor's node. A view follows its base, which in-place writes move in the graph."""
    view = tensor._view
    if view is not None and view.base._storage is not tensor._storage:
        tensor._view = None  # The base was given other memory through `.data`.
    elif view is not None and view.base._node is not view.base_node:
        if view.base_node is not None and view.version == tensor._storage.version:
            return tensor._node  # The base was only detached, which does not concern its views.
        outer = mode.grad_enabled, mode.trace
        mode.grad_enabled, mode.trace = True, None  # This rebuilds the graph and computes nothing.
        try:
            move_to_node(tensor, view.replay(view.base)._node)
        finally:
            mode.grad_enabled, mode.trace = outer
        tensor._view = view._replace(base_node=view.base._node, version=tensor._storage.version)
    return tensor._node


def move_to_node(tensor: Tensor, node: Node | None) -> None:
    """Give a tensor a new place in the graph. `retain_grad()` goes with it."""
    if tensor._node is not None and node is not None:
        node.keeper, tensor._node.keeper = tensor._node.keeper, None
    tensor._node = node
