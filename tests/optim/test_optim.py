"""Every optimiser and scheduler beside PyTorch's, option by option."""

import copy
import inspect

import numpy as np
import pytest
from support import assert_same

import tinygrad_gd as tg

FIRST_ORDER = {
    "SGD": [
        {"momentum": 0.9}, {"momentum": 0.9, "dampening": 0.3}, {"momentum": 0.5, "nesterov": True},
    ],
    "Adam": [
        {"betas": (0.5, 0.6)}, {"eps": 0.1}, {"amsgrad": True, "betas": (0.9, 0.1)},
        {"weight_decay": 0.2, "decoupled_weight_decay": True}, {"betas": (0.0, 0.0)},
    ],
    "AdamW": [{"amsgrad": True}, {"weight_decay": 0}],
    "RMSprop": [
        {"alpha": 0.5}, {"eps": 0.1}, {"momentum": 0.8}, {"centered": True},
        {"centered": True, "momentum": 0.5},
    ],
    "Adagrad": [{"lr_decay": 0.3}, {"initial_accumulator_value": 2.0}, {"eps": 0.1}],
    "Adadelta": [{"rho": 0.5}, {"eps": 0.1}],
}  # fmt: skip
SHARED = [{}, {"lr": 0.05}, {"weight_decay": 0.3}, {"maximize": True}, {"foreach": False}]
CASES = [(name, options) for name, own in FIRST_ORDER.items() for options in SHARED + own]


def parameters(lib, dtype="float64"):
    rng = np.random.default_rng(0)
    arrays = [np.asarray(rng.normal(size=shape), dtype) for shape in [(2, 3), (3,), (), (2,)]]
    return [lib.tensor(array, requires_grad=True) for array in arrays]


def descend(optimizer, params, steps):
    """The last parameter never gets a gradient."""

    def closure():
        optimizer.zero_grad()
        loss = ((params[0] * params[1]).sin().sum() - params[2]) ** 2 + (params[1] ** 4).sum()
        loss.backward()
        return loss

    return [optimizer.step(closure).detach() for _ in range(steps)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
def test_first_order_optimiser(torch, name, options, dtype):
    def run(lib):
        params = parameters(lib, dtype)
        groups = [{"params": params[:1], "lr": 0.02}, {"params": params[1:]}]
        optimizer = getattr(lib.optim, name)(groups, **options)
        losses = descend(optimizer, params, 6)
        return losses, params, optimizer.state_dict(), repr(optimizer)

    assert_same(run(tg), run(torch))


@pytest.mark.parametrize("name", FIRST_ORDER)
def test_tensor_and_numpy_learning_rates_act_like_floats(name):
    results = []
    for lr in 0.125, tg.tensor(0.125), np.float64(0.125):
        params = parameters(tg, "float32")
        descend(getattr(tg.optim, name)(params, lr=lr), params, 3)
        results.append([param.tolist() for param in params])
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("name", [*FIRST_ORDER, "LBFGS"])
def test_signature(torch, name):
    ours, theirs = (inspect.signature(getattr(lib.optim, name)).parameters for lib in (tg, torch))
    assert [(p.name, p.kind, p.default) for p in ours.values()] == [
        (p.name, p.kind, p.default) for p in theirs.values()
    ]


def test_named_parameters_keep_their_names(torch):
    ours, theirs = (lib.optim.Adam(lib.nn.Linear(1, 1).named_parameters()) for lib in (tg, torch))
    assert_same(ours.state_dict(), theirs.state_dict())


@pytest.mark.filterwarnings("ignore:Optimizer.load_state_dict currently casts")  # PyTorch's.
def test_loaded_state_takes_the_dtype_of_the_parameters(torch):
    def run(lib):
        narrow, wide = parameters(lib, "float32"), parameters(lib)
        source, target = lib.optim.Adam(narrow), lib.optim.Adam(wide)
        descend(source, narrow, 2)
        target.load_state_dict(source.state_dict())
        return [str(value.dtype) for value in target.state[wide[0]].values()]

    assert run(tg) == run(torch)


def test_copied_optimiser_carries_on_with_its_own_parameters():
    params = parameters(tg)
    optimizer = tg.optim.Adam(params, lr=0.1)
    descend(optimizer, params, 2)
    twin = copy.deepcopy((optimizer, params))
    assert_same(descend(*twin, 3), descend(optimizer, params, 3))


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


LBFGS = [
    {}, {"lr": 0.05}, {"history_size": 2}, {"max_eval": 3}, {"max_iter": 1},
    {"tolerance_grad": 0.5}, {"tolerance_change": 0.01}, {"maximize": True},
]  # fmt: skip


@pytest.mark.parametrize("loss", [rosenbrock, lambda x: ((3 * x).sin() + x**4 / 9).sum() / 100])
@pytest.mark.parametrize(
    ("options", "search"),
    [(options, search) for options in LBFGS for search in (None, "strong_wolfe")]
    + [({"lr": 30}, "strong_wolfe")],
    ids=str,
)
def test_lbfgs_evaluates_the_loss_at_the_same_points(torch, options, loss, search):
    def run(lib):
        params, visited = parameters(lib), []
        optimizer = lib.optim.LBFGS(params, **{"max_iter": 5} | options, line_search_fn=search)

        def closure():
            optimizer.zero_grad()
            x = lib.nn.utils.parameters_to_vector(params[:3])
            visited.append(x.tolist())
            (value := -loss(x) if "maximize" in options else loss(x)).backward()
            return value

        losses = [optimizer.step(closure).item() for _ in range(3)]
        state = optimizer.state[params[0]]
        return visited, losses, params[0].tolist(), state["n_iter"], state["func_evals"]

    for ours, theirs in zip(run(tg), run(torch)):
        np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-9, strict=True)


