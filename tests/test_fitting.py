"""Triangular solves, QR, the matrix exponential and the distributions, against PyTorch."""

import importlib

import numpy as np
import pytest
from support import assert_same, leaf, memory_of, values_and_gradients

import tinygrad_gd as tg
from tinygrad_gd import distributions, linalg

RNG = np.random.default_rng(0)
ARRAYS = RNG.normal(size=(3, 3)), RNG.normal(size=(2, 3, 5))


def function_of(source):
    def function(t, a, b):
        t.manual_seed(0)
        scope = {"t": t, "a": a, "b": b, "s": a @ a.T + t.eye(3), "c": b @ b.mT, "v": b[..., 0]}
        result = eval(source, vars(t.distributions) | vars(t.linalg) | scope)
        parts = result if isinstance(result, tuple) else [result]
        shapes.append([tuple(part.shape) for part in parts])
        return t.cat([part.reshape(-1) for part in parts])

    shapes = []
    return function, shapes


EVERYTHING = "d.mean, d.variance, d.stddev, d.entropy(), d.log_prob(d.sample((4,)))"
VECTORS = f"{EVERYTHING}, d.rsample((7, 1)), d.scale_tril, d.covariance_matrix, d.precision_matrix"
SOURCES = [
    "solve_triangular(a, b, upper=True)", "solve_triangular(c, a, upper=False)",
    "solve_triangular(a, b.mT, upper=True, left=False, unitriangular=True)",
    "qr(a)", "qr(b)", "qr(b.mT)", "qr(b, 'complete')", "qr(b[0, :, :1])", "qr(a[:, :0])",
    "(*qr(b.mT.detach(), 'complete'), *qr(b.detach(), 'r'), a)",
    "matrix_exp(a)", "matrix_exp(a * 0)", "matrix_exp(a[:1, :1])",
    "matrix_exp(t.stack([a / 100, (a - a.T) * 20, -s * 9]))",
    f"(d := Bernoulli(b.sigmoid())).sample((2,)), {EVERYTHING}, d.logits, d.mode",
    f"(d := Bernoulli(logits=a.T * 3)).sample(), {EVERYTHING}, d.probs",
    f"(d := Uniform(a[0], a.exp() + 9)).rsample((2,)), {EVERYTHING}, d.cdf(a * 0 + 5), d.icdf(a)",
    f"(d := MultivariateNormal(a[0], s)).log_prob(a), {VECTORS}",
    f"(d := MultivariateNormal(v, precision_matrix=s)).log_prob(a[0]), {VECTORS}",
    f"(d := MultivariateNormal(a[:, None], scale_tril=cholesky(c))).log_prob(v), {VECTORS}",
    f"(d := MultivariateNormal(v, c[:1])).log_prob(a[:, None]), {VECTORS}",
    "kl_divergence(Bernoulli(logits=a), Bernoulli(a[0].sigmoid()))",
    "kl_divergence(Uniform(-a.exp(), 1.0), Uniform(-20.0, a.exp() + 1))",
    "kl_divergence(Uniform(a, a + s.exp()), Normal(a[0], a.exp()))",
    "kl_divergence(MultivariateNormal(a[0], c), MultivariateNormal(a[:, None], s))",
    "Categorical(logits=b).log_prob(t.tensor([[[4]], [[0]], [[2]]]))",
    "Multinomial(9, a.exp(), validate_args=False).log_prob(a * a)",
]  # fmt: skip


@pytest.mark.parametrize("source", SOURCES)
def test_values_samples_and_gradients(source, torch):
    function, shapes = function_of(source)
    orders = 1 if "Multinomial" in source else 2  # PyTorch's trigamma has nine digits.
    assert_same(*(values_and_gradients(t, function, ARRAYS, orders) for t in (tg, torch)))
    assert shapes[0] == shapes[1]


