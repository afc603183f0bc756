"""The checker names the faulty op and the mistake, and leaves right code alone."""

import inspect
import linecache
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from support import leaf

import tinygrad_gd as tg
from tinygrad_gd import nn
from tinygrad_gd.autograd import gradcheck, gradgradcheck
from tinygrad_gd.testing import GradcheckError, check_gradient, check_module


def custom(forward, backward):
    class Custom(tg.autograd.Function):
        @staticmethod
        def forward(ctx, *args):
            ctx.args = args
            return forward(*args)

        @staticmethod
        def backward(ctx, *grads):
            return backward(*grads, *ctx.args)

    return Custom.apply


half_square = custom(lambda x: x * x, lambda g, x: g * x)


def failure(check, *args, **options):
    with pytest.raises(GradcheckError) as caught:
        check(*args, **options)
    return caught.value


def source_of(error):
    return linecache.getline(error.file, error.line)


def normal(*shape):
    return tg.randn(shape, requires_grad=True)


def test_report_names_the_op_the_line_the_element_and_the_factor():
    def chain(x):
        y = (x * 2).relu()
        y = half_square(y)
        return y.tanh().sum()

    error = failure(gradcheck, chain, leaf([0.0, 0.5, 0.25]))
    assert (error.verdict, error.op, error.input, error.index) == ("wrong", "Custom", 0, (1,))
    assert "half_square(y)" in source_of(error)
    assert (error.analytic, error.numeric, error.factor) == pytest.approx((1, 2, 0.5))
    assert "too small by a factor of 2." in str(error) and len(str(error).splitlines()) == 5
    assert gradcheck(chain, leaf([0.5]), raise_exception=False) is False
    ax = error.plot()
    assert np.allclose(sorted(ax.lines[-1].get_xydata().tolist()), [[1, 0.5], [2, 1]])
    plt.close(ax.figure)


def overwriting(grad, x):
    result = tg.zeros_like(x)
    result[[0, 2, 2]] += grad
    return result


# The mistake, the input it is on, the forward and backward passes, and the shapes in units of n.
MISTAKES = [
    ("factor", 0, tg.sin, lambda g, x: g * x.cos() * 1.001, ["nn"]),
    ("sign", 0, tg.cos, lambda g, x: g * x.sin(), ["nn"]),
    ("transpose", 0, tg.matmul, lambda g, a, b: (g @ b, a.T @ g), ["nn", "nn"]),
    ("transpose", 1, tg.matmul, lambda g, a, b: (g @ b.T, g.T @ a), ["nn", "nn"]),
    ("transpose", 0, tg.t, lambda g, x: g.reshape(x.shape), ["n2"]),
    ("missing sum", 1, tg.add, lambda g, a, b: (g, g[0]), ["nn", "n"]),
    ("missing sum", 1, tg.add, lambda g, a, b: (g, g.mean(0)), ["nn", "n"]),
    ("swapped inputs", 0, tg.mul, lambda g, a, b: (g * a, g * b), ["nn", "nn"]),
    ("factor", 0, tg.add, lambda g, a, b: (2 * g, g), ["nn", "nn"]),
    ("ignored gradient", 0, tg.sin, lambda g, x: x.cos(), ["nn"]),
    ("ignored gradient", 0, lambda x: x.sin().sum(), lambda g, x: x.cos(), ["nn"]),
    ("not linear", 0, tg.sin, lambda g, x: g.relu() * x.cos(), ["nn"]),
    ("zero", 1, tg.mul, lambda g, a, b: (g * b, None), ["nn", "nn"]),
    ("not finite", 0, tg.sin, lambda g, x: g * tg.nan, ["nn"]),
    ("not deterministic", 0, tg.sin, lambda g, x: g * tg.rand_like(x), ["nn"]),
    (None, 0, tg.sin, lambda g, x: g * x.sin(), ["nn"]),
]


@pytest.mark.parametrize("n", [3, 40])
@pytest.mark.parametrize(("mistake", "position", "forward", "backward", "shapes"), MISTAKES)
def test_mistake_is_named(mistake, position, forward, backward, shapes, n):
    inputs = [normal(*(n if axis == "n" else int(axis) for axis in shape)) for shape in shapes]
    op = custom(forward, backward)
    error = failure(gradcheck, lambda *xs: op(*(x * 0.5 for x in xs)).sin(), inputs)
    assert (error.op, error.input, error.mistake) == ("Custom", position, mistake)


