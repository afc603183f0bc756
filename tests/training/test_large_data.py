"""Training from a memory-mapped file: no copies, any layout, and a shuffle that reads forwards."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from support import assert_same, memory_of

import tinygrad_gd as tg
from tinygrad_gd import nn
from tinygrad_gd.utils.data import BlockShuffleSampler, DataLoader, TensorDataset

example = runpy.run_path(str(Path(__file__).parents[2] / "examples/large_regression.py"))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """40,000 × 300 features, 48 MB, with their targets and true weights."""
    folder = tmp_path_factory.mktemp("large")
    example["generate"](folder, 40_000, 300)
    return example["load"](folder)


def fitted(X, y, model=None, loss_fn=None, lr=0.1, compile=True, **options):
    tg.manual_seed(0)
    model = model() if model else nn.Linear(X.shape[1], 1)
    loader = DataLoader(TensorDataset(X, y), 64, **options or {"shuffle": True})
    optimizer = tg.optim.SGD(model.parameters(), lr=lr)
    loss_fn = loss_fn or nn.MSELoss()
    return model, tg.fit(model, loss_fn, optimizer, loader, epochs=2, compile=compile)


def test_example_recovers_the_true_weights(tmp_path, capsys):
    assert example["main"](["--rows", "30000", "--folder", str(tmp_path)]) < 0.02
    assert "largest error" in capsys.readouterr().out and not list(tmp_path.iterdir())


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("layout", ["plain", "fortran", "strided"])
def test_mapped_file_is_never_copied(files, layout, compile, backend):
    X, y, _ = files
    if layout == "fortran":
        X = X.reshape(300, -1).T
    elif layout == "strided":
        X, y = X[::-2, ::2], y[::-2]
    fitted(X[:200], y[:200], lr=1e-3)  # Import the compiler before measuring.
    peak = memory_of(lambda: fitted(X, y, lr=1e-3, compile=compile)).peak
    assert peak < X.nbytes / 4


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize(
    "form", [lambda x: x, np.asfortranarray, lambda x: np.repeat(x, 2, axis=1)[:, ::2]]
)
def test_every_layout_trains_as_a_plain_array_does(files, form, compile, backend):
    X, y = files[0][:1000], files[1][:1000]
    assert not X.flags.writeable
    expected, _ = fitted(np.array(X), np.array(y), lr=0.01, compile=False)
    model, history = fitted(form(X), form(y), lr=0.01, compile=compile)
    assert history.backend == (backend if compile else "eager")
    assert_same(model.state_dict(), expected.state_dict())


def test_bytes_are_converted_batch_by_batch(backend):
    class FromBytes(nn.Linear):
        def forward(self, images):
            return super().forward(images.flatten(1) / 255)

    images = np.random.default_rng(0).integers(0, 256, (300, 4, 4), np.uint8)
    y = images[:, 0, :1].astype(np.float32) / 255
    expected, _ = fitted(images.reshape(300, 16).astype(np.float32) / 255, y)
    model, history = fitted(images, y, lambda: FromBytes(16, 1))
    assert history.backend == backend
    assert_same(model.state_dict(), expected.state_dict())


@pytest.mark.parametrize("options", [{}, {"block_size": 7, "streams": 3}, {"block_size": 10**6}])
@pytest.mark.parametrize("rows", [1, 5, 33, 10_007])
def test_block_shuffle_visits_each_row_once(rows, options):
    assert sorted(BlockShuffleSampler(range(rows), **options)) == list(range(rows))


def test_block_shuffle_follows_the_seed_and_changes_each_epoch():
    sampler = BlockShuffleSampler(range(1000))
    epochs = [list(sampler), list(sampler)]
    tg.manual_seed(0)
    assert list(sampler) == epochs[0] != epochs[1]


def test_block_shuffle_reads_a_few_places_of_the_file_forwards():
    heads, jumps, most = set(), 0, 0
    for row in BlockShuffleSampler(range(80_000), block_size=1000, streams=8):
        jumps += row not in heads
        heads = heads - {row} | ({row + 1} if (row + 1) % 1000 else set())
        most = max(most, len(heads))
    assert (jumps, most) == (80, 8)


def test_block_shuffle_learns_from_a_file_sorted_by_label(backend):
    rng = np.random.default_rng(0)
    labels = np.repeat(np.float32([0, 1]), 10_000)[:, None]
    X = rng.standard_normal((20_000, 5), np.float32) + labels / 2
    loss_fn = nn.BCEWithLogitsLoss()

    def final_loss(**options):
        model, history = fitted(X, labels, loss_fn=loss_fn, **options)
        assert history.backend == backend
        return loss_fn(model(tg.tensor(X)), tg.tensor(labels)).item()

    shuffled = final_loss(shuffle=True)
    assert final_loss(sampler=BlockShuffleSampler(X)) == pytest.approx(shuffled, rel=0.01)
    assert final_loss(shuffle=False) > 1.5 * shuffled
