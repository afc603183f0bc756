"""Layers that are composed of others, and smooth resizing, against PyTorch."""

import numpy as np
import pytest
from support import assert_same, values_and_gradients

import tinygrad_gd as tg

RNG = np.random.default_rng(0)
ARRAYS = RNG.normal(size=(2, 4, 7, 6)), RNG.normal(size=(3, 6, 5))
SOURCES = [
    "nn.Unfold((2, 3), (2, 1), (1, 0), (1, 2))(x)", "F.unfold(x[0], 3)", "nn.GLU(1)(x)",
    "nn.LocalResponseNorm(2, 0.5)(x)", "F.local_response_norm(e, 5, 1.0, k=2)",
    "nn.Hardtanh(-0.5, 1)(x)", "nn.ConstantPad1d((1, 2), 3.0)(e)", "nn.ConstantPad2d(1, 2.0)(x)",
    "nn.ReflectionPad1d(2)(e)", "nn.ReplicationPad2d((1, 0, 2, 1))(x)", "nn.AvgPool3d(2)(x)",
    "nn.AdaptiveAvgPool3d(2)(x)", "nn.Dropout3d()(x[None])", "nn.UpsamplingNearest2d(9)(x)",
    "nn.UpsamplingBilinear2d(scale_factor=2)(x)", "nn.CosineSimilarity()(e[0], e[1])",
    "nn.PairwiseDistance(1, keepdim=True)(e[0], e[1])", "nn.TripletMarginLoss(0.5, swap=True)(*e)",
    "nn.MarginRankingLoss(0.2, reduction='none')(e[0], e[1], e[2].sign())",
    "nn.CosineEmbeddingLoss(-0.1)(e[0], e[1], t.tensor([1, -1] * 3))", "F.gumbel_softmax(e, 0.5)",
    "F.gumbel_softmax(e, hard=True, dim=1)", "F.affine_grid(e[:2, :2, :3], x.shape, False)",
    "F.affine_grid(e[:, :3, :4], (3, 1, 2, 3, 4), True)",
]  # fmt: skip


@pytest.mark.parametrize("source", SOURCES)
def test_values_and_gradients(source, torch):
    def function(t, x, e):
        t.manual_seed(0)
        return eval(source, {"t": t, "nn": t.nn, "F": t.nn.functional, "x": x, "e": e})

    assert_same(*(values_and_gradients(t, function, ARRAYS, 1) for t in (tg, torch)))


@pytest.mark.parametrize("seed", range(40))
def test_resizing_floats_and_bytes(seed, torch):
    rng = np.random.default_rng(seed)
    pixels = rng.integers(0, 256, (1, 3, *rng.integers(2, 30, 2)), np.uint8)
    options = {"mode": ["bilinear", "bicubic"][seed % 2], "align_corners": seed % 5 == 0}
    options["size"] = rng.integers(2, 30, 2).tolist()

    def resize(t, x, antialias=True):
        return t.nn.functional.interpolate(x, antialias=antialias, **options)

    assert_same(*(values_and_gradients(t, resize, [pixels / 255], 1) for t in (tg, torch)))
    for antialias in True, False:
        assert_same(*(resize(t, t.tensor(pixels), antialias) for t in (tg, torch)))


@pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")
@pytest.mark.parametrize("layer", ["Conv1d", "ConvTranspose1d"])
@pytest.mark.parametrize("wrapper", ["weight_norm", "spectral_norm"])
def test_a_reparametrized_layer_trains_alike(layer, wrapper, torch):
    def train(t):
        t.manual_seed(0)
        model = getattr(t.nn.utils, wrapper)(getattr(t.nn, layer)(2, 3, 2))
        optimizer, x = t.optim.SGD(model.parameters(), 0.1), t.randn(4, 2, 5)
        for _ in range(3):
            optimizer.zero_grad()
            (model(x) * model(x + 1)).mean().backward()
            optimizer.step()
        return model.eval()(x), model.state_dict()

    assert_same(train(tg), train(torch))
