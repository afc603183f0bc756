"""Each shortcut gives what its primitive's own function gives, or stands aside."""

import numpy as np
import pytest

from tinygrad_gd import ops
from tinygrad_gd.core.tensor import array_of
from tinygrad_gd.nn.functional.resizing import resizing_stencil
from tinygrad_gd.ops import shortcuts

ODDITIES = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1e-45, -1e-45, 3e38], np.float32)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_argsort_keeps_the_order_of_ties_zeros_and_nans(axis, descending):
    rng = np.random.default_rng(axis)
    pool = np.concatenate([ODDITIES, rng.standard_normal(40, np.float32)])
    x = rng.choice(pool, (40, 66, 35))[::-1, ::2].transpose(1, 0, 2)
    found = shortcuts.argsort_of_packed_keys(x, axis, descending)
    np.testing.assert_array_equal(found, ops.argsort.forward(x, axis, descending), strict=True)
    assert found.flags.c_contiguous


@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize(("axis", "k"), [(0, 1), (1, 2), (2, 5)])
def test_the_top_few_one_by_one(axis, k, largest):
    x = np.random.default_rng(k).permutation(np.arange(20 * 33 * 80, dtype=np.float32))
    x = x.reshape(33, 20, 80).swapaxes(0, 1)
    found = shortcuts.argtop_one_by_one(x, axis, k, largest)
    np.testing.assert_array_equal(found, ops.argtop.forward(x, axis, k, largest), strict=True)
    for oddity in np.nan, np.inf, -np.inf:
        x[0, :, 3:] = oddity
        np.testing.assert_array_equal(
            np.take_along_axis(x, places := ops.argtop(x, axis, k, largest), axis),
            np.take_along_axis(x, ops.argtop.forward(x, axis, k, largest), axis),
        )
        assert np.diff(np.sort(places, axis), axis=axis).all()  # No place is named twice.


@pytest.mark.parametrize("seed", range(6))
def test_remainder_gives_the_same_bits(seed):
    rng = np.random.default_rng(seed)
    b = (rng.uniform(1, 2, 3000) * rng.choice([-1, 1], 3000) * 9.0 ** (seed - 3)).astype(np.float32)
    near_multiples = b * rng.integers(-(2**26), 2**26, (3, 3000)) // [[1], [1], [2**14]]
    anything = b * rng.standard_normal(3000) * 10.0 ** rng.uniform(-30, 6, 3000)
    a = np.vstack([near_multiples, anything, b * 8, b * -0.0]).astype(np.float32)
    for divisor in b, float(b[0]):
        found = shortcuts.remainder_in_double_precision(a, divisor, np.remainder)
        assert found.tobytes() == np.remainder(a, divisor).tobytes()


@pytest.mark.parametrize("oddity", [0.0, np.inf, np.nan, 1e-20])
def test_remainder_stands_aside_for_quotients_that_it_cannot_hold(oddity):
    a = np.linspace(-5, 5, 2000, dtype=np.float32)
    with np.errstate(all="ignore"):
        found = ops.remainder(a, oddity, np.remainder)
        np.testing.assert_array_equal(found, np.remainder(a, oddity), strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("axis", [2, 3])
@pytest.mark.parametrize(("mode", "length"), [("bilinear", 41), ("bicubic", 50), ("area", 27)])
def test_resampling_by_a_dense_matrix(mode, length, axis, dtype):
    x = np.random.default_rng(0).standard_normal((5, 4, 20, 20)).astype(dtype).swapaxes(2, 3)
    tables = [array_of(table) for table in resizing_stencil(mode, 20, length, length / 20)._tables]
    found = shortcuts.resample_by_dense_matrix(x, *tables, axis)
    expected = ops.resample.forward(x, *tables, axis)
    np.testing.assert_allclose(found, expected, 0, 16 * np.finfo(dtype).eps, strict=True)
    x[0, 0, 3, 3] = np.inf
    found, expected = ops.resample(x, *tables, axis), ops.resample.forward(x, *tables, axis)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("seed", range(12))
def test_pooling_one_axis_at_a_time(seed):
    rng, rank = np.random.default_rng(seed), seed % 3 + 1
    kernel, stride, dilation = (tuple(rng.integers(1, 4, rank).tolist()) for _ in range(3))
    countdown = np.ones((*kernel[:-1], kernel[-1] + 1), np.uint8)
    pool = np.concatenate([ODDITIES, rng.standard_normal(400, np.float32)])
    x = rng.choice(pool, (3, 2, *rng.integers(10, 14, rank)))
    x = np.asfortranarray(x) if seed % 2 else x
    found = shortcuts.max_pool_by_axes(x, countdown, stride, dilation)
    expected = ops.max_pool.forward(x, countdown, stride, dilation)
    np.testing.assert_array_equal(found, expected, strict=True)
    assert found.flags.c_contiguous and not np.shares_memory(found, x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("axis", [0, 1, -2])
def test_running_totals_slice_by_slice_give_the_same_bits(axis, dtype):
    rng = np.random.default_rng(0)
    pool = np.concatenate([ODDITIES[:4], rng.standard_normal(200, np.float32)])
    x = rng.choice(pool, (5, 7, 500)).astype(dtype)[:, ::-1]
    with np.errstate(all="ignore"):
        found, expected = shortcuts.cumsum_by_slices(x, axis), ops.cumsum.forward(x, axis)
    np.testing.assert_array_equal(found, expected, strict=True)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(found)].all()


@pytest.mark.parametrize("offset", [0, 30, 1e4])
@pytest.mark.parametrize("stack", [(), (2, 3)])
def test_distances_by_a_product_keep_every_digit_of_near_points(stack, offset, monkeypatch):
    monkeypatch.setattr(shortcuts, "MOST_DIFFERENCES", 2**11)
    rng = np.random.default_rng(1)
    a = np.float32(rng.standard_normal((*stack, 60, 4)) + offset)
    b = np.float32(a[..., :50, :] + 10.0 ** rng.uniform(-9, 1, (50, 1)))
    a[..., 55, 0], a[..., 56, 1], b[..., 7, 0] = np.inf, np.nan, np.inf
    with np.errstate(all="ignore"):
        found = shortcuts.distances_by_one_product(a, b, 2.0)
        expected = ops.distances.forward(np.float64(a), np.float64(b), 2.0)
    assert (expected == 0).any()
    np.testing.assert_allclose(found, expected, rtol=np.finfo(np.float32).eps)


def test_distances_stand_aside_when_most_points_are_near():
    a = np.random.default_rng(0).standard_normal((300, 64), np.float32) + 1e5
    assert shortcuts.distances_by_one_product(a, a, 2.0) is None
