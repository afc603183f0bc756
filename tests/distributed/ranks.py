"""The programs that test_ranks.py starts, as `mpiexec -n 2 python ranks.py NAME`."""

import contextlib
import copy
import os
import signal
import sys
import time
from datetime import timedelta

import numpy as np
import pytest
from support import assert_same, hand_written_loop, regression_loader

import tinygrad_gd as tg
from tinygrad_gd import distributed as dist
from tinygrad_gd import nn
from tinygrad_gd.compiler.cpu import backends
from tinygrad_gd.nn.parallel import DistributedDataParallel
from tinygrad_gd.utils.data import DataLoader, DistributedSampler, Subset

MSE, DATA = nn.MSELoss(), regression_loader(rows=48 + 6).dataset


def network(seed):
    tg.manual_seed(seed)
    return nn.Sequential(nn.Linear(3, 7), nn.ReLU(), nn.Linear(7, 1))


def sgd(model):
    return tg.optim.SGD(model.parameters(), lr=0.05, momentum=0.5)


def collectives():
    everyone = np.arange(1.0, size + 1)
    for op, expected in zip(dist.ReduceOp, (np.sum, np.prod, np.min, np.max, np.mean), strict=True):
        matrix = tg.full((2, 3), rank + 1.0)
        dist.all_reduce(matrix[:, 1], op)
        assert matrix.tolist() == [[rank + 1, expected(everyone), rank + 1]] * 2
    number, flags = tg.tensor(2**60 + rank), tg.tensor([rank == 1, False])
    dist.broadcast(number, src=1)
    dist.all_reduce(flags)
    assert (number.item(), flags.tolist()) == (2**60 + 1, [True, False])
    time.sleep(0.2 * (rank == 1))
    arrived = tg.tensor(time.time(), dtype=tg.float64)
    dist.barrier()
    passed = time.time()
    dist.broadcast(arrived, 1)
    assert passed >= arrived.item()


def training(backend):
    """The ranks start from different weights, and end where one process does from rank 0's."""
    alone, whole = network(0), DistributedSampler(DATA, 1, 0)
    optimizer, expected = sgd(alone), []
    for epoch in range(4):
        whole.set_epoch(epoch)
        loader = DataLoader(DATA, 4 * size, sampler=whole)
        expected += hand_written_loop(alone, MSE, optimizer, loader, 1)

    model = DistributedDataParallel(network(rank))
    optimizer, loader = sgd(model), DataLoader(DATA, 4, sampler=DistributedSampler(DATA))
    if backend == "loop":
        for epoch in range(4):
            loader.sampler.set_epoch(epoch)
            hand_written_loop(model, MSE, optimizer, loader, 1)
    else:
        for done in 0, 2:  # The second call goes on with the epochs where the first one stopped.
            options = {"epochs": 2, "validation": loader, "compile": backend != "eager"}
            history = tg.fit(model, MSE, optimizer, loader, progress=False, **options)
            assert history.backend == backend, history.reason
            per_epoch = np.reshape(expected, (4, -1))[done : done + 2]
            np.testing.assert_allclose(history.batch_losses, per_epoch.ravel(), rtol=1e-4)
        X, y = DATA.tensors
        assert history.validation_losses[-1] == pytest.approx(MSE(alone(X), y).item(), rel=1e-4)
    assert_same(model.module.state_dict(), alone.state_dict())
    first = model.module[0].weight.detach().clone()
    dist.broadcast(first, 0)
    assert tg.equal(first, model.module[0].weight)


