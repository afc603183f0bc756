"""An LSTM's whole sequence as one node of the graph: backpropagation through time, by hand.

It computes what `cells.lstm_step` would in a loop, several times faster: all that does not depend
on the neighbouring step is done for every step at once.
"""

from typing import Any

import numpy as np

from .. import ops
from ..autograd import Function
from ..core.modes import mode
from ..core.tensor import apply, array_of, wrap
from ..functions import Tensor
from ..ops import Array


def _gates(total: Array) -> tuple[Array, ...]:
    n = total.shape[-1] // 4
    opened, candidate = ops.sigmoid(total), np.tanh(total[..., 2 * n : 3 * n])
    return opened[..., :n], opened[..., n : 2 * n], candidate, opened[..., 3 * n :]


@ops.primitive
def lstm_states(x: Array, h: Array, c: Array, weight: Array) -> Array:
    """Return h and c before the first step and after each, as (2, steps + 1, batch, size)."""
    hs, cs, transposed = [h], [c], np.copy(weight.T, order="C")
    for row in x:
        admit, keep, candidate, reveal = _gates(row + hs[-1] @ transposed)
        cs.append(keep * cs[-1] + admit * candidate)
        hs.append(reveal * np.tanh(cs[-1]))
    return np.stack([*hs, *cs]).reshape((2, len(hs), *h.shape))


def lstm_backward(grad: Array, x: Array, weight: Array, out: Array) -> tuple[Array, ...]:
    """Return the gradients of x, h, c and the weight."""
    steps, batch, width = x.shape
    h_before, c_before = out[0, :-1].reshape((steps * batch, width // 4)), out[1, :-1]
    admit, keep, candidate, reveal = _gates(x + (h_before @ weight.T).reshape(x.shape))
    squashed = np.tanh(out[1, 1:])
    h_by_c = reveal * (1 - squashed * squashed)
    slopes = [  # Of the new c by the first three gates' totals, and of the new h by the last.
        candidate * admit * (1 - admit),
        c_before * keep * (1 - keep),
        admit * (1 - candidate * candidate),
        squashed * reveal * (1 - reveal),
    ]
    grad_h, grad_c, rows = grad[0, steps], grad[1, steps], []
    each_step = zip(ops.joined(slopes, 2), h_by_c, keep, grad[0], grad[1])
    for slope, through_h, kept, direct_h, direct_c in reversed(list(each_step)):
        grad_c = grad_c + grad_h * through_h
        rows.append(slope * ops.joined([grad_c, grad_c, grad_c, grad_h], 1))
        grad_h, grad_c = rows[-1] @ weight + direct_h, grad_c * kept + direct_c
    grad_x = ops.joined(rows[::-1], 0)
    return grad_x.reshape(x.shape), grad_h, grad_c, grad_x.T @ h_before


class LSTMScan(Function):
    """A primitive has one rule for each argument. A `Function` lets all four share one pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, h: Tensor, c: Tensor, weight: Tensor) -> Tensor:
        out = apply(lstm_states, x, h, c, weight)
        ctx.save_for_backward(x, weight, out)
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
        tensors = *grads, *ctx.saved_tensors
        if mode.grad_enabled or mode.tool.needs_tensors:  # Like a rule, it runs on either.
            return lstm_backward(*tensors)
        return tuple(map(wrap, mode.tool.derive(lstm_backward, list(map(array_of, tensors)))))
