"""A small CNN sorts pictures of clothes into ten kinds.

The data is Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research). Debian ships it as
dataset-fashion-mnist. Any folder of IDX files with MNIST's names will do, gzipped or not.
"""

import argparse
import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

import tinygrad_gd as torch
from tinygrad_gd import nn
from tinygrad_gd.utils.data import DataLoader, TensorDataset


def read_idx(folder, name, ndim):
    """Return the array of bytes in an IDX file, which starts with its type, rank and shape."""
    found = [path for path in (folder / name, folder / f"{name}.gz") if path.is_file()]
    if not found:
        raise ValueError(
            f"{folder} has neither {name} nor {name}.gz. Name a folder of IDX files, or run "
            "`apt install dataset-fashion-mnist`."
        )
    path, start = found[0], 4 + 4 * ndim
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{path} cannot be read: {error}. Fetch it again.") from None
    if data[:4] != bytes([0, 0, 8, ndim]) or len(data) < start:
        raise ValueError(f"{path} is not an IDX file of bytes with {ndim} axes.")
    shape = struct.unpack(f">{ndim}I", data[4:start])
    if len(data) - start != math.prod(shape) or 0 in shape:
        raise ValueError(f"{path} claims shape {shape} but holds {len(data) - start} values.")
    return np.frombuffer(data, np.uint8, offset=start).reshape(shape)


def read_split(folder, split):
    images = read_idx(folder, f"{split}-images-idx3-ubyte", 3)
    labels = read_idx(folder, f"{split}-labels-idx1-ubyte", 1)
    if len(images) != len(labels):
        raise ValueError(f"{folder} has {len(images)} {split} images but {len(labels)} labels.")
    return torch.tensor(images).unsqueeze(1) / 255, torch.tensor(labels).long()


def make_model(height, width, classes):
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(16), nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(32), nn.ReLU(),
        nn.Flatten(), nn.Linear(32 * (height // 4) * (width // 4), classes),
    )  # fmt: skip


@torch.no_grad()
def accuracy(model, images, labels):
    model.eval()
    guesses = torch.cat([model(batch).argmax(1) for batch in images.split(256)])
    return (guesses == labels).float().mean().item()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--epochs", type=int, default=2)
    options = parser.parse_args(arguments)
    if options.epochs < 1:
        parser.error(f"--epochs must be at least 1, not {options.epochs}.")
    try:
        (images, labels), test = (read_split(options.folder, split) for split in ("train", "t10k"))
    except ValueError as error:
        parser.error(str(error))
    size, test_size = tuple(images.shape[2:]), tuple(test[0].shape[2:])
    if size != test_size or min(size) < 8:
        parser.error(f"The images must have one size, at least 8 by 8, not {size} and {test_size}.")

    torch.manual_seed(0)
    model, loss_fn = make_model(*size, int(labels.max()) + 1), nn.CrossEntropyLoss()
    loader = DataLoader(TensorDataset(images, labels), batch_size=64, shuffle=True)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    steps = options.epochs * len(loader)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for epoch in range(1, options.epochs + 1):
        model.train()
        for x, y in loader:
            optimizer.zero_grad()
            loss_fn(model(x), y).backward()
            optimizer.step()
            scheduler.step()
        score = accuracy(model, *test)
        print(f"epoch {epoch}: {score:.1%} of {len(test[1])} test images")
    return score


if __name__ == "__main__":
    main()
