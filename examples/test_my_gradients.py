"""Gradient tests to copy into your own project. Run them with: pytest test_my_gradients.py"""

import numpy as np
import pytest

import tinygrad_gd as tg
from tinygrad_gd import nn


class Swish(tg.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        gate = x.sigmoid()
        return grad * gate * (1 + x * (1 - gate))


@pytest.fixture(autouse=True)
def seed():
    tg.manual_seed(0)


@pytest.mark.parametrize("check", [tg.autograd.gradcheck, tg.autograd.gradgradcheck])
def test_custom_function(check):
    check(Swish.apply, tg.randn(3, 4, requires_grad=True))


def test_whole_model():
    model = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout())
    tg.testing.check_module(model, tg.randn(6, 5))


def test_gradient_derived_by_hand():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20, 3)), rng.normal(size=20)

    def loss(w):
        return np.sum((y - X @ w) ** 2)

    def loss_gradient(w):
        return 2 * X.T @ (X @ w - y)

    tg.testing.check_gradient(loss, loss_gradient, rng.normal(size=3))


def test_numpy_layer():
    def forward(x, W, b):
        return x @ W + b, (x, W)

    def backward(grad, cache):
        x, W = cache
        return grad @ W.T, x.T @ grad, grad.sum(axis=0)

    rng = np.random.default_rng(0)
    x, W, b = rng.normal(size=(4, 3)), rng.normal(size=(3, 2)), rng.normal(size=2)
    tg.testing.check_backward(forward, backward, x, W, b)


def test_a_wrong_gradient_is_noticed():
    with pytest.raises(tg.testing.GradcheckError) as caught:
        tg.autograd.gradcheck(lambda x: x * x.detach(), tg.randn(3, requires_grad=True))
    assert caught.value.mistake == "graph cut"
