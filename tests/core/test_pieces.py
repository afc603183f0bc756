"""The shortcut for a large tensor's slices gives what the rule of `select` gives."""

import numpy as np
import pytest

import tinygrad_gd as tg
from tinygrad_gd import explain, ops
from tinygrad_gd.functions import joining


def whole_numbers(rng, shape):
    return tg.tensor(rng.integers(-3, 4, shape).astype(np.float64))


def gradients(seed):
    rng = np.random.default_rng(seed)
    x = whole_numbers(rng, rng.integers(1, 14, 1 + seed % 3)).requires_grad_()
    whole, axis = x * 1, int(rng.integers(x.ndim))
    pieces = whole.unbind(axis) if seed % 2 else whole.split(int(rng.integers(1, 5)), axis)
    pieces[0].retain_grad()
    pieces[-1].register_hook(lambda grad: grad * 2)
    if seed % 5 == 0:
        pieces[len(pieces) // 2].mul_(3)
    used = [pieces[0], *(piece for piece in pieces if rng.random() < 0.7), whole]
    loss = sum((part**3 * whole_numbers(rng, part.shape)).sum() for part in used)
    (first,) = tg.autograd.grad(loss, x, create_graph=True)
    (again,) = tg.autograd.grad(loss, whole, retain_graph=True)
    (loss + (first * first).sum()).backward()
    return first.tolist(), again.tolist(), x.grad.tolist(), pieces[0].grad.tolist()


@pytest.mark.parametrize("seed", range(30))
def test_gradients_are_those_of_plain_slices(seed, monkeypatch):
    plain = gradients(seed)
    monkeypatch.setattr(joining, "LARGE", 0)
    assert gradients(seed) == plain


def test_no_slice_is_padded(monkeypatch):
    x = tg.ones(3, 10_000, requires_grad=True)
    a, _, c = x
    monkeypatch.setattr(ops.scatter_add, "compute", None)
    (a * 2 + c).sum().backward()
    assert x.grad.mean(1).tolist() == [2, 0, 1]


def test_explain_sees_plain_slices_even_after_backward():
    x = tg.ones(2, 10_000, requires_grad=True)
    a, b = x - 1
    loss = (a.sqrt() + b).sum()
    loss.backward()
    assert "sqrt" in str(explain.why(loss, x))
    assert len(explain.steps(loss)) == len(explain.graph(loss).boxes)


def test_a_checkpoint_recomputes_plain_slices():
    x = tg.ones(3, 10_000, requires_grad=True)

    def product(x):
        a, _, c = x * 2
        return a * c

    tg.utils.checkpoint.checkpoint(product, x, use_reentrant=False).sum().backward()
    assert x.grad.mean(1).tolist() == [4, 0, 4]
