"""Time training with validation, a metric and patience, beside scikit-learn and JAX.

Each contender trains on nine tenths of a workload's rows by plain SGD. After each epoch it takes a
loss and a metric on the rest, and keeps the best weights. (scikit-learn takes only its score.) The
patience is never used up, so that all run the same number of epochs.
"""

import argparse
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax_peer import forward
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from timing import figure, print_table, race, seconds
from workloads import LEARNING_RATE, NEIGHBOURS, WORKLOADS

import tinygrad_gd as tg
from tinygrad_gd.utils.data import DataLoader, TensorDataset


def ours(workload, train, held_out):
    model, loss_fn = workload.model(tg), tg.nn.MSELoss()
    optimizer = tg.optim.SGD(model.parameters(), lr=LEARNING_RATE)
    loader = DataLoader(TensorDataset(*train), workload.batch, shuffle=True)
    validation = DataLoader(TensorDataset(*held_out), workload.batch)
    options = {"validation": validation, "metrics": {"mae": tg.nn.L1Loss()}, "progress": False}
    return lambda n: tg.fit(model, loss_fn, optimizer, loader, epochs=n, patience=n, **options)


def scikit_learn(workload, X, y):
    options = {"solver": "sgd", "momentum": 0, "alpha": 0, "learning_rate_init": LEARNING_RATE}
    options |= {"batch_size": workload.batch, "early_stopping": True, "random_state": 0}
    options |= {"hidden_layer_sizes": workload.sizes[1:-1]}
    return lambda n: MLPRegressor(max_iter=n, n_iter_no_change=n, **options).fit(X, y.ravel())


def jax_forms(workload, train, held_out, transposed):
    """An epoch and its validation are one compiled call, or else each step is."""
    weights = [x.detach().numpy() for x in workload.model(tg).parameters()]
    start = [(w.T if transposed else w, b) for w, b in zip(weights[::2], weights[1::2])]
    train, held_out = jax.tree.map(jnp.asarray, (train, held_out))
    rng = np.random.default_rng(0)

    def step(params, rows, X, y):
        def loss_fn(params):
            return jnp.mean((forward(workload, params, X[rows], transposed) - y[rows]) ** 2)

        loss, grads = jax.value_and_grad(loss_fn)(params)
        return jax.tree.map(lambda p, g: p - LEARNING_RATE * g, params, grads), loss

    def judge(params, X, y):
        errors = forward(workload, params, X, transposed) - y
        return jnp.mean(errors**2), jnp.mean(abs(errors))

    def scanned(unroll):
        @jax.jit
        def epoch(params, order, train, held_out):
            params, losses = jax.lax.scan(
                lambda p, rows: step(p, rows, *train), params, order, unroll=unroll
            )
            return params, losses, *judge(params, *held_out)

        return epoch

    one_step, judged = jax.jit(step), jax.jit(judge)

    def stepwise(params, order, train, held_out):
        for rows in order:
            params, loss = one_step(params, rows, *train)
        return params, loss, *judged(params, *held_out)

    def with_patience(epoch):
        def run(epochs):
            params, best, history = start, (np.inf, start), []
            for _ in range(epochs):
                order = rng.permutation(len(train[0])).astype(np.int32).reshape(-1, workload.batch)
                params, losses, loss, metric = epoch(params, order, train, held_out)
                history.append((losses, float(loss), float(metric)))
                if history[-1][1] < best[0]:
                    best = history[-1][1], params
            return best

        return run

    yield "JAX jit", with_patience(stepwise)
    for unroll in 1, 4:
        yield "JAX scan", with_patience(scanned(unroll))


def main():
    known = {"net": WORKLOADS["net"], "net-600": NEIGHBOURS["net-600"]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(known)}")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    peers, rows = ["`MLPRegressor`", "JAX jit", "JAX scan"], []
    for name in options.names or known:
        workload = known[name]
        X, y = workload.data()
        cut = workload.rows * 9 // 10
        parts = (X[:cut], y[:cut]), (X[cut:], y[cut:])
        contenders = [("`fit`", ours(workload, *parts)), (peers[0], scikit_learn(workload, X, y))]
        print(
            f"{name}: a first fit of 3 epochs, compiling, took {seconds(contenders[0][1], 3):.2f} s"
        )
        for transposed in False, True:
            contenders += jax_forms(workload, *parts, transposed)
        epoch = race(contenders, 0.3, options.rounds, longer=[peers[0]])
        times = [f"{figure(1e3 * epoch[x])} ({epoch[x] / epoch['`fit`']:.1f}×)" for x in peers]
        rows.append([f"`{name}`", figure(1e3 * epoch["`fit`"]), *times])
    print_table(["ms an epoch", "`fit`", *peers], rows)


if __name__ == "__main__":
    main()
