"""For every primitive, forward mode agrees with reverse mode, and `vmap` with a loop."""

import itertools

import gradcheck_cases as cases
import numpy as np
import pytest

import tinygrad_gd as tg
from tinygrad_gd import ops
from tinygrad_gd.common.trees import leaves
from tinygrad_gd.core import batching
from tinygrad_gd.core.tensor import apply


def noise(rng, like, *lead):
    return tg.tensor(rng.normal(size=(*lead, *like.shape))).to(like.dtype)


def subsets(items):
    return [c for n in range(len(items)) for c in itertools.combinations(items, n + 1)]


def of_some(op, args, places):
    def function(*values):
        given = dict(zip(places, values))
        return apply(op, *(given.get(i, arg) for i, arg in enumerate(args)))

    return function


def assert_near(got, expected, is_rounded=False):
    tolerance = 1e-5 if got.dtype == tg.float32 or is_rounded else 1e-9
    tg.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


@pytest.mark.parametrize("op", cases.primitives(), ids=lambda op: op.name)
def test_forward_mode_is_the_transpose_of_reverse_mode(op):
    rng = np.random.default_rng(0)
    for args in cases.samples()[op]:
        for places in subsets(cases.slots(op, args)):
            function, primals = of_some(op, args, places), tuple(args[i] for i in places)
            v = tuple(noise(rng, x) for x in primals)
            out, jv = tg.func.jvp(function, primals, v)
            u = noise(rng, out)
            ju = tg.func.vjp(function, *primals)[1](u)
            assert (jv.shape, jv.dtype, jv.requires_grad) == (out.shape, out.dtype, False)
            assert_near(
                (u * jv).sum(),
                sum((a * b).sum() for a, b in zip(ju, v)).to(out.dtype),
                op is ops.cast,
            )


def varied(rng, x):
    """Three slices that the op accepts as it does x."""
    if x.is_floating_point():
        return tg.stack([x, x * 0.9, x * 0.8 + (x > 0) * 0.01])
    return tg.stack([x, x.flatten().flip(0).reshape(x.shape), x])


@pytest.mark.parametrize("op", cases.primitives(), ids=lambda op: op.name)
def test_vmap_and_its_gradient_are_those_of_the_loop(op):
    rng = np.random.default_rng(0)
    constant = {"classes", "countdown"}
    names = list(op.signature.parameters) + [None] * 9
    for args in cases.samples()[op]:
        tensors = [i for i, x in enumerate(args) if tg.is_tensor(x) and names[i] not in constant]
        for places in subsets(tensors):
            function, batches = of_some(op, args, places), [varied(rng, args[i]) for i in places]
            tracked = [x.requires_grad_() for x in batches if x.is_floating_point()]
            got = tg.func.vmap(function)(*batches)
            expected = tg.stack([function(*row) for row in zip(*batches)])
            assert_near(got, expected)
            if expected.requires_grad:
                u = noise(rng, got)
                grads = [
                    tg.autograd.grad(y, tracked, u, materialize_grads=True) for y in (got, expected)
                ]
                for pair in zip(*grads):
                    assert_near(*pair)


@pytest.mark.parametrize("number", range(len(cases.CALLS)))
def test_per_sample_gradients_take_one_call_and_no_loop(number, monkeypatch):
    looped, by_slice, calls = set(), batching._slice_by_slice, []
    monkeypatch.setattr(
        batching, "_slice_by_slice", lambda call: looped.add(call.op) or by_slice(call)
    )

    def loss(x, y):
        calls.append(None)
        return sum(out.sin().sum() for out in leaves(cases.CALLS[number](x, y)))

    x, y = tg.tensor(np.random.default_rng(number).uniform(-2, 2, (2, 4, 3, 3)))
    got = tg.func.vmap(tg.func.grad(loss, (0, 1)))(x, y)
    assert len(calls) == 1
    assert not looped
    expected = [tg.func.grad(loss, (0, 1))(*row) for row in zip(x, y)]
    tg.testing.assert_close(got, tuple(map(tg.stack, zip(*expected))), rtol=1e-5, atol=1e-6)
