"""The largest stable step, the noise scale and the race between batch sizes."""

import itertools
import re
from types import SimpleNamespace

import numpy as np
import pytest
from support import assert_same, regression_loader

import tinygrad_gd as tg
from tinygrad_gd import nn
from tinygrad_gd.__main__ import half_squared_error, reference_problem
from tinygrad_gd.training import (
    BatchSizeComparison,
    NonFiniteLossError,
    batch_sizes,
    compare_batch_sizes,
    gradient_noise_scale,
    max_stable_lr,
)
from tinygrad_gd.training.batch_sizes import Trial
from tinygrad_gd.utils.data import DataLoader, SubsetRandomSampler, TensorDataset

MSE = nn.MSELoss()


def linear(X, y, batch_size, **options):
    tg.manual_seed(0)
    X, y = tg.as_tensor(X), tg.as_tensor(y)
    loader = DataLoader(TensorDataset(X, y), batch_size, **{"shuffle": True} | options)
    return nn.Linear(X.shape[1], 1, bias=False, dtype=X.dtype), loader


def diabetes(standardised):
    datasets = pytest.importorskip("sklearn.datasets")
    X, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    X = (X - X.mean(0)) / X.std(0) if standardised else X
    return np.column_stack([X, np.ones(len(X))]).astype("f4"), y[:, None].astype("f4")


def train(model, loader, lr, epochs, loss_fn=MSE):
    optimizer = tg.optim.SGD(model.parameters(), lr=lr)
    return tg.fit(model, loss_fn, optimizer, loader, epochs=epochs).epoch_losses


def test_full_batch_converges_just_below_the_limit_and_diverges_just_above():
    X, y = reference_problem()
    model, loader = linear(X, y, len(X))
    limit = max_stable_lr(model, half_squared_error, loader)
    assert limit == pytest.approx(2 / np.linalg.eigvalsh(X.T @ X)[-1], rel=1e-9)
    assert f"{limit:.3g}" == "0.00198"
    below = train(*linear(X, y, len(X)), 0.95 * limit, 200, half_squared_error)
    with pytest.warns(tg.training.DivergenceWarning, match="about 0.00198"):
        above = train(*linear(X, y, len(X)), 1.05 * limit, 200, half_squared_error)
    assert below[-1] == pytest.approx(np.linalg.lstsq(X, y)[1][0] / 2)
    assert above[-1] > 1e12 * above[0]


@pytest.mark.parametrize("standardised", [False, True])
@pytest.mark.parametrize("batch_size", [1, 10, 64])
def test_half_the_limit_is_stable_and_four_times_diverges(batch_size, standardised, monkeypatch):
    monkeypatch.setattr(tg.training.nonfinite, "_SECONDS_FOR_ADVICE", 0.01)
    X, y = diabetes(standardised)
    model, loader = linear(X, y, batch_size)
    limit = max_stable_lr(model, MSE, loader)
    start = MSE(model(tg.tensor(X)), tg.tensor(y)).item()
    losses = train(model, loader, limit / 2, 300)
    assert max(losses[1:]) < start / 2
    with pytest.raises(NonFiniteLossError, match="divergence"):
        train(*linear(X, y, batch_size), 4 * limit, 300)


def test_limit_is_the_exact_bound_when_one_row_has_a_feature_to_itself():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 6)) * [3, 1, 1, 1, 1, 0]
    X[17, -1] = 200**0.5  # As a rare category is, once standardised.
    H, M = 2 * X.T @ X / 200, 4 * (X.T * (X**2).sum(1)) @ X / 200
    model, loader = linear(X, X[:, :1], 1)
    exact = 2 / np.linalg.eigvals(np.linalg.solve(H, M)).real.max()
    assert max_stable_lr(model, MSE, loader) == pytest.approx(exact, rel=1e-6)


def test_limit_of_a_network_comes_from_the_top_eigenvalue_of_its_indefinite_hessian():
    model = nn.Sequential(nn.Linear(3, 12), nn.Tanh(), nn.Linear(12, 1)).double()
    loader = regression_loader(batch_size=23, dtype=np.float64)
    X, y = loader.dataset.tensors
    loss_fn, parameters = lambda out, target: MSE(out, 30 * target), list(model.parameters())

    def flat_gradient(output):
        parts = tg.autograd.grad(output, parameters, create_graph=True, materialize_grads=True)
        return tg.cat([part.flatten() for part in parts])

    hessian = [flat_gradient(x).tolist() for x in flat_gradient(loss_fn(model(X), y))]
    low, *_, high = np.linalg.eigvalsh(hessian)
    assert low < -high / 4
    assert max_stable_lr(model, loss_fn, loader) == pytest.approx(2 / high, rel=1e-6)


def test_loss_without_curvature_has_no_limit():
    assert max_stable_lr(nn.Linear(3, 1), lambda out, _: out.sum(), regression_loader()) == tg.inf


