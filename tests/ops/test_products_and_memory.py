"""Products and writes give the plain numbers, in memory that follows their inputs and outputs."""

import numpy as np
import pytest
from support import memory_of

import tinygrad_gd as tg
from tinygrad_gd import ops


@pytest.mark.parametrize(
    ("left", "right"),
    [((200, 8, 1), (200, 1, 9)), ((2000, 1), (1, 16)), ((40, 1, 32, 1), (3, 1, 8))],
)
def test_many_outer_products(left, right):
    a, b = (np.random.default_rng(0).normal(size=shape) for shape in (left, right))
    a.flat[0], b.flat[1] = np.inf, np.nan
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(ops.matmul.forward(a, b), a * b)


@pytest.mark.parametrize("equation", ["ij,kl,jl->ik", "ii,jk,kl,l", "i,j,ij,k->kj", "ab,c,d,bcd->"])
def test_einsum_in_any_order(equation):
    rng = np.random.default_rng(0)
    terms = equation.partition("->")[0].split(",")
    arrays = [rng.normal(size=[2 + ord(letter) % 4 for letter in term]) for term in terms]
    got = tg.einsum(equation, *map(tg.tensor, arrays))
    np.testing.assert_allclose(got.numpy(), np.einsum(equation, *arrays))


def add_to_rows(row):
    table = tg.zeros(100, 200)
    for i in range(100):
        table[i].add_(row)
    return table


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda a, b: tg.einsum("ij,kl,jl->ik", a, a, b), [(40, 40), (40, 40)]),
        (tg.matmul, [(200, 200), (100, 200, 1)]),
        (add_to_rows, [(200,)]),
    ],
)
def test_nothing_large_is_made_on_the_way(function, shapes):
    inputs = [tg.ones(shape, requires_grad=True) for shape in shapes]
    assert memory_of(lambda: function(*inputs).sum().backward()).peak < 5e6


@pytest.mark.parametrize("seed", range(12))
def test_a_convolution_in_halves_is_the_whole_one(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    rank, groups, stride, dilation = rng.integers(1, [3, 3, 4, 3]).tolist()
    x = tg.tensor(rng.normal(size=(rng.choice([1, 9]), 2 * groups, 17, 8)[: 2 + rank]))
    weight = tg.tensor(rng.normal(size=(3 * groups, 2, 4, 2)[: 2 + rank]))
    leaves = [t.requires_grad_() for t in (x, weight, tg.tensor(rng.normal(size=3 * groups)))]

    def results():
        out = (tg.conv1d, tg.conv2d)[rank - 1](*leaves, stride, 1, dilation, groups)
        return out, *tg.autograd.grad(out.sin().sum(), leaves)

    whole = results()
    monkeypatch.setattr(ops.convolution, "_MOST_COPIED", 20)
    tg.testing.assert_close(results(), whole)


def test_a_long_filter_does_not_copy_out_all_its_windows():
    x, taps = (tg.randn(1, 1, n, requires_grad=True) for n in (100_000, 1000))
    peak = memory_of(lambda: tg.conv1d(x, taps).sum().backward()).peak
    assert peak < 4 * 100_000 * 1000 / 10
