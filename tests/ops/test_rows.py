"""Large scatters and resamplings take other routes than small ones, to the same numbers."""

import numpy as np
import pytest

import tinygrad_gd as tg
from tinygrad_gd import ops
from tinygrad_gd.nn.functional.resizing import resizing_stencil


@pytest.mark.parametrize("seed", range(20))
def test_rows_are_added_in_their_order(seed):
    rng = np.random.default_rng(seed)
    shape = int(rng.choice([1, 7, 300])), *[(64,), (9, 11), (5000,)][seed % 3]
    rows = rng.zipf(1.3, (rng.integers(1, 9), 70)) % shape[0] - (seed % 2) * shape[0]
    values = rng.normal(size=rows.shape[seed % 5 == 0 :] + shape[1:]).astype(np.float32)
    right = np.zeros(shape, np.float32)
    np.add.at(right, rows, values)
    np.testing.assert_array_equal(ops.scatter_add(values, shape, (ops.SLOT, ...), rows), right)


@pytest.mark.parametrize("key", [np.s_[:,], np.s_[:, :], np.s_[...,]], ids=str)
def test_slices_along_a_later_axis_are_added_in_their_order(key):
    rng, right = np.random.default_rng(0), np.zeros((6, 7, 8), np.float32)
    places = rng.integers(-7, 7, (3, 5))
    values = rng.normal(size=right[*key, places].shape).astype(np.float32)
    np.add.at(right, (*key, places), values)
    ours = ops.scatter_add(values, right.shape, (*key, ops.SLOT), places)
    np.testing.assert_array_equal(ours, right)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize(("mode", "length"), [("bicubic", 111), ("linear", 90), ("area", 9)])
def test_resampling_is_a_product_with_the_stencil(axis, mode, length):
    x = np.random.default_rng(0).normal(size=(67, 67, 67)).T
    stencil = resizing_stencil(mode, 67, length, length / 67)
    matrix = np.zeros(stencil.shape)
    np.add.at(matrix, (stencil.rows, stencil.columns), stencil.weights)
    right = np.moveaxis(np.tensordot(matrix, x, (1, axis)), 0, axis)
    np.testing.assert_allclose(stencil.resample(tg.from_numpy(x), axis).numpy(), right, 0, 1e-13)