@pytest.mark.parametrize("standardised", [False, True])
def test_divergence_quotes_the_limit_and_blames_features_only_if_unscaled(standardised):
    model, loader = linear(*diabetes(standardised), 442)
    limit = max_stable_lr(model, MSE, loader)
    with pytest.raises(NonFiniteLossError, match=re.escape(f"about {limit:.3g}.")) as caught:
        train(model, loader, 4 * limit, 300)
    assert ("Unscaled features make it so small: column 4" in str(caught.value)) != standardised


def exact_noise_scale(X, y, model):
    gradients = 2 * (X @ model.weight.detach().numpy().T - y) * X
    return gradients.var(0).sum() / (gradients.mean(0) ** 2).sum()


@pytest.mark.parametrize("loss_fn", [MSE, half_squared_error])
@pytest.mark.parametrize("batch_size", [10, 1008])
def test_noise_scale_is_exact_for_least_squares(batch_size, loss_fn):
    X, y = reference_problem()
    model, loader = linear(X, y, batch_size)
    exact = exact_noise_scale(X, y, model)
    assert gradient_noise_scale(model, loss_fn, loader) == pytest.approx(exact, rel=1e-9)
    assert gradient_noise_scale(model, loss_fn, list(loader)) == pytest.approx(exact, rel=1e-9)


def test_noise_scale_of_a_large_sorted_set_is_estimated_from_a_sample():
    X = np.random.default_rng(0).normal(size=(100_000, 20))
    X = X[X[:, 0].argsort()]
    model, loader = linear(X, X[:, :1], 256, shuffle=False)
    exact = exact_noise_scale(X, X[:, :1], model)
    assert gradient_noise_scale(model, MSE, loader) == pytest.approx(exact, rel=0.1)


def test_noise_scale_covers_only_the_rows_that_the_sampler_visits():
    X, y = reference_problem()
    model, loader = linear(X, y, 8, shuffle=False, sampler=SubsetRandomSampler(range(50)))
    exact = exact_noise_scale(X[:50], y[:50], model)
    assert gradient_noise_scale(model, MSE, loader) == pytest.approx(exact)


def test_comparison_has_a_row_for_each_size_and_recommends_one_that_converged(
    tmp_path, monkeypatch
):
    # The clock decides where the few readings fall, and so how much noise they happen to show.
    clock = SimpleNamespace(perf_counter=itertools.count(0, 0.001).__next__)
    monkeypatch.setattr(batch_sizes, "time", clock)
    X, y = reference_problem()
    model, loader = linear(X, y, 10)
    result = compare_batch_sizes(model, MSE, loader, seconds=0.02)
    table, least = {row["batch_size"]: row for row in result.table}, np.linalg.lstsq(X, y)[1][0]
    assert list(table) == [1, 64, 128, 256, 512, 1008]
    assert table[1008]["lr"] == pytest.approx(1008 / 2 / np.linalg.eigvalsh(X.T @ X)[-1])
    assert table[1008]["final_loss"] == pytest.approx(least / 1008)
    assert table[1]["noise"] > table[512]["noise"] > 100 * table[1008]["noise"]
    best = table[result.recommended]
    assert best["seconds_to_target"] <= 2 * min(row["seconds_to_target"] for row in table.values())
    assert best["final_loss"] <= result.target == pytest.approx(1.01 * least / 1008)
    figure = result.plot(tmp_path / "sizes.png")
    assert [len(ax.lines) + len(ax.patches) for ax in figure.axes] == [7, 7, 6, 6]


def test_comparison_aims_at_the_optimum_and_takes_the_same_steps_to_it_each_time():
    X, y = diabetes(standardised=True)
    model, loader = linear(X, y, 32)
    results = [compare_batch_sizes(model, MSE, loader, [64, 442], seconds=0.05) for _ in range(2)]
    least = np.linalg.lstsq(X, y)[1][0] / 442
    assert [result.target for result in results] == pytest.approx([1.01 * least] * 2, rel=1e-3)
    first, second = (result.trials[0] for result in results)
    assert first.lr == second.lr and first.losses[:12].tolist() == second.losses[:12].tolist()


@pytest.mark.parametrize(
    ("paces", "advice", "recommended"),
    [((1, 3, 9), "Use batch size 1:", 1), ((1.5, 1, 9), "Batch sizes 1 and 8 tie", 8)],
)
def test_sizes_that_a_clock_cannot_tell_apart_are_said_to_tie(paces, advice, recommended):
    steps = np.arange(20)
    trials = [Trial(8**i, 0.1, steps, steps * x, 0.5**steps) for i, x in enumerate(paces)]
    result = BatchSizeComparison(trials, target=0.01)
    assert advice in str(result) and result.recommended == recommended


def test_a_size_that_only_dips_below_the_target_is_not_recommended():
    steps = np.arange(30)
    lucky = Trial(8, 0.1, steps, steps / 10, np.where((steps > 0) & (steps < 6), 0.0, 1.0))
    steady = Trial(64, 0.1, steps, steps, 0.5**steps)
    result = BatchSizeComparison([lucky, steady], target=0.01)
    assert result.tied == [64] and lucky.steps_to(result.target) == np.inf


