"""Generated source runs without the library, agrees with backward(), and can be read."""

import ast
import subprocess
import sys
import time
lazy import colorsys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_gd as tg
from tinygrad_gd import explain, nn
from tinygrad_gd.nn import functional as F
from tinygrad_gd.ops import Array, primitive


def load(text, name="value_and_grad"):
    assert "tinygrad_gd" not in text
    namespace = {"__name__": __name__}
    exec(text, namespace)
    return namespace[name]


def body(text):
    return ast.parse(text).body[-1].body


def check(fn, *shapes, dtype=tg.float64):
    """Trace on one set of numbers and run on another, so that a baked-in value would show."""
    traced, fresh = ([tg.randn(s, dtype=dtype, requires_grad=True) for s in shapes] for _ in "ab")
    text = explain.source(fn, *traced)
    assert all(x.grad is None for x in traced)
    arrays = [x.detach().numpy() for x in fresh]
    value, grads = load(text)(*arrays)
    loss = fn(*fresh)
    expected = tg.autograd.grad(loss, fresh, materialize_grads=True)
    tolerance = 1e-10 if dtype is tg.float64 else 1e-4
    for i, (got, want) in enumerate(zip((value, *grads), (loss, *expected), strict=True)):
        want = want.detach().numpy()
        np.testing.assert_allclose(got, want, tolerance, tolerance, strict=True, err_msg=text)
        assert not any(np.shares_memory(got, other) for other in (*arrays, *grads[i:]))
        assert not np.ndim(got) or got.flags.writeable
    names = [n for line in body(text) for n in ast.walk(line) if isinstance(n, ast.Name)]
    read = {name.id for name in names if isinstance(name.ctx, ast.Load)}
    assert {name.id for name in names} == read, "a line is dead"

    tangents = [np.asarray(tg.randn(s, dtype=dtype)) for s in shapes]
    forward = explain.source(fn, *traced, mode="forward")
    again, slope = load(forward, "value_and_tangent")(*arrays, *tangents)
    along = sum(np.sum(grad * tangent) for grad, tangent in zip(grads, tangents))
    np.testing.assert_allclose(
        [again, slope], [value, along], tolerance, tolerance, err_msg=forward
    )
    assert slope.dtype == value.dtype and not any(np.shares_memory(slope, x) for x in tangents)
    return text


class Cube(tg.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3, x * 2

    @staticmethod
    def backward(ctx, first, second):
        return 3 * ctx.saved_tensors[0] ** 2 * first + 2 * second


def written_in_place(x):
    y = x * 2
    y += x.sin()
    return y.relu_().sum()


LABELS, TABLE = tg.tensor([2, 0, 1]), tg.arange(12.0).reshape(3, 4).double()
CASES = {
    "identity": (lambda x: x, ()),
    "sum": (lambda x, y: (x + y).sum(), (3,), (3,)),
    "dot": (lambda x, y: x @ y, (3,), (3,)),
    "vector times matrix": (lambda x, y: (x @ y).tanh().sum(), (3,), (3, 2)),
    "outer": (lambda x, y: (x @ y).sin().sum(), (3, 1), (1, 2)),
    "stacked products": (lambda x, y: (x @ y).sin().sum(), (2, 1, 3, 4), (5, 4, 2)),
    "unused input": (lambda x, y: x.exp().sum(), (3,), (2,)),
    "broadcast": (lambda x, y, z: (x * y - z).cos().mean(), (2, 3), (2, 1), ()),
    "precedence": (lambda a, b: (a - (b - a) / (a * b) - (-a) ** 3 + 2**-b).sum(), (3,), (3,)),
    "negative base": (lambda a: ((a.abs() ** -1.5) ** 3 * -2).sum(), (3,)),
    "scaled sum": (lambda x: x.sum() * x.sum(), (2, 3)),
    "where": (lambda x: (tg.where(x > 0, 1.0, -2.0) * tg.where(x < 1, x, 0.1)).sum(), (9,)),
    "infinite mask": (lambda x: x.masked_fill(x > 9, -tg.inf).exp().sum(), (4,)),
    "extremes": (lambda x: x.amax(0).sum() + x.max(1).values.sum() + x.min(), (3, 4)),
    "slices": (lambda x: (x[1:, ::2] * x[0, None, :2] * x[..., -1, 1]).sum(), (3, 4)),
    "indices": (lambda x: x[LABELS, LABELS].sin().sum() + x[LABELS].prod(), (3, 4)),
    "join": (lambda x, y: (tg.cat([x, y]) * tg.stack([y, x]).flatten()).sum(), (2,), (2,)),
    "sort and scan": (lambda x: x.sort().values.cumsum(0).sin().sum(), (5,)),
    "closed over": (lambda x: (TABLE.to(x.dtype).T @ x).sin().sum(), (3,)),
    "conversion": (lambda x: (x.double() * (x > 0)).sum().to(x.dtype), (4,)),
    "in place": (written_in_place, (4,)),
    "statistics": (lambda x: x.var(0).sum() + x.logsumexp(1).sum() + x.norm(), (3, 4)),
    "cross entropy": (lambda x: F.cross_entropy(x, LABELS), (3, 4)),
    "embedding": (lambda x: F.gelu(F.embedding(LABELS, x)).sum(), (3, 4)),
    "layer norm": (lambda x, w: F.layer_norm(x, (4,), w).sin().sum(), (3, 4), (4,)),
    "convolution": (
        lambda x, k: F.max_pool2d(F.conv2d(x, k, padding=1), 2).sin().sum(),
        (2, 2, 4, 4),
        (3, 2, 3, 3),
    ),
    "attention": (
        lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True).sin().sum(),
        *[(2, 3, 4)] * 3,
    ),
    "Function": (lambda x: tg.mul(*Cube.apply(x)).sum(), (3,)),
    "second derivative": (
        lambda x: tg.autograd.grad(x.sin().prod(), x, create_graph=True)[0].square().sum(),
        (3,),
    ),
}


