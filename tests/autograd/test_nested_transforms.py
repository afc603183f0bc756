"""Seeded random programs, under random stacks of transforms, give PyTorch's numbers."""

import os
import random

import numpy as np
import pytest

import tinygrad_gd as tg

# Each makes a new 3×3 matrix `c` from earlier ones, `a` and `b`.
STATEMENTS = [
    "c = a * b", "c = (a @ b).tanh()", "c = a.sin() + b[0]", "c = a / (2 + b * b)", "c = a.T - 1",
    "c = a.softmax(0) * b", "c = a.log_softmax(-1)", "c = a * b.sum()", "c = a.cumsum(1) * 0.5",
    "c = t.where(a > b, a * a, b.cos())", "c = a * b.detach()", "c = a[[2, 0, 2]] * b[:, [1]]",
    "c = t.cat([a[1:], b[:1].exp()])", "c = a.logsumexp(1, True) * b", "c = a.amax(0) * b",
    "c = t.stack([a[0], b[:, 1], a.diagonal()], 1)", "c = t.einsum('ij,kj->ki', a, b).sigmoid()",
    "c = a.gather(1, b.argsort(dim=1, stable=True))", "c = F.gelu(F.linear(a, b, b[0]))",
    "c = solve(a @ a.T + t.eye(3), b)", "c = a.reshape(9).flip(0).view(3, 3)",
    "c = F.pad(a, (1, 0), value=2.0)[:, :3] * b", "c = a * F.mse_loss(a, b.sin())",
    "c = F.conv1d(a[None], b[:, :, None].sin())[0]", "c = (a * a + 1).norm(dim=0) * b",
    "c = a * F.cross_entropy(b, t.tensor([2, 0, 1]))", "c = (a * a + 1) ** b.sin()",
    "c = a + b; c[1] = b[0].sin()", "c = a + b; c[:, 0].mul_(b[1]); c = c.sin()",
    "c = a + b; v = c[0]; c += b; c = c * v", "c = a + b; c.T[1:].zero_()",
    "c = t.zeros_like(a + b); c[0, 1] = a[2, 2]; c.diagonal().add_(b[0]); c = c * a",
    "c = t.func.grad(lambda z: (z * a).sin().sum())(b)",
    "c = t.func.jvp(lambda z: (z * a).sin(), (a * 1,), (b * 1,))[1]",
    "c = t.func.vmap(lambda z: (z @ b).cos(), 1)(a)",
]  # fmt: skip

# Each turns a function from 3×3 to 3×3 into another.
TRANSFORMS = {
    "grad": lambda t, f: t.func.grad(lambda x: f(x).sin().sum()),
    "jvp": lambda t, f: lambda x: t.func.jvp(f, (x,), (x.cos(),))[1],
    "jvp by v": lambda t, f: lambda v: t.func.jvp(f, (v.detach().cos(),), (v * v,))[1],
    "vjp": lambda t, f: lambda x: t.func.vjp(f, x)[1](x.cos())[0],
    "jacrev": lambda t, f: lambda x: t.func.jacrev(f)(x).sin().sum((0, 3)),
    "jacfwd": lambda t, f: lambda x: t.func.jacfwd(f)(x).sin().sum((0, 3)),
    "vmap": lambda t, f: lambda x: t.func.vmap(f, 2, 1)(t.stack([x, x.sin()], 2)).prod(1),
}


def program(seed):
    rng = random.Random(seed)
    lines = [(rng.choice(STATEMENTS), -1, rng.randrange(n + 2)) for n in range(3)]
    return lines, rng.choices(list(TRANSFORMS), k=rng.choice([1, 2, 2, 3]))


def build(t, seed, weight, calls):
    lines, stack = program(seed)
    # PyTorch 2.13's `solve` has wrong second derivatives in forward mode. Its `inv` does not.
    solve = t.linalg.solve if t is tg else lambda a, b: t.linalg.inv(a) @ b

    def function(x):
        calls.append(None)
        made = [weight, x]
        for statement, i, j in lines:
            names = {"t": t, "F": t.nn.functional, "solve": solve, "a": made[i], "b": made[j]}
            exec(statement, names)
            made.append(names["c"])
        return made[-1]

    for name in stack:
        function = TRANSFORMS[name](t, function)
    return function


def inputs(t, seed):
    return [t.tensor(x) for x in np.random.default_rng(seed).uniform(-1, 1, (2, 3, 3))]


SEEDS = range(int(os.environ.get("PROGRAMS", 60)))


@pytest.mark.filterwarnings("ignore:`torch.jit.script`", "ignore::UserWarning")
@pytest.mark.parametrize("seed", SEEDS)
def test_values_and_outer_gradients_are_pytorchs(torch, seed):
    def run(t):
        x, weight = (value.requires_grad_(seed % 2 == 0) for value in inputs(t, seed))
        calls = []
        out = build(t, seed, weight, calls)(x)
        assert len(calls) == 1
        if seed % 2 == 0:
            (out.sin().sum() + x.sum() + weight.sum()).backward()
        return [y.detach().numpy() for y in (out, x.grad, weight.grad) if y is not None]

    got = run(tg)
    try:
        expected = run(torch)
    except RuntimeError as error:
        pytest.skip(f"PyTorch cannot run this program: {error}")
    np.testing.assert_allclose(got, expected, 1e-7, 1e-8, err_msg=str(program(seed)))