def test_comparison_finds_a_step_that_works_where_half_the_local_limit_does_not():
    X, y = pytest.importorskip("sklearn.datasets").load_digits(return_X_y=True)
    loader = DataLoader(TensorDataset((X[:512] / 16).astype("f4"), y[:512]))
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    loss_fn, batches = nn.CrossEntropyLoss(), DataLoader(loader.dataset, 128)
    (trial,) = compare_batch_sizes(model, loss_fn, loader, [128], seconds=0.1).trials
    assert trial.lr < max_stable_lr(model, loss_fn, batches) / 4
    assert trial.final_loss < trial.losses[0] / 2


def briefly(*arguments):
    return compare_batch_sizes(*arguments, [8, 999], seconds=0.01)


@pytest.mark.parametrize("diagnostic", [max_stable_lr, gradient_noise_scale, briefly])
def test_model_and_random_state_are_left_as_they_were(diagnostic):
    def build():
        tg.manual_seed(0)
        layers = nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.2), nn.Linear(4, 1)
        model, generator = nn.Sequential(*layers), tg.Generator().manual_seed(1)
        model(tg.randn(5, 3)).sum().backward()
        model[0].bias.requires_grad = False
        return model.eval(), regression_loader(40, batch_size=8, generator=generator)

    def state(model, loader):
        grads = [parameter.grad for parameter in model.parameters()]
        return [model.state_dict(), grads, model[2].training, list(loader), tg.rand(1)]

    expected = state(*build())
    model, loader = build()
    pending = model(tg.ones(2, 3)).sum()
    with tg.no_grad():
        diagnostic(model, lambda out, y: MSE(out, y) + model[0].weight.square().sum(), loader)
    assert_same(state(model, loader), expected)
    pending.backward()  # The weights that it saved were never overwritten.


@pytest.mark.parametrize("diagnostic", [max_stable_lr, gradient_noise_scale, briefly])
def test_bad_input_is_named(diagnostic):
    model, loader = nn.Linear(3, 1), regression_loader()
    with pytest.raises(TypeError, match="read again"):
        diagnostic(model, MSE, iter(loader))
    loader.dataset.tensors[0][3, 1] = tg.nan
    with pytest.raises(ValueError, match="not finite"):
        diagnostic(model, MSE, loader)
    with pytest.raises(ValueError, match="requires grad"):
        diagnostic(model.requires_grad_(False), MSE, loader)


def test_a_lazy_layer_is_left_lazy():
    model, loader = nn.Sequential(nn.LazyLinear(1)), regression_loader()
    assert gradient_noise_scale(model, MSE, loader) > 0
    with pytest.raises(ValueError, match="Run one batch"):
        max_stable_lr(model, MSE, loader)
    assert type(model[0]) is nn.LazyLinear
    assert model(tg.ones(2, 5)).shape == (2, 1)


def loss_with_a_parameter(start):
    """The parameter climbs by the learning rate at each step, and the loss with it."""
    extra = nn.Parameter(tg.tensor(start))
    return extra, lambda p, t: 0 * p.sum() + (extra.detach() - extra) + extra.detach() ** 2


@pytest.mark.filterwarnings("ignore::tinygrad_gd.training.DivergenceWarning")
def test_looking_for_divergence_keeps_what_was_trained_outside_the_model():
    model, (extra, loss_fn) = nn.Linear(3, 1), loss_with_a_parameter(2.0**-10)
    optimizer = tg.optim.SGD([*model.parameters(), extra], 0.25)
    tg.fit(model, loss_fn, optimizer, regression_loader(20), epochs=3)
    assert extra.item() == 2.0**-10 + 12 * 0.25


@pytest.mark.parametrize("model", [nn.Linear(3, 1), nn.Identity()])
def test_after_divergence_a_parameter_outside_the_model_is_that_of_the_last_epoch(model):
    (extra, loss_fn), kept = loss_with_a_parameter(1.0), []
    optimizer = tg.optim.SGD([*model.parameters(), extra], 1e18)
    options = {"epochs": 9, "callback": lambda _: kept.append(extra.item())}
    with pytest.raises(tg.training.NonFiniteLossError, match="end of epoch 4"):
        tg.fit(model, loss_fn, optimizer, regression_loader(20), **options)
    assert extra.item() == kept[-1] == pytest.approx(16e18)


def test_comparing_batch_sizes_leaves_no_gradient_on_the_parameters_of_the_loss():
    weight = nn.Parameter(tg.tensor(1.0))
    parts = nn.Linear(3, 1), lambda p, t: weight * (p - t).square().mean(), regression_loader()
    tg.training.compare_batch_sizes(*parts, [4], seconds=0.01)
    assert weight.grad is None


def test_fewer_passes_see_less_of_the_largest_curvature():
    data = TensorDataset(tg.randn(200, 40) * tg.linspace(1, 2, 40), tg.randn(200, 1))
    problem = nn.Linear(40, 1), nn.MSELoss(), DataLoader(data, 200)
    one, ten, full = (max_stable_lr(*problem, max_passes=n) for n in (1, 10, 32))
    assert one > 1.5 * full and ten == pytest.approx(full, rel=0.05)
    with pytest.raises(ValueError, match="max_passes"):
        max_stable_lr(*problem, max_passes=0)
