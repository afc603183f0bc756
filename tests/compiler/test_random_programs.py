"""Eager code, the NumPy replay and native code agree on random programs, for any processor."""

import math
import platform

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_gd as tg
from tinygrad_gd.common import cores
from tinygrad_gd.common.machine import Target
from tinygrad_gd.compiler.cpu import backends
from tinygrad_gd.compiler.passes import partition
from tinygrad_gd.nn import functional as F

TARGETS = {
    "AVX2": Target("haswell", "+avx2,+fma,+sse2", 32, 16),
    "baseline": Target("x86-64", "", 16, 16),
}


@pytest.fixture(params=["numpy", "host", "eight threads", "small limits", *TARGETS])
def machine(request, monkeypatch):
    """Return the back end that is expected, having set the compiler up for one kind of machine."""
    monkeypatch.setattr(backends, "_plans", {})
    if request.param == "numpy":
        monkeypatch.setattr(backends, "native_backend", lambda: None)
        return "numpy"
    native = pytest.importorskip("tinygrad_gd.compiler.cpu.native")
    features = native.host().features
    if request.param in TARGETS:
        if platform.machine() not in ("x86_64", "AMD64") or "+avx2" not in features:
            pytest.skip("this processor cannot run that code")
        monkeypatch.setattr(native, "host", lambda: TARGETS[request.param])
    if request.param == "eight threads":
        monkeypatch.setattr(cores, "_threads", 8)
        monkeypatch.setattr(partition, "_LEAST_COST", 0)
    if request.param == "small limits":
        request.getfixturevalue("small_limits")
    return "native"


def written_over(a, b):
    a = a.clone()
    a[1:, ::2] = b[:-1, ::2]
    return a.mul_(2)


def windowed(a, b):
    image, weight = a[None, None], b[None, None, :3, :2].expand(2, 1, -1, -1)
    maps = F.conv2d(image, weight, stride=(1, 2), padding=2, dilation=(1, 2))
    return F.interpolate(F.max_pool2d(maps, 2, 1), tuple(a.shape)).sum((0, 1))


