"""Check autograd against the closed form, then fit a plane by three kinds of gradient descent."""

import argparse
import math
import sys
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


class Run(NamedTuple):
    name: str
    backend: str
    weights: Array
    path: Array  # The weights before the first step and after each one.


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
    loader: Any = DataLoader(TensorDataset(X, y), batch_size=size, shuffle=True)

    def start() -> tuple[tg.nn.Linear, tg.optim.SGD]:
        model = tg.nn.Linear(3, 1, bias=False, dtype=tg.float64)
        tg.nn.init.zeros_(model.weight)
        tg.manual_seed(seed)
        return model, tg.optim.SGD(model.parameters(), lr=lr)

    trained, optimizer = start()
    history = tg.fit(trained, half_squared_error, optimizer, loader, epochs=epochs)

    # The same run as a hand-written loop, which can note the weights after every step.
    model, optimizer = start()
    path = [model.weight.tolist()[0]]
    for _ in range(epochs):
        for inputs, target in loader:
            optimizer.zero_grad()
            half_squared_error(model(inputs), target).backward()
            optimizer.step()
            path += model.weight.tolist()
    return Run(name, history.backend, trained.weight.detach().numpy()[0], np.array(path))


def draw(runs: list[Run], X: Array, best: Array, epochs: int) -> Figure:
    def excess(weights: Array) -> Array:
        """The loss above its minimum, which is ½ (w − w*)ᵀ XᵀX (w − w*)."""
        return (((weights - best) @ (X.T @ X)) * (weights - best)).sum(-1) / 2

    figure = Figure(figsize=(14, 4.6), layout="constrained")
    curves, whole, close = figure.subplots(1, 3)
    for axes, centre, radius in (whole, best[1:] / 2, 3.0), (close, best[1:], 0.45):
        w1, w2 = np.meshgrid(*(np.linspace(c - radius, c + radius, 80) for c in centre))
        grid = np.stack([np.full_like(w1, best[0]), w1, w2], axis=-1)
        axes.clabel(axes.contour(w1, w2, excess(grid), 7, colors="0.7", linewidths=0.7), fontsize=7)
        axes.plot(*best[1:], "k*", markersize=11, label="least squares", zorder=5)
        axes.set(xlabel="$w_1$", ylabel="$w_2$", xlim=w1[0, [0, -1]], ylim=w2[[0, -1], 0], aspect=1)
    for run in reversed(runs):
        few = len(run.path) < 50
        style: Any = {"label": run.name, "marker": "." if few else "", "lw": 1.4 if few else 0.6}
        curves.semilogy(np.linspace(0, epochs, len(run.path)), excess(run.path), **style)
        whole.plot(*run.path[:, 1:].T, **style)
        close.plot(*run.path[:, 1:].T, **style)
    curves.set(xlabel="epoch", ylabel="loss on all rows, above its minimum", title="Loss")
    whole.set_title("Paths over the loss contours")
    close.set_title("Close to the minimum")
    whole.legend(loc="lower left")
    return figure


def _columns(numbers: Array, spec: str) -> str:
    return "".join(format(number, spec) for number in np.ravel(numbers))


def _number(kind: type, low: float, high: float, wanted: str) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if low < (value := kind(text)) < high:
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"must be {wanted}, not {text!r}")

    return parse


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tinygrad_gd", description=__doc__)
    rate = _number(float, 0, math.inf, "a positive number, such as 0.001")
    count = _number(int, 0, math.inf, "a whole number, 1 or more")
    seed = _number(int, -1, 2**32, "a whole number from 0 to 4294967295")
    add = parser.add_argument
    add("--lr", type=rate, help="learning rate (default: 0.001 for batch descent, else 0.01)")
    add("--batch-size", type=count, default=10, help="rows in a mini-batch (default: 10)")
    add("--epochs", type=count, default=10, help="passes over the data (default: 10)")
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

    def report(name: str, weights: Array, steps: object = "", backend: str = "") -> None:
        error = ((y.ravel() - X @ weights) ** 2).sum()
        print(f"{name:<16}{_columns(weights, '13.8f')}{error:16.6f}{steps:>8}  {backend}".rstrip())

    print(f"{'':16}{_columns(['w0', 'w1', 'w2'], '>13')}{'squared error':>16}{'steps':>8}  backend")
    report("least squares", best)
    methods = (
        ("batch", ROWS, 1e-3),
        ("mini-batch", options.batch_size, 1e-2),
        ("stochastic", 1, 1e-2),
    )
    runs = []
    for name, size, lr in methods:
        try:
            with warnings.catch_warnings(action="error", category=DivergenceWarning):
                run = descend(name, X, y, size, options.lr or lr, options.epochs, options.seed)
            runs.append(run)
        except (NonFiniteLossError, DivergenceWarning) as error:
            print(f"{name:<16}{error}")
        else:
            report(name, runs[-1].weights, len(runs[-1].path) - 1, runs[-1].backend)
    draw(runs, X, best, options.epochs).savefig(options.output, dpi=110)
    print(f"\nSaved {options.output}")
    return int(len(runs) < len(methods))


if __name__ == "__main__":
    sys.exit(main())
