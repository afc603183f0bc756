"""Writing straight into a tensor in the graph gives what computing a copy first gives."""

import numpy as np
import pytest
from support import memory_of

import tinygrad_gd as tg
from tinygrad_gd.functions import indexing, inplace

KEYS = [1, np.s_[:, 2], np.s_[1:3, ::2], [0, 0, 3], np.s_[[1, 2], [4, 0]], np.eye(4, 5) > 0, ...]
UPDATES = [
    lambda table, x: table,
    lambda table, x: table.relu_(),
    lambda table, x: table.add_(x),
    lambda table, x: table.sub_(x.cos()),
    lambda table, x: table.add_(table),
    lambda table, x: table.sub_(table.flip(1)),
    lambda table, x: table.add_(0.25),
]


def results(seed):
    rng = np.random.default_rng(seed)
    x = tg.tensor(rng.standard_normal((4, 5)), requires_grad=True)
    table = x * 2 if seed % 2 else tg.zeros(4, 5, dtype=tg.float64)
    row, total = table[1], x.sum()
    for choice in rng.integers(len(KEYS), size=5):
        key = KEYS[choice]
        values = [0.5, x[key].sin(), x[0, 0].float(), table.flip(0)[key], table[0, 1]]
        table[key] = values[rng.integers(len(values))]
        table = UPDATES[rng.integers(len(UPDATES))](table, x)
        total = total + (row * 3).exp().sum()
    (first,) = tg.autograd.grad(total + (table * x).sum(), x, create_graph=True)
    first.square().sum().add(total).backward()
    return table.tolist(), first.tolist(), x.grad.tolist()


@pytest.mark.parametrize("seed", range(30))
def test_values_and_two_derivatives_are_those_of_the_copy(seed, monkeypatch):
    direct = results(seed)
    for module in indexing, inplace:
        monkeypatch.setattr(module, "can_skip_copy", lambda target: False)
    assert direct == results(seed)


def test_one_row_costs_no_copy_of_the_table():
    outputs, row = tg.zeros(1000, 1000), tg.ones(1000, requires_grad=True)
    assert memory_of(lambda: outputs.__setitem__(3, row * 2)).peak < 100_000
    outputs.sum().backward()
    assert row.grad.tolist() == [2] * 1000


def test_a_residual_sum_costs_no_copy():
    x = tg.randn(1000, 100, requires_grad=True)
    out = x * 2
    assert memory_of(lambda: out.add_(x)).peak < 10_000
    out.relu_().sum().backward()
    assert tg.equal(x.grad, 3.0 * (x > 0))


@pytest.mark.parametrize("through", [lambda out: out, lambda out: out[:2], tg.Tensor.detach])
def test_the_gradient_of_relu_outlasts_a_later_write(through):
    x = tg.tensor([-1.0, 2.0], requires_grad=True)
    out = (x * 2).relu_()
    through(out).add_(1.0)
    out.sum().backward()
    assert (out.tolist(), x.grad.tolist()) == ([1, 5], [0, 2])


def test_relu_keeps_no_second_copy_of_its_result():
    out = tg.randn(1000, 100, requires_grad=True) * 2
    assert memory_of(out.relu_).left < 10_000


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
