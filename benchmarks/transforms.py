"""Time four uses of `vmap` and forward mode, plain and compiled, beside PyTorch and JAX."""

import argparse
import tracemalloc
from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import torch
from timing import figure, print_table, race

import tinygrad_gd as tg
from tinygrad_gd.utils.checkpoint import checkpoint_sequential

# A task returns its constants, its inputs, a builder for PyTorch's API, and the same in JAX.


def weights(rng, *widths):
    shapes = [shape for m, n in pairwise(widths) for shape in ((n, m), (n,))]
    return [rng.standard_normal(shape, np.float32) / 4 for shape in shapes]


def network(lib, arrays):
    first, second = (lib.nn.Linear(*weight.shape[::-1]) for weight in arrays[::2])
    model = lib.nn.Sequential(first, lib.nn.Tanh(), second)
    model.load_state_dict(dict(zip(model.state_dict(), map(lib.tensor, arrays))))
    return model


def jax_network(params, x):
    return params[2] @ jnp.tanh(params[0] @ x + params[1]) + params[3]


def per_sample_gradients(rng, n):
    def build(lib, arrays):
        model = network(lib, arrays)
        params = {name: p.detach() for name, p in model.named_parameters()}

        def loss(params, x, y):
            scores = lib.func.functional_call(model, params, (x[None],))
            return lib.nn.functional.cross_entropy(scores, y[None])

        gradients = lib.func.vmap(lib.func.grad(loss), (None, 0, 0))
        return lambda x, y: list(gradients(params, x, y).values())

    def jax_loss(params, x, y):
        return -jax.nn.log_softmax(jax_network(params, x))[y]

    data = rng.standard_normal((6 * n, 64), np.float32), rng.integers(10, size=6 * n)
    return weights(rng, 64, 32, 10), data, build, jax.vmap(jax.grad(jax_loss), (None, 0, 0))


def batch_of_jacobians(rng, n):
    def build(lib, arrays):
        return lib.func.vmap(lib.func.jacrev(network(lib, arrays)))

    data = [rng.standard_normal((n, 64), np.float32)]
    return weights(rng, 64, 32, 10), data, build, jax.vmap(jax.jacrev(jax_network, 1), (None, 0))


def tall_jacobian(rng, n):
    def build(lib, arrays):
        t = lib.tensor(arrays[0])
        return lib.func.jacfwd(lambda p: p[0] * (-p[1] * t).exp() * (p[2] * t).sin())

    def jax_curve(times, p):
        return p[0] * jnp.exp(-p[1] * times[0]) * jnp.sin(p[2] * times[0])

    times, start = np.linspace(0, 1, 20 * n, dtype=np.float32), np.float32([1, 2, 3])
    return [times], [start], build, jax.jacfwd(jax_curve, 1)


def laplacian_loss(rng, n):
    def build(lib, arrays):
        model = network(lib, arrays)

        def gradient(x):
            hessians = lib.func.vmap(lib.func.hessian(lambda point: model(point)[0]))(x)
            loss = (hessians[:, 0, 0] + hessians[:, 1, 1] - 1).square().mean()
            return lib.autograd.grad(loss, model[0].weight)[0]

        return gradient

    def jax_loss(params, x):
        hessians = jax.vmap(jax.hessian(lambda point: jax_network(params, point)[0]))(x)
        return jnp.square(hessians[:, 0, 0] + hessians[:, 1, 1] - 1).mean()

    data = [rng.random((n, 2), np.float32)]
    return weights(rng, 2, 32, 1), data, build, lambda *args: jax.grad(jax_loss)(*args)[0]


TASKS = [per_sample_gradients, batch_of_jacobians, tall_jacobian, laplacian_loss]


def repeated(call):
    def run(count):
        for _ in range(count):
            call()

    return run


def on_one_thread(run):
    def limited(count):
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        run(count)
        torch.set_num_threads(threads)

    return limited


def flat(result):
    parts = result if isinstance(result, list) else [result]
    return np.concatenate([np.ravel(x.detach() if hasattr(x, "detach") else x) for x in parts])


def contenders(task, scale):
    arrays, data, build, jax_form = task(np.random.default_rng(0), scale)
    ours, theirs = ([lib.tensor(x) for x in data] for lib in (tg, torch))
    on_device = jax.device_put((arrays, *data))
    plain, compiled = build(tg, arrays), tg.compile(build(tg, arrays))
    peer, jitted = build(torch, arrays), jax.jit(jax_form)
    calls = {
        "plain": lambda: plain(*ours),
        "compiled": lambda: compiled(*ours),
        "PyTorch": lambda: peer(*theirs),
        "JAX": lambda: jax.block_until_ready(jitted(*on_device)),
    }
    expected = flat(calls["PyTorch"]())
    for name, call in calls.items():
        repeated(call)(5)
        error = np.abs(flat(call()) - expected).max() / np.abs(expected).max()
        if not error < 1e-3:
            raise SystemExit(f"{task.__name__}: {name} differs from PyTorch by {error:.2g}.")
    forms = [(name, repeated(call)) for name, call in calls.items()]
    return [*forms, ("PyTorch", on_one_thread(repeated(calls["PyTorch"])))]


def tanh_network(*widths):
    layers = (tg.nn.Sequential(tg.nn.Linear(*pair), tg.nn.Tanh()) for pair in pairwise(widths))
    return tg.nn.Sequential(*layers)


def compare_modes(rounds):
    rows = []
    for inputs, outputs in (2, 2), (2, 2000), (2000, 2), (2000, 2000):
        model, x = tanh_network(inputs, 256, 256, outputs).requires_grad_(False), tg.randn(inputs)
        modes = tg.func.jacfwd, tg.func.jacrev
        best = race([(mode, repeated(partial(mode(model), x))) for mode in modes], 0.03, rounds)
        rows.append([f"{inputs:,}", f"{outputs:,}", *(figure(1e3 * best[mode]) for mode in modes)])
    print_table(["Inputs", "Outputs", "`jacfwd`, ms", "`jacrev`, ms"], rows)


def compare_checkpointing(rounds):
    model, x, rows = tanh_network(*[64] * 65), tg.randn(1024, 64), []

    def step(segments):
        checkpoint_sequential(model, segments, x).sum().backward()

    counts = 1, 2, 8, 32
    best = race([(n, repeated(partial(step, n))) for n in counts], 0.1, rounds)
    for segments in counts:
        tracemalloc.start()
        step(segments)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        rows.append([str(segments), figure(peak / 1e6), figure(1e3 * best[segments])])
    print_table(["Segments", "Peak memory, MB", "Forward and backward, ms"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scales", nargs="*", type=int, default=[16, 256, 2048])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--modes", action="store_true", help="the tables of docs/autodiff.md")
    options = parser.parse_args()
    if options.modes:
        compare_modes(options.rounds)
        compare_checkpointing(options.rounds)
        return
    rows = []
    for task in TASKS:
        for scale in options.scales:
            best = race(contenders(task, scale), 0.03, options.rounds)
            pairs = ("PyTorch", "plain"), ("PyTorch", "compiled"), ("JAX", "compiled")
            ratios = [f"{best[peer] / best[form]:.2f}" for peer, form in pairs]
            times = [figure(1e6 * best[name]) for name in ("plain", "compiled", "PyTorch", "JAX")]
            rows.append([task.__name__, str(scale), *times, *ratios])
    header = ["µs", "scale", "plain", "compiled", "PyTorch", "JAX, jitted"]
    print_table([*header, "PyTorch / plain", "PyTorch / compiled", "JAX / compiled"], rows)


if __name__ == "__main__":
    main()
