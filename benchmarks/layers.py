"""Time each layer and loss, forward and backward, on a small and a large input, beside PyTorch."""

import argparse
import itertools
from functools import partial

import numpy as np
import torch
from ops import best_times, hurry_kernels
from timing import figure, print_table

import tinygrad_gd as tg

ROWS = (8, 32), (1024, 1024)
IMAGES = (4, 4, 8, 8), (64, 32, 28, 28)
SIGNALS = (4, 4, 16), (64, 32, 256)
SEQUENCES = (8, 4, 16), (64, 32, 128)
PHOTOS = (2, 3, 32, 32), (4, 3, 224, 224)
CODES = (2, 100, 1, 1), (32, 100, 1, 1)
VOLUMES = (2, 2, 4, 4, 4), (4, 16, 16, 16, 16)
STATES = (4, 16), (128, 256)
HEADS = (2, 2, 8, 8), (16, 4, 128, 32)
LONG_HEADS = (1, 2, 64, 8), (2, 8, 1024, 64)
ACTIVATIONS = [
    "ReLU", "ReLU6", "LeakyReLU", "PReLU", "ELU", "SELU", "GELU", "SiLU", "Mish", "Softplus",
    "Hardsigmoid", "Hardswish", "Sigmoid", "Tanh", "GLU",
]  # fmt: skip


def alone(x):
    return (x,)


def with_labels(x):
    return x, np.random.default_rng(1).integers(x.shape[1], size=(len(x), *x.shape[2:]))


def with_chances(x):
    return 1 / (1 + np.exp(-x)), np.random.default_rng(1).random(x.shape, np.float32)


def thrice(x):
    return x, x.copy(), x.copy()


def tokens(x):
    return (np.random.default_rng(1).integers(len(x), size=len(x)),)


def dcgan(nn, codes, _):
    """A generator of 64×64 pictures, followed by its discriminator."""
    widths, layers = [256, 128, 64, 32, 3], [nn.ConvTranspose2d(codes, 256, 4)]
    for wide, narrow in itertools.pairwise(widths):
        layers += [nn.BatchNorm2d(wide), nn.ReLU(), nn.ConvTranspose2d(wide, narrow, 4, 2, 1)]
    layers.append(nn.Tanh())
    for narrow, wide in itertools.pairwise(widths[::-1]):
        layers += [nn.Conv2d(narrow, wide, 4, 2, 1), nn.BatchNorm2d(wide), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Conv2d(256, 1, 4), nn.Sigmoid())


