"""Check autograd against the closed form, then fit a plane by three kinds of gradient descent."""

import argparse
import contextlib
import math
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

import tinygrad_gd as tg
from tinygrad_gd.ops import Array
from tinygrad_gd.training import DivergenceWarning, NonFiniteLossError
from tinygrad_gd.utils.data import DataLoader, TensorDataset

ROWS = 1008
_ARROW = {"arrowstyle": "->", "color": "0.3", "shrinkB": 4}


class Run(NamedTuple):
    name: str
    batch_size: int
    path: Array  # The weights before the first step and after each one.
    loop_seconds: float
    fit_seconds: float
    backend: str


def reference_problem(seed: int = 1008) -> tuple[Array, Array]:
    """Return X, with a leading column of ones, and y = 8 + 3·x₁ − 4·x₂ + noise."""
    rng = np.random.RandomState(seed)
    x = rng.uniform(-1, 1, [ROWS, 2])
    y = 8 + 3 * x[:, :1] - 4 * x[:, 1:] + rng.randn(ROWS, 1)
    return np.hstack([np.ones((ROWS, 1)), x]), y


def half_squared_error(prediction: tg.Tensor, target: tg.Tensor) -> tg.Tensor:
    return ((target - prediction) ** 2).sum() / 2


def cross_check(X: Array, y: Array) -> None:
    w = tg.tensor([[1.0], [2.0], [3.0]], dtype=tg.float64, requires_grad=True)
    loss = half_squared_error(tg.tensor(X) @ w, tg.tensor(y))
    (gradient,) = tg.autograd.grad(loss, w, create_graph=True)
    rows = [tg.autograd.grad(entry, w, retain_graph=True)[0].numpy() for entry in gradient]
    automatic, closed = gradient.detach().numpy(), X.T @ X @ w.detach().numpy() - X.T @ y
    gap = np.linalg.norm(automatic - closed) / np.linalg.norm(X.T @ y)
    print("Gradient of |y - Xw|^2 / 2 at w = (1, 2, 3)")
    print(f"  {'autograd':<14}{_columns(automatic, '16.8f')}")
    print("  X'Xw - X'y    " + _columns(closed, "16.8f"))
    print(f"  They differ by {gap:.1e} of |X'y|.", end=" ")
    print(f"The Hessian differs from X'X by {np.abs(np.hstack(rows) - X.T @ X).max():.1e}.\n")


def descend(name: str, X: Array, y: Array, size: int, lr: float, epochs: int, seed: int) -> Run:
    loader = DataLoader[Any](TensorDataset(X, y), batch_size=size, shuffle=size < ROWS)

    model = tg.nn.Linear(3, 1, bias=False, dtype=tg.float64)
    optimizer = tg.optim.SGD(model.parameters(), lr=lr)

    def start() -> float:
        tg.nn.init.zeros_(model.weight)
        tg.manual_seed(seed)
        return time.perf_counter()

    fit_seconds = math.inf
    for _ in range(8):  # The first calls also compile.
        started = start()
        history = tg.fit(model, half_squared_error, optimizer, loader, epochs=epochs)
        fit_seconds = min(fit_seconds, time.perf_counter() - started)

    # The same run as a hand-written loop, which can note the weights after every step.
    started, path = start(), model.weight.tolist()
    for _ in range(epochs):
        for inputs, target in loader:
            optimizer.zero_grad()
            half_squared_error(model(inputs), target).backward()
            optimizer.step()
            path += model.weight.tolist()
    loop_seconds = time.perf_counter() - started
    return Run(name, min(size, ROWS), np.array(path), loop_seconds, fit_seconds, history.backend)


