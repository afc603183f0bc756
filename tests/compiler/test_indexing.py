"""Generated code reads and adds to the rows that a tensor names, as NumPy does."""

import numpy as np
import pytest

import tinygrad_gd as tg
from tinygrad_gd import nn, ops
from tinygrad_gd.compiler.passes.formulas import SHIFTED


def whole_numbers(rng, shape):
    """Their sums are exact in any order."""
    return rng.integers(-9, 10, shape).astype(rng.choice([np.float32, np.float64]))


@pytest.mark.parametrize("seed", range(40))
def test_rows_and_their_gradient_are_numpys(seed, backend):
    rng = np.random.default_rng(seed)
    count = rng.choice([1, 2, 7, 300])
    within = [(), (1,), (3,), (8,), (37,), (200,), (4, 5)][rng.integers(7)]
    shape = [(1,), (3,), (8,), (150,), (6, 11), (2, 1, 9)][rng.integers(6)]
    view = [lambda x: x, lambda x: x * 2, lambda x: x.flip(0), lambda x: x[..., ::2]][seed % 4]
    table = tg.tensor(whole_numbers(rng, (2 * count, *within)), requires_grad=True)

    def step(rows):
        picked = view(table)[rows]
        return picked.detach(), *tg.autograd.grad((picked * picked).sum(), table)

    compiled = tg.compile(step)
    for _ in range(4):
        rows = tg.tensor(rng.integers(-count, count, shape), dtype=[tg.int32, tg.int64][seed % 2])
        for ours, plain in zip(compiled(rows), step(rows), strict=True):
            np.testing.assert_array_equal(ours.numpy(), plain.numpy(), strict=True)
    assert compiled.backend == backend


@pytest.mark.parametrize("seed", range(24))
def test_slices_along_any_axis_and_their_gradient_are_numpys(seed, backend):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 3, 17, 40], 3)
    key, axis = [(np.s_[:,], 1), (np.s_[:, :], 2), (np.s_[...,], 2)][seed % 3]
    view = [lambda x: x, lambda x: x.flip(1) * 2][seed % 2]
    table = tg.tensor(whole_numbers(rng, shape[::-1]), requires_grad=True)
    count, picks = shape[axis], [(1,), (19,), (70,), (5, 9)][rng.integers(4)]

    def step(places):
        picked = view(table.permute(2, 1, 0))[*key, places]
        return picked.detach(), *tg.autograd.grad((picked * picked).sum(), table)

    compiled = tg.compile(step)
    for _ in range(4):
        places = tg.tensor(rng.integers(-count, count, picks))
        for ours, plain in zip(compiled(places), step(places), strict=True):
            np.testing.assert_array_equal(ours.numpy(), plain.numpy(), strict=True)
    assert compiled.backend == backend
    assert backend != "native" or "  NumPy" not in compiled.report()


@pytest.mark.parametrize("seed", range(24))
def test_slices_that_may_overlap_or_leave_gaps_get_numpys_gradient(seed, backend):
    rng = np.random.default_rng(seed)
    parts = [0, 1, -1, np.s_[:], np.s_[:2], np.s_[2:], np.s_[::2], np.s_[1::2], np.s_[3:4]]
    keys = [tuple(parts[i] for i in rng.integers(9, size=2)) for _ in range(rng.integers(2, 7))]

    def step(x):
        x = x.detach().requires_grad_()
        return tg.autograd.grad(sum((x[key] ** 2).sum() * n for n, key in enumerate(keys, 1)), x)[0]

    compiled = tg.compile(step)
    for _ in range(3):
        x = tg.tensor(whole_numbers(rng, (5, 6, 19))).float()
        assert compiled(x).equal(step(x))
    assert compiled.backend == backend


@pytest.mark.parametrize("stray", [10, -11, 2**40, -(2**63)])
def test_a_row_that_is_not_there_raises_and_changes_nothing(stray, backend):
    table = tg.ones(10, 40)

    @tg.compile
    def step(rows):
        table.add_(table[rows].sum(0))

    for _ in range(3):
        step(tg.tensor([1, 2]))
    before = table.clone()
    assert step.backend == backend
    with pytest.raises(IndexError):
        step(tg.tensor([1, stray]))
    assert table.equal(before)


def test_a_table_may_be_replaced_by_its_own_rows(backend):
    table, expected = tg.arange(60.0).view(6, 10).clone(), np.arange(60.0).reshape(6, 10)
    step, order = tg.compile(lambda rows: table.copy_(table[rows]).sum()), [1, 2, 3, 4, 5, 0]
    for _ in range(5):
        step(tg.tensor(order))
        expected = expected[order]
    assert table.tolist() == expected.tolist() and step.backend == backend


def test_an_embedding_trains_without_a_call_to_numpy():
    pytest.importorskip("llvmlite")
    layer = nn.Embedding(50, 16)
    optimizer = tg.optim.SGD(layer.parameters())

    @tg.compile
    def step(words):
        optimizer.zero_grad()
        layer(words).sum().backward()
        optimizer.step()

    for _ in range(4):
        step(tg.arange(20))
    assert SHIFTED in step.report() and "  NumPy" not in step.report()


def test_a_kernel_in_the_plain_loop_leaves_a_stray_row_to_numpy():
    standalone = pytest.importorskip("tinygrad_gd.compiler.standalone")
    table, key = np.arange(60.0).reshape(6, 10), (ops.SLOT, ...)
    args = table, key, np.array([1, 2])
    kernel = standalone.kernel_for(ops.index, args, ops.index(*args), None, False)
    assert kernel((table, key, np.array([-1, 0]))).tolist() == table[[5, 0]].tolist()
    with pytest.raises(IndexError, match="6 is out of bounds"):
        kernel((table, key, np.array([0, 6])))


def test_rows_that_lie_further_apart_than_32_bits_can_count():
    standalone = pytest.importorskip("tinygrad_gd.compiler.standalone")
    table = np.zeros((3, 2**30 + 8), np.uint8)[:, :8]  # Pages that are not touched take no memory.
    table[2] = 7
    args = table, (ops.SLOT,), np.array([0, 0])
    kernel = standalone.kernel_for(ops.index, args, ops.index(*args), None, False)
    assert kernel((table, (ops.SLOT,), np.array([2, 1]))).tolist() == [[7] * 8, [0] * 8]