def test_repeated_indices_are_named():
    given = custom(lambda x, i: x[i], lambda g, x, i: (overwriting(g, x), None))
    error = failure(gradcheck, given, (normal(4), tg.tensor([0, 2, 2])))
    assert (error.mistake, error.index) == ("repeated indices", (2,))
    assert (
        failure(gradcheck, custom(lambda x: x[[0, 2, 2]], overwriting), normal(4)).mistake
        == error.mistake
    )


def test_one_wrong_element_among_many_is_found():
    spoiled = tg.ones(5000).index_fill(0, tg.tensor([1234]), 1.01)
    op = custom(tg.exp, lambda g, x: g * x.exp() * spoiled)
    assert failure(gradcheck, op, normal(5000)).index == (1234,)


@pytest.mark.parametrize("large", [1e9, 1e-9])
def test_a_fault_does_not_hide_behind_other_scales(large):
    assert failure(gradcheck, lambda x: (x * large, half_square(x) / large), normal(3)).op
    partly = custom(lambda x: x * 2, lambda g, x: g * tg.tensor([2, 2.002]))
    assert failure(gradcheck, lambda x: partly(x).sum(), leaf([large, 1])).index == (1,)


def edits_data(x):
    y = x.clone()
    y.data.mul_(3)
    return y.sin()  # cut


def cut_beside_a_harmless_detach(x):
    powers = (x - x.max().detach()).exp()
    weights = powers / powers.sum()
    return weights * x.sum().item()  # cut


@pytest.mark.parametrize("closes_over_float32", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x.detach(),  # cut
        lambda x: x + tg.from_numpy(np.sin(x.detach().numpy())),  # cut
        edits_data,
        cut_beside_a_harmless_detach,
    ],
)
def test_a_cut_is_located_and_no_op_is_blamed(function, closes_over_float32):
    layer = nn.Linear(3, 3) if closes_over_float32 else nn.Identity()
    error = failure(gradcheck, lambda x: function(layer(x)), normal(3))
    assert (error.verdict, error.mistake, error.op) == ("wrong", "graph cut", None)
    assert "# cut" in source_of(error) or "y.data" in source_of(error)


@pytest.mark.parametrize("closes_over_float32", [False, True])
def test_ops_that_are_right_alone_but_wrong_together(closes_over_float32):
    shared, layer = {}, nn.Linear(3, 3) if closes_over_float32 else nn.Identity()
    forgetful = custom(lambda x: shared.update(x=x) or x.sin(), lambda g, x: g * shared["x"].cos())
    unguarded = custom(tg.sin, lambda g, x: g * x.cos())
    for function in lambda y: forgetful(forgetful(y)), lambda y: unguarded(y) + y.mul_(2):
        error = failure(gradcheck, lambda x, f=function: f(layer(x) * 1), normal(3))
        assert (error.verdict, error.op, error.mistake) == ("wrong", "Custom", "shared state")


def test_other_faults_outside_the_rules():
    def hooked(x):
        (y := x * 2).register_hook(lambda grad: grad * 3)
        return y.sin()

    x = leaf([-1.0, 2.0, 3.0])
    assert failure(gradcheck, hooked, x).mistake == "hook"
    assert failure(gradcheck, lambda x: tg.tensor(x.sum().item()), x).mistake == "graph cut"
    assert failure(gradcheck, lambda x: x * np.random.rand(), x).mistake == "not deterministic"
    error = failure(gradcheck, lambda x: tg.where(x > 0, x.sqrt(), 0), x)
    assert (error.mistake, error.op) == ("not finite", "sqrt")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.relu() - (-x).relu(),
        lambda x: tg.where(x > 0, x, 0) + x * (x < 0).float(),
        lambda x: x.floor() + x.sign() + x % 1,
        lambda x: (x.max(), x.median(), x.sort().values, x[:2].norm(), x.cumprod(0)),
        lambda x: x.clamp(x * 1, x * 1) + x.clamp(0, 1),
        lambda x: (x.abs() - x.max().detach()).softmax(0),
        lambda x: x.abs().masked_fill(tg.arange(7) == 1, -tg.inf).log_softmax(0),
        lambda x: nn.functional.binary_cross_entropy((x * 99).abs().sigmoid(), tg.ones_like(x)),
        lambda x: tg.linalg.cholesky(tg.outer(x.relu(), x.relu()) + tg.eye(7)),
        lambda x: x[x > 0] if x[0] > 0 else x[x > 0] * 1,
        lambda x: tg.autograd.grad(x.sin().sum(), x, create_graph=True),
        custom(lambda x: x.float().sin().double(), lambda g, x: g * x.cos()),
        custom(tg.relu, lambda g, x: g * ((x > 0) + 0.3 * (x == 0))),
        lambda x: custom(tg.mul, lambda g, a, b: (2 * g * b, None))(x, x.detach()) + x.abs(),
    ],
)
def test_right_code_passes_at_kinks_jumps_and_ties(function):
    x = leaf([0.0, 0.0, 1.0, 1.0, 1.0, -2.5, 2.0])
    assert gradcheck(function, x)
    assert (x.dtype, x.grad, x.is_leaf, x[5].item()) == (tg.float32, None, True, -2.5)


