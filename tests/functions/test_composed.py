"""Functions that are composed of others, against PyTorch: values, and gradients of two orders."""

import math

import numpy as np
import pytest
from support import assert_same, leaf, values_and_gradients

import tinygrad_gd as tg

RNG = np.random.default_rng(0)
ARRAYS = RNG.normal(size=(3, 5)), RNG.normal(size=(2, 3, 5))
DIFFERENTIABLE = [
    "a.cov()", "t.cov(a[0])", "t.cov(a, correction=0, fweights=t.tensor([1, 0, 3, 2, 1]))",
    "t.cov(a, aweights=b[0, 0].exp(), fweights=t.tensor([1, 2, 3, 2, 1]))",
    "t.cov(a[:1], correction=2, aweights=b[0, 0].exp())",
    "a.quantile(0.3)", "t.quantile(b, 0.5, 1, True)", "t.quantile(b, 1, keepdim=True)",
    "b.quantile(a[0].sigmoid(), -1)", "b.quantile(a[0].sigmoid(), 0, True)",
    "a[0, 0].quantile(0.2)",
    *(f"b.quantile(t.arange(9).double() / 8, 2, interpolation={how!r})"
      for how in ("lower", "higher", "nearest", "midpoint")),
    "t.tensordot(b, a)", "t.tensordot(a, b, 0)", "t.tensordot(a, a)", "t.tensordot(a.T, a, 1)",
    "t.tensordot(a, b, ([1, 0], [-1, 1]))", "t.tensordot(a[:1], b, t.tensor([[0], [1]]))",
    "(b @ b.mT).logdet()", "t.logdet(a @ a.T)",
    "t.cholesky_solve(b, t.linalg.cholesky(a @ a.T))",
    "a.cholesky_solve(t.linalg.cholesky(b @ b.mT, upper=True), upper=True)",
    "b.cholesky_solve(a[:, :3] - a[:, :3].detach().triu(1))",
    "t.linalg.solve(a[:, :3], t.stack([b, b * b]))", "t.linalg.solve(b[:1, :, :3], b[:, None])",
    "(b * 4).lgamma()", "t.lgamma(a.exp() * 30)", "(a * 1).lgamma_()",
    "b.unfold(2, 3, 2)", "b.unfold(-2, 2, 1).unfold(2, 2, 3)", "a[0, 0].unfold(0, 1, 1)",
    "a.new(b)",
]  # fmt: skip


@pytest.mark.parametrize("source", DIFFERENTIABLE)
def test_values_and_gradients(source, torch):
    function = eval(f"lambda t, a, b: {source}")
    ours, theirs = (values_and_gradients(t, function, ARRAYS) for t in (tg, torch))
    for a, b in zip(ours, theirs):  # PyTorch's trigamma has nine digits.
        rtol = 1e-7 if "lgamma" in source else 1e-9
        np.testing.assert_allclose(a.detach(), b.detach(), rtol, 1e-11, strict=True)


VALUES = [
    "t.searchsorted(n[0], n), t.searchsorted(n, n + 1, right=True), t.searchsorted(n[0], 2.5)",
    "t.searchsorted(n, n[:, :2] / 2, side='right', out_int32=True), t.searchsorted(n[0, :0], n)",
    "t.searchsorted(odd[:2], odd), t.searchsorted(a[0], a, sorter=a[0].argsort())",
    "t.searchsorted(n[0].byte(), 300), t.searchsorted(n, n[:, :0])",
    "t.stack([odd, odd.nan_to_num(0, 9)]).quantile(0.5, 1), n.cov(), n.lgamma()",
    "t.stack([t.eye(2), t.eye(2).flip(0), t.zeros(2, 2), t.eye(2) * 1e30]).logdet()",
    "t.tensor([0, -1, -2, 1, 2, 1e-30, -1e-30, 1e30, t.inf, -t.inf, t.nan]).lgamma()",
    "t.randint_like(a, 7), t.randint_like(n.T, -3, 9), t.randint_like(n, high=4, dtype=t.uint8)",
    "n.new(), n.new(2, 3).zero_(), a.new([[1, 2]]), a.new(n.shape).shape, n.new((4, 5))",
    "t.frombuffer(bytearray(range(16)), dtype=t.int16, offset=2, count=3)",
    "t.set_default_device('cpu'), t.set_default_device(None), str(t.get_default_device())",
]


