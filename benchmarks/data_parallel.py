"""Time two ranks against one, and against PyTorch's DDP on Gloo over loopback.

    OMP_NUM_THREADS=1 mpiexec -n 2 -bind-to core python benchmarks/data_parallel.py

Each rank has one thread, and takes batches of the workload's size.
"""

import os
import sys
import tempfile

import torch
from timing import figure, print_table, seconds
from workloads import LEARNING_RATE, WORKLOADS

import tinygrad_gd as tg
from tinygrad_gd import distributed


def contender(lib, workload, arrays, form, parallel=True):
    """Return a function that trains for some epochs."""
    data, model = lib.utils.data, workload.model(lib)
    dataset = data.TensorDataset(*map(lib.from_numpy, arrays))
    sampler = data.DistributedSampler(dataset) if parallel else data.RandomSampler(dataset)
    loader = data.DataLoader(dataset, workload.batch, sampler=sampler)
    model = lib.nn.parallel.DistributedDataParallel(model) if parallel else model
    loss_fn, optimizer = lib.nn.MSELoss(), lib.optim.SGD(model.parameters(), lr=LEARNING_RATE)

    def sliced():
        mine = lib.randperm(workload.rows)[distributed.get_rank() :: distributed.get_world_size()]
        for rows in mine.split(workload.batch):
            yield [tensor.index_select(0, rows) for tensor in dataset.tensors]

    def train(epochs):
        if form == "fit":
            return tg.fit(model, loss_fn, optimizer, loader, epochs=epochs, progress=False)
        for _ in range(epochs):
            for x, y in sliced() if form == "sliced" else loader:
                optimizer.zero_grad()
                loss_fn(model(x), y).backward()
                optimizer.step()

    return train


def time_workload(name):
    """Return a row of the table. The ranks keep in step, so the numbers of epochs are fixed."""
    workload = WORKLOADS[name]
    arrays, epochs = workload.data(), {"wide": 1, "net": 4}.get(name, 1)
    forms = {
        "one": (contender(tg, workload, arrays, "fit", parallel=False), 5 * epochs),
        "apart": (contender(tg, workload, arrays, "fit", parallel=False), 5 * epochs),
        "fit": (contender(tg, workload, arrays, "fit"), 5 * epochs),
        "eager": (contender(tg, workload, arrays, "loop"), epochs),
        "PyTorch": (contender(torch, workload, arrays, "loop"), 1),
        "sliced": (contender(torch, workload, arrays, "sliced"), epochs),
    }
    speed = dict.fromkeys(forms, 0.0)  # Thousands of rows a second, over all ranks.
    for _ in range(2):
        for who, (train, count) in forms.items():
            distributed.barrier()
            if who != "one" or distributed.get_rank() == 0:
                speed[who] = max(speed[who], count * workload.rows / seconds(train, count) / 1e3)
    speed["apart"] *= distributed.get_world_size()  # Each rank went through all the rows.
    if distributed.get_rank() == 0:
        ratios = speed["fit"] / speed["one"], speed["fit"] / max(speed["PyTorch"], speed["sliced"])
        return [f"`{name}`", *map(figure, speed.values()), *(f"**{x:.1f}×**" for x in ratios)]


def time_all_reduce(count):
    array = tg.zeros(count).numpy()
    call = distributed.collectives.reduced
    return figure(1e6 * sorted(seconds(call, "SUM", array) for _ in range(101))[50])


def main():
    distributed.init_process_group("mpi")
    rank, size = distributed.get_rank(), distributed.get_world_size()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    with tempfile.TemporaryDirectory() as folder:
        folder = distributed.group.world().comm.bcast(folder)
        torch.distributed.init_process_group("gloo", f"file://{folder}/store", None, size, rank)
        rows = [time_workload(name) for name in sys.argv[1:] or ("wide", "net", "mlp")]
        torch.distributed.destroy_process_group()
        counts = [1, 10_000, 100_000, 1_000_000]
        times = list(map(time_all_reduce, counts))
    if rank == 0:
        ours = [
            "`fit`, 1 rank",
            f"{size} unconnected",
            f"`fit`, {size} ranks",
            f"eager, {size} ranks",
        ]
        theirs = ["PyTorch DDP", "PyTorch DDP, sliced", "against 1 rank", "against PyTorch"]
        print_table(["1,000 rows/s", *ours, *theirs], rows)
        print_table(["float32 values", *(f"{n:,}" for n in counts)], [["all-reduce, µs", *times]])


if __name__ == "__main__":
    main()
