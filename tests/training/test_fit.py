"""`fit` does what the hand-written loop does, and stops well when it cannot go on."""

import re
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from support import assert_fit_matches_loop, assert_same, hand_written_loop, regression_loader

import tinygrad_gd as tg
from tinygrad_gd import nn
from tinygrad_gd.optim import SGD
from tinygrad_gd.training import NonFiniteLossError, progress
from tinygrad_gd.utils import data
from tinygrad_gd.utils.data import DataLoader, Subset, TensorDataset


def network():
    return nn.Sequential(nn.Linear(3, 7), nn.ReLU(), nn.Linear(7, 1))


def problem(loader=None, model=None, loss_fn=None, **options):
    model = model or network()
    optimizer = SGD(model.parameters(), **{"lr": 0.05} | options)
    return (
        model,
        loss_fn or nn.MSELoss(),
        optimizer,
        regression_loader() if loader is None else loader,
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"momentum": 0.9, "dampening": 0.3},
        {"momentum": 0.5, "nesterov": True, "weight_decay": 0.1},
        {"maximize": True, "lr": 0.001},
        {"lr": tg.tensor(0.01)},
    ],
)
def test_optimiser_options(options, backend):
    assert_fit_matches_loop(lambda: problem(**options), backend, epochs=12)


def strided(change):
    return DataLoader(
        TensorDataset(*(change(x.numpy()) for x in regression_loader().dataset.tensors)), 5, True
    )


def sampled(sampler):
    return regression_loader(shuffle=False, sampler=sampler)


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(regression_loader().dataset)


LOADERS = {
    "replacement": lambda: sampled(data.RandomSampler(range(23), True, 31)),
    "some rows": lambda: sampled(data.SubsetRandomSampler(np.arange(-9, 8, dtype=np.int32))),
    "blocks": lambda: sampled(data.BlockShuffleSampler(range(23), 3, 4)),
    "stream": lambda: DataLoader(Stream(), 5),
    "full batch": lambda: regression_loader(batch_size=100),
    "stochastic": lambda: regression_loader(batch_size=1),
    "last batch of one": lambda: regression_loader(batch_size=11),
    "in order": lambda: regression_loader(shuffle=False),
    "drop_last": lambda: regression_loader(drop_last=True),
    "own generator": lambda: regression_loader(generator=tg.Generator().manual_seed(5)),
    "own sampler": lambda: regression_loader(shuffle=False, sampler=[3, -1, 3, 0, 7, 8, 9]),
    "subset": lambda: DataLoader(Subset(regression_loader().dataset, range(-9, 8)), 4, True),
    "samples": lambda: DataLoader(list(regression_loader().dataset), 5, True),
    "list of batches": lambda: list(regression_loader()),
    "fortran": lambda: strided(np.asfortranarray),
    "reversed": lambda: strided(lambda x: x[::-1, ::-1]),
    "larger than the cache": lambda: regression_loader(rows=60_001, batch_size=3000),
}


@pytest.mark.parametrize("name", LOADERS)
def test_loaders(name, backend):
    assert_fit_matches_loop(lambda: problem(LOADERS[name]()), backend, epochs=6)


@pytest.mark.parametrize("row", [23, -24])
def test_sampler_that_names_a_missing_row_is_stopped_before_memory_is_touched(row):
    with pytest.raises(IndexError, match=f"row {row}, but its data has 23"):
        tg.fit(*problem(sampled(data.SubsetRandomSampler([*range(20), row]))), epochs=3)


@pytest.mark.parametrize("loss", [nn.BCELoss, nn.BCEWithLogitsLoss])
def test_classifier(loss, backend):
    def build():
        X, y = regression_loader(features=70, rows=2100).dataset.tensors
        model = nn.Sequential(
            nn.Linear(70, 30), nn.ReLU(inplace=True), nn.Linear(30, 1), nn.Sigmoid()
        )
        return problem(DataLoader(TensorDataset(X, (y > 0).float()), 300, True), model, loss())

    assert_fit_matches_loop(build, backend)


