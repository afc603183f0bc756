"""Custom Functions behave as PyTorch's do."""

import gc
import weakref

import numpy as np
import pytest
from support import (
    assert_fit_matches_loop,
    assert_same,
    leaf,
    regression_loader,
    values_and_gradients,
)

import tinygrad_gd as tg


def define(lib, name, **methods):
    members = {key: staticmethod(method) for key, method in methods.items()}
    return type(name, (lib.autograd.Function,), members).apply


def exp_saving_its_output(lib, x):
    def forward(ctx, x):
        ctx.save_for_backward(out := x.exp(), None)
        return out

    return define(lib, "Exp", forward=forward, backward=lambda ctx, g: g * ctx.saved_tensors[0])(x)


def exp_keeping_its_output_as_an_attribute(lib, x):
    def forward(ctx, x):
        ctx.out, ctx.shape, ctx.name = x.exp(), "any", "attribute"
        return ctx.out

    return define(lib, "Exp", forward=forward, backward=lambda ctx, g: g * ctx.out)(x)


def power_with_setup_context(lib, x):
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0])
        ctx.n = inputs[1]

    def backward(ctx, grad):
        return grad * ctx.n * ctx.saved_tensors[0] ** (ctx.n - 1), None

    power = define(
        lib, "Power", forward=lambda x, n=3: x**n, setup_context=setup_context, backward=backward
    )
    return power(x) + power(x, n=4)


def several_outputs(lib, x):
    def forward(ctx, x):
        sine, cosine, positive, rough = x.sin(), x.cos(), x > 0, x.sign()
        ctx.save_for_backward(sine, cosine)
        ctx.mark_non_differentiable(rough)
        return sine, "text", cosine, positive, rough

    def backward(ctx, a, text, b, positive, rough):
        assert text is None and not rough.any()
        sine, cosine = ctx.saved_tensors
        return a * cosine - b * sine

    both = define(lib, "Both", forward=forward, backward=backward)
    sine, text, cosine, positive, rough = both(x)
    assert (text, positive.requires_grad, rough.requires_grad) == ("text", False, False)
    assert type(cosine.grad_fn).__name__ == "BothBackward"
    return sine * cosine + sine * rough + both(x * 2)[2]


def reversal_returning_its_input(lib, x):
    return define(lib, "Reverse", forward=lambda ctx, x: x, backward=lambda ctx, g: -g)(x) * x


def in_place_on_a_view(lib, x):
    def forward(ctx, x):
        ctx.mark_dirty(x.copy_(x.exp()))
        ctx.save_for_backward(x)
        return x

    exp_ = define(lib, "Exp", forward=forward, backward=lambda ctx, g: g * ctx.saved_tensors[0])
    whole, base = x * 1, x * 2
    assert exp_(whole) is whole
    exp_(base[1])
    return whole * base


def broadcast_gradient_is_summed(lib, x):
    add = define(lib, "Add", forward=lambda ctx, a, b: a + b, backward=lambda ctx, g: (g, g, None))
    return add(x, x[0]) ** 2


@pytest.mark.parametrize(
    "program",
    [
        exp_saving_its_output,
        exp_keeping_its_output_as_an_attribute,
        power_with_setup_context,
        several_outputs,
        reversal_returning_its_input,
        in_place_on_a_view,
        broadcast_gradient_is_summed,
    ],
)
def test_values_and_two_orders_of_gradients_match(torch, program):
    arrays = [np.random.default_rng(0).normal(size=(2, 3))]
    assert_same(*(values_and_gradients(lib, program, arrays) for lib in (tg, torch)))
    x = leaf(arrays[0])
    program(tg, x).sum().backward()
    theirs = torch.tensor(arrays[0], requires_grad=True)
    program(torch, theirs).sum().backward()
    assert_same(x.grad, theirs.grad)


