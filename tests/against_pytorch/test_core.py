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
