"""`Tensor`: an array that remembers how it was computed. `apply` does the remembering."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from .. import ops
from ..ops import Array, Primitive
from . import dtypes, errors, views
from .arguments import Dims, axes_of, numpy_keywords
from .arrays import legacy_array, to_array
from .modes import IGNORED, NUMPY_ERRORS, mode, unreplayable
from .node import Leaf, Node, OpNode
from .storage import Storage
from .walk import Onlooker, Targets, backpropagate

if TYPE_CHECKING:  # The rest of PyTorch's methods are built on this file, and join the class later.
    from ..functions.methods import Methods
else:
    Methods = object


class Tensor(Methods):
    """An n-dimensional array that can compute gradients.

    >>> x = Tensor([1.0, 2.0], requires_grad=True)
    >>> (x * x).sum().backward()
    >>> x.grad
    tensor([2., 4.])
    """

    __slots__ = ("__dict__", "__weakref__", "_array", "_grad", "_node", "_storage", "_view")
    _array: NDArray[Any]  # The numbers.
    _node: Node | None  # Its place in the graph. None if it needs no gradient.
    _grad: Tensor | None
    _storage: Storage  # These two matter only to views and in-place writes.
    _view: views.View | None

    def __init__(self, *data: Any, requires_grad: bool = False) -> None:
        self._array = legacy_array(data, dtypes.numpy_dtype(None))
        self._storage = Storage()
        self._node = self._grad = self._view = None
        self.requires_grad = requires_grad

    # Arithmetic. Each operator runs a primitive from `ops`, where its derivative stands beside it.

    def __add__(self, other: Operand) -> Tensor:
        return apply(ops.add, *promote(self, other))

    def __sub__(self, other: Operand) -> Tensor:
        return apply(ops.sub, *promote(self, other))

    def __mul__(self, other: Operand) -> Tensor:
        return apply(ops.mul, *promote(self, other))

    def __truediv__(self, other: Operand) -> Tensor:
        return apply(ops.div, *promote(self, other, to_float=True))

    def __pow__(self, exponent: Operand) -> Tensor:
        if self._array.dtype.kind != "f":
            return self.pow(exponent)  # Integers have rules of their own.
        return apply(ops.pow, *promote(self, exponent))

    def __neg__(self) -> Tensor:
        return apply(ops.neg, self)

    def __matmul__(self, other: Operand) -> Tensor:
        if isinstance(other, Tensor) and other._array.dtype is not self._array.dtype:
            errors.check_same_dtype("matmul", left=self, right=other)
        product: Tensor = ops.product(*promote(self, other))
        return product

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Operand) -> Tensor:
        return apply(ops.sub, *promote(other, self))

    def __rtruediv__(self, other: Operand) -> Tensor:
        return apply(ops.div, *promote(other, self, to_float=True))

    @numpy_keywords
    def sum(
        self, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
    ) -> Tensor:
        """Add up the elements along `dim`, or all of them. Integers are added as int64."""
        return apply(ops.sum, accumulating(self, dtype), axes_of(dim, self._array.ndim), keepdim)

    # Gradients

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Tensors | None = None,
    ) -> None:
        """Add the gradient of this tensor to the `.grad` of every leaf that it came from."""
        accumulate([(self, gradient)], retain_graph, create_graph, inputs)

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward()` has delivered to this tensor."""
        return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is not None:
            errors.check_grad(self, grad)
        self._grad = grad

    @property
    def requires_grad(self) -> bool:
        return node_of(self) is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if bool(wanted) != self.requires_grad:
            errors.check_can_be_leaf(self, wanted)
            self._node, self._view = Leaf(self) if wanted else None, None

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    @property
    def grad_fn(self) -> Node | None:
        """The graph node that computed this tensor, or None for a leaf."""
        node = node_of(self)
        return None if node is None or node.is_leaf else node

    @property
    def is_leaf(self) -> bool:
        return self.grad_fn is None

    # The numbers themselves

    def detach(self) -> Tensor:
        """Return the same memory, cut loose from the graph."""
        if mode.tool.observes and mode.tool.needs_tensors:  # As under forward mode and vmap.
            return views.detached(self)
        return wrap(self._array, None, self._storage)

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, other: Tensor) -> None:
        errors.check_data(self, other)
        old = node_of(self)
        self._array, self._storage, self._view = other._array, other._storage, None
        if old is not None and (old.shape, old.dtype) != (other._array.shape, other._array.dtype):
            self._node = Leaf(self)
            self._node.hooks = old.hooks

    @property
    def shape(self) -> dtypes.Size:
        return dtypes.Size(self._array.shape)

    @property
    def ndim(self) -> int:
        return self._array.ndim

    @property
    def dtype(self) -> dtypes.dtype:
        return dtypes.DTYPES[self._array.dtype]

    __hash__ = object.__hash__  # By identity, although == compares the elements.