# Each takes two matrices of one shape, and returns a third.
STEPS = [
    lambda a, b: a + b, lambda a, b: a * b[0], lambda a, b: a - b[:, -1:] / 3,
    lambda a, b: a / (b * b + 1), lambda a, b: a.relu(), lambda a, b: a.tanh() ** 2,
    lambda a, b: a.sigmoid(), lambda a, b: (a.abs() + 1).log() + b.abs().log1p(),
    lambda a, b: F.gelu(a), lambda a, b: F.elu(a), lambda a, b: a.sin(),
    lambda a, b: tg.maximum(a, b), lambda a, b: tg.where((a > 0) & ~(b <= 0), a, -b),
    lambda a, b: a * (b > 0).sum(0), lambda a, b: a - b.mean(1, keepdim=True),
    lambda a, b: a + b.amax(0), lambda a, b: a + b.amin(), lambda a, b: a.softmax(0),
    lambda a, b: a.log_softmax(1), lambda a, b: a @ (b.T @ a) / a.numel(),
    lambda a, b: (a @ b.T) @ b / a.numel(), lambda a, b: a.T.reshape(a.shape),
    lambda a, b: a.flip(0), lambda a, b: tg.cat([a[:, 1:], b[:, :1]], 1),
    lambda a, b: F.pad(a, (1, 0, 0, 2), value=0.5)[2:, :-1], lambda a, b: a[tg.arange(len(a)) // 2],
    lambda a, b: a.double().mul(b.double()).to(a.dtype), lambda a, b: a.detach() * b,
    lambda a, b: a[:, tg.arange(a.shape[1]) // 2], lambda a, b: a * b.square().mean() / 2,
    lambda a, b: tg.cat(a.chunk(3, 1)[::-1], 1), lambda a, b: F.glu(tg.cat([a, b]), 0),
    lambda a, b: F.pad(a[None], (1, 2, 2, 0), "replicate")[0, 1:-1, 3:],
    lambda a, b: (a * 3).cos() * b.sin(), lambda a, b: a * (1 + b.tanh() / len(b)).prod(0),
    written_over, windowed,
]  # fmt: skip
LAYOUTS = [np.array, np.asfortranarray, lambda x: np.repeat(x, 2, 1)[::-1, ::2]]
sizes = st.sampled_from([1, 2, 3, 7, 8, 16, 21, 40])
picks = st.integers(0, 99)


@settings(max_examples=20)
@given(
    st.lists(st.tuples(st.sampled_from(STEPS), picks, picks), min_size=2, max_size=6),
    st.tuples(sizes, sizes),
    st.sampled_from([np.float32, np.float64]),
    st.tuples(*[st.sampled_from(LAYOUTS)] * 2),
    st.sampled_from([0.5, 0.5, np.nan, np.inf, -np.inf]),
)
def test_values_gradients_and_updates(machine, steps, shape, dtype, layouts, special):
    def outcomes(wrap):
        rng = np.random.default_rng(0)
        start = layouts[0](rng.normal(size=shape).astype(dtype))
        weight = tg.from_numpy(start).requires_grad_()

        @wrap
        def step(x):
            values = [weight, x]
            for function, i, j in steps:
                values.append(function(values[-1 - i % 2], values[j % len(values)]))
            weight.grad = None
            (values[-1] * x + weight).sum().backward()
            weight.data.sub_(weight.grad.tanh(), alpha=0.1)
            return values[-1].detach(), weight.grad.clone()

        found = []
        for call in range(4):
            x = layouts[1](rng.normal(size=shape).astype(dtype))
            x[0, -1] = special if call == 3 else 0.5
            found += step(tg.from_numpy(x))
        return step, [*found, weight.detach()]

    step, found = outcomes(tg.compile)
    assert step.backend == machine, step.report()
    tolerance = 2e-4 if dtype == np.float32 else 1e-11
    for ours, theirs in zip(found, outcomes(lambda f: f)[1]):
        expected = theirs.numpy()
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(ours.numpy(), expected, 0, tolerance * scale, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elementary_functions_are_right_to_the_last_digits_everywhere(machine, dtype):
    info = np.finfo(dtype)
    sizes = np.exp(
        np.linspace(np.log(float(info.smallest_subnormal)), np.log(info.max) - 1e-3, 4000)
    )
    edges = [0, 1, np.inf, np.nan, np.log(info.max), 1 - info.eps, *np.linspace(0, 760, 4000)]
    x = np.concatenate([sizes, edges]).astype(dtype)
    x = tg.tensor(np.concatenate([x, -x]))

    @tg.compile
    def functions(x):
        return x.exp(), x.expm1(), x.tanh(), x.log(), x.log1p(), x.sin(), x.cos()

    expected, found = functions(x), functions(x)
    assert functions.backend == machine
    for ours, theirs in zip(found, expected):
        np.testing.assert_allclose(
            ours.numpy(), theirs.numpy(), 4 * info.eps, 2 * info.smallest_subnormal
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sines_keep_their_digits_beside_every_zero(machine, dtype):
    quarters = np.concatenate([np.arange(3000), np.geomspace(3000, 1e9, 3000).round()])
    x = np.concatenate([quarters, -quarters]).astype(dtype) * dtype(np.pi / 2)
    x = np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])
    waves = tg.compile(lambda x: (x.sin(), x.cos()))
    found = [waves(tg.tensor(x)) for _ in range(2)][-1]
    assert waves.backend == machine
    for ours, exact in zip(found, (math.sin, math.cos)):
        expected = np.array([exact(number) for number in x.tolist()])
        np.testing.assert_allclose(ours.numpy(), expected, 2 * np.finfo(dtype).eps)
        assert np.array_equal(np.signbit(ours.numpy()), np.signbit(expected))
        assert ours.abs().max() == 1


@pytest.mark.parametrize("dtype", [tg.float32, tg.float64, tg.int64, tg.bool])
@pytest.mark.parametrize("shape", [(3, 5), (70, 1030), (40_000, 3)])
def test_products_along_either_axis(machine, dtype, shape):
    tg.manual_seed(0)
    x = ((1 + tg.randn(shape) / 1000) * tg.randn(shape).sign()).double()
    x = x.to(dtype) if dtype.is_floating_point else (x.round() + (x > 1.002)).to(dtype)
    products = tg.compile(lambda x: (x.prod(0), x.prod(1), x.prod()))
    expected, found = products(x), products(x)
    assert products.backend == machine and "prod" not in products.report()
    tg.testing.assert_close(found, expected, rtol=1e-4 if dtype == tg.float32 else 1e-11, atol=0)


@pytest.mark.parametrize("dtype", [tg.bool, tg.uint8, tg.int32, tg.int64])
def test_integers_and_truth_values(machine, dtype):
    @tg.compile
    def step(a, b):
        return (
            a + b,
            a * b,
            a < b,
            a ^ ~b,
            tg.maximum(a, b).sum(0),
            a.amin(1),
            a / 3,
            a.bool(),
            b.int(),
        )

    for _ in range(2):
        a, b = (tg.randint(-200, 200, (5, 19)).to(dtype) for _ in range(2))
        for ours, theirs in zip(step(a, b), step.__wrapped__(a, b)):
            np.testing.assert_array_equal(ours.numpy(), theirs.numpy(), strict=True)
    assert step.backend == machine