@pytest.mark.parametrize(
    ("forward", "backward", "index"),
    [
        (tg.relu, lambda g, x: g * ((x > 0) + 1.5 * (x == 0)), (0,)),
        (tg.relu, lambda g, x: g * (x > 1e-6), (1,)),
        (lambda x: x.relu().sum(), lambda g, x: g * (x > 0) * (1 + (x > 1) / 1000), (2,)),
        (tg.sin, lambda g, x: g * x.cos() * (x != 0), (0,)),
        (tg.round, lambda g, x: g, (0,)),
        (tg.max, lambda g, x: g * (x == x.max()), ()),
    ],
)
def test_a_kink_excuses_only_a_true_subgradient(forward, backward, index):
    error = failure(gradcheck, custom(forward, backward), leaf([0.0, 1e-8, 2.0, 2.0]))
    assert (error.verdict, error.op) == ("wrong", "Custom")
    assert error.index == index or forward is tg.round


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (tg.sin, 1e20),
        (tg.sqrt, 0.0),
        (tg.log, -1.0),
        (custom(lambda x: x.sin() + 1e17, lambda g, x: g * x.cos()), 1.0),
    ],
)
def test_it_says_when_it_cannot_tell(function, x):
    error = failure(gradcheck, function, leaf([x]))
    assert (error.verdict, error.mistake) == ("undecided", None) and "Cannot tell" in str(error)
    assert not gradcheck(function, leaf([x]), raise_exception=False)


def test_float32_layers_in_a_closure():
    layer, x = nn.Linear(3, 2), normal(4, 3)
    slightly = custom(tg.tanh, lambda g, x: g * (1 - x.tanh() ** 2) * 1.001)
    assert gradcheck(lambda x: layer(x).tanh(), x) and gradgradcheck(lambda x: layer(x).tanh(), x)
    assert failure(gradcheck, lambda x: slightly(layer(x)), x).factor == pytest.approx(1.001)
    parameters = tuple(layer.parameters())  # The function reaches these through the layer.
    assert failure(gradcheck, lambda *_: slightly(layer(x)), parameters).op == "Custom"


def test_second_order_names_a_backward_that_leaves_the_graph():
    sine, x = custom(tg.sin, lambda g, x: g * x.detach().cos()), normal(3)
    assert gradcheck(sine, x)
    error = failure(gradgradcheck, lambda x: sine(x * 2).exp(), x)
    assert (error.op, error.mistake) == ("Custom", "graph cut")
    assert gradgradcheck(tg.sin, x, tg.ones(3), gen_non_contig_grad_outputs=True)


def test_several_outputs_and_options():
    pair = custom(lambda x: (x.sin(), x.cos()), lambda a, b, x: a * x.cos() + b * x.sin())
    assert failure(gradcheck, pair, normal(20), fast_mode=True).op == "Custom"
    assert "output 1[" in str(failure(gradcheck, pair, normal(2), check_undefined_grad=False))
    rough = custom(tg.exp, lambda g, x: g * x.exp() * 1.001)
    assert gradcheck(rough, normal(3), rtol=1e-2) and gradcheck(rough, normal(3), atol=1, eps=1e-3)
    with pytest.raises(ValueError, match="requires_grad"):
        gradcheck(tg.sin, tg.ones(2))


