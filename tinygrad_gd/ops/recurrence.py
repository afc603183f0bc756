"""One time step of each recurrent network, forward and back.

A step takes `x`, the input's share of the gates, which one product gives for all steps. Then come
the recurrent weight and bias, and the state. It returns the new state, and then its gates.

The way back takes the weight, the new state's gradient, the old state, and all that the step
returned. It returns the gradients of the old state, of `x`, and of h Wᵀ + b if that one differs.
"""

from typing import NamedTuple

import numpy as np

from .linalg import linear
from .movement import joined
from .pointwise import relu, relu_backward, sigmoid, sigmoid_backward, tanh_backward
from .primitives import Array, ArrayFunction

__all__ = ["CELLS", "Cell"]

type Arrays = tuple[Array, ...]


def tanh_step(x: Array, weight: Array, bias: Array, h: Array) -> Arrays:
    return (np.tanh(x + linear(h, weight, bias)),)


def tanh_step_back(weight: Array, grad: Array, old_h: Array, h: Array) -> Arrays:
    grad_x = tanh_backward(grad, h)
    return grad_x @ weight, grad_x


def relu_step(x: Array, weight: Array, bias: Array, h: Array) -> Arrays:
    return (relu(x + linear(h, weight, bias)),)


def relu_step_back(weight: Array, grad: Array, old_h: Array, h: Array) -> Arrays:
    grad_x = relu_backward(grad, h)
    return grad_x @ weight, grad_x


def gru_step(x: Array, weight: Array, bias: Array, h: Array) -> Arrays:
    n, recurrent = h.shape[1], linear(h, weight, bias)
    gates = sigmoid(x[:, : 2 * n] + recurrent[:, : 2 * n])
    reset, keep = gates[:, :n], gates[:, n:]
    recalled = reset * recurrent[:, 2 * n :]
    candidate = np.tanh(x[:, 2 * n :] + recalled)
    return candidate + keep * (h - candidate), gates, recalled, candidate


def gru_step_back(
    weight: Array,
    grad: Array,
    old_h: Array,
    h: Array,
    gates: Array,
    recalled: Array,
    candidate: Array,
) -> Arrays:
    reset, keep = gates[:, : h.shape[1]], gates[:, h.shape[1] :]
    by_candidate = tanh_backward(grad * (1 - keep), candidate)
    by_reset = by_candidate * recalled * (1 - reset)
    by_keep = sigmoid_backward(grad * (old_h - candidate), keep)
    grad_x = joined([by_reset, by_keep, by_candidate], 1)
    grad_recurrent = joined([by_reset, by_keep, by_candidate * reset], 1)
    return grad_recurrent @ weight + grad * keep, grad_x, grad_recurrent


def lstm_step(x: Array, weight: Array, bias: Array, h: Array, c: Array) -> Arrays:
    n, total = c.shape[1], x + linear(h, weight, bias)
    gates, candidate = sigmoid(total[:, : 2 * n]), np.tanh(total[:, 2 * n : 3 * n])
    admit, keep, reveal = gates[:, :n], gates[:, n:], sigmoid(total[:, 3 * n :])
    c = keep * c + admit * candidate
    squashed = np.tanh(c)
    return reveal * squashed, c, gates, candidate, reveal, squashed


def lstm_step_back(
    weight: Array, grad_h: Array, grad_c: Array, old_h: Array, old_c: Array, *returned: Array
) -> Arrays:
    _, c, gates, candidate, reveal, squashed = returned
    admit, keep = gates[:, : c.shape[1]], gates[:, c.shape[1] :]
    grad_c = grad_c + tanh_backward(grad_h * reveal, squashed)
    by_gate = [
        sigmoid_backward(grad_c * candidate, admit),
        sigmoid_backward(grad_c * old_c, keep),
        tanh_backward(grad_c * admit, candidate),
        sigmoid_backward(grad_h * squashed, reveal),
    ]
    grad_x = joined(by_gate, 1)
    return grad_x @ weight, grad_c * keep, grad_x


class Cell(NamedTuple):
    step: ArrayFunction
    step_back: ArrayFunction

    def __str__(self) -> str:
        return self.step.__name__


CELLS = frozendict(
    tanh=Cell(tanh_step, tanh_step_back),
    relu=Cell(relu_step, relu_step_back),
    gru=Cell(gru_step, gru_step_back),
    lstm=Cell(lstm_step, lstm_step_back),
)
