"""The shorthands, and reading a tensor's bytes as another type, against PyTorch."""

import numpy as np
import pytest
from support import assert_same, values_and_gradients

import tinygrad_gd as tg

RNG = np.random.default_rng(0)
ARRAYS = RNG.normal(size=(3, 5)), RNG.normal(size=(2, 3, 5))
DIFFERENTIABLE = [
    "t.stack(t.var_mean(b, 1, keepdim=True))", "t.stack(t.std_mean(a, False))",
    "t.stack(t.std_mean(b, (0, 2), correction=0))", "t.logit(a.sigmoid())", "a.logit(0.1)",
    "a.sigmoid().logit(0.6)", "a.narrow(axis=1, start=1, length=1)", "a.select(axis=0, index=1)",
    "t.aminmax(a, axis=1, keepdims=True).max",
    "(a / 4).atanh()", "t.cross(b, a[None], 1)", "a.fliplr() * a.flipud()",
    *(f"t.rot90(b, {k}, (2, 1))" for k in range(-1, 4)), "t.column_stack([a, a[:, 0]])",
    "t.tensor_split(b, 3, -1)[1]", "b.tensor_split([1, 9], 2)[1]",
    "t.take_along_dim(b, a.argsort()[None], 2)", "a.take_along_dim(t.tensor([7, 1]))",
    "t.stack(t.var_mean(b, 1, False, True))", "t.stack(t.std_mean(a, axis=0, unbiased=False))",
    "t.stack(t.std_mean(a * 0, 1))", "t.logaddexp(a, a)", "t.logaddexp(a * 500, b)",
    "t.lerp(a, b, b.sigmoid())", "t.tensordot(a, b.mT[0], t.tensor([1]))",
    "t.linalg.solve(b[..., :3], b.mT, left=False)", "b.tile(2, 1)",
    "a.index_copy(1, t.tensor([4, 0]), b[0, :, :2])", "b.select(-1, 2)", "b.kthvalue(2, 1).values",
    "t.baddbmm(a[:, :3], b, b.mT, beta=2, alpha=3)", "t.max(a, b).clamp_min(0) + t.min(a, b)",
    "t.cdist(a, b, 1)", "t.linalg.matrix_norm(b) * t.linalg.norm(a[0], 3)",
    "a.repeat_interleave(2)",
]  # fmt: skip
VALUES = [
    "a.aminmax(), t.aminmax(a, dim=1, keepdim=True).max", "t.bucketize(a, t.tensor([-1, 0, 1.0]))",
    "t.isin(a.long(), t.tensor([1, -1])), t.isin(a, a[:0], invert=True), t.isin(1, a.long())",
    "t.isin(a.log(), a[0].log())", "t.tril_indices(3, 4, -1), t.triu_indices(4, 3, 1)",
    "a.view(t.int64), a.view(dtype=t.uint8), t.asarray([1, 2], dtype=t.int16), a.short()",
    "a.type(t.Tensor), t.nn.PReLU().type(t.DoubleTensor).weight",
    "(a > 0).atanh(), (a > 0).byte().atanh(), t.take_along_dim(a, a.argsort() - 5, 1)",
    "t.nn.functional.local_response_norm((a * 9).long()[None], 2)",
    "(a > 0).logical_and_((a > 1).logical_not_()).logical_or_(a < -1)",
    "t.logaddexp(a[:, :1] / 0, a[:1] / 0), t.logaddexp(a * 0, a * 0 - 40) * 1e17",
    "t.lerp(a * 1e30, a, a * 0 + 1), t.logit(a > 0), t.linalg.vector_norm(a.log(), 0)",
    "t.add(a, (a > 0).byte() * 200, alpha=2), t.addcmul(a, *[(a > 0).byte() * 200] * 2, value=2)",
    "t.isin(0.5, a.long()), t.isin(a.long(), 0.5)",
    "t.take_along_dim(a[:1], a.argsort()[:0], 1), t.manual_seed(0) and t.randint(3, size=(4,))",
    "t.sort(a, out=(a * 0, a.long()))[1], repr(a.aminmax()), repr(a.max(0))",
    "[t.arange(-1.5, 5.5, s, dtype=d) for s in (0.5, 1, 1.5) for d in (t.int64, t.int32)]",
    "t.logspace(0, 2, 5, 3), t.div(a, 0.3, rounding_mode='trunc'), t.logical_xor(a > 0, a > 1)",
]  # fmt: skip


@pytest.mark.parametrize("source", DIFFERENTIABLE)
def test_values_and_gradients(source, torch):
    function = eval(f"lambda t, a, b: {source}")
    assert_same(*(values_and_gradients(t, function, ARRAYS, 1) for t in (tg, torch)))


@pytest.mark.parametrize("source", VALUES)
def test_values(source, torch):
    assert_same(*(eval(source, {"t": t, "a": t.tensor(ARRAYS[0])}) for t in (tg, torch)))


@pytest.mark.parametrize(
    "source",
    [
        "a[0, 0].flipud()", "a.rot90(1, (1, -1))", "loss(a, a, a, margin=-1)", "loss(a[0], a, a)",
        "tg.randint(300, (2,), dtype=tg.uint8)", "tg.randperm(300, dtype=tg.uint8)",
        "a.byte().random_(0, 300)", "a.index_fill(0, a[0] > 0, 2)",
    ],
)  # fmt: skip
def test_senseless_arguments_are_refused(source):
    with pytest.raises((RuntimeError, ValueError)):
        eval(source, {"tg": tg, "a": tg.ones(2, 3), "loss": tg.nn.functional.triplet_margin_loss})


@pytest.mark.parametrize("eps", [None, 0.1])
def test_logit_has_no_slope_where_it_has_no_value(eps, torch):
    found = []
    for lib in tg, torch:
        x = lib.tensor([-1, 0, 0.25, 1, 2, np.inf, np.nan], requires_grad=True)
        x.logit(eps).sum().backward()
        found.append(x.grad.numpy())
    np.testing.assert_allclose(*found, 1e-6)


@pytest.mark.parametrize("export", [np.asarray, np.from_dlpack])
def test_a_tangent_is_not_dropped_on_the_way_to_numpy(export):
    with pytest.raises((RuntimeError, BufferError), match="has a tangent"):
        tg.func.jvp(lambda x: x * tg.tensor(export(x)), (tg.ones(2),), (tg.ones(2),))


@pytest.mark.parametrize(
    "pair",
    [
        lambda t: (t.tensor(2**60), t.tensor(2**60 + 1)),
        lambda t: (np.float32(0.5), 0.5),
        lambda t: (t.tensor([np.nan]), t.tensor([np.nan])),
    ],
)
def test_assert_close_gives_pytorchs_verdict(pair, torch):
    def passes(t):
        try:
            t.testing.assert_close(*pair(t), rtol=0, atol=0, equal_nan=True, check_dtype=False)
        except AssertionError:
            return False
        return True

    assert passes(tg) == passes(torch)
