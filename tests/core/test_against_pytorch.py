"""The same source gives the same numbers, dtypes and printout on PyTorch."""

import itertools

import numpy as np
import pytest
from support import assert_same, hand_written_loop, values_and_gradients

import tinygrad_gd as tg

EXPRESSIONS = [
    "a + b - 2", "1 - a * b", "a / b", "3 / a", "-a", "a**2", "a**0", "a.abs() ** b", "2**a",
    "a.abs().sqrt()", "a.exp()", "a.abs().log()", "a.abs().log1p()", "a.sin() * b.cos()",
    "a.tanh()", "a.sigmoid()", "a.relu()", "a.sign() * a", "t.maximum(a, b)", "t.minimum(a, a)",
    "a.clamp(-0.5, 0.5)", "t.where(a > b, a, b * b)", "a.sum(0) * b", "a.mean(-1, True)",
    "a.var(1)", "a.std()", "a.norm(dim=1)", "a.max() * b", "a.min(1).values", "a @ b",
    "b @ a.T", "b @ b",
    "a[None].expand(2, -1, -1) @ a.T", "a.T.reshape(2, 6)", "a[1:, ::2]", "a[[0, 0, 2], 1:]",
    "a[a > 0]", "t.cat([a, b[None]])", "t.stack([a, a * a], 1)", "F.linear(a, a, a[:, 0])",
    "F.mse_loss(a[0], b)", "F.mse_loss(a[0], b, reduction='none')",
    "F.binary_cross_entropy(a.sigmoid(), (a > 0).double(), b.detach())",
    "F.binary_cross_entropy_with_logits(a * 50, a.sigmoid(), pos_weight=b.detach())",
    "a**3 + a**4 + a**-2 + a**-3", "a % b + a % 0.3 + a.fmod(b)", "a.div(b, rounding_mode='floor')",
    "a.expm1() + a.tan() + a.sinh() * b.cosh() + a.erf()", "a.abs().log2() * b.abs().log10()",
    "a.tanh().asin() * b.tanh().acos() + a.atan() + a.atan2(b)", "a.abs().rsqrt() + a.reciprocal()",
    "a.floor() * a.ceil() * a.round(decimals=1) + a.frac()", "t.logaddexp(a, b)",
    "a.clamp(b, b.abs() / 2)", "a.clamp(max=b) * a.clip(min=0.1)", "a.masked_fill(b > 0, b[0])",
    "a.lerp(b, 0.7) + a.lerp(b, a)", "a.addcmul(a, b, value=2).addcdiv(a, b, value=3)",
    "(a * (a > 0)).prod(1) + a.prod()", "(a * (a > -0.5)).cumprod(1)", "a.cumsum(axis=0)",
    "a.logsumexp((0, 1))", "a.softmax(0) * a.log_softmax(-1)", "a.std(0, False, True)",
    "a.norm(1) + a.norm(3) + a.norm(0.5) + a.norm(-1) + a.norm(t.inf) + a.norm('nuc')", "a.dist(b)",
    "a.sort(0, descending=True).values", "a.topk(2, largest=False)[0]", "a.median(1).values",
    "a.split([1, 3], 1)[1] * a.chunk(2)[1][:, :1]", "t.stack(a.unbind(1)[::-1])",
    "a.narrow(1, -3, 2)", "a.flip(0, 1).roll((1, -1), (0, 1)).roll(5)", "a.repeat(2, 1, 2)",
    "a.repeat_interleave(2, 0).repeat_interleave(t.tensor([2, 0, 1, 3]), 1)", "a.diff(2)",
    "a.tril(-1) + a.triu(2)", "a.diagonal(1) + t.diag(b, -1).trace() + a.diag()",
    "t.meshgrid(b, a[:, 0], indexing='xy')[1]", "a.gather(1, t.tensor([[3, 3], [0, 1]]))",
    "a.scatter(1, t.tensor([[3, 1], [0, 2]]), a[1:, 2:] ** 2)",
    "a.scatter_add(0, t.ones(3, 4).long(), a)",
    "a.index_select(1, t.tensor([3, 3, 0]))", "a.index_add(0, t.tensor([1, 1, 0]), a, alpha=2)",
    "a.mv(b).dot(a[:, 0]) * t.outer(b, b)", "t.addmm(b, a.T, a, beta=0.5, alpha=2)",
    "t.einsum('ij,kj,j->ki', a, a * a, b)", "t.einsum('...i,...i', a, b)",
    "t.einsum('ii->i', a[:, 1:])", "t.einsum('ij,ij->', a[:1], a)", "t.einsum('ba', [a])",
    "t.linalg.solve(a[:, :3], b[1:])", "t.linalg.inv(a[:, 1:])", "t.det(a[:, 1:])",
    "t.linalg.slogdet(a[:, 1:]).logabsdet", "t.linalg.cholesky(a @ a.T, upper=True)",
    "t.linalg.eigvalsh(a @ a.T)", "t.linalg.eigh(a @ a.T).eigenvectors ** 2", "t.linalg.pinv(a)",
    "t.linalg.svd(a, False).Vh ** 2", "t.linalg.svd(a.T, False).U ** 2", "t.linalg.svdvals(a)",
    "t.linalg.lstsq(a.T, b[:, None]).solution", "t.linalg.norm(a, 2) + t.linalg.norm(a, -1)",
    "(D := t.distributions).kl_divergence(D.Normal(a, b.exp()), D.Normal(0.5, a.exp()))",
    "(D := t.distributions).kl_divergence(D.Categorical(a.exp()), D.Categorical(logits=b))",
    "(d := t.distributions.Normal(a, b.exp())).log_prob(a * a) + d.entropy() + d.cdf(b)",
    "(d := t.distributions.Categorical(logits=a)).log_prob(t.tensor([3, 0, 1])) + d.entropy()",
    "t.distributions.Multinomial(6, a.exp()).log_prob(t.arange(4).double())",
]  # fmt: skip


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_value_and_two_derivatives(expression, torch):
    def function(t, a, b):
        return eval(expression, {"t": t, "F": t.nn.functional, "a": a, "b": b})

    rng = np.random.default_rng(0)
    arrays = rng.normal(size=(3, 4)), rng.normal(size=4)
    assert_same(*(values_and_gradients(lib, function, arrays) for lib in (tg, torch)))