def early_stopping():
    """Each rank sees other rows, and all decide as one process does on the whole of them."""
    held_out = regression_loader(rows=12 + 6).dataset

    def run(model, ranks, number, callback=None):
        loader = DataLoader(DATA, 6 // ranks, sampler=DistributedSampler(DATA, ranks, number))
        shares = DataLoader(Subset(held_out, np.array_split(range(17), ranks)[number]), 4)
        options = {"metrics": {"mae": nn.L1Loss()}, "patience": 2, "max_grad_norm": 0.5}
        options |= {"epochs": 50, "validation": shares, "callback": callback}
        return tg.fit(model, MSE, sgd(model), loader, progress=False, **options)

    expected = run(alone := network(0), 1, 0)
    history = run(model := DistributedDataParallel(network(rank)), size, rank)
    assert history.backend == "native" and len(history.epoch_losses) < 50
    assert history.best_epoch == expected.best_epoch
    assert history.metrics["mae"] == pytest.approx(expected.metrics["mae"], rel=1e-4)
    assert_same(model.module.state_dict(), alone.state_dict())
    assert len(run(model, size, rank, lambda _: rank == 1).epoch_losses) == 1


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared, self.rare, self.unused = (nn.Parameter(tg.ones(2)) for _ in range(3))
        self.register_buffer("calls", tg.tensor(0))

    def forward(self, x):
        self.calls += rank + 1
        return (self.shared * x + (self.rare if rank == 1 else 0)).sum()


def accumulation():
    model = DistributedDataParallel(module := Branching())
    with model.no_sync():
        model(rank).backward()
    assert module.shared.grad.tolist() == [rank] * 2
    model(10).backward()
    assert module.shared.grad.tolist() == [10 + (size - 1) / 2] * 2
    assert module.rare.grad.tolist() == pytest.approx([2 / size] * 2)
    assert module.unused.grad is None and module.calls.item() == 2
    twin = copy.deepcopy(model)
    twin.zero_grad()
    twin(rank).backward()
    assert twin.module.shared.grad.tolist() == [(size - 1) / 2] * 2
    del model
    if rank == 0:  # With the wrapper gone, the module is on its own.
        module(1).backward()


def compiled_by_hand():
    """Clipping sees the averaged gradient, and every rank ends with rank 0's running statistics."""

    def trained(compile):
        tg.manual_seed(rank)
        layers = nn.Linear(3, 4, bias=False), nn.BatchNorm1d(4), nn.Linear(4, 1)
        model = DistributedDataParallel(nn.Sequential(*layers))
        optimizer = tg.optim.Adam(model.parameters(), lr=0.01)

        @compile
        def train_step(x, y):
            optimizer.zero_grad()
            loss = MSE(model(x), y)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            return loss

        for x, y in DataLoader(DATA, 3, sampler=DistributedSampler(DATA)):
            train_step(x, y)
        assert getattr(train_step, "backend", "native") == "native"
        return model.state_dict()

    expected = trained(lambda function: function)
    for value in expected.values():
        dist.broadcast(value, 0)
    assert_same(trained(tg.compile), expected)


def healthy():
    collectives()
    accumulation()
    compiled_by_hand()
    early_stopping()
    for backend in "loop", "eager", "native":
        training(backend)
    backends.native_backend = lambda: None
    training("numpy")
    with pytest.raises(RuntimeError, match="different models"):
        DistributedDataParallel(nn.Linear(2 + (rank == 1), 1))
    dist.destroy_process_group()
    assert not dist.is_initialized()
    print(f"rank {rank} of {size} agrees\n", end="")


def train_for_ever(trouble):
    """Rank 1 gets into trouble, while the others are in the middle of `fit`."""
    model, loader = DistributedDataParallel(network(0)), DataLoader(DATA, 4)
    tg.fit(model, MSE, sgd(model), loader, epochs=3 if rank == 1 else 10**9, progress=False)
    trouble()


def tidy_up_and_raise():
    try:
        raise KeyError("rank 1 is in trouble")
    finally:
        dist.destroy_process_group()


def catch_the_error():
    with contextlib.suppress(RuntimeError):
        train_for_ever(lambda: None)


def get_stuck():
    dist.destroy_process_group()
    dist.init_process_group(timeout=timedelta(seconds=0.3))
    time.sleep(600 * (rank == 1))
    dist.barrier()


def bad_row():
    DATA.tensors[0][40, 2] = tg.nan if rank == 1 else 0
    train_for_ever(lambda: None)


PROGRAMS = {
    "healthy": healthy,
    "raises": lambda: train_for_ever(tidy_up_and_raise),
    "is killed": lambda: train_for_ever(lambda: os.kill(os.getpid(), signal.SIGKILL)),
    "exits": lambda: train_for_ever(lambda: sys.exit(3)),
    "finishes early": lambda: train_for_ever(lambda: None),
    "is stuck": get_stuck,
    "leaves unnoticed": catch_the_error,
    "has a bad row": bad_row,
}

if __name__ == "__main__":
    if sys.argv[1] == "never joins" and os.environ["PMI_RANK"] == "1":
        raise KeyError("rank 1 is in trouble")
    dist.init_process_group(timeout=timedelta(seconds=1) if sys.argv[1] == "never joins" else None)
    rank, size = dist.get_rank(), dist.get_world_size()
    PROGRAMS[sys.argv[1]]()
