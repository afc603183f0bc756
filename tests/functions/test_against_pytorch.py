"""Tensor functions beyond their derivatives: values, errors, in-place forms and large inputs."""

import math

import numpy as np
import pytest
from support import assert_same, values_and_gradients

import tinygrad_gd as tg


def run(t, source):
    """Run statements, and return the value of the last."""
    rng = np.random.default_rng(0)
    scope = {
        "t": t,
        "np": np,
        "a": t.tensor(rng.normal(size=(3, 4))),
        "x": t.tensor(rng.normal(size=4), requires_grad=True),
        "n": t.tensor([[3, -7, 3, 0], [5, 5, -2, 9]]),
        "odd": t.tensor([2.0, math.nan, -math.inf, 2.0, math.inf, -0.5]),
    }
    *statements, last = source.split("; ")
    exec("\n".join(statements), scope)
    return eval(last, scope)


VALUES = [
    "n // 2, n % -3, 20 // (n + 8), 20 % (n + 8), n.fmod(2), n.div(-2, rounding_mode='trunc')",
    "2**n, n**3, (+n).sign(), (n > 0).sign(), n.floor(), n.clamp(0.5), n.prod(1)",
    "n.int().cumsum(0), n.gather(1, n.argsort(stable=True)), n.scatter(0, n[:1] * 0, n)",
    "n //= 2; n %= 3; n &= 6; n |= 8; n ^= 1; n **= 2; n",
    "odd.sort(stable=True), odd.sort(descending=True, stable=True), odd.topk(2), odd.median()",
    "odd.nan_to_num(), odd.isinf(), odd.isclose(odd, equal_nan=True), odd[2:3].logsumexp(0)",
    "n.unique(return_inverse=True, return_counts=True), n.unique(dim=1), n.count_nonzero(1)",
    "n.nonzero(), n.nonzero(as_tuple=True), t.where(n > 3), n.masked_select(n[0] > 0)",
    "n[1].abs().bincount(minlength=12), n[1].abs().bincount(a[0])",
    "a.histogram(3), a.histc(4, -1, 1)",
    "a.histc(5), a[:0].histc(3), (a * 0 + 1e9).float().histc(5)",
    "a.new_tensor([1e8, 1e8 + 8]).float().histc(100).sum()",
    "a.new_tensor([0, 5e-6, 1e-5, 1.2e-5]).histc(1000, 0, 1e-5)",
    "n.logical_and(a[:2]), n.logical_not(), (n > 0).tril(), n.masked_fill(n > 3, 1.9)",
    "t.cat([t.tensor([]), a], axis=1), t.cat([n, a])",
    "t.stack([n[0, 0], a[0, 0]]), t.vstack([n, n[0]])",
    "t.FloatTensor([1, 2]), t.LongTensor(2, 3).shape, t.DoubleTensor(np.ones(2))",
    "n.type(t.FloatTensor), n.type(t.float64), n.int(), n.bool()",
    "isinstance(n, t.LongTensor), isinstance(n, t.FloatTensor), n.type('torch.DoubleTensor')",
    "n.new_zeros(2, 1), n.new_ones((2,), dtype=t.bool), a.new_tensor([1]), a.new_full((2,), 3)",
    "a.type_as(n), a.view_as(a.T), a[0].expand_as(a), a.T.ravel(), a.unflatten(1, (2, -1))",
    "a.diagonal().fill_(7); a.split(3, 1)[1].zero_(); a.unbind()[2].neg_(); a",
    "a.lerp_(a * 3, 0.25).addcmul_(a, a, value=2).addcdiv_(a, a + 9).clamp_(max=3).exp_()",
    "t.zeros(2, 10).scatter_(1, n.abs(), 1), a.index_add_(0, t.tensor([0, 0]), a[1:].clone())",
    "y = x * 2; y.detach_(); y.requires_grad, y.is_leaf",
    "y = t.empty(0).double(); t.mul(a, 2, out=y); t.max(a.T, 1, out=(y[0], n[0])), y, n",
    "t.inference_mode()(lambda: x * 2)().requires_grad, t.inference_mode(t.is_grad_enabled)()",
    "v = t.no_grad()(lambda: x[:2])(); t.no_grad()(v.zero_)(); v.detach().add_(1); x",
    "t.linalg.lstsq(a.T, a.T[:, :1] ** 2, driver='gelsd'), t.linalg.svd(a).Vh.abs()",
    "i, j = n[0, 3], n[0, 0]; a[i][j] += 1; a[i, 1:].mul_(2); a, a[(a[:, 0] > 0).byte()]",
    "p = t.arange(120).view(2, 3, 4, 5); p[0, :, [1, 2]], p[[0], :, 1, None], p[1, ..., [0, 0]]",
    "p = t.zeros(2, 3, 4); p[1, :, [0, 3]] = t.arange(6.0).view(3, 2); p, p[0, None, a > 0]",
    "a[[[0, 1], [1, 2]]], 3 in n, 4 in n, t.tensor([a[0, :1], a[1, :1]]), t.Tensor([a[0, 0]])",
    "t.max(a, other=-a), a.split(split_size=2), a[:1, :1].squeeze(0, 1), n.byte().any()",
    "a.T.stride(), a.element_size(), a[1].data_ptr() - a.data_ptr()",
    "t.zeros_like(a, memory_format=t.preserve_format), a.clone(memory_format=t.contiguous_format)",
    "a.is_cuda, a.is_xpu, a.device.type, a.to('cpu', non_blocking=True) is a, a.cpu() is a",
]  # fmt: skip


