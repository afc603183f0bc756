"""`utils.checkpoint` gives the plain gradients, in less memory."""

import pytest
from support import memory_of

import tinygrad_gd as tg
from tinygrad_gd import nn
from tinygrad_gd.utils.checkpoint import checkpoint, checkpoint_sequential


def directly(function, *args, **kwargs):
    return function(*args, **kwargs)


def with_dropout(run, net, x):
    return run(net, run(net, x))


def input_without_gradient(run, net, x):
    return run(net, x.detach())


def argument_and_its_parent(run, net, x):
    y = x.sin()
    y.register_hook(lambda grad: grad * 2)
    found = run(lambda a, scale: {"a": net(a) * y * scale, "b": [y * x, a, 3]}, y.exp(), scale=2)
    return found["a"] + found["b"][0] + found["b"][1]


def nested(run, net, x):
    return run(lambda y: run(net, run(net, y).cos()) * y, x)


def with_writes(run, net, x):
    def block(y):
        z = y * 2
        z[0].mul_(y[1])
        return net(z.relu_())

    return run(block, x)


def recurrent(run, net, x):
    return run(nn.LSTM(4, 4), net(x))[0]


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(
    "program",
    [with_dropout, input_without_gradient, argument_and_its_parent, nested, with_writes, recurrent],
)
def test_gradients_and_the_random_stream_are_unchanged(program, order):
    def outcome(run):
        tg.manual_seed(0)
        net = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.5), nn.Tanh())
        x = tg.randn(3, 4, requires_grad=True)
        loss, between = program(run, net, x).square().sum(), tg.rand(1)
        if order == 2:
            loss = loss + tg.autograd.grad(loss, net[0].weight, create_graph=True)[0].square().sum()
        loss.backward()
        return x.grad, net[0].weight.grad, net[0].bias.grad, between, tg.rand(1)

    tg.testing.assert_close(outcome(checkpoint), outcome(directly))


@pytest.mark.parametrize("transform", [tg.func.jacrev, tg.func.jacfwd, tg.func.vmap])
def test_under_a_transform(transform):
    x = tg.tensor([0.5, 1.0, 2.0])
    got = transform(lambda y: checkpoint(lambda z: z.sin().exp(), y))(x)
    tg.testing.assert_close(got, transform(lambda y: y.sin().exp())(x))


def test_a_deep_net_needs_less_than_half_the_memory_and_leaves_none_behind():
    net = nn.Sequential(*(x for _ in range(36) for x in (nn.Linear(16, 16), nn.Tanh())))
    x = tg.randn(512, 16)

    def memory(forward):
        forward().sum().backward()
        return memory_of(lambda: forward().sum().backward())

    left, peak = memory(lambda: checkpoint_sequential(net, 6, x))
    assert peak < memory(lambda: net(x))[1] / 2 and left < 512 * 16 * 4


def test_a_second_call_that_would_differ_is_refused():
    x, layer = tg.ones(4, requires_grad=True), nn.Dropout()
    y = x * 2
    out = checkpoint(tg.sin, y)
    y += 1
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        out.sum().backward()
    out = checkpoint(lambda z: layer(z).sin(), x)
    layer.eval()
    with pytest.raises(RuntimeError, match="ran other ops"):
        out.sum().backward()


def test_a_compiled_module_inside_gives_the_plain_gradient():
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    compiled, x = tg.compile(model), tg.randn(5, 3, requires_grad=True)
    (expected,) = tg.autograd.grad(model(x).sum(), x)
    for _ in range(4):
        (found,) = tg.autograd.grad(checkpoint(compiled, x).sum(), x)
        assert tg.equal(found, expected)
