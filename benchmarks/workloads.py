"""The models and data that are timed. Each is written once, for any library with PyTorch's API."""

import itertools
from typing import NamedTuple

import numpy as np

LEARNING_RATE = 1e-3


class Workload(NamedTuple):
    kind: str
    sizes: tuple  # dense: layer widths. cnn: (side, channels, channels). attention: see below.
    rows: int
    batch: int

    def data(self):
        if self.kind == "cnn":
            shapes = (1, self.sizes[0], self.sizes[0]), (10,)
        elif self.kind == "attention":
            length, width, _ = self.sizes
            shapes = (length, width), (length, width)
        else:
            shapes = self.sizes[:1], self.sizes[-1:]
        rng = np.random.default_rng(0)
        return [rng.standard_normal((self.rows, *shape), np.float32) for shape in shapes]

    def model(self, torch):
        torch.manual_seed(0)
        return {"dense": dense, "cnn": cnn, "attention": attention}[self.kind](torch, *self.sizes)


def dense(torch, *sizes):
    nn = torch.nn
    layers = [m for pair in itertools.pairwise(sizes) for m in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def cnn(torch, side, *channels):
    nn, layers = torch.nn, []
    for pair in itertools.pairwise((1, *channels)):
        layers += [nn.Conv2d(*pair, 5), nn.ReLU(), nn.MaxPool2d(2)]
        side = (side - 4) // 2
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels[-1] * side**2, 10))


def attention(torch, length, width, heads):
    nn, F = torch.nn, torch.nn.functional

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm1, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
            self.out, self.norm2 = nn.Linear(width, width), nn.LayerNorm(width)
            self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

        def forward(self, x):
            qkv = self.qkv(self.norm1(x)).view(len(x), length, 3, heads, -1)
            q, k, v = qkv.permute(2, 0, 3, 1, 4).unbind(0)
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.out(mixed.transpose(1, 2).reshape(x.shape))
            return x + self.down(F.gelu(self.up(self.norm2(x))))

    return nn.Sequential(Block(), Block())


WORKLOADS = {
    "sgd": Workload("dense", (2, 1), 1008, 1),
    "minibatch": Workload("dense", (2, 1), 1000, 10),
    "wide": Workload("dense", (300, 1), 512_000, 256),
    "net": Workload("dense", (784, 30, 1), 12_800, 64),
    "mlp": Workload("dense", (784, 256, 128, 10), 12_800, 128),
    "cnn": Workload("cnn", (28, 8, 16), 1280, 64),
    "attention": Workload("attention", (32, 64, 4), 320, 16),
}

# The same kinds of model in other shapes, to show that nothing is tuned to the ones above.
NEIGHBOURS = {
    "sgd-5": Workload("dense", (5, 1), 700, 1),
    "minibatch-3": Workload("dense", (3, 1), 1500, 12),
    "wide-257": Workload("dense", (257, 1), 400_000, 200),
    "net-600": Workload("dense", (600, 40, 1), 10_000, 50),
    "mlp-500": Workload("dense", (500, 200, 100, 7), 10_000, 100),
    "cnn-32": Workload("cnn", (32, 6, 12), 1000, 50),
    "attention-48": Workload("attention", (40, 48, 3), 240, 12),
}
