"""Assigning to a part of a tensor in the graph gives what a copy and `index_put` give."""

import tracemalloc

import numpy as np
import pytest

import tinygrad_gd as tg
from tinygrad_gd.functions import indexing

KEYS = [1, np.s_[:, 2], np.s_[1:3, ::2], [0, 0, 3], np.s_[[1, 2], [4, 0]], np.eye(4, 5) > 0, ...]


def results(seed):
    rng = np.random.default_rng(seed)
    x = tg.tensor(rng.standard_normal((4, 5)), requires_grad=True)
    table = x * 2 if seed % 2 else tg.zeros(4, 5, dtype=tg.float64)
    row, total = table[1], x.sum()
    for choice in rng.integers(len(KEYS), size=5):
        key = KEYS[choice]
        values = [0.5, x[key].sin(), x[0, 0].float(), table.flip(0)[key], table[0, 1]]
        table[key] = values[rng.integers(len(values))]
        total = total + (row * 3).exp().sum()
    (first,) = tg.autograd.grad(total + (table * x).sum(), x, create_graph=True)
    first.square().sum().add(total).backward()
    return table.tolist(), first.tolist(), x.grad.tolist()


@pytest.mark.parametrize("seed", range(30))
def test_values_and_two_derivatives_are_those_of_the_copy(seed, monkeypatch):
    direct = results(seed)
    monkeypatch.setattr(indexing, "_can_skip_copy", lambda target: False)
    assert direct == results(seed)


def test_one_row_costs_no_copy_of_the_table():
    outputs, row = tg.zeros(1000, 1000), tg.ones(1000, requires_grad=True)
    tracemalloc.start()
    try:
        outputs[3] = row * 2
        assert tracemalloc.get_traced_memory()[1] < 100_000
    finally:
        tracemalloc.stop()
    outputs.sum().backward()
    assert row.grad.tolist() == [2] * 1000


def test_a_value_that_does_not_fit_leaves_the_graph_alone():
    x = tg.ones(2, 3, requires_grad=True)
    table = x * 2
    with pytest.raises(RuntimeError, match="does not fit"):
        table[0] = x[:, 0]
    table.sum().backward()
    assert x.grad.tolist() == table.tolist() == [[2, 2, 2]] * 2


@pytest.mark.parametrize(("key", "error"), [(0, RuntimeError), ([0, 7], IndexError)])
def test_a_refused_assignment_spoils_no_saved_value(key, error):
    x = tg.zeros(2, 3, requires_grad=True)
    table = x.exp()
    with pytest.raises(error):
        table[key] = x[:, :1] * 5
    table.sum().backward()
    assert x.grad.tolist() == table.tolist() == [[1, 1, 1]] * 2
