"""`fit` does what the hand-written loop does, and never hides a ruined run."""

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same

import tinygrad_gd as tg
from tinygrad_gd import nn
from tinygrad_gd.optim import lr_scheduler
from tinygrad_gd.training import DivergenceWarning, NonFiniteLossError
from tinygrad_gd.utils import data
from tinygrad_gd.utils.data import DataLoader, TensorDataset


def line(rows=24):
    x = tg.randn(rows, 5, dtype=tg.float64)
    return TensorDataset(x, x.sum(1, keepdim=True))


def fit(loader, epochs, lr=0.01, model=None, loss=nn.functional.mse_loss, **options):
    model = model or nn.Linear(5, 1).double()
    optimizer = tg.optim.SGD(model.parameters(), lr)
    return tg.fit(model, loss, optimizer, loader, epochs=epochs, **options)


class Curriculum(data.SubsetRandomSampler):
    def set_epoch(self, epoch):
        self.indices = range(7 + 5 * epoch)


class Merging(nn.Linear):
    def train(self, mode=True):
        self.gain = 1.0 if mode else 0.5
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) * getattr(self, "gain", 1.0)


class NewData:
    def __init__(self, loader):
        self.dataset = getattr(loader, "dataset", line())

    def step(self):
        self.dataset.tensors = tuple(x.T.clone().T * 0.9 for x in line().tensors)


LOADERS = [
    lambda n: DataLoader(line(), n, shuffle=True),
    lambda n: DataLoader(line(), n, drop_last=True),
    lambda n: DataLoader(line(), n, sampler=Curriculum(range(24))),
    lambda n: DataLoader(line(), n, sampler=data.RandomSampler(range(24), True, 31)),
    lambda n: DataLoader(line(), n, True, num_workers=2, persistent_workers=True),
    lambda n: DataLoader(line() + line(), n, True, num_workers=2),
    lambda n: list(DataLoader(line(), n)),
]
SCHEDULERS = [
    lambda optimizer, loader: None,
    lambda optimizer, loader: lr_scheduler.StepLR(optimizer, 1, 0.5),
    lambda optimizer, loader: lr_scheduler.OneCycleLR(optimizer, 0.05, 4),
    lambda optimizer, loader: lr_scheduler.OneCycleLR(optimizer, 0.05, 4 * len(loader)),
    lambda optimizer, loader: NewData(loader),
]


@settings(max_examples=50)
@given(st.sampled_from(LOADERS), st.sampled_from(SCHEDULERS), st.integers(2, 6), st.booleans())
def test_any_loader_and_scheduler(backend, make_loader, make_scheduler, size, validates):
    def build():
        tg.manual_seed(0)
        model, loader = Merging(5, 1).double(), make_loader(size)
        optimizer = tg.optim.SGD(model.parameters(), 0.02, momentum=0.5)
        return model, optimizer, loader, make_scheduler(optimizer, loader), [line(4).tensors]

    model, optimizer, loader, scheduler, held_out = build()
    each_batch, losses = getattr(scheduler, "total_steps", 0) > 4, []
    for epoch in range(4):
        getattr(getattr(loader, "sampler", None), "set_epoch", int)(epoch)
        for x, y in loader:
            optimizer.zero_grad()
            losses.append(nn.functional.mse_loss(model(x), y))
            losses[-1].backward()
            optimizer.step()
            each_batch and scheduler.step()
        scheduler and not each_batch and scheduler.step()
    expected = [tg.stack(losses), model.state_dict(), tg.rand(1)]

    if each_batch and isinstance(getattr(loader, "sampler", None), Curriculum):
        return  # Its length at the start says nothing about the run's.
    model, optimizer, loader, scheduler, held_out = build()
    options = {"scheduler": scheduler, "validation": held_out if validates else None}
    history = tg.fit(model, nn.MSELoss(), optimizer, loader, epochs=4, **options)
    assert_same([tg.tensor(history.batch_losses), model.state_dict(), tg.rand(1)], expected)


def test_the_same_labels_in_another_order_are_ambiguous():
    frame = pd.DataFrame({"x": [1.0, 2, 3], "y": [10.0, 20, 30]})
    with pytest.raises(ValueError, match=r"y\.loc\[X\.index\].*to_numpy"):
        TensorDataset(frame[["x"]], frame.y[::-1])
    assert len(TensorDataset(frame[["x"]][:2], frame.y[1:])) == 2


def test_nan_in_validation_is_named():
    held_out = line(8)
    held_out.tensors[0][3, 2] = tg.nan
    with pytest.raises(NonFiniteLossError, match=r"validation data: .* row 3, column 2"):
        fit(DataLoader(line(), 8), 3, validation=DataLoader(held_out, 8))


def test_an_explosion_that_stays_finite_gets_advice():
    with pytest.warns(DivergenceWarning, match="max_stable_lr") as caught:
        fit(DataLoader(line(), 24), 20, lr=1.5)
    assert caught[0].filename == __file__


def test_a_trained_model_that_is_shaken_has_not_exploded():
    model, loader = nn.Linear(5, 1).double(), DataLoader(line(), 4)
    fit(loader, 200, 0.1, model)
    history = tg.fit(model, nn.MSELoss(), tg.optim.Adam(model.parameters()), loader, epochs=5)
    assert max(history.epoch_losses) > 1e6 * history.batch_losses[0]


@pytest.mark.parametrize(
    ("loss", "blamed"),
    [
        (lambda p, t: -(t * p.log() + (1 - t) * (1 - p).log()).mean(), "log made infinity"),
        (lambda p, t: (p - t - 0.1).relu().sqrt().sum() + (0 * p).sqrt().sum(), "SqrtBackward"),
    ],
)
def test_a_singular_op_is_not_called_divergence(loss, blamed):
    x = tg.tensor([[-0.1], [0.1], [5.0]])
    model, rows = nn.Sequential(nn.Linear(1, 1), nn.Sigmoid()), TensorDataset(x, (x > 0).float())
    with pytest.raises(NonFiniteLossError, match=f"(?s)one op: .*{blamed}.*test_fit_against_loop"):
        fit(DataLoader(rows, 3), 5000, 0.2, model, loss)
    assert model[0].weight.isfinite().all()