@pytest.mark.filterwarnings("ignore:.*deprecated:UserWarning")
@pytest.mark.parametrize("source", VALUES)
def test_same_values(source, torch):
    assert_same(run(tg, source), run(torch, source))


ERRORS = [
    "n // 0", "n % (n * 0)", "n**-1", "n.mean()", "n.norm()", "n.softmax(0)", "t.sum([1.0])",
    "t.maximum(a, 0)", "a.gather(1, n[:, :2])", "a.gather(1, n[0])", "a.gather(1, a)",
    "a.split([1, 1])", "a.topk(5)", "a.mm(a[0])", "a.repeat(2)", "a.masked_fill(a, 0)",
    "t.stack([a, a[1:]])", "t.cat(a)", "t.einsum('ij,ij', a, a.T)", "t.einsum('i->j', x)",
    "t.linalg.inv(a)", "t.linalg.inv(t.ones(2, 2))", "t.linalg.cholesky(-t.eye(2))",
    "t.multinomial(a, 1)", "t.multinomial(a * 0, 1)", "t.multinomial(a.abs(), 5)", "a.bernoulli()",
    "t.randn(2, dtpe=t.float64)",
    "t.normal(a, a)", "t.set_rng_state(t.zeros(9).byte())", "t.mul(x, 2, out=t.empty(4))",
    "t.distributions.Normal(0, -1)", "t.distributions.Categorical(a)",
    "t.distributions.Categorical(logits=x).log_prob(t.tensor(4))",
    "t.no_grad()(lambda: x[:2])().mul_(2)", "y = x * 2; t.no_grad()(y.t)()[1:].zero_()",
    "y = x * 2; v = t.no_grad()(y.t)(); v.__setitem__(0, 1.0)",
]  # fmt: skip


@pytest.mark.parametrize("source", ERRORS)
def test_same_kind_of_error(source, torch):
    kinds = RuntimeError, ValueError, TypeError, IndexError
    with pytest.raises(kinds) as theirs:
        run(torch, source)
    with pytest.raises(next(kind for kind in kinds if isinstance(theirs.value, kind))):
        run(tg, source)