type Operand = Tensor | float | np.number[Any] | NDArray[Any]
type Tensors = Tensor | Iterable[Tensor]
type Roots = list[tuple[Tensor, Tensor | None]]  # Results, each with its starting gradient.

_blank = object.__new__


def wrap(array: NDArray[Any], node: Node | None = None, storage: Storage | None = None) -> Tensor:
    """Return a tensor around an array, without copying or checking it."""
    tensor = _blank(Tensor)
    tensor._array, tensor._node, tensor._storage = array, node, storage or Storage()
    tensor._grad = tensor._view = None
    return tensor


def node_of(tensor: Tensor) -> Node | None:
    if tensor._view is not None:
        views.follow_base(tensor, tensor._view)
    return tensor._node


# The forward pass


def apply(op: Primitive, *args: Any) -> Tensor:
    """Run a primitive on tensors, and record it in the graph if any of them needs a gradient."""
    arrays = list(args)
    needs_grad: list[bool | None] = [None] * len(args)
    for i, arg in enumerate(args):
        if isinstance(arg, Tensor):
            arrays[i] = arg._array
            needs_grad[i] = (node_of(arg) if arg._view else arg._node) is not None
    tool = mode.tool  # Normally, this only calls the op's NumPy function.
    result = wrap(tool.compute(op, arrays))
    if op.is_view:
        views.link(result, op, args)
    if True in needs_grad and mode.grad_enabled and result._array.dtype.kind == "f":
        recipe = op.recipe_for(*needs_grad)
        result._node = OpNode(op, recipe, args, result) if recipe.rules else None
    if tool.observes:
        tool.observe(op, args, result)
    return result


# The backward pass


def accumulate(
    roots: Roots, retain_graph: bool | None, create_graph: bool, inputs: Tensors | None
) -> None:
    """Add gradients to the `.grad` of some inputs, or else of every leaf."""
    owners = None if inputs is None else {required_node(x): x for x in as_tuple(inputs)}
    grads = differentiate(roots, owners, retain_graph, create_graph)
    finishers: dict[Callable[[], None], None] = {}
    for node, grad in grads.items():
        owner = owners[node] if owners else node.keeper and node.keeper()
        if owner is not None and owner._node is not None:
            owner._grad = grad if owner._grad is None else _added(owner._grad, grad, create_graph)
        if node.after_backward:
            finishers[node.after_backward] = None
    for finish in finishers:
        finish()


def _added(total: Tensor, grad: Tensor, create_graph: bool) -> Tensor:
    if create_graph:
        return total + grad
    return total.detach() + grad if total.requires_grad else total.add_(grad)


def differentiate(
    roots: Roots,
    targets: Targets,
    retain_graph: bool | None,
    create_graph: bool,
    onlooker: Onlooker | None = None,
) -> dict[Node, Tensor]:
    """Return gradients by node, each in memory of its own."""
    # Rules run fastest on bare arrays. Handed tensors, they build a graph of their own.
    tool = mode.tool
    on_tensors = create_graph or tool.needs_tensors
    seeds = [_seed(root, given, on_tensors) for root, given in roots]
    keep = create_graph if retain_graph is None else retain_graph
    outer, mode.grad_enabled, quiet = mode.grad_enabled, create_graph, NUMPY_ERRORS.set(IGNORED)
    try:
        revive = wrap if on_tensors else None
        found = backpropagate(seeds, targets, keep, revive, onlooker or tool.onlooker)
        return {node: apply(ops.clone, g) for node, g in found.items()} if revive else _owned(found)
    finally:
        mode.grad_enabled = outer
        NUMPY_ERRORS.reset(quiet)


def _seed(root: Tensor, given: Tensor | None, on_tensors: bool) -> tuple[Node, Array]:
    """Return the node that the walk starts from, with its gradient: by default, ∂root/∂root = 1."""
    node = required_node(root)
    if given is None and not node.shape and not on_tensors:
        return node, node.dtype.type(1)
    return node, _given_seed(root, given, on_tensors)


