"""Kernels in the plain loop give what NumPy gives, and take over by shapes and counts alone."""

import subprocess
import sys
import threading

import numpy as np
import pytest

import tinygrad_gd as tg
from tinygrad_gd import nn, ops
from tinygrad_gd.core import kernels, modes
from tinygrad_gd.core.fused import apply_fused
from tinygrad_gd.functions import inplace
from tinygrad_gd.nn import functional as F
from tinygrad_gd.nn.functional import classification
from tinygrad_gd.nn.scan import advance, scan

pytest.importorskip("llvmlite")
from tinygrad_gd.compiler import standalone


@pytest.fixture
def made(monkeypatch):
    """List the names of the functions that become kernels."""
    names, kernel_for = [], standalone.kernel_for

    def noting(function, *args):
        kernel = kernel_for(function, *args)
        names.extend([getattr(function, "name", None) or function.__name__] * bool(kernel))
        return kernel

    monkeypatch.setattr(standalone, "kernel_for", noting)
    monkeypatch.setattr(kernels, "_deterministic", False)
    monkeypatch.setattr(kernels, "_WORK_BEFORE_LLVM", 0)
    monkeypatch.setattr(kernels, "_WORK_BEFORE_KERNEL", 0)
    return names


@pytest.fixture
def at_once(made, monkeypatch):
    """Every second call, however small, runs a kernel."""
    monkeypatch.setattr(kernels, "_LEAST_CALLS", -(10**6))
    monkeypatch.setattr(modes, "MEDIUM", 2)
    for module in kernels, classification:
        monkeypatch.setattr(module, "LARGE", 2)
    return made


def random(*shape, seed=0, dtype=np.float32):
    return tg.tensor(np.random.default_rng(seed).standard_normal(shape).astype(dtype))


def scanning(kind, way):
    def run(x, w, b, h, c=None):
        active = x[..., :1] > -0.5 if way < 0 else None
        return apply_fused(scan, x, w, b, h, c, active, ops.CELLS[kind], way)[0]

    return run


def advancing(kind):
    return lambda x, w, b, h, c=None: apply_fused(advance, x, w, b, h, c, kind)[0]


LABELS = tg.tensor([3, 0, -100, 18, 7])
ROWS = tg.tensor([[3, 0, -1, 3, 3], [4, -5, 1, 1, 3]])
CASES = {
    "broadcast": (lambda a, b: (a * b + b).relu(), [(5, 7, 19), (7, 1)]),
    "transposed": (lambda a, b: (a.T / 3 - b.T).tanh(), [(9, 35), (9, 35)]),
    "stacked vectors": (lambda a, b: a @ b, [(5, 1, 19), (5, 19, 7)]),
    "logsumexp": (lambda a: a.logsumexp(1), [(5, 7, 19)]),
    "strided": (lambda a: a[1::2, ::3].exp().sum(0), [(9, 35)]),
    "linear": (F.linear, [(3, 5, 19), (21, 19), (21,)]),
    "convolution": (lambda x, w, b: F.conv2d(x, w, b, 2, 1), [(3, 4, 9, 8), (5, 4, 3, 3), (5,)]),
    "depthwise": (lambda x, w: F.conv1d(x, w, groups=4), [(3, 4, 20), (4, 1, 3)]),
    "upward": (lambda x, w: F.conv_transpose2d(x, w, None, 2, 1), [(2, 3, 4, 5), (3, 2, 4, 4)]),
    "pooling": (lambda x: F.max_pool2d(x.round(), 3, 2, 1), [(2, 3, 9, 8)]),
    "norm": (lambda x, w, b: F.layer_norm(x, (19,), w, b), [(6, 19), (19,), (19,)]),
    "lstm": (scanning("lstm", 1), [(10, 3, 20), (20, 5), (20,), (3, 5), (3, 5)]),
    "gru": (scanning("gru", -1), [(17, 3, 15), (15, 5), (15,), (3, 5)]),
    "elman": (scanning("tanh", 1), [(8, 3, 5), (5, 5), (5,), (3, 5)]),
    "rows": (lambda x: x[ROWS] + x[:, ::2][ROWS].sum(), [(5, 19)]),
    "rows of one": (lambda x: x[ROWS * 0], [(1, 19)]),
    "gather": (lambda x: x.gather(1, ROWS.abs()), [(2, 19)]),
    "attention": (
        lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True),
        [(2, 9, 5)] * 3,
    ),
    "gelu": (F.gelu, [(6, 19)]),
    "activations": (lambda x: F.glu(F.hardswish(F.gelu(x * 3, "tanh") - 1), 0), [(6, 19)]),
    "slopes": (lambda x, w: F.relu6(F.prelu(x * 4, w)), [(3, 6, 19), (6,)]),
    "in place": (lambda x, y: (x * 2).add_(y).relu_().T[1:].mul_(x[:, :1].T), [(6, 19), (19,)]),
    "resampling": (lambda x: F.interpolate(x, (9, 40), mode="bicubic"), [(2, 3, 7, 19)]),
    "shrinking": (lambda x: F.interpolate(x, (2, 3), mode="area"), [(2, 3, 7, 19)]),
    "mirroring": (lambda x: F.pad(x, (2, 3, 1, -1), "reflect"), [(2, 3, 7, 19)]),
    "lstm cell": (advancing("lstm"), [(3, 20), (20, 5), (20,), (3, 5), (3, 5)]),
    "gru cell": (advancing("gru"), [(3, 15), (15, 5), (15,), (3, 5)]),
    "elman cell": (advancing("tanh"), [(3, 5), (5, 5), (5,), (3, 5)]),
    "cross entropy": (lambda x: F.cross_entropy(x, LABELS), [(5, 19)]),
}


