"""Attention in pieces gives what it gives in one."""

import numpy as np
import pytest
from support import memory_of

import tinygrad_gd as tg
from tinygrad_gd.nn import functional as F
from tinygrad_gd.nn.functional import attention


def output_and_gradients(seed):
    rng = np.random.default_rng(seed)
    stack = rng.integers(1, 6, seed % 4).tolist()
    queries, keys = rng.integers(1, 14, 2).tolist()

    def random(*shape):
        """Its first axis lies last in memory, as a head's does not lie first."""
        turned = rng.standard_normal((*shape[1:], shape[0]))
        return tg.tensor(turned, requires_grad=True).movedim(-1, 0)

    shared = [1] * len(stack) if seed % 7 == 0 else stack
    inputs = [random(*stack, queries, 3), random(*shared, keys, 3), random(*shared, keys, 2)]
    options = {"is_causal": seed % 3 > 0, "dropout_p": 0.3 * (seed % 5 == 0)}
    if seed % 3 == 0:
        inputs.append(random(*(n if rng.random() < 0.5 else 1 for n in (*stack, queries)), keys))
    tg.manual_seed(seed)
    output = F.scaled_dot_product_attention(*inputs, **options)
    return output, *tg.autograd.grad(output.sin().sum(), inputs)


@pytest.mark.parametrize("seed", range(60))
def test_pieces_and_bands_change_nothing(seed, monkeypatch):
    whole = output_and_gradients(seed)
    for name, value in ("_LEAST_CUT", 0), ("_MOST_SCORES", 100), ("_LEAST_QUERIES", 2):
        monkeypatch.setattr(attention, name, value)
    tg.testing.assert_close(output_and_gradients(seed), whole, rtol=1e-12, atol=1e-12)


def test_all_the_scores_never_exist_at_once():
    x = tg.randn(4, 4, 1024, 4)
    peak = memory_of(lambda: F.scaled_dot_product_attention(x, x, x)).peak
    assert peak < 16 * 1024 * 1024 * 4 / 3