@pytest.mark.parametrize("materialize", [True, False])
def test_what_the_context_and_backward_are_told(torch, materialize):
    def run(lib):
        seen = []

        def forward(ctx, a, b, n):
            ctx.set_materialize_grads(materialize)
            seen.append((ctx.needs_input_grad, lib.is_grad_enabled()))
            return a * n, b * n

        def backward(ctx, first, second):
            seen.append((first, second, lib.is_grad_enabled()))
            return None, None, None

        pair = define(lib, "Pair", forward=forward, backward=backward)
        a = lib.ones(2, requires_grad=True)
        pair(a, lib.ones(3), 2)[0].sum().backward()
        with lib.no_grad():
            seen.append(pair(a, a, 2)[0].requires_grad)
        return seen, a.grad

    assert_same(run(tg), run(torch))


def test_saved_tensors_are_guarded():
    y = exp_saving_its_output(tg, leaf([1.0]))
    y.backward()
    with pytest.raises(RuntimeError, match=r"second time.*ExpBackward"):
        y.backward()
    y = exp_saving_its_output(tg, leaf([1.0]))
    with pytest.raises(RuntimeError, match=r"ExpBackward.*inplace"):
        y.add_(1).backward()


def test_backward_may_overwrite_its_gradient_without_harming_a_sibling():
    blocked = define(tg, "Block", forward=lambda ctx, x: x * 1, backward=lambda ctx, g: g.zero_())
    a, b, seed = leaf([1.0]), leaf([1.0]), tg.ones(1)
    (a * 1 + blocked(b)).backward(seed)
    assert (a.grad.item(), b.grad.item(), seed.item()) == (1, 0, 1)


@pytest.mark.parametrize(
    ("backward", "error", "message"),
    [
        (lambda ctx, g: (g, g), RuntimeError, "Bad.backward.*expected 1, got 2"),
        (lambda ctx, g: g.T, RuntimeError, r"Bad.backward.*\(3, 2\) for input 0"),
        (lambda ctx, g: g.numpy(), TypeError, "Bad.backward.*ndarray"),
    ],
)
def test_a_malformed_gradient_is_refused_by_name(backward, error, message):
    bad = define(tg, "Bad", forward=lambda ctx, x: x * 2, backward=backward)
    with pytest.raises(error, match=message):
        bad(tg.ones(2, 3, requires_grad=True)).sum().backward()


def test_once_differentiable_refuses_a_second_derivative():
    once = tg.autograd.function.once_differentiable(lambda ctx, g: tg.tensor(g.numpy() * 2))
    double, x = define(tg, "Double", forward=lambda ctx, x: x * 2, backward=once), leaf(3.0)
    (slope,) = tg.autograd.grad(double(x) + x * x, x, create_graph=True)
    assert slope.item() == 8
    with pytest.raises(RuntimeError, match="twice through DoubleBackward"):
        tg.autograd.grad(slope, x)


@pytest.mark.parametrize(
    "program", [exp_saving_its_output, exp_keeping_its_output_as_an_attribute, several_outputs]
)
def test_the_graph_dies_without_the_garbage_collector(program):
    gc.disable()
    try:
        x = leaf([1.0]) * 1
        y, node = program(tg, x), weakref.ref(x.grad_fn)
        tg.autograd.grad(y, x, create_graph=True)
        del x, y
        assert node() is None
    finally:
        gc.enable()


class Waves(tg.autograd.Function):
    @staticmethod
    def forward(ctx, x, gain):
        ctx.save_for_backward(x)
        ctx.gain = gain
        return gain * x.sin(), x.cos()

    @staticmethod
    def backward(ctx, a, b):
        (x,) = ctx.saved_tensors
        return a * ctx.gain * x.cos() - b * x.sin(), None


def test_a_function_of_tensor_operations_compiles(backend):
    class Model(tg.nn.Linear):
        def forward(self, x):
            a, b = Waves.apply(super().forward(x), 1.5)
            return a * b

    def build():
        model = Model(3, 1)
        return model, tg.nn.MSELoss(), tg.optim.SGD(model.parameters(), 0.1), regression_loader()

    assert_fit_matches_loop(build, backend)