@pytest.mark.parametrize("dtype", [tg.float32, tg.float64], ids=str)
@pytest.mark.parametrize("case", CASES)
def test_agrees_with_backward(case, dtype):
    check(*CASES[case], dtype=dtype)


MOVES = [
    *(tg.add, tg.sub, tg.mul, tg.maximum, lambda a, b: a / (2 + b * b), lambda a, b: -a),
    *(
        lambda a, b: a.expand(2, 2)[0] @ b.expand(2, 2).sum(0),
        lambda a, b: (a * b).reshape(-1)[:2].sum() * a,
    ),
    *(lambda a, b: a * 0.5, lambda a, b: 3 * a, lambda a, b: a.tanh(), lambda a, b: a.sum()),
    *(lambda a, b: a.expand(2, 2).T, lambda a, b: a.expand(2, 2) @ b.expand(2, 2)),
    *(lambda a, b: a.expand(2, 2).mean(0), lambda a, b: a.expand(2, 2).sum(1, True)),
    *(lambda a, b: a.expand(2, 2) @ b.reshape(-1)[:1].expand(2), lambda a, b: a.reshape(-1)[-1]),
]


@settings(max_examples=80)
@given(st.lists(st.tuples(st.integers(0, len(MOVES) - 1), st.integers(0, 3), st.integers(0, 9))))
def test_random_programs_agree_with_backward(moves):
    def program(*values):
        values = list(values)
        for move, i, j in moves[:8]:
            values.append(MOVES[move](values[-1 - i % len(values)], values[j % len(values)]))
        return (values[-1] + values[-2]).sum()

    check(program, (2, 2), (2,), ())


def least_squares(X, w, y):
    error = X @ w - y
    return (error**2).sum() / 2


@pytest.mark.parametrize("column", [(), (1,)])
def test_least_squares_reads_as_the_closed_form(column):
    w = tg.ones(3, *column, requires_grad=True)
    text = explain.source(least_squares, tg.randn(8, 3), w, tg.randn(8, *column))
    assert list(map(ast.unparse, body(text)[1:])) == [
        "error = X @ w - y",
        "value = np.sum(error * error) / 2",
        "grad_w = X.T @ error",
        "return (value, (grad_w,))",
    ]
    assert "# backward of matmul in error" in text


