"""Time a training step through each interface, beside PyTorch, JAX and scikit-learn."""

import argparse
import sys

import jax_peer
import torch
from sklearn.linear_model import SGDRegressor
from timing import figure, print_table, race, seconds
from workloads import LEARNING_RATE, NEIGHBOURS, WORKLOADS

import tinygrad_gd as tg


def setup(lib, workload, arrays):
    model, data = workload.model(lib), lib.utils.data
    tensors = [lib.from_numpy(array) for array in arrays]
    loader = data.DataLoader(data.TensorDataset(*tensors), workload.batch, shuffle=True)
    return model, lib.nn.MSELoss(), lib.optim.SGD(model.parameters(), lr=LEARNING_RATE), loader


def loop(lib, workload, arrays, sliced=False, wrap=None):
    model, loss_fn, optimizer, loader = setup(lib, workload, arrays)

    def step(x, y):
        optimizer.zero_grad()
        loss = loss_fn(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    if wrap is tg.compile:
        step = wrap(step)
    elif wrap:  # PyTorch compiles best when it is given the model and the loss, not backward().
        forward = wrap(lambda x, y: loss_fn(model(x), y), dynamic=False)

        def step(x, y):
            optimizer.zero_grad()
            forward(x, y).backward()
            optimizer.step()

    def by_hand():
        for rows in lib.randperm(workload.rows).split(workload.batch):
            yield [tensor.index_select(0, rows) for tensor in loader.dataset.tensors]

    def train(epochs):
        for _ in range(epochs):
            for x, y in by_hand() if sliced else loader:
                step(x, y)

    return train


def contenders(workload, torch_compile):
    arrays = workload.data()
    ours = setup(tg, workload, arrays)
    weights = [parameter.detach().numpy().copy() for parameter in ours[0].parameters()]
    yield "eager", loop(tg, workload, arrays)
    yield "`compile`", loop(tg, workload, arrays, wrap=tg.compile)
    yield "`fit`", lambda epochs: tg.fit(*ours, epochs=epochs, progress=False)
    yield "PyTorch", loop(torch, workload, arrays)
    yield "PyTorch, sliced", loop(torch, workload, arrays, sliced=True)
    if torch_compile:
        torch.compiler.reset()
        train = loop(torch, workload, arrays, sliced=True, wrap=torch.compile)
        print(f"torch.compile's first epoch took {seconds(train, 1):.1f} s", file=sys.stderr)
        yield "`torch.compile`", train
    for transposed in False, True:
        yield from jax_peer.forms(workload, arrays, weights, transposed)
    if workload.batch == 1:  # It has no mini-batches.
        options = {"tol": None, "penalty": None, "learning_rate": "constant", "eta0": LEARNING_RATE}
        X, y = arrays[0], arrays[1].ravel()
        yield "scikit-learn", lambda epochs: SGDRegressor(max_iter=epochs, **options).fit(X, y)


def main():
    known = WORKLOADS | NEIGHBOURS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(known)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--torch-compile", action="store_true", help="needs a C++ compiler")
    options = parser.parse_args()
    stepwise = ["PyTorch", "PyTorch, sliced", "`torch.compile`", "JAX jit"]
    peers = {
        "eager": ["PyTorch"],
        "`compile`": stepwise,
        "`fit`": [*stepwise, "JAX scan", "scikit-learn"],
    }
    columns = [*peers, *peers["`fit`"]]
    times, ratios = [], []
    for name in options.names or known:
        workload = known[name]
        epoch = race(contenders(workload, options.torch_compile), 0.3, options.rounds, ["`fit`"])
        step = {who: 1e6 * time * workload.batch / workload.rows for who, time in epoch.items()}
        times.append([f"`{name}`", *(figure(step[who]) if who in step else "" for who in columns)])
        fastest = {ours: min(step[who] for who in peers[ours] if who in step) for ours in peers}
        ratios.append([f"`{name}`", *(f"{fastest[ours] / step[ours]:.1f}×" for ours in peers)])
        print(*times[-1], *ratios[-1][1:], file=sys.stderr)
    print_table(["Speed-up", *peers], ratios)
    print_table(["µs a step", *columns], times)


if __name__ == "__main__":
    main()
