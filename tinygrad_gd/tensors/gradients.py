"""Running the engine on behalf of tensors: `backward()`, `autograd.grad` and hooks."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from .. import ops
from ..engine.anomaly import check_backward
from ..engine.modes import IGNORED, NUMPY_ERRORS, mode
from ..engine.node import Node
from ..engine.walk import Watch, backpropagate
from ..ops import Array
from .inplace import add_
from .tensor import Tensor, apply, node_of, wrap

Tensors = Tensor | Iterable[Tensor]
Seeds = Tensor | Sequence[Tensor | None] | None


def backward(
    tensor: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of this tensor to the `.grad` of every leaf it was computed from."""
    accumulate([(tensor, gradient)], retain_graph, create_graph, inputs)


def accumulate(
    roots: list[tuple[Tensor, Tensor | None]],
    retain_graph: bool | None,
    create_graph: bool,
    inputs: Tensors | None,
) -> None:
    owners = None if inputs is None else {required_node(t): t for t in as_tuple(inputs)}
    finishers: dict[Callable[[], None], None] = {}
    for node, grad in differentiate(roots, owners, retain_graph, create_graph).items():
        owner = owners[node] if owners else node.keeper and node.keeper()
        if owner is None or owner._node is None:
            continue
        if owner._grad is None:
            owner._grad = grad
        elif create_graph or owner._grad.requires_grad:
            owner._grad = (owner._grad if create_graph else owner._grad.detach()) + grad
        else:
            add_(owner._grad, grad)
        if node.after_backward is not None:
            finishers[node.after_backward] = None
    for finish in finishers:
        finish()


def differentiate(
    roots: list[tuple[Tensor, Tensor | None]],
    targets: dict[Node, Tensor] | None,
    retain_graph: bool | None,
    create_graph: bool,
    watch: Watch | None = None,
) -> dict[Node, Tensor]:
    """Return gradients by node, each in memory of its own."""
    # Rules run fastest on bare arrays. Handed tensors, they build a graph or a trace.
    on_tensors = create_graph or mode.trace is not None
    seeds = []
    for root, given in roots:
        seeds.append((required_node(root), _seed(root, given, on_tensors)))
    retain_graph = create_graph if retain_graph is None else retain_graph
    if mode.checks_values and watch is None:
        watch = check_backward
    outer, mode.grad_enabled, errors = mode.grad_enabled, create_graph, NUMPY_ERRORS.set(IGNORED)
    try:
        found = backpropagate(seeds, targets, retain_graph, wrap if on_tensors else None, watch)
        taken = set()
        for node, grad in found.items():
            if on_tensors:
                found[node] = apply(ops.clone, grad)
            elif grad.base is None and grad.ndim and grad.flags.carray and id(grad) not in taken:
                taken.add(id(grad))  # A rule made this array for this node alone.
                found[node] = wrap(grad)
            else:
                found[node] = wrap(np.array(grad, order="C"))
        return found
    finally:
        mode.grad_enabled = outer
        NUMPY_ERRORS.reset(errors)


def _seed(root: Tensor, given: Tensor | None, on_tensors: bool) -> Array:
    """Return the gradient that the walk starts from."""
    array = root._array
    if given is None:
        if array.size != 1:
            raise RuntimeError(
                f"backward() starts from one number, but this tensor has shape {array.shape}. "
                "Reduce it first, as in loss.mean().backward(), or pass gradient= of that shape."
            )
        if not on_tensors and not array.ndim:
            return array.dtype.type(1)  # A NumPy scalar is faster than a 0-d array.
        one = np.ones_like(array)
        return wrap(one) if on_tensors else one
    if not isinstance(given, Tensor):
        raise TypeError(f"The gradient must be a Tensor, not {type(given).__name__}.")
    if given.shape != array.shape:
        raise RuntimeError(
            f"The gradient has shape {tuple(given.shape)}, but must have the shape {array.shape} "
            "of the tensor that it belongs to."
        )
    return given if on_tensors else borrow(given)


def borrow(tensor: Tensor) -> Array:
    """Return a user's gradient as a view, which `differentiate` copies instead of keeping."""
    return tensor._array.view()


def as_tuple(tensors: Any) -> tuple[Any, ...]:
    return (tensors,) if isinstance(tensors, Tensor) else tuple(tensors)


def required_node(tensor: Tensor) -> Node:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"Only a Tensor has a gradient, not {type(tensor).__name__}.")
    node = node_of(tensor)
    if node is None:
        raise RuntimeError(
            f"This tensor of shape {tuple(tensor.shape)} does not require grad and has no grad_fn. "
            "Create the inputs with requires_grad=True, and look for no_grad(), detach(), item() "
            "or numpy() between them and the result."
        )
    return node


def clear_grads(tensors: Iterable[Tensor], set_to_none: bool) -> None:
    for tensor in tensors:
        if set_to_none:
            tensor._grad = None
        elif tensor._grad is not None:
            tensor._grad = tensor._grad.detach().zero_()


def retain_grad(tensor: Tensor) -> None:
    """Have `backward()` fill `.grad` here too, although this tensor is not a leaf."""
    required_node(tensor).keeper = weakref.ref(tensor)


class RemovableHandle:
    """Registers a hook, until `remove()` or the end of a `with` block."""

    def __init__(self, hooks: dict[Any, Any], hook: Callable[..., Any]) -> None:
        self.hooks, self.key = hooks, object()
        hooks[self.key] = hook

    def remove(self) -> None:
        self.hooks.pop(self.key, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def register_hook(tensor: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    """Call `hook(grad)` when this tensor's gradient is known. It may return a replacement."""
    node = required_node(tensor)
    if node.hooks is None:
        node.hooks = {}
    return RemovableHandle(node.hooks, partial(_call_hook, hook))


def _call_hook(hook: Callable[[Tensor], Tensor | None], grad: Array) -> Array:
    on_tensors = isinstance(grad, Tensor)
    given = grad.clone() if on_tensors else wrap(np.array(grad))
    result = hook(given)
    if result is None:
        result = given
    if not isinstance(result, Tensor) or (result.shape, result.dtype) != (given.shape, given.dtype):
        raise RuntimeError(
            f"A hook must return None or a {given.dtype} tensor of shape {tuple(given.shape)}, "
            f"but {hook!r} returned {result!r}."
        )
    return result if on_tensors else borrow(result)