class Halving:
    def __init__(self, optimizer):
        self.groups = optimizer.param_groups

    def step(self):
        self.groups[0]["lr"] /= 2


def test_scheduler_changes_the_rate_without_a_new_trace(backend):
    def build():
        parts = problem(momentum=0.5)
        return *parts, Halving(parts[2])

    assert_fit_matches_loop(build, backend, epochs=30)  # More epochs than traces are allowed.


def test_history_weights_batches_by_their_rows_and_validates_in_eval_mode(backend):
    class Shifted(nn.Linear):
        def forward(self, x):
            return super().forward(x) + (0 if self.training else 1)

    model, loss_fn, optimizer, loader = problem(model=Shifted(3, 1).eval())
    history = tg.fit(model, loss_fn, optimizer, loader, epochs=3, validation=loader)
    assert model.training and history.backend == backend
    by_rows = history.batch_losses.reshape(3, 5) @ [5, 5, 5, 5, 3] / 23
    assert history.epoch_losses == pytest.approx(by_rows)
    X, y = loader.dataset.tensors
    assert history.validation_losses[-1] == pytest.approx(loss_fn(model(X) + 1, y).item())


def test_plot_draws_each_series(tmp_path):
    history = tg.fit(*problem(), epochs=3, validation=regression_loader(), compile=False)
    lines = history.plot(tmp_path / "loss.png").axes[0].lines
    assert [len(line.get_ydata()) for line in lines] == [15, 3, 3, 2]  # The last marks the best.
    assert (tmp_path / "loss.png").stat().st_size and history.backend == "eager"


