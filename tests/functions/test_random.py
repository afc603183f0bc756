"""The same seed gives PyTorch's numbers, and leaves the stream at the same place."""

import pytest
from support import assert_same

import tinygrad_gd as tg

DRAWS = [
    "t.rand(n, dtype=d)", "t.randn(n, dtype=d)", "t.randn(n, 3, dtype=d)", "t.randn_like(x)",
    "t.normal(2.0, 3.0, (n,), dtype=d)", "t.normal(x, x)", "t.normal(x, 2.0)", "t.normal(1.0, x)",
    "x.normal_(1, 2)", "x.uniform_(-2, 3)", "x.exponential_(2)", "x.bernoulli_(0.3)",
    "t.bernoulli(x)", "x.random_()", "x.random_(7)", "x.random_(-5, 5)", "x.long().random_()",
    "x.int().random_()", "x.bool().random_()", "t.randint(-3, 2**40, (n,))", "t.randperm(n)",
    "t.multinomial(x, 1)", "t.multinomial(x, n)", "t.multinomial(x.repeat(3, 1), 20, True)",
    "x.repeat(3, 1).t().normal_()", "x.repeat(3, 1).t().uniform_()",
    "x.repeat(3, 1)[:, ::2].normal_()", "t.randn_like(x.repeat(3, 1)[:, ::2])",
    "t.randn_like(x.repeat(3, 1).t())", "t.rand_like(x.repeat(2, 3, 1).permute(2, 0, 1))",
    "t.randn_like(x.expand(3, n))", "t.randn_like(x[:, None].expand(n, 3))",
    "t.rand_like(x.repeat(3, 1).t(), memory_format=t.contiguous_format)",
    "D.Normal(x, 2.0).sample((2,))", "D.Normal(x, x).rsample()", "D.Categorical(x).sample()",
    "D.Categorical(logits=x.repeat(2, 1)).sample((3, 2))", "D.Multinomial(9, x).sample((2,))",
]  # fmt: skip


@pytest.mark.parametrize("source", DRAWS)
def test_same_draws(source, torch):
    def draws(t):
        t.manual_seed(5)
        found = []
        for d in t.float32, t.float64:
            for n in 1, 5, 15, 16, 17, 40, 700:  # Normals come in blocks of 16.
                x = t.linspace(0.1, 0.9, n, dtype=d)
                found += [eval(source, {"t": t, "D": t.distributions, "n": n, "d": d, "x": x})]
        return found, t.randint(2**20, (2,))

    assert_same(draws(tg), draws(torch))


@pytest.mark.parametrize("used", [0, 3, 156, 700])
def test_either_library_continues_the_other_s_stream(used, torch):
    for first, second in (tg, torch), (torch, tg), (tg, tg):
        source = first.Generator().manual_seed(11)
        first.randn(used, generator=source)  # An odd count leaves a spare normal.
        second.set_rng_state(second.tensor(source.get_state().numpy()))
        assert second.initial_seed() == 11
        assert_same(second.randn(5), first.randn(5, generator=source))
