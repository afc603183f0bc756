"""A compiled call that returns a graph trains as the plain one does, as one node."""

import gc
import weakref

import pytest
from support import assert_same

import tinygrad_gd as tg
from tinygrad_gd import nn
from tinygrad_gd.autograd import grad


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(3, 3, False), nn.BatchNorm1d(3), nn.Tanh(), nn.Dropout()
        )
        self.head, self.spare = nn.Linear(3, 3), nn.Linear(3, 1)

    def forward(self, x):
        features = self.body(x)
        return {
            "features": features,
            "out": self.head(features),
            "root": (0 * self.spare(x)).sqrt(),
        }


def batch(**options):
    return tg.randn(5, 3, dtype=tg.float64, **options)


def plain(model):
    model(batch())["out"].square().sum().backward()


def input_gradient(model):
    model(x := batch(requires_grad=True))["out"].square().sum().backward()
    return x.grad


def several_calls(model):
    first, second = model(batch()), model(batch())
    (first["out"] * second["features"]).sum().backward()


def recurrent(model):
    x = batch(requires_grad=True).sin()
    for _ in range(3):
        x = model(x)["out"]
    x.square().sum().backward()


def retained(model):
    out = model(batch())["out"]
    out.sum().backward(retain_graph=True)
    model(batch())
    out.square().sum().backward()


def written_output(model):
    model(batch())["out"].relu_().sum().backward()


def chosen_gradient(model):
    return grad(model(batch())["features"].square().sum(), model.body[0].weight)


def evaluating(model):
    plain(model.eval())
    plain(model.train())


def penalty(model):
    out = model(x := batch(requires_grad=True))["out"]
    model(batch())
    (slope,) = grad(out.sin().sum(), x, create_graph=True)
    (slope.square().sum() + out.sum()).backward()


def inner_gradient(model):
    outputs = model(batch())
    outputs["features"].retain_grad()
    outputs["out"].square().sum().backward()
    return outputs["features"].grad


def through_an_output(model):
    outputs = model(batch())
    return grad(outputs["out"].square().sum(), outputs["features"])


def outcome(wrap, uses):
    tg.manual_seed(0)
    model = wrap(Net().double())
    model.head.weight.register_hook(lambda g: g / 2)
    optimizer, seen = tg.optim.SGD(model.parameters(), 0.02, 0.5, weight_decay=0.1), []
    for use in uses:
        seen.append(use(model))
        seen.append([None if x.grad is None else x.grad.clone() for x in model.parameters()])
        optimizer.step()
        optimizer.zero_grad()
    return model, [seen, model.state_dict(), tg.rand(1)]


@pytest.mark.parametrize(
    "use",
    [
        plain,
        input_gradient,
        several_calls,
        recurrent,
        retained,
        written_output,
        chosen_gradient,
        evaluating,
    ],
)
def test_trains_in_a_replay(use, backend):
    model, found = outcome(tg.compile, [use] * 4)
    assert_same(found, outcome(lambda model: model, [use] * 4)[1])
    assert model.backend == backend and "Python, because" not in model.report()


@pytest.mark.parametrize("use", [penalty, inner_gradient, through_an_output])
def test_what_one_node_cannot_show_is_run_again_as_python(use, backend):
    uses = [plain, input_gradient] * 2 + [use] * 2
    assert_same(outcome(tg.compile, uses)[1], outcome(lambda model: model, uses)[1])


def warm(model, x):
    model = tg.compile(model)
    model(x)
    return model


def test_errors_are_those_of_the_plain_graph(backend):
    model = warm(nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 1)), x := tg.ones(2))
    (loss := model(x)).backward()
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()
    for changed in x, model[2].weight:
        loss = model(x)
        changed.detach().mul_(2)
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()
    assert model.backend == backend


def test_independent_outputs_may_go_backward_one_after_the_other(backend):
    a, b = tg.ones(1, requires_grad=True), tg.ones(1, requires_grad=True)
    both = warm(lambda x: (a * a * x, b * b * b * x), x := tg.ones(1))
    for output in both(x):
        output.backward()
    assert (both.backend, a.grad.item(), b.grad.item()) == (backend, 2, 3)


def test_hooks_and_users_functions_inside_run_once_for_each_backward(backend):
    seen, layer = [], nn.Linear(1, 1)

    class Counted(tg.autograd.Function):
        forward = staticmethod(lambda ctx, x: x + 1)
        backward = staticmethod(lambda ctx, g: seen.append(1) or g)

    def hooked(x):
        (y := layer(x)).register_hook(seen.append)
        return y * 2

    for function in hooked, lambda x: Counted.apply(layer(x)):
        seen.clear()
        compiled = tg.compile(function)
        for _ in range(4):
            compiled(tg.ones(1)).backward()
        assert len(seen) == 4 and "Python, because" in compiled.report()


def test_a_spent_loss_keeps_no_batch_alive(backend):
    model, total = warm(nn.Linear(2, 1), tg.ones(2)), 0
    gc.disable()
    try:
        (loss := model(x := tg.ones(2))).backward()
        total, batch = total + loss, weakref.ref(x)
        del x
        assert batch() is None and model.backend == backend
    finally:
        gc.enable()


def test_a_recurrent_layer_with_views_for_outputs(backend):
    def gradients(wrap):
        tg.manual_seed(0)
        model = wrap(nn.LSTM(2, 3, 2, batch_first=True))
        for _ in range(3):
            out, (h, _) = model(tg.randn(4, 5, 2))
            (nn.functional.dropout(out).sum() + h.square().sum()).backward()
        return model, [x.grad for x in model.parameters()]

    model, found = gradients(tg.compile)
    assert_same(found, gradients(lambda model: model)[1])
    assert model.backend == backend


def test_second_derivatives_through_a_functional_call():
    model, x = nn.Sequential(nn.Linear(3, 4), nn.Tanh()), tg.randn(5, 3)
    weight = tg.randn(4, 3, requires_grad=True)

    def curvature(module):
        loss = tg.func.functional_call(module, {"0.weight": weight}, x).sum()
        return grad(grad(loss, weight, create_graph=True)[0].sum(), weight)[0]

    compiled = tg.compile(model)
    assert all(tg.equal(curvature(compiled), curvature(model)) for _ in range(4))


@pytest.mark.parametrize("last", [nn.Identity, nn.Tanh, nn.Dropout])
def test_large_results_and_gradients_outlive_later_calls(last):
    """They are written straight into new memory, unless the backward half reads them too."""
    model = nn.Sequential(nn.Linear(130, 140), last())

    def history(forward):
        tg.manual_seed(0)
        kept = []
        for _ in range(4):
            model.zero_grad()
            x = tg.randn(150, 130, requires_grad=True)
            (out := forward(x)).square().mean().backward()
            with tg.no_grad():
                kept += [out.detach(), x.grad, model[0].weight.grad, forward(x)]
        return kept

    compiled = tg.compile(model)
    for ours, theirs in zip(history(compiled), history(model)):
        tg.testing.assert_close(ours, theirs)
    assert compiled.backend != "eager"
