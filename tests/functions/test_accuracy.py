"""Rounding must not become a wrong answer, and memory must stay in proportion."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_same, memory_of, values_and_gradients

import tinygrad_gd as tg
from tinygrad_gd import nn
from tinygrad_gd.nn import functional as F


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def each_way(function, *arrays):
    """Return the result of a plain call, and of a replay."""
    step = tg.compile(function)
    results = [step(*map(tg.from_numpy, arrays)) for _ in range(2)]
    assert step.backend != "eager"
    return [result.detach().numpy() for result in results]


@settings(max_examples=25)
@given(
    st.sampled_from([2, 7, 200, 3000, 70_000]),
    st.sampled_from([1, 3, 20]),
    st.sampled_from([0, 100.1, 2019.7, 1e6]),
    st.sampled_from([1e-25, 1e-3, 1, 1e19]),
    st.sampled_from([0, 1]),
)
def test_statistics_against_float64(backend, length, width, offset, scale, axis):
    x = (noise(length, width) + np.float32(offset)) * np.float32(scale)
    x = np.ascontiguousarray(x.T) if axis else x
    wide = x.astype(np.float64)
    for mean, std in each_way(lambda t: tg.stack([t.mean(axis), t.std(axis)]), x):
        assert_allclose(mean, wide.mean(axis), 3e-6, 1e-6 * scale)
        assert_allclose(std, wide.std(axis, ddof=1), 2e-7)


@settings(max_examples=12)
@given(st.sampled_from([0, 100.1, 2019.7, 1e6]), st.sampled_from([0, 1]), st.sampled_from([5, 90]))
def test_normalisations_against_float64(backend, offset, spread, side):
    x = noise(8, 4, side, side) * np.float32(spread) + np.float32(offset)
    for axes, norm in {
        (0, 2, 3): lambda t: F.batch_norm(t, None, None, training=True),
        (1, 2, 3): lambda t: F.layer_norm(t, t.shape[1:]) + F.group_norm(t, 1) * 0,
        (2, 3): F.instance_norm,
    }.items():
        centered = x - x.mean(axes, np.float64, keepdims=True)
        expected = centered / np.sqrt(centered.var(axes, keepdims=True) + 1e-5)
        for got in each_way(norm, x):
            assert_allclose(got, expected, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_constants_have_no_spread(dtype, backend):
    x = np.tile(dtype([2019.7, -37.3, 0.1]), (4000, 1))
    assert_array_equal(each_way(lambda t: t.std(0), x), 0)


def test_a_formula_rounds_in_a_replay_as_it_does_eagerly(backend):
    a, b = noise(100) * 100, noise(100, seed=1)
    assert_array_equal(
        *each_way(lambda p, q, r: (p * p - r * r).sqrt() + (p * q + p), a, b, a.copy())
    )


def test_small_integers_meet_numbers_outside_their_range():
    x = tg.tensor([0, 156, 255], dtype=tg.uint8)
    assert (x < 256).all() and (x > tg.tensor(-1)).all() and not (x == -100).any()
    assert (x % 256).tolist() == x.clamp(-5, 300).tolist() == x.tolist()
    assert (x // 300).tolist() == [0, 0, 0] and (x % 256).dtype is tg.uint8
    with pytest.raises(RuntimeError, match="300 does not fit"):
        tg.where(x > 0, x, 300)


def test_multinomial_reaches_a_long_tail():
    weights = tg.cat([tg.ones(100_000), tg.full((1_000_000,), 1e-3)])
    share = (tg.multinomial(weights, 50_000, True) >= 100_000).float().mean().item()
    assert share == pytest.approx(1 / 101, rel=0.2)


def test_a_query_that_may_look_nowhere_spoils_no_gradient():
    layer, x = nn.MultiheadAttention(4, 2), tg.randn(3, 4)
    out, weights = layer(
        x, x, x, tg.tensor([True, False, False]), attn_mask=tg.ones(3, 3).triu(1) > 0
    )
    out[1:].sum().backward()
    assert layer.in_proj_weight.grad.isfinite().all() and weights[0].tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (tg.cdist, [(300, 784), (500, 784)]),
        (lambda a, b: tg.nn.functional.cosine_similarity(a, b, 2), [(300, 1, 400), (1, 300, 400)]),
        (lambda a, b: tg.einsum("...i,...i", a, b), [(300, 1, 400), (1, 300, 400)]),
        (lambda a, b: tg.cdist(a, b, 1), [(2, 200, 300), (300, 300)]),
        (lambda a, b: tg.linalg.lstsq(a, b).solution, [(20_000, 3), (20_000, 1)]),
        (lambda a: (a * (tg.arange(150) > 0)).det(), [(150, 150)]),
    ],
)
def test_memory_stays_in_proportion(function, shapes):
    inputs = [tg.tensor(noise(*shape), requires_grad=True) for shape in shapes]
    assert memory_of(lambda: function(*inputs).sum().backward()).peak < 40e6


@pytest.mark.parametrize("p", [0, 0.5, 1, 2, 3, np.inf])
def test_distances_in_blocks_agree_with_the_plain_formula(p):
    a, b = np.float64(noise(2, 70, 90)), np.float64(noise(100, 90, seed=1))
    b[0] = a[0, 0]

    def plain(lib, a, b):
        return (a[..., None, :] - b).norm(p, -1)

    blocked = values_and_gradients(tg, lambda lib, a, b: tg.cdist(a, b, p), [a, b], 1)
    assert_same(blocked, values_and_gradients(tg, plain, [a, b], 1))


def test_the_gradient_of_a_large_singular_determinant_is_its_cofactors():
    a = np.float64(noise(20, 20))
    a[:, 0] = 0
    (grad,) = values_and_gradients(tg, lambda lib, x: x.det(), [a], 1)[1:]
    cofactors = [(-1) ** i * np.linalg.det(np.delete(a, i, 0)[:, 1:]) for i in range(20)]
    ratios = grad.detach().numpy()[:, 0] / cofactors
    assert_allclose(ratios, np.random.default_rng(0).normal(), 1e-8)


@pytest.mark.parametrize(
    ("shape", "dim", "own", "reach"),
    [
        ((50, 8, 8), 0, (300, 1, 1), (300, 8, 8)),
        ((6, 40, 70), 1, (5, 60, 1), (5, 60, 70)),
        ((50, 8, 1, 9), -4, (300, 8, 1, 1), (300, 8, 1, 9)),
        ((50, 80), 0, (300, 1), (300, 70)),  # Not whole rows.
        ((80, 50), 1, (80, 1), (80, 300)),  # Expanded along the axis that it indexes.
    ],
)
def test_an_expanded_index_gives_what_its_copy_gives(shape, dim, own, reach):
    index = tg.tensor(np.random.default_rng(0).integers(shape[dim], size=own)).expand(reach)

    def results(index):
        def both(lib, x, source):
            return x.scatter_add(dim, index, source).gather(dim, index)

        return values_and_gradients(tg, both, [np.float64(noise(*s)) for s in (shape, reach)], 1)

    assert_same(results(index), results(index.contiguous()))
    with pytest.raises(RuntimeError, match="index -1 is out of bounds"):
        tg.zeros(shape).gather(dim, tg.full(own, -1).expand(reach))
