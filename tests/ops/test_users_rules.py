"""The documented way to add an op, as a beginner gets it wrong."""

import numpy as np
import pytest
from support import leaf

import tinygrad_gd as tg
from tinygrad_gd.ops import primitive


@pytest.mark.parametrize("create_graph", [False, True])
def test_writing_into_what_a_rule_is_given_spoils_nothing(create_graph):
    @primitive
    def relu(x):
        x[x < 0] = 0
        return x

    @relu.gradient("x")
    def relu_backward(grad, x):
        grad[x <= 0] = 0
        x *= 0
        return grad

    x = leaf([-1.0, 2.0])
    (grad,) = tg.autograd.grad(((relu(x) + x) * 2).sum(), x, create_graph=create_graph)
    assert (grad.tolist(), x.tolist()) == ([2, 4], [-1, 2])


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda grad: grad, r"of turn returned a gradient of shape \(1, 3\)"),
        (lambda grad: grad * grad.T[:2, :, None], "of turn returned a gradient of shape"),
        (lambda grad: None, "of turn .* `return` missing"),
    ],
)
def test_a_bad_gradient_names_the_rule(rule, message):
    @primitive
    def turn(x):
        return x.T

    turn.gradient("x")(rule)
    with pytest.raises(RuntimeError, match=message):
        turn(tg.zeros(3, 1, requires_grad=True)).sum().backward()


def test_bad_names_are_refused_with_the_choices():
    @primitive
    def cube(x):
        x**3

    with pytest.raises(TypeError, match=r"takes y, .* only x, out"):
        cube.gradient("x")(lambda grad, y: grad)
    with pytest.raises(ValueError, match=r"no argument 'input'.*'x'"):
        cube.gradient("input")(lambda grad: grad)
    with pytest.raises(TypeError, match="gradient first"):
        cube.gradient("x")(lambda x, grad: grad)
    with pytest.raises(TypeError, match=r"cube .* `return` missing"):
        cube(tg.ones(1))


def test_defaults_and_keywords():
    @primitive
    def affine(x, factor=2.0, *, shift=0.0):
        return x * factor + shift

    affine.gradient("x")(lambda grad, *, factor: grad * factor)
    x = leaf(1.0)
    (total := affine(x) + affine(factor=5.0, x=x, shift=1.0)).backward()
    assert (total.item(), x.grad.item(), affine(np.ones(1), shift=1)) == (8, 7, 3)


def test_gradcheck_never_passes_a_mismatch_that_it_cannot_explain():
    x = leaf([1.0, 2.0], tg.float64)
    peeks = primitive(lambda t: t * x.detach().numpy())
    peeks.gradient("t")(lambda grad: grad * x.detach().numpy())
    assert not tg.autograd.gradcheck(lambda t: peeks(t + 0), x, raise_exception=False)
