"""A whole sequence, or one time step, as one node of the graph: backpropagation through time.

A few steps at a time can run as a kernel, which then serves sequences of any length. The weight's
gradient is one product for all the steps.
"""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from .. import ops
from ..core.fused import results_of
from ..ops import Array, ArrayFunction, Cell

_BLOCK = 8  # The steps of one kernel share its copy of the weight, laid out for the cache.


@ops.Fused
def advance(
    x: Array, weight: Array, bias: Array, h: Array, c: Array, kind: str
) -> tuple[Array, ...]:
    """Take one step. Return the new state, stacked, and keep all that the step returned."""
    state = (h,) if c is None else (h, c)
    returned = ops.CELLS[kind].step(x, weight, bias, *state)
    return ops.stack(0, *returned[: len(state)]), *returned


@advance.gradient_of("x", "weight", "bias", "h", "c")
def advance_backward(
    grad: Array,
    needs: tuple[bool, ...],
    x: Array,
    weight: Array,
    bias: Array,
    h: Array,
    c: Array,
    kind: str,
    *returned: Array,
) -> tuple[Array, ...]:
    state = (h,) if c is None else (h, c)
    grad_state = [grad[i] for i in range(len(state))]
    found = ops.CELLS[kind].step_back(weight, *grad_state, *state, *returned)
    grad_weight = ops.linear_backward_weight(found[-1], h) if needs[1] else None
    grad_bias = ops.sum(found[-1], (0,), False) if needs[2] else None
    grads = found[len(state)], grad_weight, grad_bias, *found[: len(state)]
    return tuple(itertools.compress(grads, needs))


def _blocks[T](steps: Sequence[T]) -> list[tuple[T, ...]]:
    """Return whole blocks, and then single steps, so that two kernels serve every length."""
    whole = len(steps) - len(steps) % _BLOCK
    return [*_groups(steps[:whole], _BLOCK), *_groups(steps[whole:], 1)]


def _groups[T](items: Sequence[T], size: int) -> list[tuple[T, ...]]:
    return list(itertools.batched(items, size, strict=True))


def _by_step(active: Array) -> Iterable[Array]:
    return itertools.repeat(None) if active is None else active


def _where(active: Array, new: Sequence[Array], old: Sequence[Array]) -> Sequence[Array]:
    """Take each part of a state from `new` in the active rows. None stands for all rows."""
    return new if active is None else [np.where(active, *pair) for pair in zip(new, old)]


def _steps(
    step: ArrayFunction, parts: int, weight: Array, bias: Array, *arrays: Array
) -> tuple[Array, ...]:
    """`arrays` has the state, then each step's x and active rows. Return all that they return."""
    state: Sequence[Array] = arrays[:parts]
    history: list[Array] = []
    for x, active in _groups(arrays[parts:], 2):
        returned = step(x, weight, bias, *state)
        state = _where(active, returned[:parts], state)
        history += *state, *returned[parts:]
    return tuple(history)


def _steps_back(
    step_back: ArrayFunction, parts: int, count: int, weight: Array, *arrays: Array
) -> tuple[Array, ...]:
    """`arrays` has the state's gradient, then each step's record. That has its active rows, its
    output's gradient, the state before it, and all that it returned.

    Return the gradient of the state before these steps, and then the rest of what each returns.
    """
    grad_state: Sequence[Array] = arrays[:parts]
    shares = []
    for active, direct, *kept in _groups(arrays[parts:], (len(arrays) - parts) // count):
        grads = grad_state[0] + direct, *grad_state[1:]  # Each h is an output and the next state.
        found = step_back(weight, *_where(active, grads, [0] * parts), *kept)
        grad_state = _where(active, found[:parts], grads)
        shares += found[parts:]
    return *grad_state, *shares


@ops.Fused
def scan(
    x: Array, weight: Array, bias: Array, h: Array, c: Array, active: Array, cell: Cell, way: int
) -> tuple[Array, ...]:
    """Take a step for each x[t], from the first or, if `way` is −1, from the last.

    If `active` is given, the rows where active[t] is false keep their state.
    Return h at each time, and after those an LSTM's last c. Keep all that each step returned.
    """
    weight = ops.clone(weight.T).T  # Each step multiplies by the transpose, so store that.
    state = (h,) if c is None else (h, c)
    history: list[tuple[Array, ...]] = []
    for block in _blocks(list(zip(x, _by_step(active)))[::way]):
        arrays = [weight, bias, *state, *itertools.chain(*block)]
        returned = results_of(_steps, [cell.step, len(state), *arrays], len(block))
        history += _groups(returned, len(returned) // len(block))
        state = history[-1][: len(state)]
    outputs = [returned[0] for returned in history[::way]]
    return ops.stack(0, *outputs, *state[1:]), *itertools.chain(*history)


@scan.gradient_of("x", "weight", "bias", "h", "c")
def scan_backward(
    grad: Array,
    needs: tuple[bool, ...],
    x: Array,
    weight: Array,
    bias: Array,
    h: Array,
    c: Array,
    active: Array,
    cell: Cell,
    way: int,
    *kept: Array,
) -> tuple[Array, ...]:
    steps, first = len(x), (h,) if c is None else (h, c)
    history, parts = _groups(kept, len(kept) // steps), len(first)
    states = [first, *(returned[:parts] for returned in history[:-1])]
    rows = list(grad)
    by_step = list(zip(_by_step(active), rows[:steps]))[::way]
    records = [(*pair, *old, *new) for pair, old, new in zip(by_step, states, history)]
    grad_state, shares = (np.zeros_like(h), *rows[steps:]), []
    for block in _blocks(records[::-1]):
        arrays = [weight, *grad_state, *itertools.chain(*block)]
        found = results_of(_steps_back, [cell.step_back, parts, len(block), *arrays], len(block))
        grad_state = found[:parts]
        shares += _groups(found[parts:], (len(found) - parts) // len(block))
    by_time = [ops.joined(list(column), 0) for column in zip(*shares[::-way])]
    grad_x, grad_recurrent = by_time[0], by_time[-1]
    grad_weight = grad_bias = None
    if needs[1]:
        old_h = ops.joined([state[0] for state in states[::way]], 0)
        (grad_weight,) = results_of(ops.linear_backward_weight, [grad_recurrent, old_h])
    if needs[2]:
        (grad_bias,) = results_of(ops.sum, [grad_recurrent, (0,), False])
    grads = grad_x.reshape(x.shape), grad_weight, grad_bias, *grad_state
    return tuple(itertools.compress(grads, needs))