def test_forward_mode_keeps_each_tangent_beside_its_value():
    def layer(w, x):
        z = x @ w
        return z.sin()

    w = tg.ones(3, requires_grad=True)
    text = explain.source(layer, w, tg.randn(8, 3), mode="forward")
    assert list(map(ast.unparse, body(text)[1:])) == [
        "z = x @ w",
        "tangent_z = x @ tangent_w",
        "value = np.sin(z)",
        "tangent_value = tangent_z * np.cos(z)",
        "return (value, tangent_value)",
    ]


def test_forward_mode_reaches_a_models_own_parameters():
    model, x = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0).double(), tg.randn(3, 8).double()
    text = explain.source(lambda x, *_: model(x), x, *model.parameters(), mode="forward")
    tangents = [tg.randn_like(p) for p in model.parameters()]
    arrays = [t.detach().numpy() for t in (x, *model.parameters(), *tangents)]
    _, pushed = load(text, "value_and_tangent")(*arrays)
    u = tg.randn_like(x)
    pulled = tg.autograd.grad(model(x), list(model.parameters()), u)
    expected = sum((g * v).sum().item() for g, v in zip(pulled, tangents))
    assert np.sum(u.numpy() * pushed) == pytest.approx(expected, 1e-10)


def softmax_regression(X, W, b, y):
    logits = X @ W + b
    return F.cross_entropy(logits, y)


@pytest.mark.parametrize("rows", [7, 60_000])  # Unobserved, a large cross entropy is fused.
def test_softmax_regression_ends_in_softmax_minus_one_hot(rows):
    W, b = tg.randn(4, 3, requires_grad=True), tg.randn(3, requires_grad=True)
    text = explain.source(softmax_regression, tg.randn(rows, 4), W, b, tg.randint(3, (rows,)))
    lines = list(map(ast.unparse, body(text)))
    assert (
        len(lines) <= 14
        and "-100" not in text
        and "likelihood_" not in text
        and "entropy_" not in text
    )
    assert lines[-4:-1] == [
        f"grad_logits = (softmax - one_hot) / {rows}",
        "grad_b = np.sum(grad_logits, axis=0)",
        "grad_W = X.T @ grad_logits",
    ]
    with pytest.raises(ValueError, match="labels in y must be from 0 to 2"):
        load(text)(np.ones((rows, 4)), np.ones((4, 3)), np.ones(3), np.full(rows, -100))


@pytest.mark.parametrize("scale", [1, -3])
@pytest.mark.parametrize("shape", [(1, 3), (5, 1), (4, 4), (6000, 3), (2, 3, 4)], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        *({"reduction": reduction} for reduction in ("mean", "sum", "none")),
        *({"ignore_index": 0}, {"label_smoothing": 0.1}, {"weight": True}, {"padded": True}),
    ],
    ids=str,
)
def test_cross_entropy_is_right_for_other_labels(options, shape, scale):
    options, count = dict(options), shape[1]
    lowest = -1 if options.pop("padded", False) else 0
    options |= {"weight": tg.rand(count).double()} if "weight" in options else {}

    def function(x, y):
        return (F.cross_entropy(x, y, **options) * scale).sum()

    def inputs():
        y = tg.randint(count, (shape[0], *shape[2:]))
        y.view(-1)[:-lowest] = -100
        return tg.randn(shape).double().requires_grad_(), y

    generated, (x, y) = load(explain.source(function, *inputs())), inputs()
    value, (grad,) = generated(x.detach().numpy(), y.numpy())
    (loss := function(x, y)).backward()
    np.testing.assert_allclose(value, loss.item(), 1e-12, 1e-14)
    np.testing.assert_allclose(grad, x.grad.numpy(), 1e-12, 1e-14, strict=True)


def test_data_that_is_closed_over_keeps_its_name():
    X, y = tg.randn(8, 3), tg.randn(8)
    assert "grad_w = X.T @ error" in explain.source(lambda w: least_squares(X, w, y), tg.ones(3))


def test_every_backward_line_has_a_comment():
    lines = check(*CASES["attention"]).partition("# Backward\n")[2].splitlines()[:-1]
    assert len(lines) > 5
    for above, line in zip(["", *lines], lines):
        assert "# backward of" in line or above.strip().startswith("# backward of")