@pytest.mark.parametrize("name", CASES)
def test_kernels_give_numpys_values_gradients_and_layout(at_once, name):
    function, shapes = CASES[name]

    def passes(seed):
        inputs = [random(*shape, seed=seed + i).requires_grad_() for i, shape in enumerate(shapes)]
        out = function(*inputs)
        return [out.detach(), *tg.autograd.grad(out, inputs, random(*out.shape, seed=9))]

    passes(0)
    assert at_once
    native = passes(5)
    kernels.use_deterministic_algorithms(True)
    for ours, plain in zip(native, passes(5), strict=True):
        assert (ours.stride(), ours.dtype) == (plain.stride(), plain.dtype)
        np.testing.assert_allclose(ours.numpy(), plain.numpy(), 2e-5, 5e-6)


def test_writes_in_place_outside_the_graph_keep_every_bit(at_once, monkeypatch):
    def written():
        x, y = random(40, 37), random(40, 37, seed=1)
        for step in range(1, 4):
            x.add_(y, alpha=0.1 * step).mul_(1.5 / step).sub_(y).relu_().div_(y)
            x.T[3:].mul_(x.T[:-3].detach()).add_(y.T[3:], alpha=2)
            x.add_(x)
        return x.numpy().tobytes(), x._storage.version

    expected = written()
    monkeypatch.setattr(inplace, "_LARGE", 2)
    at_once.clear()
    assert written() == expected and {"_combine", "_rectify"} <= set(at_once)


def test_a_tuple_that_holds_an_array_gets_no_kernel(at_once):
    x = np.arange(6.0)
    for rows in [0, 1], [0, 1], [0, 1], [4, 5]:
        assert kernels.run(ops.select, (x, (np.array(rows),))).tolist() == rows
    assert not at_once