@pytest.mark.parametrize(
    ("delay", "asked", "shown"), [(0, True, True), (0, False, False), (1e9, True, False)]
)
def test_bar_appears_only_on_long_runs(delay, asked, shown, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_BAR", delay)
    tg.fit(*problem(), epochs=3, progress=asked, compile=False)
    assert ("100%" in capsys.readouterr().err) == shown


@pytest.mark.parametrize("compile", [False, True])
def test_divergence_names_the_place_and_leaves_the_last_finite_epoch(compile, backend):
    def build():
        tg.manual_seed(0)
        return problem(model=nn.Linear(3, 1), lr=1.2, momentum=0.1)

    losses = hand_written_loop(*build(), epochs=200)
    good, batch = divmod(int(np.argmin(np.isfinite(losses))), 5)
    model, _, optimizer, _ = parts = build()
    message = f"epoch {good + 1}, batch {batch + 1}.*divergence.*now 1.2.*end of epoch {good}"
    with pytest.raises(NonFiniteLossError, match=message) as caught:
        tg.fit(*parts, epochs=200, compile=compile)
    assert len(caught.value.history.epoch_losses) == good > 5
    assert len(caught.value.history.batch_losses) == good * 5
    expected = build()
    hand_written_loop(*expected, epochs=good)
    for ours, theirs in zip(model.parameters(), expected[0].parameters()):
        np.testing.assert_allclose(ours.tolist(), theirs.tolist(), rtol=1e-3)
        velocities = optimizer.state[ours], expected[2].state[theirs]
        np.testing.assert_allclose(*(v["momentum_buffer"].tolist() for v in velocities), rtol=1e-3)


@pytest.mark.parametrize(
    ("scales", "words"),
    [([1e30, 1], "very first step"), ([1, 300], "Unscaled features make it so small: column 1 ")],
)
def test_divergence_on_huge_features_is_blamed_on_them(scales, words):
    tg.manual_seed(0)
    loader = DataLoader(TensorDataset(tg.randn(16, 2) * tg.tensor(scales), tg.randn(16, 1)), 4)
    model = nn.Linear(2, 1)
    with pytest.raises(NonFiniteLossError, match=words):
        tg.fit(model, nn.MSELoss(), SGD(model.parameters(), 0.01), loader, epochs=30)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("row", [17, 22])
def test_bad_value_is_blamed_on_the_data_even_if_its_own_loss_is_finite(bad, row, backend):
    model = nn.Sequential(nn.Linear(3, 1), nn.Sigmoid())
    before, loader = model[0].weight.tolist(), regression_loader(shuffle=False)
    loader.dataset.tensors[0][row, 2] = bad
    message = f"epoch 1, batch [45].*the data: the input has {bad} in row {row}, column 2"
    with pytest.raises(NonFiniteLossError, match=message):
        tg.fit(*problem(loader, model), epochs=2)
    assert model[0].weight.tolist() == before


def test_failed_check_in_a_replay_raises_the_eager_error_after_the_same_steps(backend):
    def weights_after(train):
        tg.manual_seed(0)
        target = tg.ones(20, 1)
        target[17] = 2
        model = nn.Sequential(nn.Linear(3, 1), nn.Sigmoid())
        loader = DataLoader(TensorDataset(tg.randn(20, 3), target), 2)
        with pytest.raises(RuntimeError, match="target 1 to 2"):
            train(*problem(loader, model, nn.BCELoss()), epochs=1)
        return model.state_dict()

    assert_same(weights_after(tg.fit), weights_after(hand_written_loop))


@pytest.mark.parametrize("compile", [False, True])
def test_ctrl_c_stops_an_endless_run_between_steps(compile, backend):
    # Every step adds exactly 1 to both parameters, so a step cut in half would part them.
    model = nn.Linear(1, 1).double()
    model.load_state_dict({"weight": tg.zeros(1, 1), "bias": tg.zeros(1)})
    loader = DataLoader(TensorDataset(np.ones((5000, 1)), np.ones((5000, 1))))
    handler, finished = signal.getsignal(signal.SIGINT), threading.Event()

    def interrupt():
        while not finished.wait(0.01):
            if model.bias.item() > 50:
                return signal.raise_signal(signal.SIGINT)

    threading.Thread(target=interrupt).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            parts = problem(loader, model, lambda out, _: -out.sum(), lr=1.0)
            tg.fit(*parts, epochs=10**9, compile=compile, progress=False)
    finally:
        finished.set()
    assert model.weight.item() == model.bias.item() > 50
    assert signal.getsignal(signal.SIGINT) is handler


def test_second_fit_of_the_same_program_does_not_compile_again(monkeypatch):
    native = pytest.importorskip("tinygrad_gd.compiler.cpu.native")
    tg.fit(*problem(lr=0.01), epochs=3)
    monkeypatch.setattr(native, "compile_symbols", None)
    monkeypatch.setattr(native.Tables, "link", None)
    history = tg.fit(*problem(regression_loader(rows=33), lr=0.02), epochs=3)
    assert re.search("3 epochs.*native", repr(history))


def test_lazy_layers_that_diverge_at_once_are_lazy_again_and_can_train():
    def lazy():
        tg.manual_seed(1)
        return nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d(), nn.LazyLinear(1))

    model, loader = lazy(), regression_loader()
    with pytest.raises(NonFiniteLossError, match="where it started"):
        tg.fit(*problem(loader, model, lr=1e20), epochs=3)
    assert [type(layer) for layer in model] == [type(layer) for layer in lazy()]
    tg.fit(*problem(loader, model), epochs=2)
    tg.fit(*problem(loader, fresh := lazy()), epochs=2)
    assert_same(model.state_dict(), fresh.state_dict())


@pytest.mark.parametrize("llvmlite", ["None", "types.SimpleNamespace(__version__='0.43.0')"])
def test_without_a_usable_llvmlite_everything_runs_in_numpy(llvmlite):
    program = f"""
import sys, types
sys.modules["llvmlite"] = {llvmlite}
import tinygrad_gd as tg
x, model = tg.rand(200_000, 1), tg.nn.Linear(1, 1)
loader = tg.utils.data.DataLoader(tg.utils.data.TensorDataset(x, x), 20_000, shuffle=True)
print(tg.fit(model, tg.nn.MSELoss(), tg.optim.SGD(model.parameters()), loader, epochs=2).backend)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "numpy"
