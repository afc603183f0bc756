"""In-place writes. Memory is overwritten, but the graph only grows: the tensor gets a new node."""

import functools
from collections.abc import Callable
from typing import Any, overload
from weakref import ref

import numpy as np

from .. import ops
from . import kernels, views
from .arguments import Flexible
from .fused import needing_grad
from .modes import is_watched, mode
from .node import OpNode
from .shadows import transforms
from .storage import Storage
from .tensor import Operand, Tensor, apply, converted, node_of, operand, wrap


def is_recorded(*operands: Any) -> bool:
    """Say whether a write that involves these operands must go into the graph or the trace."""
    if mode.tool.needs_tensors:
        return True
    return mode.grad_enabled and any(
        isinstance(x, Tensor) and (node_of(x) or views.is_hidden(x)) for x in operands
    )


def writable(target: Tensor) -> ops.Array:
    """Return the array to write to, and invalidate whatever the graph has saved of it."""
    if not target._array.flags.writeable:
        raise RuntimeError(
            "This tensor's memory is read-only: it was expanded, or wraps a read-only array. "
            "Write to a clone() of it."
        )
    storage = target._storage
    if storage.reader is not None:
        _give_own_result(storage.reader())
        storage.reader = None
    storage.version += 1
    return target._array


def _give_own_result(node: OpNode | None) -> None:
    """An in-place op's result stays valid after a later write, as if it had been copied at once."""
    if node is not None and (edge := node.frame[ops.OUT]).saved is not None:
        edge.saved, edge.storage, edge.version = edge.saved.copy("K"), Storage(), 0
        edge.array = ref(edge.saved)


def _copy(target: ops.Array, source: ops.Array) -> None:
    np.copyto(target, source)


def write(target: Tensor, result: Tensor) -> Tensor:
    """Make `target` hold `result`, a newly computed tensor of the same shape and dtype."""
    if mode.grad_enabled and views.is_hidden(target):
        raise RuntimeError(
            "A view was created in no_grad mode and is being modified inplace with grad mode "
            "enabled, so its base's gradient would be wrong. Do both inside `with no_grad():` or "
            "both outside, or write to view.detach()."
        )
    in_graph = mode.grad_enabled and (node_of(target) or result._node)
    view, whole = target._view, result
    base = view.base if view else target
    if in_graph and base._node is not None and base._node.is_leaf:
        raise RuntimeError(
            "A leaf tensor that requires grad, or a view of one, is being used in an in-place "
            "operation. Update parameters inside `with no_grad():`."
        )
    followers = [tool for tool in transforms() if tool.is_changed_by(target, result)]
    if view and (in_graph or followers):
        # Writing to a view is writing to the elements of its base that it shows.
        places = views.cut(wrap(np.arange(base.numel()).reshape(base.shape)), view.steps())
        whole = apply(ops.index_put, base.reshape(-1), result, (ops.SLOT,), places.clone())
        whole = whole.reshape(base.shape)
    shadows = [tool.get(whole) for tool in followers]
    if in_graph and target._array.size >= kernels.LARGE and not is_watched():  # An activation.
        kernels.run(_copy, (writable(target), result._array), updates=True)
    else:
        _copy(writable(target), result._array)
    if in_graph:
        views.move_to_node(base, whole._node)
    for tool, shadow in zip(followers, shadows):
        tool.follow_write(base, shadow)
    if mode.tool.trace is not None:
        mode.tool.trace.write(target._array, result._array)
    return target


def can_skip_copy(target: Tensor) -> bool:
    """Say whether `write_directly` may stand in for `write`. A tool must see old and new apart."""
    is_plain = target._view is None and not (target.requires_grad and target.is_leaf)
    return is_plain and target._array.dtype.kind == "f" and not is_watched()


def write_directly(
    op: ops.Primitive, args: tuple[Any, ...], update: Callable[[], object]
) -> Tensor:
    """Record that `update` overwrites args[0] with op(*args). No rule may read the old values."""
    target: Tensor = args[0]
    recipe = op.recipe_for(*needing_grad(args))
    node = OpNode(op, recipe, args, target) if recipe.rules and mode.grad_enabled else None
    update()
    if node is not None:
        if (result := node.frame[ops.OUT]) is not None:
            result.version, target._storage.reader = target._storage.version, ref(node)
        views.move_to_node(target, node)
    return target


@overload
def in_place[**P](function: Flexible[P, Tensor], saves_x: bool = True) -> Flexible[P, Tensor]: ...
@overload
def in_place[**P](function: Callable[P, Tensor], saves_x: bool = True) -> Callable[P, Tensor]: ...
def in_place(function: Any, saves_x: bool = True) -> Any:
    """Turn `f(x, ...)` into `x.f_(...)`."""

    function = getattr(function, "as_method", function)

    def method(target: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        # A rule or a tool may read the old value, which is about to be lost: let it save a copy.
        is_read = (saves_x or is_watched()) and is_recorded(target, *args, *kwargs.values())
        old = target.clone() if is_read else target
        others = [old if arg is target else arg for arg in args]
        result = function(old, *others, **kwargs)
        if result.shape != target.shape or not np.can_cast(result.dtype, target.dtype, "same_kind"):
            raise RuntimeError(
                f"The result, {result.dtype} of shape {tuple(result.shape)}, does not fit in place "
                f"into {target.dtype} of shape {tuple(target.shape)}. Write x = x + y, not x += y."
            )
        return write(target, converted(result, target._array.dtype))

    # With code of its own, each shows in tracebacks by name, and is guarded only if it has run.
    method.__code__ = method.__code__.replace(co_name=f"{getattr(function, '__name__', 'op')}_")
    return functools.update_wrapper(method, function, updated=())


def copy_(target: Tensor, src: Operand, non_blocking: bool = False) -> Tensor:
    """Overwrite every element with `src`, broadcast and converted to fit."""
    return write(target, apply(ops.overwrite, target, operand(src)))


def fill_(target: Tensor, value: Operand) -> Tensor:
    return copy_(target, value)


def zero_(target: Tensor) -> Tensor:
    return copy_(target, 0)


def detach_(target: Tensor) -> Tensor:
    """Cut the tensor itself loose from the graph."""
    if target._view is not None:
        raise RuntimeError("A view cannot be detached in place. Use detach().")
    target._node = None
    return target
