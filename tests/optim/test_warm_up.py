"""RAdam, and the schedules that warm up or restart, against PyTorch."""

import copy

import pytest
from support import assert_fit_matches_loop, assert_same, regression_loader

import tinygrad_gd as tg
from tinygrad_gd import nn
from tinygrad_gd.optim import lr_scheduler


@pytest.mark.parametrize(
    "options",
    [{}, {"betas": (0.5, 0.8), "weight_decay": 0.1}, {"betas": (0.9, 0.6), "eps": 0.0},
     {"weight_decay": 0.1, "decoupled_weight_decay": True, "maximize": True}],
    ids=str,
)  # fmt: skip
def test_radam(options, torch):
    def run(t):
        x = t.tensor([1.0, -2.0, 0.0], dtype=t.float64, requires_grad=True)
        optimizer, path = t.optim.RAdam([x], 0.1, **options), []
        for _ in range(15):
            optimizer.zero_grad()
            x.cos().sum().backward()
            optimizer.step()
            path.append(x.detach().clone())
        return path, optimizer.state_dict()

    assert_same(run(tg), run(torch))


def test_compiled_radam_leaves_its_early_phase(backend):
    def build():
        model = nn.Linear(3, 1)
        return model, nn.MSELoss(), tg.optim.RAdam(model.parameters(), 0.1), regression_loader()

    assert_fit_matches_loop(build, backend)


SCHEDULES = [
    "LinearLR(o)", "LinearLR(o, 1.0, 0.0, 8)", "CosineAnnealingWarmRestarts(o, 4)",
    "CosineAnnealingWarmRestarts(o, 2, 3, 0.01)",
    "SequentialLR(o, [LinearLR(o, 0.1, total_iters=4), CosineAnnealingLR(o, 9)], [4])",
    "SequentialLR(o, [ExponentialLR(o, 0.5), LinearLR(o), LambdaLR(o, lambda n: n + 2)], [2, 11])",
    "SequentialLR(o, [LinearLR(o), CosineAnnealingWarmRestarts(o, 3, 2)], [3])",
]  # fmt: skip


def build(t, source):
    groups = [{"params": [t.ones(1, requires_grad=True)], "lr": lr} for lr in (0.5, 0.1)]
    optimizer = t.optim.SGD(groups)
    return optimizer, eval(source, vars(t.optim.lr_scheduler) | {"o": optimizer})


def rates(optimizer, scheduler, arguments):
    seen = []
    for argument in arguments:
        seen += scheduler.get_last_lr() + [group["lr"] for group in optimizer.param_groups]
        optimizer.step()
        scheduler.step(*argument)
    return seen


@pytest.mark.parametrize("source", SCHEDULES)
def test_schedule(source, torch):
    ours, theirs = (rates(*build(t, source), [()] * 20) for t in (tg, torch))
    assert ours == pytest.approx(theirs, rel=1e-12, abs=1e-15)


@pytest.mark.parametrize("source", SCHEDULES[2:4])
def test_restarts_at_fractions_of_an_epoch(source, torch):
    ours, theirs = (rates(*build(t, source), [(i / 3,) for i in range(70)]) for t in (tg, torch))
    assert ours == pytest.approx(theirs, rel=1e-12)


@pytest.mark.parametrize("source", SCHEDULES)
def test_schedule_resumes(source):
    first, second = build(tg, source), build(tg, source)
    rates(*first, [()] * 3)
    for old, new in zip(first, second):
        new.load_state_dict(copy.deepcopy(old.state_dict()))
    assert rates(*second, [()] * 12) == rates(*first, [()] * 12)


def test_a_sequence_needs_a_milestone_between_each_two():
    optimizer, scheduler = build(tg, "LinearLR(o)")
    with pytest.raises(ValueError, match="one milestone between"):
        lr_scheduler.SequentialLR(optimizer, [scheduler], [3])
