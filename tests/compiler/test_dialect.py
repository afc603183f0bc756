"""A primitive in everyday NumPy is followed by the tracer. Any other says why it is not."""

import numpy as np
import pytest

import tinygrad_gd as tg
from tinygrad_gd.core.tensor import apply
from tinygrad_gd.ops import primitive

EVERYDAY = [
    lambda x: np.sum(x) + x.sum(1, keepdims=True) + np.sum(x > 0, axis=0).astype(x.dtype),
    lambda x: x.mean() + np.mean(x, -1)[:, None] + (x > 0).mean(0).astype(x.dtype),
    lambda x: np.var(x, 0, ddof=1) + x.std(),
    lambda x: np.clip(x, -0.5, 0.5) + x.clip(0) + x.clip(max=0.1) + np.clip(x, None, x[0]),
    lambda x: np.max(x) - x.min(0) + np.amax(x, axis=1, keepdims=True),
    lambda x: np.where(x.any(0) & np.all(x > -1, 0), x.copy(), np.ones_like(x)),
    lambda x: np.square(x) + np.reciprocal(x) + np.sign(x) + np.floor(x) + np.ceil(x) + np.trunc(x),
    lambda x: np.where(np.logical_or(np.isinf(x), np.logical_not(x)), np.full_like(x, 2), x),
    lambda x: x.dot(x.transpose(1, 0)) + np.outer(x[:, 0], x[:, 1]),
    lambda x: np.moveaxis(np.stack([x, -x], -1), -1, 0).swapaxes(1, 2).flatten(),
    lambda x: np.expand_dims(x.reshape(5, 3), 1).squeeze().ravel() * np.shape(x)[0],
]


def compiled_calls(function, x):
    op = primitive(function)
    step = tg.compile(lambda x: apply(op, x))
    result = [step(tg.from_numpy(x)) for _ in range(2)][-1]
    assert step.backend == "native"
    np.testing.assert_allclose(result.numpy(), function(x), 1e-5, 1e-6, strict=True)
    return step._compiled.recordings[0][1].plan.calls


@pytest.mark.parametrize("function", EVERYDAY)
def test_everyday_numpy_is_generated_code(function):
    pytest.importorskip("llvmlite")
    x = np.random.default_rng(0).normal(size=(3, 5)).astype(np.float32)
    assert compiled_calls(function, x) == []
    x[0, :3] = np.nan, np.inf, 0
    with np.errstate(all="ignore"):
        assert compiled_calls(function, x) == []


def zeroed(x):
    y = x.copy()
    y[0] = 0
    return y


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: np.sort(x), "uses np.sort"),
        (lambda x: x.cumsum(), "uses .cumsum"),
        (lambda x: x * float(x.sum()), "looks at the values"),
        (lambda x: x[[1, 0]], "indexes by an array or a list"),
        (lambda x: np.arctan(x), "has no faster generated form"),
        (zeroed, "assigns to elements"),
    ],
)
def test_a_call_to_numpy_has_its_reason(function, reason):
    pytest.importorskip("llvmlite")
    assert [call.reason for call in compiled_calls(function, np.arange(4.0))] == [reason]
