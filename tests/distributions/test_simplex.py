"""`Beta` and `Dirichlet` follow PyTorch's random stream."""

import pytest
from support import assert_same

import tinygrad_gd as tg
from tinygrad_gd.distributions import simplex


@pytest.mark.parametrize("source", ["d.Dirichlet(a)", "d.Beta(a[0], a)", "d.Beta(1, a[0, 1])"])
def test_samples_densities_and_gradients(source, torch):
    def run(t, d):
        t.manual_seed(0)
        a = t.tensor([[0.4, 1.0, 2.5], [0.9, 30.0, 1.0]], dtype=t.float64, requires_grad=True)
        distribution = eval(source, {"d": d, "a": a})
        samples = distribution.sample((50,))
        (density := distribution.log_prob(samples)).sum().backward()
        return samples, density, distribution.mean, a.grad, t.rand(1)

    assert_same(run(tg, simplex), run(torch, torch.distributions))
