"""Looking at a gradient on its way, keeping it, or clearing it."""

import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self

import numpy as np

from ..ops import Array
from .tensor import Tensor, borrow, required_node, wrap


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
