"""Time an epoch over a mapped file of 10,000,000 × 300 float32, warm and cold. Linux only."""

import argparse
import os
import re
import resource
import runpy
import threading
from pathlib import Path

import numpy as np
from timing import figure, print_table, seconds

example = runpy.run_path(str(Path(__file__).parent.parent / "examples/large_regression.py"))
generate, load, train = (example[name] for name in ("generate", "load", "train"))


def measure(function, *args):
    """Return the seconds taken, the result, and the most private memory in use meanwhile, in MB."""
    finished, sizes, results = threading.Event(), [], []

    def watch():
        while not finished.wait(0.01):
            status = Path("/proc/self/status").read_text()
            sizes.append(int(re.search(r"RssAnon:\s*(\d+)", status)[1]) * 1024 / 1e6)

    threading.Thread(target=watch).start()
    try:
        taken = seconds(lambda: results.append(function(*args)))
    finally:
        finished.set()
    return taken, results[0], max(sizes, default=np.nan)


def warm(folder):
    X, y, weights = load(folder)
    X[:, 0].sum()  # Map every page, so that the first contender does not pay for it.
    train(X[:5000], y[:5000], False)

    def run(name, share, function, *options):
        count = int(share * len(X))
        runs = [measure(function, X[:count], y[:count], *options) for _ in range(2)]
        taken, found = min(run[0] for run in runs), runs[-1][1]
        error, memory = np.abs(found - weights.T).max(), max(run[2] for run in runs)
        return [name, f"{count:,}", *map(figure, (taken, 1e9 * taken / count, memory, error))]

    def ours(*arguments):
        return train(*arguments)[0].weight.detach().numpy()

    rows = [run("`fit`, full shuffle", share, ours, False) for share in (0.1, 0.2, 0.5, 1)]
    rows += [run("`fit`, block shuffle", share, ours, True) for share in (0.1, 1)]
    rows.append(run("eager, full shuffle", 1, ours, False, False))

    from sklearn.linear_model import SGDRegressor  # Last, to stay out of our memory figures.

    def theirs(X, y):
        options = {"tol": None, "penalty": None, "learning_rate": "constant", "eta0": 0.05 / 128}
        return SGDRegressor(max_iter=1, **options).fit(X, y.ravel()).coef_

    rows.append(run("`SGDRegressor`", 1, theirs))
    header = ["Warm cache", "rows", "seconds", "ns a row", "private MB", "largest weight error"]
    print_table(header, rows)


def cold(folder):
    path = folder / "X.npy"

    def read_through():
        with open(path, "rb", buffering=0) as file:
            while file.read(2**23):
                pass

    rows = []
    for name, function in {
        "plain sequential read": read_through,
        "`fit`, block shuffle": lambda: train(*load(folder)[:2], True),
        "`fit`, full shuffle": lambda: train(*load(folder)[:2], False),
    }.items():
        with open(path, "rb") as file:  # Only pages that are clean and unmapped can be evicted.
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        before = resource.getrusage(resource.RUSAGE_SELF)
        taken = seconds(function)
        after = resource.getrusage(resource.RUSAGE_SELF)
        read = (after.ru_inblock - before.ru_inblock) * 512 / 1e9
        rows.append([name, *map(figure, (taken, read, after.ru_majflt - before.ru_majflt))])
    print_table(["Cold cache", "seconds", "GB read from disk", "major page faults"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets the data, and keeps it for another run")
    parser.add_argument("--rows", type=int, default=10_000_000)
    options = parser.parse_args()
    if not options.folder.exists():
        options.folder.mkdir()
        generate(options.folder, options.rows, 300)
    warm(options.folder)
    cold(options.folder)


if __name__ == "__main__":
    main()