def with_jvp(jvp):
    class Square(tg.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.x = x
            return x * x

        backward = staticmethod(lambda ctx, grad: 2 * ctx.x * grad)

    Square.jvp = staticmethod(jvp)
    return lambda x: Square.apply(x.relu() + 1).log()


@pytest.mark.parametrize("reverse", [False, True])
def test_forward_mode_names_the_op_whose_jvp_is_wrong(reverse):
    def halved(ctx, tangent):
        return ctx.x * tangent

    x, options = leaf([0.0, 0.5, 2.0]), {"check_forward_ad": True, "check_backward_ad": reverse}
    assert gradcheck(with_jvp(lambda ctx, tangent: 2 * ctx.x * tangent), x, **options)
    assert gradcheck(with_jvp(halved), x)
    error = failure(gradcheck, with_jvp(halved), x, **options)
    assert (error.op, error.factor) == ("Square", pytest.approx(0.5))
    assert "Wrong forward-mode tangent" in str(error) and "halved" in str(error)
    assert failure(gradcheck, with_jvp(lambda ctx, _: 2 * ctx.x), leaf(1.0), **options).op
    assert failure(gradcheck, lambda x: x * x.detach(), x, **options).mistake == "graph cut"


def test_forward_mode_alone_needs_no_backward():
    class Double(tg.autograd.Function):
        forward = jvp = staticmethod(lambda ctx, x: x * 2)

    alone = {"check_forward_ad": True, "check_backward_ad": False}
    assert gradcheck(lambda x, y: Double.apply(x).relu() @ y, (normal(2, 3), normal(3)), **alone)
    with pytest.raises(ValueError, match="nothing to check"):
        gradcheck(tg.sin, normal(2), check_backward_ad=False)
    with pytest.raises(ValueError, match="smaller inputs"):
        gradcheck(tg.sin, normal(5000), **alone)


def test_forward_over_reverse():
    options = {"check_fwd_over_rev": True, "check_rev_over_rev": False}
    assert gradgradcheck(lambda x: (x @ x.T).softmax(1), normal(2, 3), **options)
    outer = custom(lambda x: x**3 / 3, lambda g, x: g * square(x))
    square = with_jvp(lambda ctx, tangent: ctx.x * tangent)
    assert failure(gradgradcheck, outer, leaf([0.5, 2.0]), **options).op == "Square"


@pytest.mark.parametrize("closes_over_float32", [False, True])
@pytest.mark.parametrize("beside", [tg.zeros_like, tg.relu, tg.floor, lambda x: x * (x > 0)])
def test_a_kink_elsewhere_does_not_excuse_an_op_that_peeks(beside, closes_over_float32):
    layer = nn.Linear(3, 3) if closes_over_float32 else nn.Identity()

    def function(x):
        y = layer(x).sin()
        peeks = custom(lambda t: t * y.detach(), lambda g, t: g * y.detach())
        return peeks(x + 1) + beside(x)

    assert not gradcheck(function, leaf([0.0, 1.0, 2.0]), raise_exception=False)


def test_an_op_that_acts_otherwise_when_alone_is_not_passed():
    inside = []
    moody = custom(lambda x: x * (3 if inside else 2), lambda g, x: g * 2)

    def function(x):
        inside.append(True)
        y = moody(x) + x.relu()
        inside.clear()
        return y

    error = failure(gradcheck, function, leaf([0.0, 1.0]))
    assert error.verdict == "undecided" and "Does Custom depend" in str(error)


def test_kinks_in_a_large_input_do_not_hide_a_wrong_element():
    x, spoiled = tg.randn(3000).abs().double() * (tg.arange(3000) % 2), tg.ones(3000)
    assert gradcheck(custom(tg.relu, lambda g, x: g * (x > 0)), x.requires_grad_())
    spoiled[1235] = 1.01
    op = custom(tg.relu, lambda g, x: g * (x > 0) * spoiled)
    assert failure(gradcheck, op, x).index == (1235,)


def test_signatures_are_pytorchs(torch):
    for name in "gradcheck", "gradgradcheck":
        ours, theirs = (inspect.signature(getattr(lib.autograd, name)) for lib in (tg, torch))
        assert [(p.name, p.kind) for p in ours.parameters.values()] == [
            (p.name, p.kind) for p in theirs.parameters.values()
        ]


class Halved(nn.Module):
    def forward(self, x):
        return half_square(x)


@pytest.mark.parametrize("faulty", [False, True])
def test_check_module_leaves_everything_as_it_was(faulty):
    last = Halved() if faulty else nn.Tanh()
    layers = nn.ReLU(inplace=True), nn.Linear(3, 20), nn.BatchNorm1d(20), nn.Dropout(), last
    model, x = nn.Sequential(*layers), tg.randn(6, 3).round()
    model(x.clone()).sum().backward()

    def state():
        tensors = [*model.state_dict().values(), *(p.grad for p in model.parameters()), x]
        return [t.clone() for t in (*tensors, tg.get_rng_state())]

    before = state()
    assert failure(check_module, model, x).op == "Custom" if faulty else check_module(model, x)
    assert all(a.equal(b) and a.dtype == b.dtype for a, b in zip(before, state(), strict=True))
    model.zero_grad()
    model(x.clone()).sum().backward()
    assert all(p.grad is not None for p in model.parameters())


def test_check_module_on_library_layers():
    assert check_module(nn.Embedding(5, 4, padding_idx=0), tg.tensor([0, 1, 1]))
    assert check_module(nn.LSTM(3, 4, 2, dropout=0.5), tg.randn(3, 2, 3))
    mask = nn.Transformer.generate_square_subsequent_mask(3)
    assert check_module(nn.TransformerEncoderLayer(4, 2, 8), tg.randn(3, 2, 4), src_mask=mask)
    with pytest.raises(ValueError, match="lazy"):
        check_module(nn.LazyLinear(2), tg.ones(3))


def test_check_module_names_a_parameter_that_is_cut_off():
    class Forgetful(nn.Linear):
        def forward(self, x):
            return x @ self.weight.T + self.bias.data

    assert "parameter 'bias'" in str(failure(check_module, Forgetful(3, 2), tg.randn(4, 3)))


def test_check_module_needs_few_runs_for_a_million_parameters():
    model, calls = nn.Sequential(nn.Linear(1000, 1000), nn.ReLU(), nn.Linear(1000, 2)), []
    model.register_forward_hook(lambda *_: calls.append(None))
    assert check_module(model, tg.randn(4, 1000)) and len(calls) < 40


def test_check_gradient_on_least_squares():
    rng = np.random.default_rng(0)
    X, y, w = rng.normal(size=(9, 3)), rng.normal(size=9), np.ones(3, np.float32)

    def loss(w):
        return np.sum((y - X @ w) ** 2)

    error = failure(check_gradient, loss, lambda w: X.T @ X @ w - X.T @ y, w)
    assert "too small by a factor of 2." in str(error) and error.file == __file__
    for point in w, w * 1e6, np.linalg.lstsq(X, y)[0]:
        assert check_gradient(loss, lambda w: 2 * X.T @ (X @ w - y), point)


def test_check_gradient_on_other_shapes():
    A = np.arange(6.0).reshape(2, 3)
    assert check_gradient(lambda x: A @ x, lambda x: A, np.ones(3))
    assert check_gradient(lambda x: 1 - np.cos(x), np.sin, [1e-6, 0, 2])
    assert check_gradient(abs, np.sign, 0)
    assert failure(check_gradient, lambda W: np.sum(A * W), lambda W: A.T, A).mistake == "transpose"
    assert (
        failure(check_gradient, lambda b: np.sum(A + b), lambda b: A, A[0]).mistake == "missing sum"
    )


def test_the_example_passes_and_a_failure_reads_as_a_short_report(tmp_path):
    root = Path(__file__).parents[2]
    source = (root / "examples" / "test_my_gradients.py").read_text("utf-8")
    (tmp_path / "test_right.py").write_text(source, "utf-8")
    (tmp_path / "test_wrong.py").write_text(source.replace("return 2 * X.T", "return X.T"), "utf-8")
    command = [sys.executable, "-m", "pytest", "-q", "-o", f"pythonpath={root}"]
    environment = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    out = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True
    ).stdout
    assert "1 failed, 11 passed" in out and "too small by a factor of 2" in out
    assert "checks.py" not in out and len(out.splitlines()) < 30


@pytest.mark.parametrize("place", [0, 7, 19])
def test_one_badly_shared_tie_is_found_among_many(place):
    def backward(g, a, b):
        half = g / 2
        return half.index_fill(0, tg.tensor([place]), 0), half  # Either side alone allows a 0.

    maximum, x = custom(tg.maximum, backward), tg.arange(1.0, 21.0).requires_grad_()
    error = failure(gradcheck, lambda x: maximum(x, x), x)
    assert (error.mistake, error.op) == ("ties", "Custom")
    assert f"along input = {place + 1}: " in str(error)
    assert (error.analytic, error.numeric) == pytest.approx((0.5, 1))
