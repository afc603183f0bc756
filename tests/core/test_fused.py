"""A fused primitive's node behaves like any other, though one call gives all its gradients."""

import itertools

import numpy as np
import pytest

import tinygrad_gd as tg
from tinygrad_gd.nn import functional as F


def operands(lib, needs=(True, True, True)):
    rng = np.random.default_rng(0)
    arrays = rng.normal(size=(3, 4, 5)), rng.normal(size=4), rng.normal(size=4)
    return [lib.tensor(x, requires_grad=need) for x, need in zip(arrays, needs)]


def normed(lib, x, weight, bias):
    return lib.nn.functional.group_norm(x, 2, weight, bias).sin().sum()


@pytest.mark.parametrize("needs", list(itertools.product([True, False], repeat=3))[:-1])
def test_any_subset_gets_pytorchs_gradients(torch, needs):
    everything = operands(torch)
    right = torch.autograd.grad(normed(torch, *everything), everything)
    for args in operands(tg, needs), operands(tg):  # Not needed at all, or not asked for.
        found = tg.autograd.grad(normed(tg, *args), list(itertools.compress(args, needs)))
        for ours, theirs in zip(found, itertools.compress(right, needs), strict=True):
            np.testing.assert_allclose(ours.numpy(), theirs.numpy(), 1e-11, 1e-11)


def test_second_derivatives_follow_what_was_kept():
    assert tg.autograd.gradgradcheck(lambda *args: normed(tg, *args), operands(tg))


def test_a_retained_graph_runs_again_and_a_freed_one_does_not():
    x, weight, bias = operands(tg)
    out = F.group_norm(x, 2, weight, bias)
    (first,) = tg.autograd.grad(out, x, x, retain_graph=True)
    assert tg.equal(tg.autograd.grad(out, x, x)[0], first)
    with pytest.raises(RuntimeError, match="retain_graph"):
        tg.autograd.grad(out, x, x)


def test_writing_to_an_argument_is_noticed_and_to_the_result_is_harmless():
    x, weight, bias = operands(tg)
    right = tg.autograd.grad(F.group_norm(x, 2, weight, bias).relu().sum(), x)
    assert tg.equal(*right, *tg.autograd.grad(F.group_norm(x, 2, weight, bias).relu_().sum(), x))
    loss = normed(tg, x, weight, bias)
    with tg.no_grad():
        weight += 1
    with pytest.raises(RuntimeError, match=r"in.?place"):
        loss.backward()


def test_training_between_an_evaluation_and_its_backward_changes_nothing():
    layer, x = tg.nn.BatchNorm1d(4).double(), operands(tg)[0]
    (right,) = tg.autograd.grad(layer.eval()(x).sin().sum(), layer.weight)
    loss = layer(x).sin().sum()
    layer.train()(x + 3)
    assert tg.equal(tg.autograd.grad(loss, layer.weight)[0], right)