@pytest.mark.parametrize("source", VALUES)
def test_values(source, torch):
    def run(t):
        t.manual_seed(0)
        n, odd = t.tensor([[1, 3, 3, 8], [2, 2, 5, 9]]), t.tensor([0, 1, t.nan, t.inf])
        return eval(source, {"t": t, "a": t.tensor(ARRAYS[0]), "n": n, "odd": odd})

    assert_same(run(tg), run(torch))


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("a.quantile(50)", "from 0 to 1"),
        ("a.quantile(0.5, interpolation='cubic')", "'midpoint'"),
        ("a[:0].quantile(0.5)", "some elements"),
        ("a.cov(fweights=a[0])", "5 integers"),
        ("a.cov(aweights=-a[0])", "at least 0"),
        ("tg.tensordot(a, a, 1)", r"axes \[1\] of shape \(3, 5\)"),
        ("tg.searchsorted(a, a[:2])", "last axis"),
        ("a[0].cholesky_solve(tg.eye(5))", "unsqueeze"),
        ("a.bool().mm(a.bool().T)", "truth values"),
        ("tg.nn.functional.group_norm(a[:, :0], 1)", "nothing to average"),
        ("a.unfold(1, 6, 1)", "from 1 to 5"),
        ("tg.set_default_device('cuda')", "CPU only"),
    ],
)
def test_bad_arguments_are_named(source, words):
    with pytest.raises(RuntimeError, match=words):
        eval(source, {"tg": tg, "a": tg.ones(3, 5)})


def test_lgamma_has_double_precision():
    x = np.concatenate([RNG.uniform(-30, 30, 2000), 10.0 ** RNG.uniform(-300, 300, 2000)])
    np.testing.assert_allclose(tg.tensor(x).lgamma(), [*map(math.lgamma, x)], 1e-14, 2e-14)


def test_lgamma_to_the_sixth_derivative(torch):
    points = RNG.uniform(-6, 20, 200)
    x = leaf(points)
    derivative = x.lgamma()
    for n in range(6):
        (derivative,) = tg.autograd.grad(derivative.sum(), x, create_graph=True)
        # Through the zeta function, PyTorch has all the digits that its trigamma lacks.
        zeta = torch.special.zeta(n + 1, torch.tensor(points)) * -((-1) ** n) * math.factorial(n)
        assert_same(derivative, zeta if n else torch.tensor(points).digamma())


def test_a_large_triangle_is_solved_in_blocks():
    a, b = tg.randn(150, 150).double(), tg.randn(2, 150, 3).double()
    matrix = a @ a.T + tg.eye(150)
    factor = tg.linalg.cholesky(matrix) + tg.full((150, 150), tg.nan).triu(1)
    assert_same(matrix @ tg.cholesky_solve(b, factor), b)


def test_frombuffer_shares_memory():
    data = bytearray(4)
    tg.frombuffer(data, dtype=tg.uint8, offset=1).fill_(7)
    assert list(data) == [0, 7, 7, 7]


IN_PLACE = [
    "y = a * 2; y.unsqueeze_(1); y.mul_(y[:1].clone())",
    "y = b[:1] * 2; y.squeeze_(); y[0] = a[1]",
    "y = a * 2; v = y[1]; v.unsqueeze_(0); v.mul_(b[0, :1])",
    "z = a * 2; y = z[:, 1:2]; y.squeeze_(1); z.mul_(b[0])",
    "z = a * 2; y = z[1]; z.unsqueeze_(0); z.mul_(b[0])",
    "y = a * 2; v = y[1]; y.unsqueeze_(0); v.mul_(b[0, 0])",
    "y = t.zeros(3, 5).double(); y.unsqueeze_(-1); y[:, :, 0] = a",
]


@pytest.mark.parametrize("source", IN_PLACE)
def test_a_shape_changed_in_place_keeps_views_and_gradients(source, torch):
    def function(t, a, b):
        scope = {"t": t, "a": a, "b": b}
        exec(source, scope)
        return scope["y"]

    assert_same(*(values_and_gradients(t, function, ARRAYS) for t in (tg, torch)))


def test_a_leaf_changes_shape_only_without_gradients():
    x = leaf([1.0, 2.0])
    with pytest.raises(RuntimeError, match="leaf"):
        x.unsqueeze_(0)
    x.sum().backward()
    with tg.no_grad():
        assert x.unsqueeze_(0) is x
    (x * x).sum().backward()
    assert x.grad.tolist() == [[3, 5]]


def test_a_step_that_changes_a_shape_in_place_is_not_replayed():
    step = tg.compile(lambda x: x.unsqueeze_(0) * 2)
    with pytest.warns(UserWarning, match="shape in place"):
        for x in [tg.ones(2) for _ in range(5)]:
            assert (step(x).tolist(), x.shape) == ([[2, 2]], (1, 2))


def test_they_compile(backend):
    def function(x):
        x = x.detach().requires_grad_()
        square = x @ x.T
        parts = x.lgamma(), x.cov(), x.quantile(0.3, 1), square.logdet(), x.unfold(1, 2, 2)
        parts += (x.cholesky_solve(square), tg.searchsorted(x[0].sort().values, x))
        (grad,) = tg.autograd.grad(sum(part.sum() for part in parts), x)
        return grad, [part.detach().clone() for part in parts]

    compiled = tg.compile(function)
    for _ in range(5):
        x = tg.randn(3, 5).double()
        assert_same(compiled(x), function(x))
