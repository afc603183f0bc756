"""Whatever a model does in Python, `fit` gives what the loop gives: compiled if it can be."""

import random
import time

import numpy as np
import pytest
from support import assert_fit_matches_loop, regression_loader

import tinygrad_gd as tg
from tinygrad_gd import nn
from tinygrad_gd.compiler import EagerFallbackWarning

counter = 0


class Model(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.first, self.last = nn.Linear(3, 4), nn.Linear(4, 1)
        self.middle, self.calls, self.log = middle, 0, []
        self.array, self.unused = np.ones(4, np.float32), random.Random()
        self.register_buffer("average", tg.zeros(4))
        self.old_view = self.first.bias.detach()[:1]
        if middle is not reads_an_old_view:
            del self.old_view

    def forward(self, x):
        return self.last(self.middle(self, self.first(x)))

    def describe(self):
        print(self.calls)


def build(middle, scheduler=None):
    global counter
    counter = 0
    random.seed(0)
    model = Model(middle)
    optimizer = tg.optim.SGD(model.parameters(), lr=0.05)
    model.groups = optimizer.param_groups if middle is reads_the_rate else None
    return (
        model,
        nn.MSELoss(),
        optimizer,
        regression_loader(),
        scheduler and scheduler(model, optimizer),
    )


def accumulates_into_a_new_tensor(self, h):
    total = tg.zeros(4)
    total += h.mean(0)
    return h + total


def updates_a_buffer(self, h):
    self.average.mul_(0.5).add_(h.detach().mean(0))
    return h - self.average


def rebinds_a_buffer(self, h):
    old, self.average = self.average, h.detach().mean(0)
    return h - old


def draws_noise(self, h):
    return h + tg.randn(h.shape) * (tg.rand(4) > 0.5)


def uses_numpy_constants(self, h):
    return h * self.array / np.sqrt(4.0) + tg.arange(4)


def indexes(self, h):
    h = tg.cat([h[:, [0, 0]], h[:, 2:].tanh()], dim=1)
    h[:, 3] = h.max(1).values
    return h


def reads_the_rate(self, h):
    return h * self.groups[0]["lr"]


@pytest.mark.parametrize(
    "middle",
    [
        accumulates_into_a_new_tensor,
        updates_a_buffer,
        rebinds_a_buffer,
        draws_noise,
        uses_numpy_constants,
        indexes,
    ],
)
def test_stays_compiled(middle, backend):
    assert_fit_matches_loop(lambda: build(middle), backend, epochs=8)


@pytest.mark.parametrize("middle", [uses_numpy_constants, reads_the_rate, updates_a_buffer])
def test_changes_between_epochs_take_effect(middle, backend):
    class Meddler:
        def __init__(self, model, optimizer):
            self.model, self.optimizer = model, optimizer

        def step(self):
            self.model.array *= 0.9
            self.model.average = self.model.average + 1
            self.optimizer.param_groups[0]["lr"] *= 0.5

    assert_fit_matches_loop(lambda: build(middle, Meddler), backend, epochs=3)


def counts_calls(self, h):
    self.calls += 1
    return h * (1 if self.calls < 12 else 0.5)


def counts_in_a_global(self, h):
    global counter
    counter += 1
    return h / counter


def changes_an_array(self, h):
    self.array *= 0.9
    return h * self.array


def appends(self, h):
    self.log.append(1)
    return h / len(self.log)


def branches(self, h):
    return h if h.sum() > 0 else -h


def masks(self, h):
    return h + h[h > 0].sum() / 100


def reads_an_old_view(self, h):
    return h + self.old_view


def writes_to_part_of_a_new_tensor(self, h):
    total = tg.zeros(4)
    total[:2].add_(h.detach().mean())
    return h + total


EAGER = [
    (counts_calls, "changes model.calls"),
    (counts_in_a_global, "changes counter"),
    (changes_an_array, "changes model.array"),
    (appends, "changes model.log"),
    (branches, "reads a tensor's values into Python at .*test_staleness.py:[0-9]+"),
    (masks, "mask"),
    (reads_an_old_view, "memory"),
    (writes_to_part_of_a_new_tensor, "another view"),
    (lambda self, h: h * np.random.rand(), "np.random.* at .*test_staleness.py:[0-9]+"),
    (lambda self, h: h * random.random(), "random"),
    (lambda self, h: h * (time.time() > 0), "time"),
    (lambda self, h: self.describe() or h, "print"),
    (lambda self, h: h + tg.rand(1, generator=tg.manual_seed(1)), "seeds"),
]


@pytest.mark.parametrize(("middle", "reason"), EAGER)
def test_runs_eagerly_and_says_why_once(middle, reason, backend):
    with pytest.warns(EagerFallbackWarning, match=reason) as warnings:
        assert_fit_matches_loop(lambda: build(middle), "eager")
    assert len(warnings) == 1 and not warnings[0].filename.startswith(tg.__path__[0])


@pytest.mark.parametrize(
    ("hook", "compiles"),
    [(lambda g: g.clamp(-0.1, 0.1), True), (lambda g: g * random.random(), False)],
)
@pytest.mark.filterwarnings("ignore::tinygrad_gd.compiler.EagerFallbackWarning")
def test_gradient_hooks_are_part_of_the_step(hook, compiles, backend):
    def hooked():
        parts = build(lambda self, h: h)
        parts[0].first.weight.register_hook(hook)
        return parts

    assert_fit_matches_loop(hooked, backend if compiles else "eager")
