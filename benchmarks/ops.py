"""Time each family of operations beside PyTorch: forward alone, then forward and backward.

Usage: python benchmarks/ops.py [part of a name ...]
"""

import math
import sys
import time

import numpy as np
import torch
from timing import figure, print_table, seconds

import tinygrad_gd as tg
from tinygrad_gd.core import kernels

SIZES = {"small": 8, "large": 512}
# a and b are n×n float32, v is a row, m a mask, p is positive and s positive definite.
# i and j hold indices.
CASES = {
    "add": "a + b",
    "broadcast": "a * v",
    "divide": "a / b",
    "power": "a**3",
    "exp": "a.exp()",
    "tanh": "a.tanh()",
    "sin": "a.sin()",
    "round": "a.round()",
    "remainder": "a % 0.3",
    "maximum": "t.maximum(a, b)",
    "clamp": "a.clamp(-1, 1)",
    "where": "t.where(m, a, b)",
    "masked_fill": "a.masked_fill(m, -1e9)",
    "compare": "a > b",
    "in place": "a.clone().mul_(b)",
    "write a slice": "write(a.clone(), v)",
    "sum": "a.sum()",
    "mean of columns": "a.mean(0)",
    "var of rows": "a.var(1)",
    "norm": "a.norm()",
    "max of rows": "a.max(1).values",
    "logsumexp": "a.logsumexp(1)",
    "prod": "a.prod(1)",
    "cumsum": "a.cumsum(1)",
    "sort": "a.sort().values",
    "topk": "a.topk(5).values",
    "reshape": "a.reshape(-1)",
    "transpose and copy": "a.t().contiguous()",
    "slice": "a[1:, ::2]",
    "unbind and stack": "t.stack(a.unbind())",
    "cat": "t.cat([a, b], 1)",
    "repeat": "a.repeat(2, 1)",
    "flip": "a.flip(1)",
    "tril": "a.tril()",
    "index rows": "a[i]",
    "index by mask": "a[m]",
    "gather": "a.gather(1, j)",
    "scatter_add": "a.scatter_add(1, j, b)",
    "matmul": "a @ b",
    "matrix by vector": "a @ v",
    "einsum": "t.einsum('ij,kj->ik', a, b)",
    "cdist": "t.cdist(a, b)",
    "solve": "t.linalg.solve(s, b)",
    "eigvalsh": "t.linalg.eigvalsh(s)",
    "zeros": "t.zeros(n, n)",
    "rand": "t.rand(n, n)",
    "randn": "t.randn(n, n)",
    "multinomial": "t.multinomial(p, 1)",
    "Normal.log_prob": "t.distributions.Normal(a, p).log_prob(b)",
}


def write(matrix, row):
    matrix[1] = row
    return matrix


def runners(lib, expression, n):
    """Return functions that run the forward pass, and both passes if there is a gradient."""
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, n, n)).astype(np.float32)
    floats = {"a": a, "b": b, "v": b[0], "s": a @ a.T + np.eye(n, dtype=np.float32)}
    others = {"m": a > b, "i": rng.integers(n, size=n), "j": rng.integers(n, size=(n, n))}

    def bound(requires_grad):
        leaves = {name: lib.tensor(x, requires_grad=requires_grad) for name, x in floats.items()}
        fixed = {name: lib.tensor(x) for name, x in (others | {"p": np.abs(a)}).items()}
        scope = {"t": lib, "n": n, "write": write, **leaves, **fixed}
        return eval(f"lambda: {expression}", scope), list(leaves.values())

    (forward, _), (recorded, leaves) = bound(False), bound(True)
    if not recorded().requires_grad:
        return [forward]
    seed = lib.ones_like(recorded())

    def both():
        recorded().backward(seed)
        for leaf in leaves:
            leaf.grad = None

    return [forward, both]


def repeat(function, count):
    for _ in range(count):
        function()


def best_times(functions, duration=0.004, rounds=3):
    """Return the best seconds per call of each of one library's functions."""
    for function in functions:
        function()  # This call runs in NumPy, and compiles the kernels.
    # BLAS's threads, and the other library's, spin for up to a tenth of a second after their work.
    settled = time.perf_counter() + 0.15
    while time.perf_counter() < settled:
        functions[-1]()
    counts = [max(1, int(duration / min(seconds(f), seconds(f)))) for f in functions]
    laps = [[seconds(repeat, f, n) / n for f, n in zip(functions, counts)] for _ in range(rounds)]
    return np.min(laps, axis=0)


def hurry_kernels():
    """Compile each kernel on its first call. A program gets the same ones after about a second."""
    kernels._WORK_BEFORE_COUNTING = kernels._WORK_BEFORE_LLVM = kernels._WORK_BEFORE_KERNEL = 0
    kernels._LEAST_CALLS = -math.inf


def main(names):
    hurry_kernels()
    rows = []
    for name, expression in CASES.items():
        if any(part in name for part in names or [""]):
            rows.append([name])
            for n in SIZES.values():
                times = zip(*(best_times(runners(lib, expression, n)) for lib in (tg, torch)))
                cells = [f"{figure(ours * 1e6)} ({ours / theirs:.1f}×)" for ours, theirs in times]
                rows[-1] += [*cells, ""][:2]
    print(f"Microseconds, and the ratio to PyTorch's time on {torch.get_num_threads()} thread(s)\n")
    passes = "forward", "both passes"
    print_table(["operation", *(f"{n}×{n}, {p}" for n in SIZES.values() for p in passes)], rows)


if __name__ == "__main__":
    main(sys.argv[1:])
