"""Modules and optimisers under `fit`, and their answers to bad input."""

import gc
import weakref

import pytest
from support import assert_fit_matches_loop, regression_loader

import tinygrad_gd as tg
from tinygrad_gd import nn, optim
from tinygrad_gd.compiler.tracing.trace import Trace
from tinygrad_gd.nn.utils import rnn
from tinygrad_gd.optim import lr_scheduler


def small_net():
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
        ("Adam", {}),
        ("Adam", {"amsgrad": True, "maximize": True, "weight_decay": 0.1}),
        ("AdamW", {}),
        ("RMSprop", {"momentum": 0.5, "centered": True}),
        ("Adagrad", {"lr_decay": 0.1}),
        ("Adadelta", {}),
    ],
    ids=str,
)
def test_fit_stays_compiled_with_each_optimiser(backend, name, options):
    def build():
        model = small_net()
        optimizer = getattr(optim, name)(model.parameters(), lr=0.01, **options)
        return model, nn.MSELoss(), optimizer, regression_loader()

    assert_fit_matches_loop(build, backend)


@pytest.mark.parametrize("kind", [optim.SGD, optim.AdamW])
@pytest.mark.parametrize(
    "schedule",
    [
        lambda optimizer: lr_scheduler.ExponentialLR(optimizer, 0.8),
        lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=20),
    ],
    ids=["rate", "rate and momentum"],
)
def test_a_scheduler_causes_no_new_traces(backend, monkeypatch, kind, schedule):
    def build():
        model = small_net()
        optimizer = kind(model.parameters(), lr=0.05)
        return model, nn.MSELoss(), optimizer, regression_loader(rows=20), schedule(optimizer)

    traces, start = [], Trace.__init__
    monkeypatch.setattr(Trace, "__init__", lambda *args: traces.append(start(*args)))
    assert_fit_matches_loop(build, backend, epochs=8)
    assert len(traces) == 1


class Clipped(optim.Adam):
    def step(self):
        nn.utils.clip_grad_norm_(self._params(), 0.5)
        nn.utils.clip_grad_value_(self._params(), 0.2)
        super().step()


class OverFeatures(nn.Module):
    """Treats a row's three features as a sequence."""

    def __init__(self, layer):
        super().__init__()
        self.embed, self.layer, self.head = nn.Linear(1, 4), layer, nn.LazyLinear(1)

    def forward(self, x):
        output = self.layer(self.embed(x.T[:, :, None]))
        return self.head((output[0] if isinstance(output, tuple) else output)[-1])


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.RNN(4, 2, 2, dropout=0.2),
        lambda: nn.GRU(4, 2, bidirectional=True),
        lambda: nn.LSTM(4, 2),
        lambda: nn.TransformerEncoderLayer(4, 2, 4),
    ],
    ids=["RNN", "GRU", "LSTM", "encoder"],
)
def test_fit_stays_compiled_with_sequence_layers_lazy_layers_and_clipping(backend, layer):
    def build():
        model = OverFeatures(layer())
        optimizer = Clipped(model.parameters(), lr=0.01, eps=1e-3)
        return model, nn.MSELoss(), optimizer, regression_loader(rows=20)

    assert_fit_matches_loop(build, backend, epochs=2)


def test_module_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        weight = weakref.ref(small_net()[0].weight)
        assert weight() is None
    finally:
        gc.enable()


def test_appending_to_a_slice_loses_no_layer():
    layers = small_net()[1:].append(nn.ReLU())
    assert [type(layer) for layer in layers] == [nn.Tanh, nn.Linear, nn.ReLU]


def test_refused_insertion_leaves_the_list_whole():
    model = small_net()
    with pytest.raises(TypeError, match="must be a Module"):
        model.insert(1, "relu")
    assert len(model) == 3


def test_line_search_backs_away_from_a_loss_that_is_not_a_number():
    x = tg.tensor([0.5], requires_grad=True)
    optimizer = optim.LBFGS([x], lr=50, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        (loss := (10 * x - x.log()).sum()).backward()
        return loss

    for _ in range(3):
        optimizer.step(closure)
    assert x.item() == pytest.approx(0.1, rel=1e-3)


def weights():
    return [tg.ones(2, requires_grad=True)]


def clip_infinite_gradient():
    (weight,) = weights()
    weight.grad = tg.full((2,), tg.inf)
    nn.utils.clip_grad_norm_(weight, 1.0, error_if_nonfinite=True)


x = tg.ones(5, 2, 4)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: optim.Adam(weights(), betas=(0.9, 1.0)), ValueError, "betas"),
        (lambda: optim.RMSprop(weights(), lr=-1), ValueError, "learning rate"),
        (lambda: optim.Adam(weights(), capturable=True), NotImplementedError, "capturable"),
        (lambda: optim.Adam(weights()).load_state_dict(optim.SGD(weights()).state_dict()),
         ValueError, "not those of Adam"),
        (lambda: optim.LBFGS(weights()).step(), TypeError, "closure"),
        (lambda: optim.LBFGS([{"params": weights()}, {"params": weights()}]), ValueError, "group"),
        (lambda: lr_scheduler.StepLR(small_net(), 1), TypeError, "not Sequential"),
        (lambda: lr_scheduler.StepLR(optim.SGD(weights()), 1).step(0.37), TypeError, "integer"),
        (lambda: lr_scheduler.OneCycleLR(optim.SGD(weights()), 1), ValueError, "total_steps"),
        (clip_infinite_gradient, RuntimeError, "non-finite"),
        (lambda: nn.LSTM(3, 2)(x), RuntimeError, "input_size=3"),
        (lambda: nn.GRU(4, 3)(x, tg.ones(1, 1, 3)), RuntimeError, r"\(1, 2, 3\).*\(1, 1, 3\)"),
        (lambda: nn.LSTM(4, 3)(x, tg.ones(1, 2, 3)), RuntimeError, "hidden state"),
        (lambda: nn.GRU(4, 3, proj_size=2), ValueError, "proj_size"),
        (lambda: rnn.pack_padded_sequence(x, [2, 3]), RuntimeError, "enforce_sorted"),
        (lambda: rnn.pack_padded_sequence(x, [6, 3]), RuntimeError, "from 1 to 5"),
        (lambda: nn.MultiheadAttention(4, 3), ValueError, "divisible"),
        (lambda: nn.MultiheadAttention(4, 2)(x, x[:, :1], x[:, :1]), RuntimeError, "batch size"),
        (lambda: nn.MultiheadAttention(4, 2)(x, x, x, tg.ones(5, 2)), RuntimeError, r"\(2, 5\)"),
        (lambda: nn.MultiheadAttention(4, 2)(x, x, x, is_causal=True), RuntimeError, "hint"),
        (lambda: nn.init.normal_(nn.LazyLinear(2).weight), ValueError, "one batch"),
        (lambda: nn.LazyLinear(2).weight.numel(), ValueError, "uninitialized"),
        (lambda: nn.LazyConv2d(2, 2)(tg.ones(4, 4)), RuntimeError, "in_channels"),
        (lambda: nn.init.xavier_uniform_(tg.ones(3)), ValueError, "bias"),
        (lambda: nn.ModuleDict({"train": nn.ReLU()}), KeyError, "another name"),
        (lambda: small_net().train(regression_loader()), ValueError, "True or False"),
        (lambda: small_net().load_state_dict("model.pt"), TypeError, "not str"),
    ],
)  # fmt: skip
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
