"""Forward mode and `vmap` beside the rest: Functions, users' rules, side effects, the compiler."""

import numpy as np
import pytest
from support import memory_of

import tinygrad_gd as tg
from tinygrad_gd import func, nn, ops
from tinygrad_gd.autograd import forward_ad
from tinygrad_gd.common.trees import leaves
from tinygrad_gd.core.modes import observing
from tinygrad_gd.nn import functional as F
from tinygrad_gd.testing import assert_close


def noise(*shape, seed=0):
    return tg.tensor(np.random.default_rng(seed).normal(size=shape))


def looped(function, *batches):
    return tg.stack([function(*row) for row in zip(*batches)])


def counted(function):
    def wrapper(*args):
        wrapper.calls += 1
        return function(*args)

    wrapper.calls = 0
    return wrapper


# Forward mode


def test_duals_by_hand():
    x, v = noise(3), noise(3, seed=1)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, v)
        with tg.no_grad():  # That stops only reverse mode.
            y = dual.sin()
        primal, tangent = forward_ad.unpack_dual(y)
        assert_close((primal, tangent), (x.sin(), x.cos() * v))
        assert y.grad_fn is None
        assert all(forward_ad.unpack_dual(z).tangent is None for z in (x, primal, y.detach()))
    assert forward_ad.unpack_dual(y).tangent is None


def test_perturbations_are_not_confused():
    one = tg.tensor(1.0)

    def slope(function, at):
        return func.jvp(function, (at,), (one,))[1]

    assert slope(lambda x: x * slope(lambda y: x + y, one), one).item() == 1


def test_a_masked_singularity_and_another_outputs_nan_do_not_spread():
    x = tg.tensor([0.0, -1.0, 4.0])
    masked = func.jacfwd(lambda t: tg.where(t > 0, 1 / t, 0.0).sum())(x)
    beside = func.jacfwd(lambda t: tg.stack([t.sum(), t.sqrt().sum()]))(x)
    assert (masked.tolist(), beside[0].tolist()) == ([0, 0, -1 / 16], [1, 1, 1])


def test_memory_does_not_grow_with_depth():
    def peak(depth):
        def deep(x):
            for _ in range(depth):
                x = x.sin().log_softmax(0)
            return x

        return memory_of(lambda: func.jvp(deep, (tg.ones(5000),), (tg.ones(5000),))).peak

    assert peak(100) < 1.5 * peak(10)


def test_each_jacobian_costs_what_its_own_side_does():
    def elements(transform, inputs, outputs):
        sizes, first, last = [], noise(inputs), noise(outputs)
        with observing(lambda op, args, result: sizes.append(result.numel())):
            transform(lambda x: (x.sum() * tg.ones(5000)).sin().sum() * last)(first)
        return sum(sizes)

    assert elements(func.jacfwd, 2, 50) < 1.1 * elements(func.jacfwd, 2, 2)
    assert elements(func.jacrev, 50, 2) < 1.1 * elements(func.jacrev, 2, 2)
    assert elements(func.jacfwd, 50, 2) > 5 * elements(func.jacfwd, 2, 2)
    assert elements(func.jacrev, 2, 50) > 5 * elements(func.jacrev, 2, 2)


def test_jacfwd_calls_a_function_that_branches_once():
    function = counted(lambda x: x[x > 0] ** 2 if x.sum() > 0 else -x)
    assert func.jacfwd(function)(tg.tensor([1.0, -2, 3])).tolist() == [[2, 0, 0], [0, 0, 6]]
    assert function.calls == 1


def test_numpy_keeps_a_tangent_or_refuses():
    x = noise(3)
    assert_close(func.jacfwd(lambda t: t * np.dot(t, t))(x), func.jacrev(lambda t: t * (t @ t))(x))
    with pytest.raises(RuntimeError, match="detach"):
        func.jacfwd(lambda t: tg.tensor(t.numpy()))(x)


