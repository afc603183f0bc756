"""What `fit` keeps between its calls is never stale, never seen, and keeps nothing alive."""

import copy
import gc
import pickle
import random
import weakref

import numpy as np
import pytest
from support import assert_same, regression_loader

import tinygrad_gd as tg
from tinygrad_gd import nn
from tinygrad_gd.training.feeds import PacedStep
from tinygrad_gd.utils.data import DataLoader, TensorDataset


class Job:
    def __init__(self):
        tg.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)).double()
        self.optimizer = tg.optim.SGD(self.model.parameters(), 0.05, momentum=0.5)
        self.loader = regression_loader(20, dtype=np.float64)
        self.held_out = regression_loader(15, dtype=np.float64)
        self.scale, self.limit, self.metrics = 1.0, None, {"error": nn.L1Loss()}

    def loss(self, prediction, target):
        return self.scale * (prediction - target).square().mean()

    def fit(self, epochs=1, **options):
        options |= {"validation": self.held_out, "metrics": self.metrics}
        parts = self.model, self.loss, self.optimizer, self.loader
        return tg.fit(*parts, epochs=epochs, max_grad_norm=self.limit, **options)


def test_a_second_call_runs_no_step_in_python(backend, monkeypatch):
    (job := Job()).fit(2)
    monkeypatch.setattr(PacedStep, "run_python", None)
    assert job.fit().backend == backend


CHANGES = [
    lambda job: None,
    lambda job: job.optimizer.zero_grad(),
    lambda job: job.optimizer.param_groups[0].update(lr=random.uniform(0.01, 0.05)),
    lambda job: job.optimizer.load_state_dict(job.optimizer.state_dict()),
    lambda job: job.model[0].reset_parameters(),
    lambda job: job.model[0].requires_grad_(not job.model[0].bias.requires_grad),
    lambda job: job.model.__setitem__(1, random.choice([nn.Tanh, nn.ReLU, nn.Dropout])()),
    lambda job: setattr(job.model[2].weight, "data", job.model[2].weight.data / 2),
    lambda job: job.model.eval(),
    lambda job: setattr(job, "scale", 1.5 - job.scale),
    lambda job: setattr(job, "limit", random.choice([None, 0.1, 0.2])),
    lambda job: job.metrics.update(error=random.choice([nn.L1Loss, nn.MSELoss])()),
    lambda job: job.loader.dataset.tensors[0].mul_(0.9),
    lambda job: setattr(job.held_out.dataset.tensors[1], "data", tg.randn(15, 1).double()),
    lambda job: setattr(job, "loader", DataLoader(job.held_out.dataset, 5)),
]


@pytest.mark.parametrize("seed", range(3))
def test_any_change_between_calls_is_noticed(seed, backend):
    def outcome(compile):
        random.seed(seed)
        job, histories = Job(), []
        for change in random.sample(CHANGES, len(CHANGES)):
            histories.append(job.fit(2, compile=compile))
            change(job)
        frames = [tg.tensor(history.to_frame()) for history in [*histories, job.fit()]]
        return [frames, job.model.state_dict()], {history.backend for history in histories}

    (ours, backends), (expected, _) = outcome(True), outcome(False)
    assert_same(ours, expected)
    assert backends == {backend}


def test_copies_of_the_optimizer_show_no_trace():
    job, untouched = Job(), Job()
    job.fit(2), untouched.fit(2, compile=False)
    for twin in copy.deepcopy(job.optimizer), pickle.loads(pickle.dumps(job.optimizer)):
        assert vars(twin).keys() == vars(untouched.optimizer).keys()
    assert vars(job.model).keys() == vars(untouched.model).keys()


def test_a_model_is_freed_although_its_data_lives_on():
    (job := Job()).fit(2)
    data, model = (job.loader, job.held_out), weakref.ref(job.model)
    del job
    gc.collect()
    assert model() is None and data


@pytest.mark.parametrize("swapped", [False, True])
def test_data_is_freed_at_once_although_its_model_lives_on(swapped):
    job, X = Job(), np.ones((20, 3))
    job.loss = nn.MSELoss()  # Its own leads to the job, and so to the data.
    job.loader, array = DataLoader(TensorDataset(X, X[:, :1]), 5), weakref.ref(X)
    job.fit(2)
    if swapped:
        kept, job.loader = job.loader, regression_loader(21, batch_size=7, dtype=np.float64)
        job.fit(2)
        del kept
    job.loader = X = None
    assert array() is None
