"""Metrics, patience, clipping and callbacks, each against the hand-written loop."""

import copy
import signal

import numpy as np
import pytest
from support import assert_same

import tinygrad_gd as tg
from tinygrad_gd import nn
from tinygrad_gd.compiler.step import EagerFallbackWarning
from tinygrad_gd.training import progress
from tinygrad_gd.utils.data import DataLoader, TensorDataset

LOSS = nn.CrossEntropyLoss()


def accuracy(scores, labels):
    return (scores.argmax(1) == labels).float().mean()


METRICS = {"accuracy": accuracy, "top score": lambda scores, _: scores.amax(1).mean()}


def problem(as_list=False):
    """Few rows and noisy labels, so that the validation loss falls and then rises."""
    tg.manual_seed(0)
    x = tg.randn(53, 4, dtype=tg.float64)
    y = (x[:, :3] + tg.randn(53, 3) / 2).argmax(1)
    layers = nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 3)
    model = nn.Sequential(*layers).double()
    loader = DataLoader(TensorDataset(x[:24], y[:24]), 8, shuffle=True)
    held_out = DataLoader(TensorDataset(x[24:], y[24:]), 12)
    optimizer = tg.optim.SGD(model.parameters(), lr=0.2, momentum=0.5)
    return model, optimizer, loader, list(held_out) if as_list else held_out


def by_hand(model, optimizer, loader, held_out, epochs, options):
    history, best = tg.History(metrics={name: [] for name in options.get("metrics", ())}), None
    for epoch in range(1, epochs + 1):
        total = 0
        for x, y in loader:
            optimizer.zero_grad()
            (loss := LOSS(model(x), y)).backward()
            if "max_grad_norm" in options:
                nn.utils.clip_grad_norm_(model.parameters(), options["max_grad_norm"])
            optimizer.step()
            total += loss.item() * len(y)
        history.epoch_losses.append(total / len(loader.dataset))
        with tg.no_grad():
            pairs = [(model.eval()(x), y) for x, y in held_out]
            model.train()
        scores, labels = map(tg.cat, zip(*pairs))
        history.validation_losses.append(LOSS(scores, labels).item())
        for name, metric in options.get("metrics", {}).items():
            history.metrics[name].append(metric(scores, labels).item())
        if np.argmin(history.validation_losses) + 1 == epoch:
            history.best_epoch, best = epoch, copy.deepcopy(model.state_dict())
        if "callback" in options and options["callback"](history):
            break
        if epoch - history.best_epoch == options.get("patience"):
            break
    if "patience" in options:
        model.load_state_dict(best)
    return history


def by_fit(model, optimizer, loader, held_out, epochs, options):
    return tg.fit(model, LOSS, optimizer, loader, epochs=epochs, validation=held_out, **options)


def meddling(model, optimizer, loader, held_out):
    def callback(history):
        epoch = len(history.epoch_losses)
        optimizer.param_groups[0]["lr"] *= 0.9
        if epoch == 2:
            model[0].requires_grad_(False)
        if epoch == 4:
            loader.dataset.tensors = tuple(x[:16].clone() for x in loader.dataset.tensors)
        if epoch == 6:
            model[2] = nn.Tanh()
        return epoch == 9

    return callback


CASES = {
    "metrics": (lambda *_: {"metrics": METRICS}, 30),
    "patience": (lambda *_: {"patience": 3}, None),
    "patience that is not used up": (lambda *_: {"patience": 99}, 30),
    "max_grad_norm": (lambda *_: {"max_grad_norm": 0.3}, 30),
    "callback": (lambda *parts: {"callback": meddling(*parts)}, 9),
    "all": (
        lambda *parts: (
            {"metrics": METRICS, "patience": 8, "max_grad_norm": 1} | {"callback": meddling(*parts)}
        ),
        9,
    ),
}


@pytest.mark.parametrize(
    ("name", "as_list"), [*((name, False) for name in CASES), ("metrics", True)]
)
def test_keyword_equals_the_hand_written_loop(name, as_list, backend):
    def outcome(train):
        model, optimizer, *_ = parts = problem(as_list)
        history = train(*parts, 30, CASES[name][0](*parts))
        return history, [model.state_dict(), optimizer.state_dict(), tg.rand(1)]

    (expected, state), (history, ours) = outcome(by_hand), outcome(by_fit)
    assert_same(ours, state)
    assert history.best_epoch == expected.best_epoch
    assert len(history.epoch_losses) == (CASES[name][1] or history.best_epoch + 3)
    np.testing.assert_allclose(history.to_frame(), expected.to_frame(), rtol=1e-6)
    assert history.backend == backend, history.reason
    if "patience" in name:
        assert 1 < history.best_epoch < 25