def resnet18(nn, colours, _):
    def normed(inputs, outputs, kernel, stride=1):
        conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs))

    class Block(nn.Module):
        def __init__(self, a, b):
            super().__init__()
            self.body = nn.Sequential(normed(a, b, 3, b // a), nn.ReLU(), normed(b, b, 3))
            self.skip = nn.Identity() if a == b else normed(a, b, 1, 2)

        def forward(self, x):
            return (self.body(x) + self.skip(x)).relu()

    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = normed(colours, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    return nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head)


# name: (the layer, given `nn` and the size of axis 1 and of the last; the shapes; the arguments)
CASES = {
    "Linear": (lambda nn, c, w: nn.Linear(w, w), ROWS, alone),
    "Conv1d": (lambda nn, c, w: nn.Conv1d(c, c, 3), SIGNALS, alone),
    "Conv2d": (lambda nn, c, w: nn.Conv2d(c, c, 3, padding=1), IMAGES, alone),
    "Conv2d, stride 2": (lambda nn, c, w: nn.Conv2d(c, 2 * c, 3, 2, 1), IMAGES, alone),
    "Conv2d, depthwise": (lambda nn, c, w: nn.Conv2d(c, c, 3, groups=c), IMAGES, alone),
    "Conv2d, 1×1": (lambda nn, c, w: nn.Conv2d(c, 4 * c, 1), IMAGES, alone),
    "Conv2d, grouped": (lambda nn, c, w: nn.Conv2d(c, c, 3, 1, 2, 2, groups=4), IMAGES, alone),
    "Conv3d": (lambda nn, c, w: nn.Conv3d(c, 2 * c, 3, padding=1), VOLUMES, alone),
    "ConvTranspose2d": (lambda nn, c, w: nn.ConvTranspose2d(c, c // 2, 4, 2, 1), IMAGES, alone),
    "MaxPool1d": (lambda nn, c, w: nn.MaxPool1d(2), SIGNALS, alone),
    "MaxPool2d": (lambda nn, c, w: nn.MaxPool2d(2), IMAGES, alone),
    "MaxPool2d, overlapping": (lambda nn, c, w: nn.MaxPool2d(3, 2, 1), IMAGES, alone),
    "AvgPool2d": (lambda nn, c, w: nn.AvgPool2d(2), IMAGES, alone),
    "AdaptiveAvgPool2d": (lambda nn, c, w: nn.AdaptiveAvgPool2d(3), IMAGES, alone),
    "AdaptiveMaxPool2d": (lambda nn, c, w: nn.AdaptiveMaxPool2d(3), IMAGES, alone),
    "BatchNorm1d": (lambda nn, c, w: nn.BatchNorm1d(c), ROWS, alone),
    "BatchNorm2d": (lambda nn, c, w: nn.BatchNorm2d(c), IMAGES, alone),
    "BatchNorm2d, eval": (lambda nn, c, w: nn.BatchNorm2d(c).eval(), IMAGES, alone),
    "InstanceNorm2d": (lambda nn, c, w: nn.InstanceNorm2d(c), IMAGES, alone),
    "GroupNorm": (lambda nn, c, w: nn.GroupNorm(2, c), IMAGES, alone),
    "LayerNorm": (lambda nn, c, w: nn.LayerNorm(w), SEQUENCES, alone),
    "RMSNorm": (lambda nn, c, w: nn.RMSNorm(w), SEQUENCES, alone),
    "Dropout": (lambda nn, c, w: nn.Dropout(), ROWS, alone),
    "Dropout2d": (lambda nn, c, w: nn.Dropout2d(), IMAGES, alone),
    "Embedding": (lambda nn, c, w: nn.Embedding(w, w), ROWS, tokens),
    "ReflectionPad2d": (lambda nn, c, w: nn.ReflectionPad2d(1), IMAGES, alone),
    "PixelShuffle": (lambda nn, c, w: nn.PixelShuffle(2), IMAGES, alone),
    "Upsample": (lambda nn, c, w: nn.Upsample(None, 2), IMAGES, alone),
    "Upsample, bilinear": (lambda nn, c, w: nn.Upsample(None, 2, "bilinear"), IMAGES, alone),
    **{
        name: (lambda nn, c, w, name=name: getattr(nn, name)(), ROWS, alone) for name in ACTIVATIONS
    },
    "GELU, tanh": (lambda nn, c, w: nn.GELU("tanh"), ROWS, alone),
    "ReLU, in place": (lambda nn, c, w: lambda x: nn.functional.relu(x + 1, True), ROWS, alone),
    "Softmax": (lambda nn, c, w: nn.Softmax(1), ROWS, alone),
    "LogSoftmax": (lambda nn, c, w: nn.LogSoftmax(1), ROWS, alone),
    **{
        name: (lambda nn, c, w, name=name: getattr(nn, name)(), ROWS, with_chances)
        for name in ("MSELoss", "L1Loss", "SmoothL1Loss", "BCELoss", "BCEWithLogitsLoss")
    },
    "KLDivLoss": (lambda nn, c, w: nn.KLDivLoss(reduction="batchmean"), ROWS, with_chances),
    "CosineSimilarity": (lambda nn, c, w: nn.CosineSimilarity(), ROWS, with_chances),
    "NLLLoss": (lambda nn, c, w: nn.NLLLoss(), ROWS, with_labels),
    "CrossEntropyLoss": (lambda nn, c, w: nn.CrossEntropyLoss(), ROWS, with_labels),
    "CrossEntropyLoss, smoothed": (
        lambda nn, c, w: nn.CrossEntropyLoss(label_smoothing=0.1),
        ROWS,
        with_labels,
    ),
    "CrossEntropyLoss, pixels": (lambda nn, c, w: nn.CrossEntropyLoss(), IMAGES, with_labels),
    "attention": (lambda nn, c, w: nn.functional.scaled_dot_product_attention, HEADS, thrice),
    "attention, long and causal": (
        lambda nn, c, w: partial(nn.functional.scaled_dot_product_attention, is_causal=True),
        LONG_HEADS,
        thrice,
    ),
    "MultiheadAttention": (lambda nn, c, w: nn.MultiheadAttention(w, 4), SEQUENCES, thrice),
    "TransformerEncoderLayer": (
        lambda nn, c, w: nn.TransformerEncoderLayer(w, 4, 4 * w),
        SEQUENCES,
        alone,
    ),
    **{
        name: (lambda nn, c, w, name=name: getattr(nn, name)(w, w), SEQUENCES, alone)
        for name in ("RNN", "GRU", "LSTM")
    },
    **{
        name: (lambda nn, c, w, name=name: getattr(nn, name)(w, w), STATES, alone)
        for name in ("RNNCell", "GRUCell", "LSTMCell")
    },
    "GRU, bidirectional": (lambda nn, c, w: nn.GRU(w, w, bidirectional=True), SEQUENCES, alone),
    "DCGAN": (dcgan, CODES, alone),
    "ResNet-18": (resnet18, PHOTOS, alone),
}


def passes(lib, make, shape, arguments):
    """Return two functions: the forward pass, and the forward and backward passes together."""
    layer = make(lib.nn, shape[1], shape[-1])
    arrays = arguments(np.random.default_rng(0).standard_normal(shape, np.float32))
    inputs = [lib.tensor(array) for array in arrays]
    leaves = inputs if arguments is thrice else [x for x in inputs[:1] if x.is_floating_point()]
    leaves = [x.requires_grad_() for x in leaves] + list(getattr(layer, "parameters", list)())

    def output():
        result = layer(*inputs)
        return result[0] if isinstance(result, tuple) else result

    seed = lib.randn(tuple(output().shape))

    def both():
        for leaf in leaves:
            leaf.grad = None
        output().backward(seed)

    return output, both


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only layers whose name contains one of these")
    options, rows = parser.parse_args(), []
    hurry_kernels()
    for name, (make, shapes, arguments) in CASES.items():
        if any(part in name for part in options.names or [""]):
            times = []
            for lib in tg, torch:
                pairs = [passes(lib, make, shape, arguments) for shape in shapes]
                times.append(best_times([run for pair in pairs for run in pair]))
            rows.append([name, *(f"{figure(a * 1e6)} ({a / b:.1f}×)" for a, b in zip(*times))])
    sizes = [f"{size}, {kind}" for size in ("small", "large") for kind in ("forward", "both")]
    print_table(["layer", *sizes], rows)


if __name__ == "__main__":
    main()
