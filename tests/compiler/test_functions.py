"""Each family of tensor functions trains the same when `fit` replays it."""

from support import assert_fit_matches_loop, regression_loader

import tinygrad_gd as tg


class Medley(tg.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = tg.nn.Linear(3, 4)

    def forward(self, x):
        h = self.layer(x)
        chosen = tg.multinomial(h.softmax(1), 1)
        gram = tg.einsum("bi,bj->ij", h, h) + tg.eye(4)
        parts = [
            h.gather(1, chosen), h.topk(2).values, h.sort().values[:, :1], h.cumsum(1).flip(1),
            tg.stack(h.unbind(1)[::-1], 1).tril(), h.clamp(-0.5, 0.5) ** 3 + h.floor(),
            h.norm(dim=1, keepdim=True) + h.logsumexp(1, True) + h.tanh().prod(1, True),
            h.masked_fill(tg.bernoulli(h.sigmoid().detach()).bool(), 0).roll(1, 1),
            h @ tg.linalg.inv(gram), tg.distributions.Normal(h, 1.0).rsample(),
        ]  # fmt: skip
        return tg.cat(parts, 1).mean(1, True)


def test_a_model_that_uses_every_family(backend):
    def build():
        model = Medley()
        optimizer = tg.optim.SGD(model.parameters(), lr=0.1)
        return model, tg.nn.MSELoss(), optimizer, regression_loader(rows=20)

    assert_fit_matches_loop(build, backend)