class Cube(tg.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        ctx.save_for_forward(x)
        return x.detach() ** 3

    @staticmethod
    def backward(ctx, grad):
        return 3 * ctx.saved_tensors[0] ** 2 * grad


class CubeWithJvp(Cube):
    @staticmethod
    def jvp(ctx, tangent):
        return 3 * ctx.saved_tensors[0] ** 2 * tangent


class Exp(tg.autograd.Function):
    """It saves its output, and has a second one."""

    @staticmethod
    def forward(ctx, x):
        out = x.exp()
        ctx.save_for_backward(out)
        return out, x

    @staticmethod
    def backward(ctx, grad, direct):
        return grad * ctx.saved_tensors[0] + direct


class Doubling(tg.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(ctx, grad):
        return grad * 2

    @staticmethod
    def jvp(ctx, tangent):
        return tangent.mul_(2)


@ops.primitive
def soft(x):
    return x / (1 + np.abs(x))


@soft.gradient("x")
def soft_backward(grad, x):
    return grad / (1 + np.abs(x)) ** 2


@ops.primitive
def squares_of_reversed(x):
    return x[::-1] ** 2


@squares_of_reversed.gradient("x")
def squares_of_reversed_backward(grad, x):
    return 2 * x * grad[::-1]


CUSTOM = {
    "backward only": (Cube.apply, lambda x: x**3),
    "jvp": (CubeWithJvp.apply, lambda x: x**3),
    "saved output": (lambda x: tg.mul(*Exp.apply(x)), lambda x: x.exp() * x),
    "in place": (lambda x: Doubling.apply(x.sin() + 0), lambda x: 2 * x.sin()),
    "elementwise primitive": (soft, lambda x: x / (1 + x.abs())),
    "primitive": (squares_of_reversed, lambda x: x.flip(0) ** 2),
}
TRANSFORMS = {
    "jacfwd": func.jacfwd,
    "jacrev": func.jacrev,
    "vmap": lambda f: lambda x: func.vmap(f)(tg.stack([x, 2 * x])),
}


@pytest.mark.parametrize("outer", TRANSFORMS)
@pytest.mark.parametrize("inner", TRANSFORMS)
@pytest.mark.parametrize("name", CUSTOM)
def test_users_ops_under_two_transforms(name, inner, outer):
    got, expected = (TRANSFORMS[outer](TRANSFORMS[inner](f))(noise(3)) for f in CUSTOM[name])
    assert_close(got, expected)


@pytest.mark.parametrize("name", ["jacfwd", "jacrev"])
def test_rules_that_work_only_on_arrays(name):
    smooth = ops.primitive(lambda x: np.convolve(x, [1.0, 2.0], "valid"))
    smooth.gradient("x")(lambda grad: np.convolve(grad, [2.0, 1.0]))
    tracked = ops.primitive(lambda x: np.sinc(x))
    tracked.gradient("x")(lambda grad, x: grad * (np.cos(np.pi * x) - np.sinc(x)) / x)
    x = noise(3)
    assert TRANSFORMS[name](smooth)(x).tolist() == [[2, 1, 0], [0, 2, 1]]
    expected = func.jacrev(lambda t: (np.pi * t).sin() / (np.pi * t))(x)
    assert_close(TRANSFORMS[name](tracked)(x), expected)


def test_a_backward_that_partly_leaves_the_graph_is_refused():
    class Leaky(Cube):
        @staticmethod
        def backward(ctx, grad):
            return ctx.saved_tensors[0] ** 2 * (grad + 2 * grad.detach())

    with pytest.raises(RuntimeError, match=r"Leaky.*leaves the graph"):
        func.jvp(Leaky.apply, (noise(3),), (noise(3),))


# vmap


def into_zeros(x):
    out = tg.zeros(2, 3, dtype=x.dtype)
    row = out[1]
    out[:, 1:] = x[:2]
    return row + out[0]


def constant_changes_later(x):
    scale = tg.ones(3, dtype=x.dtype)
    first = x + scale
    scale += 1
    return first * x * scale


def without_grad(x):
    with tg.no_grad():
        scale, same, copy = x.exp(), x.reshape(3), x.clone()
    return x * scale * same * copy


def through_an_alias(x):
    y = x + 1
    y.detach().mul_(2)
    return y


def hooked(x):
    y = x * 2
    y.register_hook(lambda grad: grad / grad.norm())
    return y


ONE_CALL = [
    into_zeros, constant_changes_later, without_grad, lambda x: x, lambda x: x[None].expand(2, 3),
    lambda x: x * tg.tensor(2.0), lambda x: x.sort().values * x.argmax(), lambda x: x.median(),
    lambda x: noise(5, 2)[(x > 0).long()] * x[0], lambda x: x.topk(2).values, lambda x: x.var(),
    lambda x: noise(2, 4)[:, (x > 0).long()] * x, lambda x: x.outer(x).triu().cumprod(0),
    lambda x: x.new_zeros(2).scatter_add(0, (x > 0).long(), x), lambda x: x.repeat(2).roll(1),
    lambda x: x.new_zeros(2).index_add(0, (x > 0).long(), x), lambda x: x.float().cumsum(0),
    lambda x: F.one_hot((x > 0).long(), 2) * x[:2], lambda x: F.normalize(x, dim=0),
    lambda x: F.embedding((x > 0).long(), x.outer(x)), lambda x: x.masked_fill(x < 0, 1),
    lambda x: F.binary_cross_entropy(x.sigmoid(), x.cos() ** 2), lambda x: x[:0],
    lambda x: F.cross_entropy(x, x.argmin(), noise(3).abs(), label_smoothing=0.1),
]  # fmt: skip
LOOPS = [
    through_an_alias, hooked, Cube.apply, lambda x: x.exp() if x[0] > 0 else -x,
    lambda x: x * x[1].item(), lambda x: x[x > 0].sum(), lambda x: x[x.argmax()],
]  # fmt: skip


@pytest.mark.parametrize("chunk_size", [None, 2])
@pytest.mark.parametrize("function", ONE_CALL + LOOPS)
def test_vmap_gives_the_loops_values_and_gradients(function, chunk_size):
    x, watched = noise(5, 3, seed=3).requires_grad_(), counted(function)
    got, expected = func.vmap(watched, chunk_size=chunk_size)(x), looped(function, x)
    assert watched.calls == (1 if function in ONE_CALL else 5)
    assert_close(got, expected)
    assert_close(*(tg.autograd.grad(y.sin().sum(), x) for y in (got, expected)))


def test_side_effects_happen_for_every_slice():
    x, weight, total, kept = noise(4, 3), tg.ones(3).double().requires_grad_(), noise(3) * 0, []
    func.vmap(lambda row: total.add_(row) * 1)(x)
    func.vmap(lambda row: kept.append((row * 2).detach()) or row)(x)
    func.vmap(lambda row: (row @ weight).backward() or row)(x)
    assert_close((total, tg.stack(kept), weight.grad), (x.sum(0), x * 2, x.sum(0)))
    func.vmap(lambda row: row.zero_() + 1)(x)
    assert not x.any()


def test_results_own_their_memory():
    x = noise(2, 3)
    first, second, constant = func.vmap(lambda row: (row.clone(), row.clone(), tg.ones(2)))(x)
    first.zero_(), constant[0].zero_()
    assert second.equal(noise(2, 3)) and x.equal(second) and constant[1].all()


def test_a_bad_label_in_a_later_slice_is_reported():
    with pytest.raises(IndexError, match="7"):
        func.vmap(F.cross_entropy)(noise(3, 4), tg.tensor([0, 1, 7]))


@pytest.mark.parametrize("randomness", ["same", "different"])
def test_random_draws_are_pytorchs(torch, randomness):
    def run(t):
        t.manual_seed(0)
        inner = t.func.vmap(lambda x: x + t.rand(2), randomness=randomness)
        return t.func.vmap(inner, randomness="different")(t.zeros(3, 4)).numpy()

    np.testing.assert_array_equal(run(tg), run(torch))


def test_batched_gradients():
    x, unused, seeds = noise(3).requires_grad_(), noise(1).requires_grad_(), noise(4, 3)
    found = tg.autograd.grad(x.sin(), [x, unused], seeds, is_grads_batched=True, allow_unused=True)
    assert_close(found, (seeds * x.detach().cos(), None))


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.LSTM(4, 3),
        lambda: nn.GRU(4, 3),
        lambda: nn.TransformerEncoderLayer(4, 2, 8, 0),
        lambda: nn.Sequential(nn.Conv1d(6, 4, 2, groups=2), nn.GroupNorm(2, 4), nn.MaxPool1d(2)),
    ],
)
def test_layers_under_each_transform(layer):
    tg.manual_seed(0)
    model, x = layer().double(), noise(3, 2, 6, 4)
    weights = {name: p.detach() for name, p in model.named_parameters()}

    def loss(weights, x):
        out = func.functional_call(model, weights, x)
        return (out[0] if isinstance(out, tuple) else out).sin().sum()

    watched, each = counted(loss), [func.grad(loss)(weights, row) for row in x]
    got = func.vmap(func.grad(watched), (None, 0))(weights, x)
    assert watched.calls == 1
    assert_close(got, {name: tg.stack([g[name] for g in each]) for name in weights})
    assert_close(func.jacfwd(loss)(weights, x[0]), each[0])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "function",
    [
        func.vmap(func.grad(lambda x: (x.outer(x).softmax(0) * x.detach()).sin().sum())),
        func.vmap(func.hessian(lambda x: x.tanh().logsumexp(0))),
        func.jacfwd(lambda x: func.vmap(soft)(x).mul_(2)),
        func.jacrev(lambda x: func.jvp(tg.exp, (x,), (x * x,))[1]),
        func.vmap(constant_changes_later),
    ],
)
def test_compiled(function):
    compiled = tg.compile(function)
    for seed in range(4):
        assert_close(compiled(noise(4, 3, seed=seed)), function(noise(4, 3, seed=seed)))
    assert "eager" not in compiled.report().splitlines()[0]
    assert_close(func.vmap(compiled)(noise(2, 4, 3)), looped(function, noise(2, 4, 3)))


