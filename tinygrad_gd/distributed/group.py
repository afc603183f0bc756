"""Joining the other ranks, waiting for them, and never waiting for one that has gone."""

import atexit
import faulthandler
import importlib.util
import os
import sys
import time
from datetime import timedelta
from typing import Any

import numpy as np

__all__ = [
    "is_available", "init_process_group", "is_initialized", "destroy_process_group", "get_rank",
    "get_world_size",
]  # fmt: skip

_SECONDS_BEFORE_SLEEP = 0.05
_SIZES = "WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"  # By launcher.
_yield_core = getattr(os, "sched_yield", lambda: time.sleep(0))  # Windows has only the second.


class World:
    """All the ranks. MPI ends the job if one is killed, but waits for ever for one that exits.

    So a rank that leaves tells the others how many collectives it took part in.
    """

    def __init__(self, mpi: Any, timeout: timedelta) -> None:
        self.mpi, self.timeout = mpi, timeout
        self.comm = mpi.COMM_WORLD.Dup()
        self.rank: int = self.comm.rank
        self.size: int = self.comm.size
        self.collectives = 0
        self.failure: str | None = None
        self.left_after = np.full((self.size, 1), np.inf)
        self.farewells = [self.comm.Irecv(x, rank) for rank, x in enumerate(self.left_after)]

    def run(self, collective: str, *args: Any) -> None:
        """Start one of MPI's non-blocking collectives, and wait for it."""
        if self.failure is None:
            request, started = getattr(self.comm, collective)(*args), time.perf_counter()
            self.collectives += 1
            while not request.Test() and self.failure is None:
                _yield_core()  # The rank we wait for may need this core.
                if (waited := time.perf_counter() - started) > _SECONDS_BEFORE_SLEEP:
                    self._look_for_failure(waited)
        if self.failure is not None:
            raise RuntimeError(
                f"Rank {self.rank} cannot finish collective number {self.collectives}: "
                f"{self.failure}. Every rank must make the same calls, and take as many steps."
            )

    def _look_for_failure(self, waited: float) -> None:
        time.sleep(1e-4)
        self.mpi.Request.Testsome(self.farewells)
        if self.left_after.min() < self.collectives:
            self.failure = f"rank {self.left_after.argmin()} has left"
        elif waited > self.timeout.total_seconds():
            self.failure = f"the others did not join it within timeout={self.timeout}"

    def leave(self) -> None:
        self._count = np.array([self.collectives], np.float64)
        self.farewells += [self.comm.Isend(self._count, rank) for rank in range(self.size)]

    def at_exit(self) -> None:
        if self.failure is not None:  # The program may have caught the error, and said nothing.
            print(f"Rank {self.rank} ends the job, because {self.failure}.", file=sys.stderr)
            _abort()
        if self is _world:
            self.leave()
        while not self.mpi.Is_finalized() and not self.mpi.Request.Testall(self.farewells):
            time.sleep(1e-3)


_world: World | None = None


def world(group: None = None, async_op: bool = False) -> World:
    if group is not None or async_op:
        raise NotImplementedError("group= and async_op= are not implemented. Leave them out.")
    if _world is None:
        raise ValueError("There is no process group. Call distributed.init_process_group() first.")
    return _world


def _abort() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    time.sleep(0.1)  # The launcher drops whatever output it has not yet passed on.
    sys.modules["mpi4py.MPI"].COMM_WORLD.Abort(1)


def is_available() -> bool:
    return importlib.util.find_spec("mpi4py") is not None


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
) -> None:
    """Join the processes that `mpiexec` started. From now on an uncaught error ends them all.

    `timeout` limits each wait for the others: by default 1 minute here, and 30 in a collective.
    """
    global _world
    if backend not in (None, "mpi") or init_method not in (None, "env://"):
        raise NotImplementedError(
            f"backend={backend!r} with init_method={init_method!r} is not implemented. Call "
            "init_process_group('mpi'), and start the program with `mpiexec -n 2 python ...`."
        )
    if not isinstance(timeout, timedelta | None):
        raise TypeError(f"timeout must be a datetime.timedelta, but got {timeout!r}.")
    if _world is not None:
        raise ValueError("The process group exists already. Call init_process_group() once.")
    if not is_available():
        raise ModuleNotFoundError("This needs mpi4py: pip install 'tinygrad_gd[distributed]'.")
    # The import waits for all ranks, in C, and would not notice one that has failed before it.
    faulthandler.dump_traceback_later(timeout.total_seconds() if timeout else 60, exit=True, file=2)
    try:
        from mpi4py import MPI
    finally:
        faulthandler.cancel_dump_traceback_later()

    # Under the wrong launcher, each process would train alone and believe that it was rank 0.
    comm = MPI.COMM_WORLD
    # Under Slurm, mpiexec starts its ranks from a step of one task a host.
    names = _SIZES if comm.size == 1 and "PMI_SIZE" not in os.environ else _SIZES[:3]
    sizes = [int(os.environ.get(name, -1)) for name in names]
    if (wrong := {world_size, *sizes} - {-1, comm.size}) or rank not in (-1, comm.rank):
        raise RuntimeError(
            f"This is rank {comm.rank} of {comm.size}, but the arguments or the environment ask "
            f"for {f'{max(wrong)} ranks' if wrong else f'rank {rank}'}. Start the program with "
            "the mpiexec of the MPI library that mpi4py uses, or with srun --mpi=pmi2."
        )
    _world = World(MPI, timeout or timedelta(minutes=30))
    atexit.register(_world.at_exit)
    if _world.size > 1:
        report = sys.excepthook

        def report_and_abort(*error: Any) -> None:
            report(*error)
            _abort()

        sys.excepthook = report_and_abort


def is_initialized() -> bool:
    return _world is not None


def destroy_process_group(group: None = None) -> None:
    global _world
    world(group).leave()
    _world = None


def get_rank(group: None = None) -> int:
    return world(group).rank


def get_world_size(group: None = None) -> int:
    return world(group).size