def _given_seed(root: Tensor, given: Tensor | None, on_tensors: bool) -> Array:
    errors.check_seed(root, given)
    seed = wrap(np.ones_like(root._array)) if given is None else given
    return seed if on_tensors else borrow(seed)


def _owned(grads: dict[Node, Array]) -> dict[Node, Tensor]:
    """Copy each gradient, unless a rule made that array for this node alone."""
    taken = set()
    for node, grad in grads.items():
        is_own = grad.base is None and grad.ndim and grad.flags.carray and id(grad) not in taken
        taken.add(id(grad))
        grads[node] = wrap(grad if is_own else mode.tool.derive(ops.clone.forward, [grad]))
    return grads


def borrow(tensor: Tensor) -> Array:
    """Return a user's gradient as a view, which `differentiate` copies instead of keeping."""
    return tensor._array.view()


def required_node(tensor: Tensor) -> Node:
    node = node_of(tensor) if isinstance(tensor, Tensor) else None
    if node is None:
        raise errors.no_graph(tensor)
    return node


def as_tuple(tensors: Any) -> tuple[Any, ...]:
    return (tensors,) if isinstance(tensors, Tensor) else tuple(tensors)


# Operands of different types


def promote(a: Any, b: Any, to_float: bool = False) -> tuple[Any, Any]:
    """Return both operands in their common dtype. Beside floats, a number stays a number."""
    x, y = (a, b) if isinstance(a, Tensor) else (b, a)
    if isinstance(x, Tensor) and (dtype := x._array.dtype).kind == "f":
        is_alike = y._array.dtype is dtype if isinstance(y, Tensor) else type(y) in (float, int)
        if is_alike:
            return a, b
    return _in_common_dtype(operand(a), operand(b), to_float)


def _in_common_dtype(a: Any, b: Any, to_float: bool) -> tuple[Any, Any]:
    dtype = common_dtype([a, b])
    if to_float and dtype.kind != "f":
        dtype = dtypes.numpy_dtype(None)
    numbers_stay = dtype.kind == "f" and (isinstance(a, Tensor) or isinstance(b, Tensor))

    def convert(value: Any) -> Any:
        if isinstance(value, Tensor):
            return converted(value, dtype)
        return float(value) if numbers_stay else wrap(np.array(value).astype(dtype))

    return convert(a), convert(b)


def common_dtype(operands: Iterable[Any]) -> np.dtype[Any]:
    return dtypes.promoted(x._array if isinstance(x, Tensor) else x for x in operands)


def operand(value: Any) -> Any:
    """Return a tensor or a Python number."""
    if isinstance(value, Tensor) or type(value) in (float, int, bool):
        return value
    if isinstance(value, np.number | np.bool_):
        return value.item()
    if isinstance(value, np.ndarray):
        return wrap(to_array(value))
    raise errors.no_operand(value)


def converted(tensor: Tensor, dtype: np.dtype[Any]) -> Tensor:
    return tensor if tensor._array.dtype == dtype else apply(ops.cast, tensor, dtype)


def accumulating(tensor: Tensor, dtype: dtypes.dtype | None) -> Tensor:
    """Integers and truth values are added up, or multiplied, as int64."""
    if dtype is None and tensor._array.dtype.kind == "f":
        return tensor
    return converted(tensor, dtypes.numpy_dtype(dtype, np.int64))


# What other packages may see of a tensor's insides


def values(tensor: Tensor) -> NDArray[Any]:
    """Return the array, for Python to look at. A step that does so cannot be compiled."""
    unreplayable("reads a tensor's values into Python", "Read it outside the step, or use where()")
    return tensor._array


def constant_array(tensor: Tensor) -> NDArray[Any] | None:
    """Return the array, unless the tensor needs a gradient."""
    return None if (node_of(tensor) if tensor._view else tensor._node) else tensor._array


def array_of(tensor: Tensor) -> NDArray[Any]:
    """Return the array, for its shape and layout. Computing on it would fool the compiler."""
    return tensor._array


def storage_of(tensor: Tensor) -> Storage:
    return tensor._storage


def become(tensor: Tensor, other: Tensor) -> None:
    """Give a tensor another's memory and place in the graph, for whoever holds it to see."""
    tensor._array, tensor._storage = other._array, other._storage
    tensor._node, tensor._view = node_of(other), None
