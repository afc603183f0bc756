"""Random programs with broadcasting, reuse, views and in-place writes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same, values_and_gradients

import tinygrad_gd as tg

# Every value has a shape that broadcasts to (3, 3), so any step can take any earlier two.
NEW = [
    "a + b", "a * b", "a - 2 * b", "a / (2 + b * b)", "a.sin()", "a.tanh() * b", "a.sum()",
    "a.mean(-1, True)", "a.cumsum(-1)", "a.softmax(-1)", "a.clone()", "a.flip(-1)",
    "a.expand(3, 3) @ b.expand(3, 3) / 3", "t.stack([a, a * a]).logsumexp(0)",
    "a.expand(3, 3)[[2, 0, 2]]", "a.expand(3, 3).tril()",
]  # fmt: skip
VIEWS = ["a.t()", "a[..., :1] if a.ndim else a", "a[-1] if a.ndim else a[None]", "a.squeeze()"]
VIEWS += ["a.diagonal() if a.ndim == 2 else a.view(-1)"]
WRITES = ["a.add_(b)", "a.mul_(b)", "a.sub_(b, alpha=2)", "a.copy_(b)", "a.sin_()", "a.mul_(0.5)"]
WRITES += ["a.__setitem__(..., b)", "a.__setitem__([0], 0.25) if a.ndim else a.zero_()"]

picks = st.integers(0, 30)
kinds = st.one_of(*map(st.sampled_from, (NEW, VIEWS, WRITES)))
programs = st.lists(st.tuples(kinds, picks, picks), min_size=4, max_size=14)
RNG = np.random.default_rng(0)
ARRAYS = [RNG.normal(size=shape) for shape in ((3, 3), (3,), (3, 1), ())]


def interpreter(program):
    def function(t, *leaves):
        pool = [t.ones(3, 3, dtype=t.float64), *(x.clone() for x in leaves)]
        for source, i, j in program:
            a, b = pool[-1 - i % len(pool)], pool[-1 - j % len(pool)]
            if source in WRITES:
                b = b.clone() if b.shape == a.shape else b.sum()
                eval(source, {"a": a, "b": b})
            elif source in VIEWS:
                pool.append(eval(source, {"a": a}))
            else:  # Copies in and out, so that later writes spoil nothing that was saved.
                pool.append(eval(source, {"t": t, "a": a.clone(), "b": b.clone()}).clone())
        return sum((k + 1) * x.clone().sin() for k, x in enumerate(pool))

    return function


@settings(max_examples=60)
@given(programs)
def test_two_derivatives_match_finite_differences(program):
    function, rng = interpreter(program), np.random.default_rng(1)
    directions = [rng.normal(size=x.shape) for x in ARRAYS]

    def along_line(distance):
        s = tg.tensor(distance, dtype=tg.float64, requires_grad=True)
        value = function(tg, *(x + s * d for x, d in zip(ARRAYS, directions))).sum() + s**3
        (slope,) = tg.autograd.grad(value, s, create_graph=True)
        return np.array([value.item(), slope.item(), tg.autograd.grad(slope, s)[0].item()])

    differences = (along_line(1e-6) - along_line(-1e-6)) / 2e-6
    assert along_line(0.0)[1:] == pytest.approx(differences[:2], rel=1e-5, abs=1e-5)


def test_values_and_two_derivatives_match_pytorch(torch):
    @settings(max_examples=100)
    @given(programs)
    def check(program):
        function = interpreter(program)
        assert_same(*(values_and_gradients(lib, function, ARRAYS) for lib in (tg, torch)))

    check()