class Warmup:
    epochs = 0

    def __call__(self, epoch):
        self.epochs = epoch
        return min(1, (epoch + 1) / 4)


SCHEDULES = [
    ("StepLR", {"step_size": 3}),
    ("StepLR", {"step_size": 1, "gamma": 0.7}),
    ("MultiStepLR", {"milestones": [0, 2, 5, 5], "gamma": 0.5}),
    ("ExponentialLR", {"gamma": 0.9}),
    ("LambdaLR", {"lr_lambda": lambda epoch: 1 / (1 + epoch)}),
    ("LambdaLR", {"lr_lambda": [lambda epoch: 0.5**epoch, Warmup()]}),
    ("CosineAnnealingLR", {"T_max": 20}),
    ("CosineAnnealingLR", {"T_max": 3, "eta_min": 0.01}),
    ("OneCycleLR", {"max_lr": 1.0, "total_steps": 12}),
    ("OneCycleLR", {"max_lr": [1.0, 2.0], "epochs": 3, "steps_per_epoch": 5, "three_phase": True}),
    ("OneCycleLR", {"max_lr": 1, "total_steps": 14, "anneal_strategy": "linear", "pct_start": 0.5}),
    ("OneCycleLR", {"max_lr": 1.0, "total_steps": 14, "cycle_momentum": False, "div_factor": 4.0}),
    ("OneCycleLR", {"max_lr": 1.0, "total_steps": 14, "base_momentum": [0.1, 0.2],
                    "max_momentum": 0.5, "final_div_factor": 2.0}),
    ("ReduceLROnPlateau", {"patience": 1}),
    ("ReduceLROnPlateau", {"patience": 0, "mode": "max", "factor": 0.5, "cooldown": 2}),
    ("ReduceLROnPlateau", {"patience": 0, "threshold": 0.3, "min_lr": [0.02, 0.001]}),
    ("ReduceLROnPlateau", {"patience": 0, "threshold": 0.3, "threshold_mode": "abs", "eps": 0.005}),
]  # fmt: skip
METRICS = [5, 4, 3.8, 3.9, 2, 2.1, float("nan"), 1.9, 1.5, 6, 1.4, 1.45]


def scheduled(lib, name, options, kind="SGD"):
    a, b, *_ = parameters(lib)
    optimizer = getattr(lib.optim, kind)([{"params": [a], "lr": 0.3}, {"params": [b]}], lr=0.1)
    return optimizer, getattr(lib.optim.lr_scheduler, name)(optimizer, **options)


def follow(optimizer, scheduler, metrics):
    """Return every number that the scheduler may touch, after each of its steps."""
    seen = []
    for metric in metrics:
        optimizer.step()
        scheduler.step(*[metric] * ("Plateau" in type(scheduler).__name__))
        for group, last in zip(optimizer.param_groups, scheduler.get_last_lr()):
            seen += [last, group["lr"], *group.get("betas", [group.get("momentum")])]
    return seen


@pytest.mark.parametrize("kind", ["SGD", "Adam"])
@pytest.mark.parametrize(("name", "options"), SCHEDULES)
def test_scheduler(torch, name, options, kind):
    ours, theirs = (scheduled(lib, name, options, kind) for lib in (tg, torch))
    assert ours[1].get_last_lr() == pytest.approx(theirs[1].get_last_lr(), rel=1e-12)
    assert follow(*ours, METRICS) == pytest.approx(follow(*theirs, METRICS), rel=1e-12)
    assert ours[0].param_groups[0].keys() == theirs[0].param_groups[0].keys()


@pytest.mark.parametrize(("name", "options"), SCHEDULES)
def test_scheduler_state_goes_to_and_from_pytorch(torch, name, options):
    for first, second in (tg, torch), (torch, tg):
        source, target = scheduled(first, name, options), scheduled(second, name, options)
        follow(*source, METRICS[:5])
        for part, saved in zip(target, source):
            part.load_state_dict(copy.deepcopy(saved.state_dict()))
        assert follow(*target, METRICS[5:]) == pytest.approx(follow(*source, METRICS[5:]), 1e-12)


@pytest.mark.filterwarnings("ignore:The epoch parameter")
@pytest.mark.parametrize(("name", "options"), [s for s in SCHEDULES if "Plateau" not in s[0]])
def test_scheduler_resumed_by_last_epoch_or_sent_to_an_epoch(torch, name, options):
    def run(lib):
        optimizer, scheduler = scheduled(lib, name, options)
        follow(optimizer, scheduler, range(5))
        resumed = type(scheduler)(optimizer, **options, last_epoch=5)
        seen = follow(optimizer, resumed, range(3))
        resumed.step(4)
        return seen + resumed.get_last_lr()

    assert run(tg) == pytest.approx(run(torch), rel=1e-12)


def test_two_schedulers_act_on_one_optimiser(torch):
    def run(lib):
        optimizer, cosine = scheduled(lib, "CosineAnnealingLR", {"T_max": 9})
        steps = lib.optim.lr_scheduler.StepLR(optimizer, 2)
        return [x for _ in range(6) for s in (cosine, steps) for x in follow(optimizer, s, [0])]

    assert run(tg) == pytest.approx(run(torch), rel=1e-12)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [("clip_grad_norm_", args) for args in [(0.5,), (99,), (0.5, 1), (0.5, "inf"), (0.5, 3, True)]]
    + [("clip_grad_value_", (0.4,))],
)
def test_clipping(torch, function, arguments):
    def run(lib):
        params = parameters(lib)
        descend(lib.optim.SGD(params), params, 1)
        return getattr(lib.nn.utils, function)(iter(params), *arguments), [p.grad for p in params]

    assert_same(run(tg), run(torch))
