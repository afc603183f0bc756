"""Pools whose windows are large, or adaptive, take other routes than the usual 2×2."""

import math

import numpy as np
import pytest
from support import memory_of

import tinygrad_gd as tg
from tinygrad_gd.nn import functional as F
from tinygrad_gd.nn.functional import pooling


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("avg_pool2d", (7, 2, 3, True, False)),
        ("avg_pool2d", ((9, 8), 1)),
        ("max_pool2d", (9, 1, 4)),
        ("adaptive_avg_pool2d", ((2, 3),)),
        ("adaptive_max_pool2d", ((4, 3),)),
        ("adaptive_max_pool2d", ((5, 4),)),
    ],
)
def test_values_and_gradients_match_pytorch(torch, name, args):
    data, found = np.random.default_rng(0).standard_normal((2, 3, 17, 22)), []
    for lib in tg, torch:
        x = lib.tensor(data, requires_grad=True)
        out = getattr(lib.nn.functional, name)(x, *args)
        out.view(-1).sin().sum().backward()
        found.append([out.detach().numpy(), x.grad.numpy()])
    for ours, theirs in zip(*found):
        np.testing.assert_allclose(ours, theirs, 1e-12, 1e-12)


@pytest.mark.parametrize("seed", range(40))
def test_pooling_in_stages_picks_the_elements_that_one_pass_does(monkeypatch, seed):
    rng, rank = np.random.default_rng(seed), seed % 3 + 1
    kernel, stride, dilation = (rng.integers(1, most, rank).tolist() for most in (8, 4, 3))
    padding = [int(rng.integers(k // 2 + 1)) for k in kernel]
    data = rng.integers(-2, 2, (2, 2, *rng.integers(13, 17, rank))).astype(float)  # Many ties.
    data[rng.random(data.shape) < rng.choice([0, 0.9])] = -np.inf
    data[rng.random(data.shape) < rng.choice([0, 0.01])] = np.nan
    pool, found = getattr(F, f"max_pool{rank}d"), []
    for most_copies in 0, math.inf:
        monkeypatch.setattr(pooling, "_MOST_COPIES", most_copies)
        x = tg.tensor(data, requires_grad=True)
        out = pool(x, kernel, stride, padding, dilation, seed % 2 == 0)
        top, places = pool(x, kernel, stride, padding, dilation, seed % 2 == 0, True)
        weights = tg.arange(out.numel()).reshape(out.shape).double()
        grads = [tg.autograd.grad(y, x, weights)[0] for y in (out, top)]
        found.append([out.detach(), top.detach(), places, *grads])
    for staged, whole in zip(*found):
        np.testing.assert_array_equal(staged.numpy(), whole.numpy())


@pytest.mark.parametrize("return_indices", [False, True])
def test_overlapping_windows_are_not_all_copied(return_indices):
    x = tg.randn(1, 4, 256, 256, requires_grad=True)  # 1 MB, in 225 windows each.

    def both_passes():
        out = F.max_pool2d(x, 15, 1, 7, return_indices=return_indices)
        (out[0] if return_indices else out).sum().backward()

    peak = memory_of(both_passes).peak
    assert peak < 40 * 2**20
