"""Running one primitive on a whole batch of its arguments, whose first axis is the batch.

Rules cover families: most ops only need to hear that their axes have moved one place. An op with
no rule, or whose rule returns None, runs on each slice in turn.
"""

import math
import string
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import ops
from ..ops import SLOT, Key, Primitive, Shape
from ..ops.elementwise import is_elementwise
from .modes import mode
from .tensor import Tensor, apply, converted, wrap


class BatchedOp(NamedTuple):
    op: Primitive
    args: Sequence[Any]
    is_mapped: Sequence[bool]  # Which arguments have the batch axis.
    shape: Shape  # Of the result, with that axis.

    def batched(self, position: int) -> Any:
        """Return an argument with the batch axis, if it is a tensor."""
        arg = self.args[position]
        if self.is_mapped[position] or not isinstance(arg, Tensor):
            return arg
        return apply(ops.expand, arg, (self.shape[0], *arg._array.shape))

    def aligned(self, position: int, ndim: int) -> Any:
        """Return an argument whose batch axis broadcasts as the first of `ndim` axes."""
        arg = self.args[position]
        if not self.is_mapped[position]:
            return arg
        size, *shape = arg._array.shape
        return _reshaped(arg, (size, *[1] * (ndim - 1 - len(shape)), *shape))


BatchRule = Callable[[BatchedOp], Tensor | None]
RULES: dict[Primitive, BatchRule] = {}


def run(call: BatchedOp) -> Tensor:
    rule = RULES.get(call.op)
    if rule is None and is_elementwise(call.op, call.args):
        rule = _stretched if call.op.is_users else _broadcast
    result = rule(call) if rule else None
    return _slice_by_slice(call) if result is None else result


def _slice_by_slice(call: BatchedOp) -> Tensor:
    size = call.shape[0]
    columns = [x.unbind() if mapped else [x] * size for x, mapped in zip(call.args, call.is_mapped)]
    results = [apply(call.op, *args) for args in zip(*columns)]
    if any(result._array.shape != call.shape[1:] for result in results):
        raise RuntimeError(f"Under vmap, {call.op.name} must give each slice the same shape.")
    return apply(ops.stack, 0, *results)


def _rule_for[AnyRule: BatchRule](*family: Primitive) -> Callable[[AnyRule], AnyRule]:
    def register(rule: AnyRule) -> AnyRule:
        RULES.update(dict.fromkeys(family, rule))
        return rule

    return register


def _reshaped(x: Tensor, shape: Shape) -> Tensor:
    return x if x._array.shape == shape else apply(ops.reshape, x, shape)


def moved(x: Tensor, source: int, target: int) -> Tensor:
    """Move one axis. Either place may count from the end."""
    axes = list(range(x._array.ndim))
    axes.insert(target % x._array.ndim, axes.pop(source))
    return x if axes == sorted(axes) else apply(ops.permute, x, tuple(axes))


def _merged(x: Tensor) -> Tensor:
    """Make one axis of the first two."""
    size, rows, *rest = x._array.shape
    return apply(ops.reshape, x, (size * rows, *rest))


# Ops that broadcast


@_rule_for(ops.solve)
def _broadcast(call: BatchedOp) -> Tensor:
    return apply(call.op, *[call.aligned(i, len(call.shape)) for i in range(len(call.args))])


@_rule_for(ops.overwrite)
def _stretched(call: BatchedOp) -> Tensor:
    """For those that take the result's shape from some of their arguments, as `a += b` does."""
    args = [call.aligned(i, len(call.shape)) for i in range(len(call.args))]
    return apply(call.op, *[x.expand(call.shape) if isinstance(x, Tensor) else x for x in args])


@_rule_for(ops.expand)
def _expand(call: BatchedOp) -> Tensor:
    return apply(call.op, call.aligned(0, len(call.shape)), call.shape)


@_rule_for(ops.clone)
def _clone(call: BatchedOp) -> Tensor:
    """Nothing is written during a batched run, so a copy matters only as a step in a graph."""
    x: Tensor = call.args[0]
    return apply(call.op, x) if x._node and mode.grad_enabled else x


@_rule_for(ops.reshape)
def _reshape(call: BatchedOp) -> Tensor:
    return _reshaped(call.args[0], call.shape)


# Ops that treat alike all the axes that they are not told about

_MOVED: dict[str, Callable[[Any, int], Any]] = {  # How each parameter makes room for the batch.
    "axis": lambda axis, size: axis + (axis >= 0),
    "axes": lambda axes, size: tuple(axis + 1 for axis in axes),
    "shape": lambda shape, size: (size, *shape),
    "widths": lambda widths, size: ((0, 0), *widths),
    "key": lambda key, size: (slice(None), *key),
}


