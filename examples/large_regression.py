"""Linear regression on 10,000,000 × 300 features: 12 GB, read from a memory-mapped file."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from tqdm import tqdm

import tinygrad_gd as tg
from tinygrad_gd import nn
from tinygrad_gd.utils.data import BlockShuffleSampler, DataLoader, TensorDataset

CHUNK_ROWS = 20_000


def generate(folder, rows, features):
    """Write the features a chunk at a time, then the targets and the true weights."""
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((features, 1), np.float32)
    y = np.empty((rows, 1), np.float32)
    # Unlike stores into a memory map, plain writes raise an error if the disk fills up.
    with open(folder / "X.npy", "xb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (rows, features)}
        np.lib.format.write_array_header_1_0(file, header)
        for start in tqdm(range(0, rows, CHUNK_ROWS), "writing", unit="chunk"):
            chunk = rng.standard_normal((min(CHUNK_ROWS, rows - start), features), np.float32)
            noise = rng.normal(0, 0.1, (len(chunk), 1))
            y[start : start + len(chunk)] = chunk @ weights + noise
            file.write(chunk)
    np.save(folder / "y.npy", y)
    np.save(folder / "weights.npy", weights)


def load(folder):
    return [np.load(folder / f"{name}.npy", mmap_mode="r") for name in ("X", "y", "weights")]


def train(X, y, blocks=True, compile=True):
    data = TensorDataset(X, y)
    order = {"sampler": BlockShuffleSampler(data)} if blocks else {"shuffle": True}
    model = nn.Linear(X.shape[1], 1)
    optimizer = tg.optim.SGD(model.parameters(), lr=0.05)
    loader = DataLoader(data, batch_size=256, **order)
    return model, tg.fit(model, nn.MSELoss(), optimizer, loader, epochs=1, compile=compile)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--folder", default=".", help="where the data stays until the run ends")
    parser.add_argument("--eager", action="store_true", help="do not compile the step")
    options = parser.parse_args(arguments)
    tg.manual_seed(0)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        generate(Path(folder), options.rows, 300)
        X, y, weights = load(Path(folder))
        model, history = train(X, y, compile=not options.eager)
    error = np.abs(model.weight.detach().numpy() - weights.T).max()
    print(f"{len(history.batch_losses):,} steps on the {history.backend} back end")
    print(f"last batch's loss: {history.batch_losses[-1]:.4f}, where the noise alone gives 0.01")
    print(f"largest error in a weight: {error:.4f}")
    return error


if __name__ == "__main__":
    main()