def test_a_kernel_writes_in_place_to_a_view_that_overlaps_its_source(at_once):
    for _ in range(3):
        x = tg.arange(40.0, requires_grad=True) * 1
        x[1:].copy_(x[:-1])
        x[1:].relu_()
        assert x.tolist() == [0, *range(39)]
    assert "_copy" in at_once


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"momentum": 0.9, "dampening": 0.1, "weight_decay": 0.1, "maximize": True}),
        ("Adagrad", {}),
        ("RMSprop", {"momentum": 0.5, "centered": True}),
        ("Adadelta", {}),
        ("AdamW", {"amsgrad": True}),
    ],
)
def test_updates_keep_every_bit_while_the_rate_changes(at_once, name, options, dtype):
    """Processes that train together stay equal, even if one of them changes over earlier."""
    shapes = [(7, 11), (5,), ()] * 6  # More than one kernel takes.

    def trained():
        params = [random(*shape, dtype=dtype).requires_grad_() for shape in shapes]
        optimizer = getattr(tg.optim, name)(params, **options)
        for step in range(6):
            for param in params:
                param.grad = random(*param.shape, seed=step + 1, dtype=dtype)
            params[1].grad = params[1].grad if step else None  # Its count of steps lags behind.
            optimizer.param_groups[0]["lr"] = 0.1 / (1 + step)
            optimizer.step()
        return [param.tolist() for param in params]

    native = trained()
    assert 2 <= at_once.count("descend_each") <= 5
    kernels.use_deterministic_algorithms(True)
    assert native == trained()


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_cross_entropy_of_many_classes_matches_its_two_steps(reduction):
    scores = (random(5, 4000) * 30 + 1e4).requires_grad_()
    with tg.no_grad():
        scores[:, 1] = -np.inf
    whole = F.cross_entropy(scores, LABELS, reduction=reduction)
    steps = F.nll_loss(scores.log_softmax(1), LABELS, reduction=reduction)
    assert whole.grad_fn.name() == "CrossEntropyBackward0"
    tg.testing.assert_close(whole, steps)
    tg.testing.assert_close(*(tg.autograd.grad(x.sum(), scores) for x in (whole, steps)))


def test_update_whose_gradient_shares_the_weights_memory_stays_right(at_once):
    weights = random(40, 40).requires_grad_()
    optimizer = tg.optim.SGD([weights], lr=0.25)
    for _ in range(3):
        old = weights.detach().numpy().copy()
        weights.grad = weights.detach().T
        optimizer.step()
        np.testing.assert_array_equal(weights.detach().numpy(), old - old.T * 0.25)


def test_numbers_that_compare_equal_get_kernels_of_their_own(at_once):
    x = tg.ones(8)
    for zero in 0.0, 0.0, -0.0, -0.0, 0.0:
        assert np.signbit((x * zero).numpy()).tolist() == [np.signbit(zero)] * 8


def test_a_numpy_scalar_and_a_0d_array_can_share_a_kernel(at_once):
    x = np.arange(40, dtype=np.float32)
    kernels.expect_long_run()
    for factor in np.array(2, np.float32), np.array(3, np.float32), np.float32(5):
        assert kernels.run(ops.mul, [x, factor]).tolist() == (x * factor).tolist()
    assert at_once == ["mul"]


def test_results_do_not_share_memory(at_once):
    results = [tg.full((50,), float(i)).exp().log() for i in range(4)]
    np.testing.assert_allclose([x[0].item() for x in results], range(4), atol=1e-6)


def test_users_primitives_and_rules_always_run_as_written(at_once):
    factor = [1.0]
    scaled = ops.primitive(lambda x: x * factor[0])
    scaled.gradient("x")(lambda grad: grad * factor[0])
    for factor[0] in 1.0, 2.0, 3.0:
        x = tg.ones(8, requires_grad=True)
        y = scaled(x)
        y.backward(tg.ones(8))
        assert y.tolist() == x.grad.tolist() == factor * 8


def test_a_small_fused_op_gets_a_kernel_once_it_has_run_long(made, monkeypatch):
    monkeypatch.setattr(kernels, "_WORK_BEFORE_KERNEL", 2**23)
    monkeypatch.setattr(kernels, "_WORK_BEFORE_LLVM", 2**30)
    x = random(4, 8)
    first = F.layer_norm(x, (8,))
    for calls, expected in (8000, []), (300, ["normalize"]):
        for _ in range(calls):
            latest = F.layer_norm(x.exp().log(), (8,))
        assert made == expected
    tg.testing.assert_close(latest, first)


def test_small_fused_ops_outside_training_are_no_sign_of_a_long_run(made, monkeypatch):
    monkeypatch.setattr(kernels, "_WORK_BEFORE_COUNTING", 0)
    monkeypatch.setattr(kernels, "_WORK_BEFORE_LLVM", 2**20)
    for training, expected in (False, []), (True, ["normalize"]):
        with tg.set_grad_enabled(training):
            for _ in range(30):
                F.layer_norm(random(4, 8), (8,))
        assert made == expected