@_rule_for(
    ops.sum, ops.mean, ops.amax, ops.amin, ops.logsumexp, ops.euclidean_norm, ops.center,
    ops.softmax, ops.masked_softmax, ops.log_softmax, ops.cumsum, ops.cumprod,
    ops.prod, ops.argsort, ops.argtop, ops.argmax, ops.argmin, ops.glu, ops.cat, ops.stack,
    ops.select, ops.detach, ops.diagonal, ops.windows, ops.fold, ops.pad, ops.distances, ops.inv,
    ops.pinv, ops.det, ops.log_abs_det, ops.det_sign, ops.cholesky, ops.eigh, ops.svd,
    ops.complement,
)  # fmt: skip
def _with_moved_axes(call: BatchedOp) -> Tensor:
    args = [call.batched(i) for i in range(len(call.args))]
    for i, name in enumerate(call.op.signature.parameters):
        if name == "axis" and args[i] is None:  # That means all of them, flattened.
            rows = _reshaped(args[0], (call.shape[0], math.prod(args[0]._array.shape[1:])))
            return _reshaped(apply(call.op, rows, 1, *args[2:]), call.shape)
        if name in _MOVED:
            args[i] = _MOVED[name](args[i], call.shape[0])
    return apply(call.op, *args)


@_rule_for(ops.permute)
def _permute(call: BatchedOp) -> Tensor:
    x, axes = call.args
    return apply(call.op, x, (0, *(axis % len(axes) + 1 for axis in axes)))


@_rule_for(ops.resample)
def _resample(call: BatchedOp) -> Tensor | None:
    *arrays, axis = call.args
    return None if any(call.is_mapped[1:]) else apply(call.op, *arrays, axis + 1)


@_rule_for(ops.max_pool)
def _unchanged(call: BatchedOp) -> Tensor:
    return apply(call.op, *call.args)


@_rule_for(ops.unfold)
def _unfold(call: BatchedOp) -> Tensor:
    return moved(apply(call.op, *call.args), len(call.args[1]), 0)  # The kernel's axes come first.


@_rule_for(ops.first_max, ops.is_first_max)
def _first_max(call: BatchedOp) -> Tensor:
    x, countdown = call.args
    after_kernel = apply(call.op, moved(x, 0, countdown.ndim), countdown)
    return after_kernel if call.op is ops.first_max else moved(after_kernel, countdown.ndim, 0)


# Products. One tall product is much faster than a stack of short ones.


@_rule_for(ops.matmul)
def _matmul(call: BatchedOp) -> Tensor:
    a, b = call.args
    if len(call.shape) == 3 and not call.is_mapped[1]:
        return _reshaped(apply(call.op, _merged(a), b), call.shape)
    if len(call.shape) == 3 and not call.is_mapped[0] and call.shape[2] == 1:
        return _reshaped(apply(call.op, _reshaped(b, b._array.shape[:2]), a.mT), call.shape)
    return _broadcast(call)


@_rule_for(ops.linear)
def _linear(call: BatchedOp) -> Tensor:
    x, weight, bias = call.args
    if not any(call.is_mapped[1:]) and (bias is None or bias._array.ndim < 2):
        return apply(call.op, x, weight, bias)  # The layer's own batch grows.
    rows = x.unsqueeze(-2) if len(call.shape) == 2 else x.flatten(int(call.is_mapped[0]), -2)
    product: Tensor = ops.product(rows, weight.mT)
    return _reshaped(product if bias is None else product + call.aligned(2, 3), call.shape)


@_rule_for(ops.convolve, ops.convolve_transposed)
def _convolve(call: BatchedOp) -> Tensor:
    x, weight, *others = call.args
    size, examples, channels, *rest = call.shape
    is_transposed = call.op is ops.convolve_transposed
    bias = None if is_transposed else others.pop(0)
    if call.is_mapped[1]:  # Each slice becomes a group of channels, with its own weights.
        x = moved(call.batched(0), 0, 1).flatten(1, 2)
        weight, shape = _merged(weight), (examples, size * channels, *rest)
    else:
        x, shape = _merged(call.batched(0)), (size * examples, channels, *rest)
    result = apply(
        call.op, x, weight, *([shape, *others[1:]] if is_transposed else [None, *others])
    )
    if call.is_mapped[1]:
        result = moved(_reshaped(result, (examples, size, channels, *rest)), 1, 0)
    result = _reshaped(result, call.shape)
    return result if bias is None else result + call.aligned(2, 3)[(..., *[None] * len(rest))]


@_rule_for(ops.contract)
def _contract(call: BatchedOp) -> Tensor:
    a, b, subscripts = call.args
    letter = next(x for x in string.ascii_uppercase + string.ascii_lowercase if x not in subscripts)
    terms = zip(subscripts.replace("->", ",").split(","), (*call.is_mapped[:2], True))
    return apply(call.op, a, b, "{},{}->{}".format(*(letter * has + term for term, has in terms)))