@pytest.mark.parametrize(
    "source",
    [
        "Bernoulli(0.3).sample((50,)), Uniform(-1, 2).sample((50,)), Uniform(0, 1).sample()",
        "MultivariateNormal(t.zeros(2), t.eye(2)).sample((50,))",
        "kl_divergence(Bernoulli(p := t.tensor([0, 0.5, 1]).repeat(3, 1)), Bernoulli(p.T))",
        "Bernoulli(t.tensor([0.0, 1])).log_prob(t.ones(2)), Bernoulli(0.5).mode",
        "kl_divergence(Uniform(0, 2), Uniform(1, 3)), Uniform(0, 1).log_prob(t.tensor(1.0))",
        "Uniform(0, 1, validate_args=False).log_prob(t.tensor([-1, 0, 2.0]))",
        "matrix_exp(a.float() * 3), matrix_exp(t.zeros(2, 0, 0)), matrix_exp(t.eye(2) * t.nan)",
        "(*qr(t.zeros(3, 2)), *qr(t.zeros(0, 2)), *qr(t.zeros(2, 0)))",
    ],
)
def test_float32_and_edges(source, torch):
    function, shapes = function_of(source)
    assert_same(*(function(t, *map(t.tensor, ARRAYS)) for t in (tg, torch)))
    assert shapes[0] == shapes[1]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("Bernoulli(1.5)", "from 0 to 1"),
        ("Bernoulli(0.5, 0.0)", "either"),
        ("Bernoulli(0.5).log_prob(a)", "0 or 1"),
        ("Uniform(1, 1)", "high above low"),
        ("Uniform(5, 6).log_prob(a)", "from low to high"),
        ("MultivariateNormal(a[0])", "exactly one"),
        ("MultivariateNormal(a[0, :2], s)", r"\(2,\) and \(3, 3\)"),
        ("MultivariateNormal(a[0], s.tril())", "symmetric"),
        ("MultivariateNormal(a[0], precision_matrix=-s)", "positive definite precision"),
        ("MultivariateNormal(a[0], scale_tril=s)", "lower triangle"),
        ("MultivariateNormal(a[0], s).log_prob(a[:, :1])", r"\(\.\.\., 3\)"),
    ],
)
def test_impossible_parameters_and_values_are_named(source, words):
    with pytest.raises(ValueError, match=words):
        function_of(source)[0](tg, *map(tg.tensor, ARRAYS))


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: linalg.solve(a, b),
        lambda a, b: tg.cholesky_solve(b, a),
        lambda a, b: distributions.MultivariateNormal(a[0], a).log_prob(b[..., 0]),
        lambda a, b: distributions.Categorical(a.flatten()).log_prob(b[:, 0, 0].long()),
    ],
)
def test_a_shared_matrix_is_not_copied_for_each_sample(function):
    a, b = tg.eye(100, requires_grad=True), tg.ones(300, 100, 1)
    peak = memory_of(lambda: function(a, b).sum().backward()).peak
    assert peak < 300 * a.numel() * a.element_size() / 4


def test_the_completed_q_refuses_a_gradient():
    with pytest.raises(RuntimeError, match="no derivative"):
        linalg.qr(leaf(ARRAYS[1]).mT, "complete")


def test_the_exponential_of_a_turning_rate_is_a_rotation():
    angle = 100.0
    rotation = linalg.matrix_exp(tg.tensor([[0, -angle], [angle, 0]], dtype=tg.float64))
    expected = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    np.testing.assert_allclose(rotation, expected, atol=1e-13)


@pytest.mark.parametrize(
    "path",
    ["bernoulli.Bernoulli", "uniform.Uniform", "multivariate_normal.MultivariateNormal",
     "kl.kl_divergence", "distribution.Distribution"],
)  # fmt: skip
def test_pytorch_s_import_paths(path):
    module, name = path.split(".")
    imported = importlib.import_module(f"{distributions.__name__}.{module}")
    assert imported is getattr(distributions, module)
    assert getattr(imported, name) is getattr(distributions, name)
