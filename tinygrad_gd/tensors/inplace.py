"""In-place writes. Memory is overwritten, but the graph only grows: the tensor gets a new node."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

import numpy as np

from .. import ops
from ..engine.modes import QUIET, mode
from . import pointwise
from .promotion import Operand, converted, operand
from .tensor import Tensor, apply, move_to_node, node_of, wrap

P = ParamSpec("P")


def is_watched(*operands: Any) -> bool:
    """Say whether a write that involves these operands must go into the graph or the trace."""
    if mode.trace is not None:
        return True
    return mode.grad_enabled and any(
        isinstance(x, Tensor) and (node_of(x) or x._cut_under_no_grad) for x in operands
    )


def writable(target: Tensor) -> ops.Array:
    """Return the array to write to, and invalidate whatever the graph has saved of it."""
    if not target._array.flags.writeable:
        raise RuntimeError(
            "This tensor's memory is read-only: it was expanded, or wraps a read-only array. "
            "Write to a clone() of it."
        )
    target._storage.version += 1
    return target._array


def write(target: Tensor, result: Tensor) -> Tensor:
    """Make `target` hold `result`, a newly computed tensor of the same shape and dtype."""
    if mode.grad_enabled and target._cut_under_no_grad:
        raise RuntimeError(
            "A view was created in no_grad mode and is being modified inplace with grad mode "
            "enabled, so its base's gradient would be wrong. Do both inside `with no_grad():` or "
            "both outside, or write to view.detach()."
        )
    if mode.grad_enabled and (node_of(target) or result._node):
        view = target._view
        base = view.base if view else target
        if base._node is not None and not base._node.parents:
            raise RuntimeError(
                "A leaf tensor that requires grad, or a view of one, is being used in an in-place "
                "operation. Update parameters inside `with no_grad():`."
            )
        whole = result
        if view:  # Writing to a view is writing to the elements of its base that it shows.
            places = view.replay(wrap(np.arange(base.numel()).reshape(base.shape)))
            whole = apply(ops.index_put, base.reshape(-1), result, (ops.SLOT,), places)
            whole = whole.reshape(base.shape)
        writable(target)
        move_to_node(base, whole._node)
    np.copyto(writable(target), result._array)
    if mode.trace is not None:
        mode.trace.write(target._array, result._array)
    return target


def in_place(
    function: Callable[Concatenate[Tensor, P], Tensor],
) -> Callable[Concatenate[Tensor, P], Tensor]:
    """Turn `f(x, ...)` into `x.f_(...)`."""

    @functools.wraps(function)
    def method(target: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        # The rule may read the old value, which is about to be lost: let it save a copy.
        old = target.clone() if is_watched(target, *args, *kwargs.values()) else target
        others: Any = [old if arg is target else arg for arg in args]
        result = function(old, *others, **kwargs)
        if result.shape != target.shape or not np.can_cast(result.dtype, target.dtype, "same_kind"):
            raise RuntimeError(
                f"The result, {result.dtype} of shape {tuple(result.shape)}, does not fit in place "
                f"into {target.dtype} of shape {tuple(target.shape)}. Write x = x + y, not x += y."
            )
        return write(target, converted(result, target._array.dtype))

    return method


def _arithmetic(function: Callable[..., Tensor], ufunc: np.ufunc) -> Callable[..., Tensor]:
    """Like `in_place`, but an optimiser's update goes straight into the parameter's memory."""
    general = in_place(function)

    @functools.wraps(function)
    def method(target: Tensor, other: Operand, **options: Any) -> Tensor:
        array, alpha = target._array, options.get("alpha", 1)
        value = other._array if isinstance(other, Tensor) else other
        alike = type(value) is float or (
            type(value) is np.ndarray and value.dtype is array.dtype and value.shape == array.shape
        )
        plain = len(options) == ("alpha" in options) and type(alpha) in (int, float)
        if not (plain and alike and array.dtype.kind == "f") or is_watched(target, other):
            return general(target, other, **options)
        QUIET.copy().run(update, writable(target), value, alpha)
        return target

    def update(array: ops.Array, value: ops.Array, alpha: float) -> None:
        ufunc(array, value if alpha == 1 else value * alpha, array)

    return method


add_ = _arithmetic(pointwise.add, np.add)
sub_ = _arithmetic(pointwise.sub, np.subtract)
mul_ = _arithmetic(pointwise.mul, np.multiply)
div_ = _arithmetic(pointwise.div, np.divide)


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