def recurrent_loss(kind):
    """Return a loss of the weights and one sequence, and the weights, which require grad."""
    tg.manual_seed(0)
    model = getattr(nn, kind)(2, 3, 2, bidirectional=True).double()

    def loss(weights, x):
        out, state = func.functional_call(model, weights, x)
        return out.mul_(2).sin().sum() + state[-1].square().sum()

    return loss, dict(model.named_parameters())


@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
@pytest.mark.parametrize("inner", [lambda f: f, func.grad], ids=["value", "gradient"])
def test_a_recurrent_layer_under_vmap_can_be_differentiated_from_outside(kind, inner):
    (loss, weights), x = recurrent_loss(kind), noise(2, 2, 4, 2)
    one = counted(lambda row: sum(part.sin().sum() for part in leaves(inner(loss)(weights, row))))
    batched = func.vmap(func.vmap(one))
    got = tg.autograd.grad(batched(x).square().sum(), list(weights.values()))
    tangent = func.jvp(batched, (x,), (x.cos(),))[1]
    assert one.calls == 2
    rows = x.flatten(0, 1).requires_grad_()
    each = looped(one, rows)
    assert_close(got, tg.autograd.grad(each.square().sum(), list(weights.values()), None, True))
    slopes = tg.autograd.grad(each.sum(), rows)[0].view_as(x)
    assert_close(tangent, (slopes * x.cos()).sum((2, 3)))


def test_a_recurrent_weights_gradient_is_one_product_for_all_steps_under_vmap():
    loss, weights = recurrent_loss("LSTM")
    weights = {name: weight.detach() for name, weight in weights.items()}

    def ops_as_large_as_the_gradient(steps):
        shapes = []
        with observing(lambda op, args, result: shapes.append(result.shape)):
            func.vmap(func.grad(loss), (None, 0))(weights, noise(5, steps, 2))
        return shapes.count((5, 12, 3))

    assert 0 < ops_as_large_as_the_gradient(7) == ops_as_large_as_the_gradient(9)
