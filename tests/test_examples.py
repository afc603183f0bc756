"""Each example runs on its real data and reaches what it claims."""

import runpy
from pathlib import Path

import pytest

import tinygrad_gd as tg

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(EXAMPLES / name))


def test_diabetes_comes_within_one_percent_of_least_squares(run):
    result = run("diabetes.py")
    assert 1 <= result["descent_loss"] / result["least_squares_loss"] < 1.01


def test_mnist_reaches_99_percent_on_held_out_images(run):
    accuracy = run("mnist_zero_or_one.py")["accuracy"]
    assert len(accuracy) == 2 and min(accuracy.values()) >= 0.99
    assert Path("mnist_cost.png").exists()


def test_descent_beats_random_search_by_more_in_more_dimensions(run):
    final = run("why_gradients.py")["final"]
    advantage = [final[n][0] / final[n][1] for n in (1, 2, 20)]
    assert 1 < advantage[0] < advantage[1] < advantage[2]


def test_every_batch_size_lowers_the_loss_on_digits(run):
    comparison = run("batch_sizes.py")["comparison"]
    assert len(comparison.trials) == 6
    assert all(trial.losses[-1] < trial.losses[0] for trial in comparison.trials)
    assert Path("batch_sizes.png").exists()


def test_table_regression_stops_early_and_saves_a_model_as_good_as_least_squares(run):
    result = run("table_regression.py")
    history, (X, y) = result["history"], result["test"].tensors
    assert len(history.epoch_losses) == history.best_epoch + 20 < 5000
    saved = tg.load("mpg.safetensors")
    error = (X @ saved["weight"].T + saved["bias"] - y).square().mean().item()
    assert error == pytest.approx(result["exact"], rel=0.01)