# Each of these takes another path once its input has some thousands of elements.
LARGE = [
    "a.sum(0)", "a.sum(2)", "a.sum((0, 2), True)", "a.sum(1)", "a.mean((0, 1))", "a.mT.sum(0)",
    "a.amax(2)", "a.amax((0, 2))", "a.relu()", "a.clamp(-1, 1)", "a.clamp(max=a[0] / 2)",
    "a @ a.mT", "a.topk(3, 1).values", "a.topk(3, 0, False).values", "a[i]", "a[i, i]", "a[:, i]",
    "a[i % 3 - 3, :, 2]", "a[a > 0]", "a.gather(1, i[:, None, None].expand(-1, 9, 12))",
    "t.stack([row * k for k, row in enumerate(a.unbind(1))])", "t.cat(a.split(3)[::-1])",
]  # fmt: skip


@pytest.mark.parametrize("expression", LARGE)
def test_large_inputs(expression, torch):
    def function(t, a, i):
        return eval(expression, {"t": t, "a": a, "i": i})

    rng = np.random.default_rng(0)
    arrays = rng.normal(size=(40, 40, 12)), rng.integers(40, size=40)
    assert_same(*(values_and_gradients(lib, function, arrays, 1) for lib in (tg, torch)))


@pytest.mark.parametrize(
    "options",
    [{"precision": 2}, {"sci_mode": False}, {"sci_mode": True}, {"linewidth": 40},
     {"threshold": 5, "edgeitems": 1}, {"profile": "short"}],
    ids=str,
)  # fmt: skip
def test_print_options(options, torch):
    def printed(t):
        t.set_printoptions(**options)
        try:
            return run(t, "repr((a, a.exp() ** 9, n, odd, a.round(), a * 1e-6, (a * 1e5).round()))")
        finally:
            t.set_printoptions(profile="default")

    assert printed(tg) == printed(torch)


def test_a_singular_matrix_s_determinant_has_its_cofactors_as_gradient():
    a = tg.tensor([[1.0, 2.0], [3.0, 6.0]], requires_grad=True)  # PyTorch gives zeros here.
    a.det().backward()
    assert a.grad.tolist() == [[6, -3], [-2, 1]]


# NumPy lays many results out like their operands, where PyTorch starts afresh.
LAYOUTS = [
    "a[:, i]", "p.contiguous()[:, i, i]", "p.index_select(2, i)", "t.cat([p, p], 1)",
    "t.stack([p, p])", "t.stack([p, p], 2)", "p @ p.mT", "p.sum(1)", "p.mean(0)", "p.var(3)",
    "p.amax(1)", "p.amin(1)", "p.max(1).values", "p.max(1).indices", "p.argmin(1)", "p.prod(1)",
    "p.cumsum(1)", "p.cumprod(1)", "p.logsumexp(1)", "p.norm(dim=1)", "p.softmax(1)",
    "p.log_softmax(1)", "p.tril()", "p.roll(1, 1)", "p.repeat(1, 2, 1, 1)", "p.topk(2).values",
    "p.topk(2).indices", "p.gather(0, (p > 0).long())", "p.masked_fill(p > 0, 1)", "p.any(1)",
    "p.index_add(0, i, p[i])", "p.scatter_add(0, (p > 0).long(), p)",
    "p.scatter(0, (p > 0).long(), 1)",
    "t.einsum('zyxw,zyvw->zyxv', p, p)", "p.nonzero().t()", "p[0, 0].t().contiguous()",
]  # fmt: skip


@pytest.mark.parametrize("expression", LAYOUTS)
def test_a_result_can_be_viewed_wherever_it_can_in_pytorch(expression, torch):
    source = "p = t.arange(120.0).view(2, 3, 4, 5).permute(2, 3, 0, 1) / 99; i = n[0, ::3] // 3"
    source += f"; ({expression}).view(-1)"
    assert_same(run(tg, source), run(torch, source))


@pytest.mark.parametrize("convert", [float, int, bool, range, "{:.2f}".format])
def test_several_numbers_fail_to_convert_with_the_same_type_of_error(convert, torch):
    with pytest.raises((TypeError, ValueError, RuntimeError)) as theirs:
        convert(torch.ones(2))
    with pytest.raises(theirs.type, match=r"shape \(2,\)"):
        convert(tg.ones(2))