# Indexing


def _batched_key(call: BatchedOp, at: int, has_batch: bool) -> tuple[int, Key, list[Tensor]] | None:
    """Return the axis for the batch, and the key and indices that reach each slice's elements."""
    key, indices = call.args[at], list(call.args[at + 1 :])
    if not any(call.is_mapped[at + 1 :]):
        # NumPy may move the axes of index arrays to the front, but never past a last slice.
        return -1, (*key, *[...] * (... not in key), slice(None)), indices
    if any(part is SLOT or type(part) is int for part in key[len(indices) :]):
        return None
    ndim = max(x.ndim + (not mapped) for x, mapped in zip(indices, call.is_mapped[at + 1 :]))
    indices = [call.aligned(i, ndim) for i in range(at + 1, len(call.args))]
    slices = wrap(np.arange(call.shape[0]).reshape(-1, *[1] * (ndim - 1)))
    return (0, (SLOT, *key), [slices, *indices]) if has_batch else (0, key, indices)


@_rule_for(ops.index)
def _index(call: BatchedOp) -> Tensor | None:
    if (found := _batched_key(call, 1, call.is_mapped[0])) is None:
        return None
    axis, key, indices = found
    return moved(apply(call.op, moved(call.args[0], 0, axis), key, *indices), axis, 0)


@_rule_for(ops.scatter_add, ops.index_put)
def _scatter(call: BatchedOp) -> Tensor | None:
    size, *shape = call.shape
    is_put = call.op is ops.index_put
    if len(call.args) == 3 and not is_put:  # The rule of `select`, which gives whole parts.
        return _with_moved_axes(call) if call.args[0].ndim == _rank(call) + 1 else None
    if (found := _batched_key(call, 2, True)) is None:
        return None
    axis, key, indices = found
    values = call.batched(is_put)
    if isinstance(values, Tensor) and axis == 0:
        if values.ndim > _rank(call) + 1:
            return None
        values = _reshaped(
            values, (size, *[1] * (_rank(call) + 1 - values.ndim), *values.shape[1:])
        )
    elif isinstance(values, Tensor):
        values = moved(values, 0, axis)
    if is_put:
        result = apply(call.op, moved(call.batched(0), 0, axis), values, key, *indices)
    else:
        result = apply(call.op, values, (*shape, size) if axis else call.shape, key, *indices)
    return moved(result, axis, 0)


def _rank(call: BatchedOp) -> int:
    """Return how many axes one slice of `x[key]` has, for a key without masks."""
    key, indices = call.args[2], zip(call.args[3:], call.is_mapped[3:])
    gained = max((x.ndim - mapped for x, mapped in indices), default=0)
    lost = sum((part is SLOT or type(part) is int) - (part is None) for part in key)
    return int(len(call.shape) - 1 + gained - lost)


@_rule_for(ops.take)
def _take(call: BatchedOp) -> Tensor | None:
    x, places = call.args
    lead = x._array.shape[: call.is_mapped[0]]
    flat = _reshaped(x, (*lead, math.prod(x._array.shape[len(lead) :])))
    is_mapped = call.is_mapped[0], False, call.is_mapped[1]
    return _index(BatchedOp(ops.index, (flat, (SLOT,), places), is_mapped, call.shape))


@_rule_for(ops.flat_places)
def _flat_places(call: BatchedOp) -> Tensor:
    starts = np.arange(call.shape[0]) * math.prod(call.args[1])
    return _with_moved_axes(call) - wrap(starts.reshape(-1, *[1] * (len(call.shape) - 1)))


# Losses and checks, which reduce each slice to one value


@_rule_for(ops.squared_error)
def _squared_error(call: BatchedOp) -> Tensor:
    ndim = max(x.ndim + (not mapped) for x, mapped in zip(call.args[:2], call.is_mapped))
    error = call.aligned(0, ndim) - call.aligned(1, ndim)
    scale: float = call.args[2]
    return apply(ops.sum, error * error, tuple(range(1, ndim)), False) * scale


@_rule_for(ops.negative_log_likelihood)
def _negative_log_likelihood(call: BatchedOp) -> Tensor:
    log_p, labels = call.batched(0), call.batched(1)
    classes, ignored, reduction = call.args[2:]
    losses = apply(call.op, _merged(log_p), _merged(labels), classes, ignored, "none")
    losses = _reshaped(losses, labels._array.shape)
    if reduction == "none":
        return losses
    counted: Tensor = converted(labels != ignored, log_p._array.dtype)
    return losses.sum(1) / counted.sum(1) if reduction == "mean" else losses.sum(1)


@_rule_for(ops.require)
def _require(call: BatchedOp) -> Tensor:
    """The evidence keeps its batch axis, so an error describes the whole batch."""
    return apply(call.op, *map(call.batched, range(len(call.args))))
