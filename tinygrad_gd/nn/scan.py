"""A whole sequence, or one time step, as one node of the graph: backpropagation through time.

Each step can run as a kernel, which then serves sequences of any length. The weight's gradient is
one product for all the steps.
"""

import itertools

import numpy as np

from .. import ops
from ..core.fused import results_of
from ..ops import Array, Cell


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


@ops.Fused
def scan(
    x: Array, weight: Array, bias: Array, h: Array, c: Array, cell: Cell, way: int
) -> tuple[Array, ...]:
    """Take a step for each x[t], from the first or, if `way` is −1, from the last.

    Return h at each time, and after those an LSTM's last c. Keep all that each step returned.
    """
    weight = ops.clone(weight.T).T  # Each step multiplies by the transpose, so store that.
    state = (h,) if c is None else (h, c)
    history = []
    for row in list(x)[::way]:
        history.append(results_of(cell.step, [row, weight, bias, *state]))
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
    history = list(itertools.batched(kept, len(kept) // steps, strict=True))
    states = [first, *(returned[: len(first)] for returned in history[:-1])]
    rows = list(grad)
    grad_state, shares = [np.zeros_like(h), *rows[steps:]], []
    for direct, state, returned in reversed(list(zip(rows[:steps][::way], states, history))):
        grad_state[0] = grad_state[0] + direct  # Each h is both an output and the next state.
        found = results_of(cell.step_back, [weight, *grad_state, *state, *returned])
        grad_state = list(found[: len(first)])
        shares.append(found[len(first) :])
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