def test_validation_runs_no_python_once_it_is_compiled(backend, monkeypatch):
    parts = problem()
    by_fit(*parts, 4, {"metrics": METRICS})
    monkeypatch.setattr(tg.training.feeds.PacedStep, "run_python", None)
    assert len(by_fit(*parts, 2, {"metrics": METRICS}).metrics["accuracy"]) == 2


def test_a_metric_in_plain_python_leaves_the_training_compiled(backend):
    metrics = {"accuracy": lambda scores, y: np.mean(scores.numpy().argmax(1) == y.numpy())}
    with pytest.warns(EagerFallbackWarning):
        history = by_fit(*problem(), 5, {"metrics": metrics})
    expected = by_hand(*problem(), 5, {"metrics": {"accuracy": accuracy}})
    assert history.metrics["accuracy"] == pytest.approx(expected.metrics["accuracy"])
    assert history.backend == backend


@pytest.mark.parametrize(
    ("answer", "epochs"),
    [(True, 1), (np.True_, 1), (tg.tensor(True), 1), (False, 3), (7, 3), ("saved", 3), (None, 3)],
)
def test_only_true_stops_the_run(answer, epochs):
    history = by_fit(*problem(), 3, {"callback": lambda _: answer, "compile": False})
    assert len(history.epoch_losses) == epochs


def test_a_model_that_is_given_a_new_shape_keeps_its_best_weights_since_then():
    model, _, _, held_out = parts = problem()

    def grow(history):
        if len(history.epoch_losses) == 20:
            model.append(nn.Linear(3, 3).double())

    history = by_fit(*parts, 25, {"callback": grow, "patience": 99, "compile": False})
    x, y = held_out.dataset.tensors
    assert history.best_epoch > 20
    best = history.validation_losses[history.best_epoch - 1]
    assert LOSS(model.eval()(x), y).item() == pytest.approx(best)


def test_ctrl_c_carries_the_history():
    def press(history):
        if len(history.epoch_losses) == 3:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt) as caught:
        by_fit(*problem(), 99, {"callback": press, "metrics": METRICS})
    history = caught.value.history
    assert history.to_frame().shape == (3, 4) and len(history.batch_losses) == 9


def test_history_is_saved_and_becomes_a_frame(tmp_path):
    history = by_fit(*problem(), 4, {"metrics": METRICS, "compile": False})
    tg.save({"history": history}, tmp_path / "run")
    loaded = tg.History(**tg.load(tmp_path / "run")["history"])
    np.testing.assert_equal(vars(loaded), vars(history))
    frame = loaded.to_frame()
    assert list(frame) == ["loss", "validation_loss", *METRICS]
    assert frame.validation_loss.idxmin() == history.best_epoch


def test_metrics_show_in_the_bar_and_the_plot(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_BAR", 0)
    history = by_fit(*problem(), 3, {"metrics": {r"$\error$": accuracy}, "compile": False})
    (values,) = history.metrics.values()
    assert rf"$\error$ {values[-1]:.4g}" in capsys.readouterr().err
    assert list(history.plot(tmp_path / "loss.png").axes[1].lines[0].get_ydata()) == values


@pytest.mark.parametrize("rows", [40, 4000])
def test_losses_of_single_rows_do_not_flatten_the_plot(rows, tmp_path):
    losses = np.random.default_rng(0).normal(size=(10, rows)) ** 2 * np.geomspace([30], [1], 10)
    history = tg.History(losses.mean(1).tolist(), losses.ravel())
    low, high = history.plot(tmp_path / "loss.png").axes[0].get_ylim()
    assert low < min(history.epoch_losses) and high / low < 2000 < np.ptp(1 / losses)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"patience": 3, "validation": None}, ValueError, "patience= needs held-out rows"),
        ({"metrics": METRICS, "validation": None}, ValueError, "metrics= needs held-out rows"),
        ({"metrics": METRICS, "validation": TensorDataset([1])}, TypeError, "DataLoader"),
        ({"patience": 0}, ValueError, "patience=0"),
        ({"metrics": [accuracy]}, TypeError, "map names to functions"),
        ({"metrics": {"loss": accuracy}}, ValueError, "Rename"),
        ({"metrics": {"hits": lambda s, y: s.argmax(1) == y}}, ValueError, r"'hits'.*\(12,\)"),
        ({"metrics": {"hits": lambda s, y: None}}, TypeError, "'hits'.*NoneType"),
        ({"max_grad_norm": 0}, ValueError, "max_grad_norm=0"),
        ({"callback": [print]}, TypeError, "one function"),
        ({"validation": iter([])}, ValueError, "no batches"),
    ],
)
def test_bad_keyword_is_named(options, error, message):
    model, optimizer, loader, held_out = problem()
    with pytest.raises(error, match=message):
        tg.fit(model, LOSS, optimizer, loader, epochs=1, **{"validation": held_out} | options)
