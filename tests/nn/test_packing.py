"""A packed batch gives what each of its sequences gives alone."""

import numpy as np
import pytest
from support import assert_same, memory_of

import tinygrad_gd as tg
from tinygrad_gd import nn
from tinygrad_gd.nn.utils.rnn import pack_sequence, pad_packed_sequence


def last_part(state):
    return state[-1] if isinstance(state, tuple) else state


def together(layer, sequences):
    packed, state = layer(pack_sequence(sequences, enforce_sorted=False))
    padded, _ = pad_packed_sequence(packed, batch_first=True)
    return [(padded[i, : len(x)], last_part(state)[:, i]) for i, x in enumerate(sequences)]


def alone(layer, sequences):
    return [(output, last_part(state)) for output, state in map(layer, sequences)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_values_and_two_derivatives(kind, seed):
    lengths = np.random.default_rng(seed).integers(1, 13, 10).tolist()
    layer = kind(2, 3, 1 + seed % 2, bidirectional=True, dtype=tg.float64)
    sequences = [tg.randn(n, 2, dtype=tg.float64, requires_grad=True) for n in lengths]
    inputs = [*sequences, *layer.parameters()]

    def results(run):
        outputs = run(layer, sequences)
        loss = sum(output.sin().sum() + state.square().sum() for output, state in outputs)
        plain = tg.autograd.grad(loss, inputs, retain_graph=True)
        first = tg.autograd.grad(loss, inputs, create_graph=True)
        return outputs, plain, tg.autograd.grad(sum(x.square().sum() for x in first), inputs)

    assert_same(results(together), results(alone))


def test_a_state_that_would_overflow_stands_still_after_its_sequence():
    layer = nn.RNN(1, 1, nonlinearity="relu", bias=False)
    nn.init.ones_(layer.weight_ih_l0)
    nn.init.constant_(layer.weight_hh_l0, 1e10)
    _, state = layer(pack_sequence([tg.zeros(9, 1), tg.ones(1, 1)]))
    state.sum().backward()
    assert state.flatten().tolist() == [0, 1]
    assert [x.grad.item() for x in layer.parameters()] == [1, 0]


def test_one_long_sequence_does_not_pad_all_the_others():
    layer = nn.GRU(4, 32)
    packed = pack_sequence([tg.randn(300, 4), *tg.randn(299, 1, 4)])
    assert memory_of(lambda: layer(packed)).peak < 300 * 300 * 32 * 4 / 4