def test_a_model_runs_in_a_python_that_cannot_import_the_library(tmp_path):
    model = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0).double()
    x = tg.randn(3, 2, 8).double()
    text = explain.source(lambda x, *_: model(x).sin().sum(), x, *model.parameters())
    assert "grad_self_attn_in_proj_weight" in text
    (tmp_path / "generated.py").write_text(text, "utf-8")
    np.savez(tmp_path / "in", *(t.detach().numpy() for t in (x, *model.parameters())))
    script = (
        "import sys, numpy; sys.modules['tinygrad_gd'] = None; import generated; "
        "numpy.savez('out', *generated.value_and_grad(*numpy.load('in.npz').values())[1])"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    model(x).sin().sum().backward()
    with np.load(tmp_path / "out.npz") as grads:
        for got, parameter in zip(grads.values(), model.parameters(), strict=True):
            np.testing.assert_allclose(got, parameter.grad.numpy(), atol=1e-12)


def test_a_random_draw_is_the_one_that_was_traced():
    x = tg.randn(20, requires_grad=True)
    tg.manual_seed(1)
    text = explain.source(lambda x: F.dropout(x).sin().sum(), x)
    tg.manual_seed(1)
    F.dropout(x).sin().sum().backward()
    assert "random_draw" in text
    np.testing.assert_allclose(load(text)(x.detach().numpy())[1][0], x.grad.numpy(), 1e-6)


def test_one_tensor_given_twice_is_two_inputs():
    x = tg.tensor(3.0, requires_grad=True)
    assert load(explain.source(lambda a, b: a * b * b, x, x))(2.0, 5.0) == (50, (25, 20))


@pytest.mark.parametrize(
    "name", ['<b>"x"', "it's\nraise 1", '"""', "权重", "np", "lambda", "value", "checked", "1", "ﬁ"]
)
def test_names_stay_text(name):
    w, c = tg.ones(2, requires_grad=True), tg.tensor([1.0, 2.0])
    text = explain.source(lambda w: (w * w * c).sum(), w, names={name: w, name + " ": c})
    value, (grad,) = load(text)(np.array([3.0, 4.0]))
    assert (value, grad.tolist()) == (41, [6, 16])
    assert repr(name)[1:-1] in text


def test_other_shapes_are_refused_since_a_mean_would_be_wrong():
    with pytest.raises(ValueError, match=r"shapes \[\(3,\)\]"):
        load(explain.source(tg.mean, tg.ones(3)))(np.ones(4))


def test_a_branch_on_values_is_refused_with_its_line():
    with pytest.raises(NotImplementedError, match=r"values into Python at .*test_source.py:\d+"):
        explain.source(lambda x: x if x > 0 else -x, tg.tensor(1.0))


def test_bad_input():
    with pytest.raises(ValueError, match=r"one number.*\(3,\)"):
        explain.source(tg.sin, tg.ones(3))
    with pytest.raises(ValueError, match="floating point input"):
        explain.source(tg.sum, LABELS)
    with pytest.raises(ValueError, match='"reverse" or "forward"'):
        explain.source(tg.sum, tg.ones(3), mode="fwd")
    with pytest.raises(TypeError, match="takes a function"):
        explain.source(tg.ones(3))
    big = tg.randn(300_000)
    with pytest.raises(ValueError, match="300,000 numbers"):
        explain.source(lambda x: (x * big).sum(), 1.0)


def test_100_000_ops_are_refused_within_seconds():
    start = time.process_time()
    with pytest.raises(RuntimeError, match="too long to read"):
        explain.source(lambda x: sum([x] * 100_000), 1.0)
    assert time.process_time() - start < 5


@primitive
def running_total[T: Array](x: T) -> T:
    return x.cumsum() if x.size else colorsys.ONE_THIRD


@running_total.gradient("x")
def running_total_backward(grad):
    return running_total(grad[::-1])[::-1]


def test_a_primitive_is_copied_despite_type_parameters_and_a_lazy_import():
    text = explain.source(lambda x: running_total(x).sum(), tg.ones(3))
    value, (gradient,) = load(text)(np.array([1, 2, 4], np.float32))
    assert value == 1 + 3 + 7 and gradient.tolist() == [3, 2, 1] and "import colorsys" in text
