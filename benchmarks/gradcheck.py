"""How often the gradient checker is right, and how fast it is, beside PyTorch's.

Usage: python benchmarks/gradcheck.py [mutants] [correct] [hints] [speed]
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from timing import figure, print_table, race, seconds

import tinygrad_gd as tg

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from gradcheck_cases import all_mutants, broken
from gradcheck_studies import study_correct, study_mutants, study_slips
from student_layers import HELD_OUT, TUNING


def pytorch_passes(function, inputs):
    """Hand PyTorch's checker the very same values and gradients, inside a Function of its own."""
    import torch

    class Ours(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *tensors):
            ctx.inputs = [tg.tensor(x.detach().numpy(), requires_grad=True) for x in tensors]
            ctx.out = function(*ctx.inputs)
            return torch.tensor(ctx.out.detach().numpy())

        @staticmethod
        def backward(ctx, grad):
            seed = tg.tensor(grad.numpy())
            grads = tg.autograd.grad(ctx.out, ctx.inputs, seed, True, materialize_grads=True)
            return tuple(torch.tensor(g.numpy()) for g in grads)

    theirs = [torch.tensor(x.detach().numpy(), requires_grad=True) for x in inputs]
    with warnings.catch_warnings(action="ignore"):  # It warns about float32.
        return torch.autograd.gradcheck(Ours.apply, theirs, raise_exception=False)


SMALL = {
    "`sin`, 3 numbers": (lambda x: x.sin(), [(3,)]),
    "five ops to a scalar, 10 numbers": (lambda x: (x.sin() * x).exp().tanh().sum(), [(10,)]),
    "matrix product, 3×4 and 4×2": (lambda a, b: a @ b, [(3, 4), (4, 2)]),
    "softmax, 4×5": (lambda x: x.softmax(1), [(4, 5)]),
    "two-layer loss, 59 numbers": (
        lambda x, w, v: ((x @ w).relu() @ v).square().mean(),
        [(8, 3), (3, 7), (7, 2)],
    ),
}


def speed():
    import torch

    def checker(lib, function, shapes):
        rng = np.random.default_rng(0)
        inputs = [lib.tensor(rng.normal(size=shape), requires_grad=True) for shape in shapes]
        return lambda n: [lib.autograd.gradcheck(function, inputs) for _ in range(n)]

    rows = []
    for name, case in SMALL.items():
        best = race([(lib, checker(lib, *case)) for lib in (tg, torch)], 0.1, 8)
        times = best[tg] * 1e3, best[torch] * 1e3, best[torch] / best[tg]
        rows.append([name, *map(figure, times)])
    print_table(["Function", "Ours, ms", "PyTorch, ms", "Times faster"], rows)

    tg.manual_seed(0)
    nn = tg.nn
    model = nn.Sequential(
        *(nn.Linear(784, 1024), nn.BatchNorm1d(1024), nn.ReLU(), nn.Dropout()),
        *(nn.Linear(1024, 256), nn.ReLU(), nn.Linear(256, 10)),
    )
    x, count = tg.randn(32, 784), sum(p.numel() for p in model.parameters())
    print(f"check_module, {count:,} parameters: {seconds(tg.testing.check_module, model, x):.2f} s")

    def find_fault():
        try:
            tg.testing.check_module(model, x)
        except tg.testing.GradcheckError as error:
            print(error.args[0])

    with broken(tg.ops.linear, "weight", "0.1% error"):
        print(f"with a 0.1% error in one rule: {seconds(find_fault):.2f} s")


def report(counts, first, columns):
    rows = [[name, *(str(tally[key]) for key in columns)] for name, tally in counts.items()]
    print_table([first, *columns.values()], rows)


if __name__ == "__main__":
    parts = sys.argv[1:] or ["mutants", "correct", "hints", "speed"]
    if "mutants" in parts:
        columns = {"no effect": "No effect", "mutants": "Mutants", "caught": "Caught"}
        columns |= {"pinned": "Right op", "innocent": "Innocent op", "peer": "PyTorch caught"}
        report(study_mutants(all_mutants() * 2, pytorch_passes), "Mutation", columns)
    if "correct" in parts:
        columns = {"graphs": "Graphs", "wrong": "Called wrong", "undecided": "Undecided"}
        columns |= {"peer": "PyTorch called wrong"}
        report(study_correct(range(1000), pytorch_passes), "Inputs", columns)
    if "hints" in parts:
        columns = {"slips": "Slips", "caught": "Caught", "hints": "Hints", "right_hints": "Right"}
        columns |= {"regions": "Places", "right_regions": "Right", "helped": "Hint or place"}
        report(study_slips(TUNING, range(6)), "Used for tuning", columns)
        report(study_slips(HELD_OUT, range(6, 12)), "Held out", columns)
    if "speed" in parts:
        speed()
