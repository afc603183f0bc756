"""NumPy's functions on tensors keep the gradient, or refuse."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from support import leaf

import tinygrad_gd as tg

VALUES = np.random.default_rng(0).uniform(0.1, 0.9, (2, 3))
EXPRESSIONS = [
    "np.sin(x) * np.arctan2(0.5, x)", "np.sum(x, axis=0, keepdims=True)", "np.mean(x)", "c.T @ x",
    "np.std(x, axis=1)", "np.var(x, ddof=1)", "np.max(x, 1)", "np.prod(x)", "np.cumsum(x)",
    "c * x - c / x", "c ** x", "c % x", "np.maximum(0.5, x)", "np.clip(x, 0.3, 0.6)",
    "np.where(c < x, x, 0)", "np.concatenate([x, c], axis=1)", "np.stack([x, x * x], 1)",
    "np.vstack([x, c[0]])", "np.dot(x, c[0])", "np.outer(x, c)", "np.einsum('ij,kj', x, c)",
    "np.linalg.norm(x, axis=1)", "np.transpose(x)", "np.reshape(x, -1)", "np.add.reduce(x)",
    "np.add(x, [1, 2, 3])", "np.sum(x, axis=())", "x[np.argmax(x[:, 0])]",
]  # fmt: skip


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_value_is_numpy_s_and_gradient_matches_differences(expression):
    def function(x):
        return eval(expression, {"np": np, "x": x, "c": VALUES[::-1] * 1.1})

    x, direction = leaf(VALUES), np.random.default_rng(1).normal(size=VALUES.shape)
    result = function(x)
    np.testing.assert_allclose(result.detach().numpy(), function(VALUES), strict=True)
    (result**2).sum().backward()
    ahead, behind = (np.sum(function(VALUES + h * direction) ** 2) for h in (1e-6, -1e-6))
    assert (x.grad.numpy() * direction).sum() == pytest.approx((ahead - behind) / 2e-6, 1e-6)


def test_a_float64_array_multiplies_a_float32_tensor():
    x = leaf([1.0, 2.0])
    (np.array([[1.0, 2.0], [3.0, 4.0]]) @ x).sum().backward()
    assert (x.grad.tolist(), x.grad.dtype) == ([4.0, 6.0], tg.float32)


@pytest.mark.parametrize(
    "source",
    ["np.median(x)", "np.cbrt(x)", "np.sum(x, where=True)", "np.sin(x, out=np.empty(2))",
     "np.add.outer(x, x)", "np.array([x, x])", "np.ones(2).__iadd__(x)"],
)  # fmt: skip
def test_losing_the_gradient_raises_and_a_detached_tensor_works(source):
    with pytest.raises((TypeError, RuntimeError), match="gradient"):
        eval(source, {"np": np, "x": leaf([1.0, 8.0])})
    found, expected = (eval(source, {"np": np, "x": x([1.0, 8.0])}) for x in (tg.tensor, np.array))
    np.testing.assert_allclose(found, expected, 1e-6)


def test_gathered_predictions_are_an_array():
    joined = np.concatenate([tg.tensor([1, 2]), tg.tensor([3])])
    assert isinstance(joined, np.ndarray) and joined.tolist() == [1, 2, 3]


def test_matplotlib_takes_tensors():
    x, (figure, axes) = tg.linspace(0, 1, 5), plt.subplots()
    (line,) = axes.plot(x, x * 2)
    points, (counts, *_) = axes.scatter(x, x, c=x), axes.hist(x, 2)
    image = axes.imshow(tg.eye(2))
    figure.canvas.draw()
    across, down = tg.meshgrid(x, x, indexing="xy")
    assert list(axes.contour(across, down, across + down, levels=[1]).levels) == [1]
    plt.close(figure)
    assert line.get_xydata()[-1].tolist() == [1, 2] and counts.tolist() == [2, 3]
    assert len(points.get_offsets()) == 5 and image.get_array().tolist() == [[1, 0], [0, 1]]
