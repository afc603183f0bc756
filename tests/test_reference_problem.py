"""Least squares, where every number can be worked out in closed form."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from support import hand_written_loop, leaf

import tinygrad_gd as tg
from tinygrad_gd import __main__ as demonstration
from tinygrad_gd.__main__ import half_squared_error, main, reference_problem
from tinygrad_gd.utils.data import DataLoader, TensorDataset

X, y = reference_problem()
METHODS = [(1008, 1e-3, 1), (10, 1e-2, 101), (1, 1e-2, 1008)]


def test_least_squares_gives_the_published_figures():
    weights, (error,), *_ = np.linalg.lstsq(X, y)
    assert weights.ravel() == pytest.approx([7.99860658, 2.93837535, -3.90743378], abs=1e-8)
    assert error == pytest.approx(1028.582327, abs=1e-6)


@pytest.mark.parametrize(("scale", "factor"), [(0.5, 1), (1.0, 2)])
def test_gradient_is_the_closed_form_with_the_half_and_twice_it_without(scale, factor):
    for start in np.random.default_rng(0).normal(0, 5, (5, 3, 1)):
        w = leaf(start)
        (scale * ((tg.tensor(y) - tg.tensor(X) @ w) ** 2).sum()).backward()
        gap = w.grad.numpy() - factor * (X.T @ X @ start - X.T @ y)
        assert np.linalg.norm(gap) <= 1e-12 * np.linalg.norm(X.T @ y)


def test_hessian_is_xtx():
    w = leaf(np.ones((3, 1)))
    loss = half_squared_error(tg.tensor(X) @ w, tg.tensor(y))
    (gradient,) = tg.autograd.grad(loss, w, create_graph=True)
    rows = [tg.autograd.grad(entry, w, retain_graph=True)[0].numpy() for entry in gradient]
    np.testing.assert_allclose(np.hstack(rows), X.T @ X, rtol=1e-12)


def closed_form_descent(size, lr):
    tg.manual_seed(1)
    loader = DataLoader(TensorDataset(np.arange(1008)), size, shuffle=True)
    w, losses = np.zeros((3, 1)), []
    for _ in range(10):
        for (rows,) in loader:
            xb, yb = X[rows.numpy()], y[rows.numpy()]
            losses.append(((yb - xb @ w) ** 2).sum() / 2)
            w = w - lr * (xb.T @ xb @ w - xb.T @ yb)
    return w.T, losses


def autograd_descent(train, size, lr):
    model = tg.nn.Linear(3, 1, bias=False).double()
    tg.nn.init.zeros_(model.weight)
    tg.manual_seed(1)
    loader = DataLoader(TensorDataset(X, y), size, shuffle=True)
    optimizer = tg.optim.SGD(model.parameters(), lr=lr)
    return model.weight.detach().numpy(), train(
        model, half_squared_error, optimizer, loader, epochs=10
    )


@pytest.mark.parametrize(("size", "lr", "batches"), METHODS)
def test_hand_written_loop_follows_the_closed_form_step_for_step(size, lr, batches):
    weights, losses = autograd_descent(hand_written_loop, size, lr)
    expected_weights, expected_losses = closed_form_descent(size, lr)
    assert len(losses) == 10 * batches
    np.testing.assert_allclose(losses, expected_losses, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(weights, expected_weights, rtol=1e-12)


@pytest.mark.parametrize(("size", "lr"), [method[:2] for method in METHODS])
def test_fit_follows_the_closed_form_step_for_step(size, lr, backend):
    weights, history = autograd_descent(tg.fit, size, lr)
    expected_weights, expected_losses = closed_form_descent(size, lr)
    assert history.backend == backend
    np.testing.assert_allclose(history.batch_losses, expected_losses, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(weights, expected_weights, rtol=1e-12)


def test_each_stochastic_epoch_uses_every_row_once(backend):
    # With the weights held at zero, a step's loss is ½y², which tells which row it saw.
    _, history = autograd_descent(tg.fit, 1, 0.0)
    epochs = history.batch_losses.reshape(10, 1008)
    np.testing.assert_allclose(np.sort(epochs), np.tile(np.sort(y.ravel() ** 2 / 2), (10, 1)))
    assert len({epoch.tobytes() for epoch in epochs}) == 10


def test_demonstration_prints_the_results_and_saves_the_figure(tmp_path, capsys, backend):
    assert main(["--output", str(tmp_path / "figure.png"), "--epochs", "4"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].split()[-3:] == lines[2].split()[-3:]
    assert any("7.99860658" in line and "1028.582327" in line for line in lines)
    assert [line.split()[-4] for line in lines if line.endswith(backend)] == ["4", "404", "4032"]
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")


def test_demonstration_tells_the_three_methods_apart(tmp_path, monkeypatch):
    runs = []
    monkeypatch.setattr(demonstration, "draw", lambda found, *_: runs.extend(found) or Figure())
    main(["--output", str(tmp_path / "figure.png"), "--epochs", "8"])
    best = np.linalg.lstsq(X, y)[0].ravel()
    after_one_epoch = [np.linalg.norm(run.path[len(run.path) // 8] - best) for run in runs]
    wobble = [np.linalg.norm(np.diff(run.path[-8:], 2, axis=0)) for run in runs[1:]]
    assert after_one_epoch[0] > 2 * after_one_epoch[1] > 4 * after_one_epoch[2]
    assert wobble[1] > 2 * wobble[0]
    assert (np.diff(np.linalg.norm(runs[0].path - best, axis=1)) < 0).all()


def test_demonstration_explains_divergence(tmp_path, capsys):
    assert main(["--output", str(tmp_path / "figure.svg"), "--lr", "5", "--epochs", "5"]) == 1
    assert "Lower the learning rate (now 5)" in capsys.readouterr().out


@pytest.mark.parametrize(
    "flag",
    [
        "--lr=-1",
        "--lr=0,01",
        "--batch-size=0",
        "--epochs=x",
        "--seed=-1",
        "--output=a.docx",
        "--output=no/a.png",
    ],
)
def test_demonstration_names_a_bad_flag(flag, capsys):
    with pytest.raises(SystemExit):
        main([flag])
    assert flag.partition("=")[0] in capsys.readouterr().err.splitlines()[-1]