def test_type_promotion(torch):
    def results(t):
        dtypes = t.bool, t.uint8, t.int32, t.int64, t.float32, t.float64
        tensors = [t.ones(shape, dtype=dtype) for dtype in dtypes for shape in ((), (2,))]
        pairs = itertools.product(tensors, [*tensors, True, 2, 0.5, np.float64(0.5)])
        return [(a * b, a / b, a == b) for a, b in pairs]

    assert_same(results(tg), results(torch))


@pytest.mark.parametrize(
    "source",
    [
        "t.tensor(1.5)", "t.tensor([1.0, -20.0])", "t.tensor([1e-6, 1.0])", "t.arange(40)",
        "t.tensor([0.0, t.nan, -t.inf, 2.25])", "t.ones(2, 0)", "t.ones(2, 2, 2).bool()",
        "t.arange(3000.0).reshape(30, 100) / 7", "t.linspace(0, 1, 15).double().requires_grad_()",
        "t.ones(2, requires_grad=True) * 2", "t.ones(2, 3).shape[1:]",
        "t.eye(2).max(0)", "t.arange(3.0).topk(2)", "t.linalg.eigh(t.eye(2))",
        "t.ones(2, requires_grad=True).mean()", "t.distributions.Normal(0, t.ones(2))",
        "t.LongTensor([1]).type()", "t.finfo(t.float32).eps", "t.device('cuda', 1)",
        "t.nn.Sequential(t.nn.Linear(2, 3), t.nn.Sequential(t.nn.ReLU()))",
    ],
)  # fmt: skip
def test_printing(source, torch):
    assert repr(eval(source, {"t": tg})) == repr(eval(source, {"t": torch}))


@pytest.mark.parametrize("own_generator", [False, True])
@pytest.mark.parametrize("rows", [1, 23, 5000])
def test_shuffle_and_initial_weights_are_identical(rows, own_generator, torch):
    def draws(t):
        t.manual_seed(2**40 + 7)
        generator = t.Generator().manual_seed(3) if own_generator else None
        data = t.utils.data.TensorDataset(t.arange(rows))
        loader = t.utils.data.DataLoader(data, 7, shuffle=True, generator=generator)
        found = [next(iter(loader))[0], *(x for _ in range(2) for (x,) in loader)]
        found += [*t.nn.Linear(784, 30).parameters(), t.rand(3), t.randint(5, (4,))]
        return [x.tolist() for x in found]

    assert draws(tg) == draws(torch)


SGD_OPTIONS = [
    {"momentum": momentum, "weight_decay": decay, "maximize": maximize, **extra}
    for momentum, extra in [
        (0, {}),
        (0.9, {}),
        (0.9, {"dampening": 0.5}),
        (0.9, {"nesterov": True}),
    ]
    for decay in (0, 0.1)
    for maximize in (False, True)
]


@pytest.mark.parametrize("options", SGD_OPTIONS, ids=str)
def test_training_with_each_sgd_option(options, torch):
    def trained(t):
        t.manual_seed(0)
        model = t.nn.Sequential(t.nn.Linear(3, 4), t.nn.ReLU(), t.nn.Linear(4, 1)).double()
        data = t.utils.data.TensorDataset(*(t.randn(23, n, dtype=t.float64) for n in (3, 1)))
        optimizer = t.optim.SGD(model.parameters(), lr=0.002, **options)
        loader = t.utils.data.DataLoader(data, 5, shuffle=True)
        hand_written_loop(model, t.nn.MSELoss(), optimizer, loader, epochs=3)
        return model.state_dict(), optimizer.state_dict()["state"]

    assert_same(trained(tg), trained(torch))
