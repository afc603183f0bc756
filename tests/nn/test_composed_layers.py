"""Layers that are composed of others, and `grid_sample`, against PyTorch."""

import itertools

import numpy as np
import pytest
from support import assert_same, values_and_gradients

import tinygrad_gd as tg
from tinygrad_gd import nn
from tinygrad_gd.nn import functional as F

RNG = np.random.default_rng(0)
IMAGES = RNG.normal(size=(2, 8, 3, 5)) * 3
IMAGES[0, 0, 0] = -3, 0, 3, 6, -6  # The corners of the activations.

LAYERS = [
    "RMSNorm(5)", "RMSNorm((3, 5), 0.1, False)", "PReLU()", "PReLU(8, -0.5)", "Hardswish()",
    "Hardswish(True)", "Hardsigmoid()", "Hardsigmoid(True)", "PixelShuffle(2)", "PixelShuffle(1)",
]  # fmt: skip


@pytest.mark.parametrize("source", LAYERS)
def test_layer(source, torch):
    def run(t):
        layer = eval(source, vars(t.nn).copy()).double()
        x = t.tensor(IMAGES, requires_grad=True)
        out = layer(x * 1)
        out.sin().sum().backward()
        return repr(layer), out, layer.state_dict(), [p.grad for p in layer.parameters()], x.grad

    ours, theirs = run(tg), run(torch)
    if "Hard" in source:  # PyTorch's slope is 1/6 in float32, even for doubles.
        ours, theirs = ((*parts[:-1], parts[-1].float()) for parts in (ours, theirs))
    assert_same(ours, theirs)


@pytest.mark.filterwarnings("ignore:reduction", "ignore:size_average")
@pytest.mark.parametrize(
    "options",
    [{}, {"reduction": "batchmean"}, {"reduction": "none", "log_target": True},
     {"size_average": False, "reduction": "batchmean"}],
    ids=str,
)  # fmt: skip
def test_kl_div_loss(options, torch):
    def loss(t, a, b):
        return t.nn.KLDivLoss(**options)(a.log_softmax(1), b.softmax(1))

    assert_same(*(values_and_gradients(t, loss, IMAGES) for t in (tg, torch)))


MODES = itertools.product(
    ["bilinear", "nearest", "bicubic"], ["zeros", "border", "reflection"], [False, True]
)


@pytest.mark.parametrize("options", list(MODES), ids=str)
def test_grid_sample(options, torch):
    def sample(t, images, grid):
        return t.nn.functional.grid_sample(images, grid, *options)

    cases = [(IMAGES, (2, 4, 6, 2)), (IMAGES[:, :2, :1], (2, 1, 3, 2))]
    cases += [] if "bicubic" in options else [(IMAGES[None], (1, 2, 3, 4, 3))]
    for images, shape in cases:
        arrays = images, RNG.normal(size=shape) * 2
        assert_same(*(values_and_gradients(t, sample, arrays, 1) for t in (tg, torch)))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: F.grid_sample(x, x), r"\(batch, rows, columns, 2\)"),
        (lambda x: F.grid_sample(x, x[..., :2].double()), "float64"),
        (nn.PixelShuffle(3), "divisible"),
        (nn.PReLU(3), "8 channels"),
    ],
)
def test_bad_shapes_are_named(call, words):
    with pytest.raises(RuntimeError, match=words):
        call(tg.ones(2, 8, 3, 5))
