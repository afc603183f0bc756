"""A whole sequence, or one time step, as one node of the graph: backpropagation through time.

A few steps at a time can run as a kernel, which then serves sequences of any length. The weight's
gradient is one product for all the steps.
"""

import itertools
from collections.abc import Sequence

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


def _steps(
    step: ArrayFunction, parts: int, weight: Array, bias: Array, *arrays: Array
) -> tuple[Array, ...]:
    """`arrays` has the parts of the state, and then each step's x. Return all that they return."""
    state, history = arrays[:parts], []
    for x in arrays[parts:]:
        returned = step(x, weight, bias, *state)
        state = returned[:parts]
        history += returned
    return tuple(history)


def _steps_back(
    step_back: ArrayFunction, parts: int, count: int, weight: Array, *arrays: Array
) -> tuple[Array, ...]:
    """`arrays` has the state's gradient, then for each step its output's and what it kept.

    Return the gradient of the state before these steps, and then the rest of what each returns.
    """
    grad_state, shares = arrays[:parts], []
    for direct, *kept in _groups(arrays[parts:], (len(arrays) - parts) // count):
        grad_h = grad_state[0] + direct  # Each h is both an output and the next state.
        found = step_back(weight, grad_h, *grad_state[1:], *kept)
        grad_state = found[:parts]
        shares += found[parts:]
    return *grad_state, *shares


@ops.Fused
def scan(
    x: Array, weight: Array, bias: Array, h: Array, c: Array, cell: Cell, way: int
) -> tuple[Array, ...]:
    """Take a step for each x[t], from the first or, if `way` is −1, from the last.

    Return h at each time, and after those an LSTM's last c. Keep all that each step returned.
    """
    weight = ops.clone(weight.T).T  # Each step multiplies by the transpose, so store that.
    state = (h,) if c is None else (h, c)
    history: list[tuple[Array, ...]] = []
    for rows in _blocks(list(x)[::way]):
        returned = results_of(
            _steps, [cell.step, len(state), weight, bias, *state, *rows], len(rows)
        )
        history += _groups(returned, len(returned) // len(rows))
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
    cell: Cell,
    way: int,
    *kept: Array,
) -> tuple[Array, ...]:
    steps, first = len(x), (h,) if c is None else (h, c)
    history, parts = _groups(kept, len(kept) // steps), len(first)
    states = [first, *(returned[:parts] for returned in history[:-1])]
    rows = list(grad)
    records = [
        (direct, *state, *returned)
        for direct, state, returned in zip(rows[:steps][::way], states, history)
    ]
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
