"""Data sets and the loader."""

import numpy as np
import pandas as pd
import pytest
from support import assert_same

import tinygrad_gd as tg
from tinygrad_gd.functions.generator import fisher_yates
from tinygrad_gd.utils.data import DataLoader, Subset, TensorDataset
from tinygrad_gd.utils.data import rows as gathering

X = np.arange(24, dtype=np.float32).reshape(8, 3)


def test_every_row_comes_once_an_epoch_in_a_new_order_with_the_short_batch_last():
    loader = DataLoader(TensorDataset(np.arange(23), -np.arange(23)), 5, shuffle=True)
    epochs = [[(x.tolist(), y.tolist()) for x, y in loader] for _ in range(2)]
    assert epochs[0] != epochs[1]
    for epoch in epochs:
        assert [len(x) for x, _ in epoch] == [5, 5, 5, 5, 3] and len(loader) == 5
        assert sorted(pair for x, y in epoch for pair in zip(x, y)) == [(i, -i) for i in range(23)]


def test_changing_a_batch_does_not_change_the_data():
    for (batch,) in DataLoader(TensorDataset(X), 4):
        batch.zero_()
    assert X.sum() == 276


def memory_map(folder):
    np.save(folder / "x.npy", X)
    return np.load(folder / "x.npy", mmap_mode="r")


@pytest.mark.parametrize(
    "form",
    [
        memory_map,
        lambda _: X.tolist(),
        lambda _: np.asfortranarray(X),
        lambda _: X[::-1].copy()[::-1],
        lambda _: np.repeat(X, 2, axis=1)[:, ::2],
        lambda _: X.astype(">f4"),
        lambda _: X.astype(np.float16),
        lambda _: pd.DataFrame(X, index=range(8, 0, -1)),
        lambda _: pd.DataFrame(X).astype("Float32"),
    ],
)
def test_data_gives_the_same_batches_however_it_is_held(form, tmp_path):
    def batches(data):
        tg.manual_seed(0)
        return list(DataLoader(TensorDataset(data), 3, shuffle=True))

    assert_same(batches(form(tmp_path)), batches(X))


def test_memory_map_is_not_copied(tmp_path):
    mapped = memory_map(tmp_path)
    assert np.shares_memory(TensorDataset(mapped).tensors[0].numpy(), mapped)


def test_frame_with_dummy_columns_is_numeric():
    frame = pd.get_dummies(pd.DataFrame({"age": [1.5, 2.5], "town": ["a", "b"]}))
    assert TensorDataset(frame).tensors[0].tolist() == [[1.5, 1, 0], [2.5, 0, 1]]


def test_subset_of_a_subset_gathers_the_right_rows():
    inner = Subset(Subset(TensorDataset(np.arange(10)), [9, -2, 5, 0]), range(1, 3))
    assert [x.tolist() for (x,) in DataLoader(inner, 2)] == [[8, 5]]
    with pytest.raises(IndexError, match="row 10"):
        list(DataLoader(Subset(TensorDataset(np.arange(10)), [10])))


def test_data_set_with_its_own_getitem_is_asked_for_each_sample():
    class Doubled(TensorDataset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)[0], "name"

    ((values, names),) = DataLoader(Doubled(np.arange(3)), 3)
    assert (values.tolist(), list(names)) == ([0, 2, 4], ["name"] * 3)


@pytest.mark.parametrize("n", [1, 2, 17, 1500, 1501, 1510, 30_000])
def test_shuffle_equals_the_swaps_done_one_by_one(n):
    words = tg.Generator().words(n - 1)
    expected = list(range(n))
    for i, word in enumerate(words.tolist()):
        j = i + word % (n - i)
        expected[i], expected[j] = expected[j], expected[i]
    assert fisher_yates(words).tolist() == expected
    native = pytest.importorskip("tinygrad_gd.utils.data.native")
    assert native.shuffled(np.array([words, words], np.uint32)).tolist() == [expected] * 2


@pytest.mark.parametrize("shape", [(50, 3), (50, 7, 11), (50, 5000)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float64, np.float16, np.bool_])
def test_a_kernel_gathers_the_rows_that_numpy_does(shape, dtype, monkeypatch):
    pytest.importorskip("llvmlite")
    for limit in "_CACHE_BYTES", "_LEAST_ROW_BYTES", "_LEAST_ROWS":
        monkeypatch.setattr(gathering, limit, 0)
    monkeypatch.setattr(gathering._compiler, "seconds_lost", 1.0)
    monkeypatch.setattr(gathering, "_kernels", {})
    table = np.random.default_rng(0).integers(3, size=shape).astype(dtype)
    table.flags.writeable = dtype is np.uint8
    for rows in [1, 2, 3, 4, 5, 6], [3, 3, 0, 49, 7, 8], [5, -1, 2, -50, 0, 0]:
        found = gathering.taken(table, np.array(rows))
        np.testing.assert_array_equal(found, table[rows], strict=True)
    assert any(gathering._kernels.values()) == (dtype is not np.float16)
    for stray in 50, -51, 2**62:
        with pytest.raises(IndexError):
            gathering.taken(table, np.array([1, 2, 3, 4, 5, stray]))


def test_batches_are_the_same_before_and_after_the_switch_to_machine_code(monkeypatch):
    pytest.importorskip("llvmlite")
    table = np.random.default_rng(0).random((9000, 300), np.float32)
    loader, epochs = DataLoader(TensorDataset(table), 64, shuffle=True), []
    monkeypatch.setattr(gathering, "_kernels", {})
    for lost in -1.0, 1.0:
        assert not gathering._kernels
        for deferred in gathering._native, gathering._compiler:
            monkeypatch.setattr(deferred, "seconds_lost", lost)
        tg.manual_seed(0)
        epochs.append(tg.cat([batch for (batch,) in loader]))
    assert any(gathering._kernels.values()) and tg.equal(*epochs)


def test_classes_are_also_in_pytorch_s_submodules():
    data = tg.utils.data
    assert data.dataloader.DataLoader is data.DataLoader
    assert data.dataset.random_split is data.random_split
    assert data.sampler.SubsetRandomSampler is data.SubsetRandomSampler
