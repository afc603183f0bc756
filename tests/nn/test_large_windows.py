"""Pools whose windows are large, or adaptive, take other routes than the usual 2×2."""

import numpy as np
import pytest

import tinygrad_gd as tg


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("avg_pool2d", (7, 2, 3, True, False)),
        ("avg_pool2d", ((9, 8), 1)),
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
