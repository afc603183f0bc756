"""Time compiled steps of other kinds than the workloads, beside eager code and PyTorch."""

import sys

import torch
from timing import figure, print_table, race, seconds
from workloads import dense

import tinygrad_gd as tg


def adam(t):
    model = dense(t, 200, 100, 50, 1)
    return (
        model,
        t.optim.Adam,
        lambda x, y: t.nn.functional.mse_loss(model(x), y),
        [t.randn(64, 200), t.randn(64, 1)],
    )


def classifier(t):
    nn = t.nn
    model = nn.Sequential(
        nn.Linear(100, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout(0.2), nn.Linear(64, 10)
    )
    batch = [t.randn(64, 100), t.randint(10, (64,))]
    return model, t.optim.SGD, lambda x, y: nn.functional.cross_entropy(model(x), y), batch


def float64(t):
    model = dense(t, 784, 30, 1).double()
    batch = [t.randn(64, 784).double(), t.randn(64, 1).double()]
    return model, t.optim.SGD, lambda x, y: t.nn.functional.mse_loss(model(x), y), batch


def lstm(t):
    model = t.nn.LSTM(16, 64, batch_first=True)
    batch = [t.randn(32, 20, 16), t.randn(32, 20, 64)]
    return model, t.optim.Adam, lambda x, y: t.nn.functional.mse_loss(model(x)[0], y), batch


def embedding(t):
    nn = t.nn
    model = nn.Sequential(
        nn.Embedding(2000, 32), nn.Flatten(), nn.Linear(256, 64), nn.Tanh(), nn.Linear(64, 2000)
    )
    batch = [t.randint(2000, (64, 8)), t.randint(2000, (64,))]
    return model, t.optim.SGD, lambda x, y: nn.functional.cross_entropy(model(x), y), batch


def curvature(t):
    nn = t.nn
    model = nn.Sequential(
        nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1)
    )

    def loss(x):
        x = x.clone().requires_grad_()
        u = model(x)
        (slope,) = t.autograd.grad(u.sum(), x, create_graph=True)
        (bend,) = t.autograd.grad(slope.sum(), x, create_graph=True)
        return (bend + u).square().mean()

    return model, t.optim.Adam, loss, [t.rand(100, 1)]


def stepper(variation, lib, wrap=None):
    lib.manual_seed(0)
    model, kind, loss_fn, batch = variation(lib)
    optimizer = kind(model.parameters(), lr=1e-4)

    def step(*batch):
        optimizer.zero_grad()
        loss_fn(*batch).backward()
        optimizer.step()

    step = wrap(step) if wrap else step

    def run(count):
        for _ in range(count):
            step(*batch)

    return run


def main():
    rows = []
    for variation in adam, classifier, float64, lstm, embedding, curvature:
        if variation.__name__ not in (sys.argv[1:] or [variation.__name__]):
            continue
        compiled = stepper(variation, tg, tg.compile)
        compiling = seconds(compiled, 3)
        contenders = {
            "compile": compiled,
            "eager": stepper(variation, tg),
            "torch": stepper(variation, torch),
        }
        best = race(contenders.items(), 0.2, 3)
        times = [figure(1e6 * best[name]) for name in contenders]
        ratios = [f"{best[name] / best['compile']:.1f}×" for name in ("eager", "torch")]
        rows.append([variation.__name__, *times, *ratios, f"{compiling:.2f}"])
    header = [
        "µs a step",
        "`compile`",
        "eager",
        "PyTorch",
        "against eager",
        "against PyTorch",
        "compiling, s",
    ]
    print_table(header, rows)


if __name__ == "__main__":
    main()
