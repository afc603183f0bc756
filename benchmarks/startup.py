"""Time a fresh process that trains the reference problem, and measure compiling and memory."""

import subprocess
import sys
from pathlib import Path

from timing import print_table, seconds

SETUP = """
import numpy as np
import {library} as torch
np.random.seed(1008)
X = np.random.uniform(-1, 1, [1008, 2])
y = 8 + 3 * X[:, :1] - 4 * X[:, 1:] + np.random.randn(1008, 1)
data = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(y))
loader = torch.utils.data.DataLoader(data, batch_size=10, shuffle=True)
model = torch.nn.Linear(2, 1).double()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
loss_fn = lambda prediction, target: ((target - prediction) ** 2).sum() / 2
"""
LOOP = """
for epoch in range(10):
    for x, target in loader:
        optimizer.zero_grad()
        loss_fn(model(x), target).backward()
        optimizer.step()
"""
FIT = "torch.fit(model, loss_fn, optimizer, loader, epochs=10)"

# A first fit of three batches, less the same run eagerly: that is loading LLVM and compiling.
COMPILE = """
import tinygrad_gd as tg
from timing import seconds
from workloads import WORKLOADS
workload = WORKLOADS[{name!r}]
workload = workload._replace(rows=3 * workload.batch)
model, data = workload.model(tg), tg.utils.data.TensorDataset(*workload.data())
loader = tg.utils.data.DataLoader(data, workload.batch, shuffle=True)
optimizer = tg.optim.SGD(model.parameters())
problem = model, tg.nn.MSELoss(), optimizer, loader
fit = lambda **options: tg.fit(*problem, epochs=1, progress=False, **options)
print(seconds(fit) - seconds(lambda: fit(compile=False)))
"""


# Everything that the process holds at its fullest, the library itself included.
MEMORY = """
import resource
import {library} as lib
from workloads import WORKLOADS
workload = WORKLOADS[{name!r}]
model, data = workload.model(lib), [lib.from_numpy(x) for x in workload.data()]
optimizer = lib.optim.SGD(model.parameters())
def step(x, y):
    optimizer.zero_grad()
    lib.nn.functional.mse_loss(model(x), y).backward()
    optimizer.step()
step = step if lib.__name__ == "torch" else lib.compile(step)
for x, y in lib.utils.data.DataLoader(lib.utils.data.TensorDataset(*data), workload.batch, True):
    step(x, y)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


def run(source):
    command, folder = [sys.executable, "-c", source], Path(__file__).parent
    return subprocess.check_output(command, cwd=folder)


def main():
    programs = {
        "PyTorch": SETUP.format(library="torch") + LOOP,
        "eager": SETUP.format(library="tinygrad_gd") + LOOP,
        "`fit`": SETUP.format(library="tinygrad_gd") + FIT,
    }
    rounds = [{name: seconds(run, source) for name, source in programs.items()} for _ in range(6)]
    best = {name: min(times[name] for times in rounds) for name in programs}
    rows = [[name, f"{time:.2f}", f"{best['PyTorch'] / time:.1f}×"] for name, time in best.items()]
    print_table(["Fresh process", "seconds", "ratio"], rows)
    names = sys.argv[1:] or ["minibatch", "wide", "net", "mlp", "cnn", "attention"]
    times = [min(float(run(COMPILE.format(name=name))) for _ in range(2)) for name in names]
    rows = [["Compiling, s", *(f"{time:.2f}" for time in times)]]
    for library in "tinygrad_gd", "torch":
        peaks = [float(run(MEMORY.format(library=library, name=name))) for name in names]
        rows.append([f"Peak memory with `{library}`, MB", *(f"{peak:.0f}" for peak in peaks)])
    print_table(["", *(f"`{name}`" for name in names)], rows)


if __name__ == "__main__":
    main()
