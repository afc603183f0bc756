"""The workloads in JAX, starting from the same weights, in each form that might be its fastest."""

import jax
import jax.numpy as jnp
import numpy as np
from workloads import LEARNING_RATE


def forward(workload, params, x, transposed):
    layers = iter(params)

    def linear(x):
        weight, bias = next(layers)
        return x @ (weight if transposed else weight.T) + bias

    def norm(x):
        gain, bias = next(layers)
        return jax.nn.standardize(x, epsilon=1e-5) * gain + bias

    if workload.kind == "dense":
        for _ in params[:-1]:
            x = jax.nn.relu(linear(x))
        return linear(x)
    if workload.kind == "cnn":
        x = x.transpose(0, 2, 3, 1)
        for _ in params[:-1]:
            weight, bias = next(layers)
            layout = "NHWC", "HWIO" if transposed else "OIHW", "NHWC"
            x = jax.lax.conv_general_dilated(x, weight, (1, 1), "VALID", dimension_numbers=layout)
            n, side, _, channels = x.shape
            x = jax.nn.relu(x + bias).reshape(n, side // 2, 2, side // 2, 2, channels).max((2, 4))
        return linear(x.transpose(0, 3, 1, 2).reshape(len(x), -1))
    length, _, heads = workload.sizes
    for _ in range(2):
        q, k, v = linear(norm(x)).reshape(len(x), length, 3, heads, -1).transpose(2, 0, 3, 1, 4)
        scores = jnp.where(jnp.tri(length, dtype=bool), q @ k.mT / q.shape[-1] ** 0.5, -jnp.inf)
        x = x + linear((jax.nn.softmax(scores) @ v).transpose(0, 2, 1, 3).reshape(x.shape))
        x = x + linear(jax.nn.gelu(linear(norm(x)), approximate=False))
    return x


def forms(workload, arrays, weights, transposed):
    """Yield (name, train) pairs, where train(epochs) runs that many shuffled epochs."""
    if transposed:
        weights = [w.transpose(2, 3, 1, 0) if w.ndim == 4 else w.T for w in weights]
    start = list(zip(weights[::2], weights[1::2]))
    X, y = arrays
    on_device = jnp.asarray(X), jnp.asarray(y)
    rng = np.random.default_rng(0)

    def batches(epochs):
        orders = np.tile(np.arange(workload.rows), (epochs, 1))
        return rng.permuted(orders, axis=1, out=orders).astype(np.int32).reshape(-1, workload.batch)

    def step(params, x, target):
        def loss_fn(params):
            return jnp.mean((forward(workload, params, x, transposed) - target) ** 2)

        loss, grads = jax.value_and_grad(loss_fn)(params)
        return jax.tree.map(lambda p, g: p - LEARNING_RATE * g, params, grads), loss

    gathering = jax.jit(lambda params, X, y, rows: step(params, X[rows], y[rows]), donate_argnums=0)
    given = jax.jit(step, donate_argnums=0)

    def stepwise(one):
        def train(epochs):
            params = jax.tree.map(jnp.array, start)
            for rows in batches(epochs):
                params, _ = one(params, rows)
            jax.block_until_ready(params)

        return train

    def scanned(unroll):
        @jax.jit
        def run(params, X, y, order):
            return jax.lax.scan(lambda p, i: step(p, X[i], y[i]), params, order, unroll=unroll)

        return lambda epochs: jax.block_until_ready(run(start, *on_device, batches(epochs)))

    yield "JAX jit", stepwise(lambda params, rows: gathering(params, *on_device, rows))
    yield "JAX jit", stepwise(lambda params, rows: given(params, X.take(rows, 0), y.take(rows, 0)))
    for unroll in (1, 4) if workload.kind == "dense" else (1,):
        yield "JAX scan", scanned(unroll)