def draw(runs: list[Run], X: Array, best: Array, epochs: int) -> Figure:
    def excess(weights: Array) -> Array:
        """The loss above its minimum, which is ½ (w − w*)ᵀ XᵀX (w − w*)."""
        return (((weights - best) @ (X.T @ X)) * (weights - best)).sum(-1) / 2

    figure = Figure(figsize=(13, 3.9), layout="constrained")
    *maps, curves = figure.subplots(1, 4, width_ratios=[1, 1, 1, 1.35])
    w1, w2 = np.meshgrid(np.linspace(-0.8, 4.6, 80), np.linspace(-5.1, 1.1, 80))
    heights = excess(np.stack([np.full_like(w1, best[0]), w1, w2], axis=-1))
    for number, (axes, run) in enumerate(zip(maps, runs)):
        steps, color = (len(run.path) - 1) // epochs, f"C{number}"
        axes.contour(w1, w2, np.sqrt(heights), 8, colors="0.85", linewidths=0.8)
        axes.plot(*run.path[:, 1:].T, color=color, lw=0.5 if steps > 200 else 1.3)
        axes.plot(*run.path[::steps, 1:].T, "o", color=color, mec="k", ms=4.5, label="epochs")
        axes.plot(*best[1:], "*", color="w", mec="k", ms=11, label="least squares")
        axes.annotate("after 1 epoch", run.path[steps, 1:], (-0.4, -4.9), arrowprops=_ARROW)
        axes.set(xlabel="$w_1$", xlim=w1[0, [0, -1]], ylim=w2[[0, -1], 0], aspect=1)
        axes.set_title(f"{run.name}: {run.batch_size:,} row{'s' * (run.batch_size > 1)} a step")
        style = {"color": color, "lw": 0.4 if steps > 200 else 1.5, "zorder": 5 - number}
        curves.semilogy(np.linspace(0, epochs, len(run.path)), excess(run.path), **style)
        curves.plot([], color=color, label=run.name)
    maps[0].set_ylabel("$w_2$")
    curves.set(xlabel="epoch", title="loss above least squares")
    curves.locator_params(axis="x", integer=True)
    if runs:
        maps[0].legend(loc="upper right", fontsize="small")
        curves.legend(loc="upper right")
    return figure


def _columns(numbers: Array, spec: str) -> str:
    return "".join(format(number, spec) for number in np.ravel(numbers))


def _number(kind: type, low: float, high: float, wanted: str) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        with contextlib.suppress(ValueError):
            if low < (value := kind(text)) < high:
                return value
        raise argparse.ArgumentTypeError(f"must be {wanted}, not {text!r}")

    return parse


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tinygrad_gd", description=__doc__)
    rate = _number(float, 0, math.inf, "a positive number, such as 0.001")
    count = _number(int, 0, math.inf, "a whole number, 1 or more")
    seed = _number(int, -1, 2**32, "a whole number from 0 to 4294967295")
    add = parser.add_argument
    add("--lr", type=rate, help="learning rate of all three (default: one that suits each)")
    add("--batch-size", type=count, default=10, help="rows in a mini-batch (default: 10)")
    add("--epochs", type=count, default=20, help="passes over the data (default: 20)")
    add("--seed", type=seed, default=1008, help="for the data and the shuffles (default: 1008)")
    add("--output", type=Path, default="descent.png", help="the figure (default: descent.png)")
    options = parser.parse_args(argv)
    if options.output.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        parser.error(f"--output must end in .png, .svg or .pdf, but got {options.output}")
    if not options.output.parent.is_dir():
        parser.error(f"there is no folder {options.output.parent} for --output; create it first")
    return options


def main(argv: list[str] | None = None) -> int:
    options = parse_arguments(argv)
    X, y = reference_problem(options.seed)
    cross_check(X, y)
    best = np.linalg.lstsq(X, y)[0].ravel()

    def report(name: str, weights: Array, rest: str = "") -> None:
        error = ((y.ravel() - X @ weights) ** 2).sum()
        print(f"{name:<14}{_columns(weights, '12.8f')}{error:14.6f}{rest}")

    timings = f"{'steps':>7}  seconds: loop{'fit':>9}  backend"
    print(f"{'':14}{_columns(['w0', 'w1', 'w2'], '>12')}{'squared error':>14}{timings}")
    report("least squares", best)
    # The loss is a sum, so a larger batch needs a smaller rate.
    methods = (
        ("batch", ROWS, 0.0008),
        ("mini-batch", options.batch_size, min(0.004, 0.8 / min(options.batch_size, ROWS))),
        ("stochastic", 1, 0.04),
    )
    runs = []
    for name, size, lr in methods:
        try:
            with warnings.catch_warnings(action="error", category=DivergenceWarning):
                run = descend(name, X, y, size, options.lr or lr, options.epochs, options.seed)
        except (NonFiniteLossError, DivergenceWarning) as error:
            print(f"{name:<14}{error}")
        else:
            runs.append(run)
            seconds = f"{run.loop_seconds:15.4f}{run.fit_seconds:9.4f}"
            report(name, run.path[-1], f"{len(run.path) - 1:7}{seconds}  {run.backend}")
    draw(runs, X, best, options.epochs).savefig(options.output, dpi=110)
    print(f"\nSaved {options.output}")
    return int(len(runs) < len(methods))


if __name__ == "__main__":
    sys.exit(main())