def test_a_kernel_takes_over_only_from_a_call_that_keeps_coming(made):
    for length in range(200, 230):  # As in generating text: each shape once in each of 12 layers.
        for _ in range(12):
            tg.ones(length, 100).tanh()
    assert not made
    for _ in range(100):
        tg.ones(200, 100).tanh(), tg.ones(10).exp()
    assert made == ["tanh"]


def test_shapes_that_never_stop_changing_never_get_a_kernel(made, monkeypatch):
    monkeypatch.setattr(kernels, "_MOST_VARIANTS", 20)
    for length in range(200, 260):  # A cache of keys and one of values grow in each of 12 layers.
        for _ in range(12 if length < 210 else 24):
            tg.ones(length, 100).tanh()
    assert not made


def test_heavy_calls_take_over_sooner_but_not_while_shapes_keep_changing(made, monkeypatch):
    monkeypatch.setattr(kernels, "_WORK_OF_COMPILING", 0)
    inputs = [tg.ones(length, 100) for length in range(200, 204)]
    for x in inputs:
        for _ in range(12):
            x.exp()
    assert not made
    for _ in range(15):
        for x in inputs:
            x.sqrt()
    assert made == ["sqrt"] * 4


def test_very_heavy_calls_take_over_at_their_third_turn_but_only_in_training(made, monkeypatch):
    monkeypatch.setattr(kernels, "_HEAVY_WORK", 2**16)
    x = tg.ones(200, 100, requires_grad=True)
    for _ in range(10):
        x.exp()
    for turn in range(1, 5):
        assert ("tanh_backward" in made) == (turn > 3)
        x.tanh().backward(tg.ones(200, 100))
    assert made == ["tanh_backward", "tanh"]


def test_the_update_of_a_compiled_model_does_not_wait_for_a_long_run(made, monkeypatch):
    monkeypatch.setattr(kernels, "_WORK_BEFORE_LLVM", 2**30)
    model = nn.Linear(256, 200)
    optimizer = tg.optim.SGD(model.parameters())
    for forward, expected in (model, []), (tg.compile(model), ["descend_each"]):
        for _ in range(30):
            optimizer.zero_grad()
            forward(tg.ones(2, 256)).sum().backward()
            optimizer.step()
        assert made == expected


def test_a_vector_times_a_matrix_stays_with_numpy(made):
    layer, x = nn.Linear(200, 100), tg.ones(1, 200)
    for _ in range(50):
        layer(x)
    assert not made


def test_a_vector_follows_once_training_has_kernels(made):
    layer, x = nn.Linear(200, 100), tg.ones(200, 100, requires_grad=True)
    for trains in False, True:
        for _ in range(50):
            total, _ = x.tanh().sum(), layer(tg.ones(1, 200))
            if trains:
                total.backward()
        assert "tanh" in made and ("linear" in made) == trains


def test_a_batch_of_single_time_steps_is_no_vector(made):
    layer, x = nn.Linear(200, 100), tg.ones(8, 1, 200)
    for _ in range(50):
        layer(x)
    assert made == ["linear"]


def test_another_threads_calls_do_not_count(made):
    x = tg.ones(200, 100)
    for _ in range(4):
        thread = threading.Thread(target=lambda: [x.tanh() for _ in range(10)])
        thread.start()
        thread.join()
    assert not made


def test_deterministic_algorithms_make_no_kernel(at_once):
    kernels.use_deterministic_algorithms(True)
    assert kernels.are_deterministic_algorithms_enabled()
    for _ in range(3):
        nn.Linear(5, 5)(random(4, 5)).sum().backward()
    assert not at_once
    with pytest.raises(TypeError, match="True or False"):
        kernels.use_deterministic_algorithms("no")


def test_a_short_script_loads_no_compiler():
    script = (
        "import sys, tinygrad_gd as tg\n"
        "x = tg.ones(300, 300, requires_grad=True)\n"
        "for _ in range(50): x.tanh().sum().backward()\n"
        "assert not {'llvmlite', 'tinygrad_gd.compiler'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
