"""Time a training step through each interface, beside PyTorch, JAX and scikit-learn."""

import argparse

import jax_peer
import torch
from sklearn.linear_model import SGDRegressor
from timing import figure, print_table, race
from workloads import LEARNING_RATE, NEIGHBOURS, WORKLOADS

import tinygrad_gd as tg


def setup(lib, workload, arrays):
    model, data = workload.model(lib), lib.utils.data
    tensors = [lib.from_numpy(array) for array in arrays]
    loader = data.DataLoader(data.TensorDataset(*tensors), workload.batch, shuffle=True)
    return model, lib.nn.MSELoss(), lib.optim.SGD(model.parameters(), lr=LEARNING_RATE), loader


def loop(lib, workload, arrays, sliced=False):
    model, loss_fn, optimizer, loader = setup(lib, workload, arrays)

    def step(x, y):
        optimizer.zero_grad()
        loss = loss_fn(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    def by_hand():
        for rows in lib.randperm(workload.rows).split(workload.batch):
            yield [tensor.index_select(0, rows) for tensor in loader.dataset.tensors]

    def train(epochs):
        for _ in range(epochs):
            for x, y in by_hand() if sliced else loader:
                step(x, y)

    return train


def contenders(workload):
    arrays = workload.data()
    ours = setup(tg, workload, arrays)
    weights = [parameter.detach().numpy().copy() for parameter in ours[0].parameters()]
    yield "eager", loop(tg, workload, arrays)
    yield "fit", lambda epochs: tg.fit(*ours, epochs=epochs, progress=False)
    yield "PyTorch", loop(torch, workload, arrays)
    yield "PyTorch, sliced", loop(torch, workload, arrays, sliced=True)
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
    options = parser.parse_args()
    peers = ["PyTorch", "PyTorch, sliced", "JAX jit", "JAX scan", "scikit-learn"]
    rows = []
    for name in options.names or known:
        workload = known[name]
        epoch = race(contenders(workload), 0.4, options.rounds)
        step = {who: 1e6 * time * workload.batch / workload.rows for who, time in epoch.items()}
        fastest = min(step[peer] for peer in peers if peer in step)
        times = [figure(step[who]) if who in step else "" for who in ("eager", "fit", *peers)]
        ratios = step["PyTorch"] / step["eager"], fastest / step["fit"]
        rows.append([f"`{name}`", *times, *(f"**{ratio:.1f}×**" for ratio in ratios)])
    print_table(["µs a step", "eager", "`fit`", *peers, "eager ratio", "`fit` ratio"], rows)


if __name__ == "__main__":
    main()
