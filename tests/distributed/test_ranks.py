"""Real MPI ranks, on this machine. The checks that they make are in ranks.py."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import tinygrad_gd as tg
from tinygrad_gd import distributed as dist

pytest.importorskip("mpi4py")
pytest.importorskip("llvmlite")
HERE = Path(__file__).parent


def launch(ranks, name, script=HERE / "ranks.py", **variables):
    mpiexec = Path(sysconfig.get_path("scripts"), "mpiexec")
    command = [mpiexec, "-n", str(ranks), sys.executable, script, name]
    path = os.pathsep.join(map(str, HERE.parents[:2]))
    variables |= {"PYTHONPATH": path, "OMP_NUM_THREADS": "1", "MPIEXEC_TIMEOUT": "120"}
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    job = subprocess.run(command, env=os.environ | variables, text=True, **options)
    assert "TIMED OUT" not in job.stdout
    return job


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_match_one_process_on_the_combined_batches(ranks):
    job = launch(ranks, "healthy")
    assert job.returncode == 0, job.stdout
    assert sorted(job.stdout.splitlines()) == [f"rank {i} of {ranks} agrees" for i in range(ranks)]


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        ("raises", "KeyError: 'rank 1 is in trouble'"),
        ("never joins", "KeyError: 'rank 1 is in trouble'"),
        ("is killed", "signal 9"),
        ("exits", "rank 1 has left"),
        ("finishes early", "rank 1 has left"),
        ("is stuck", "within timeout=0:00:00.3"),
        ("leaves unnoticed", "Rank 0 ends the job, because rank 1 has left"),
        ("has a bad row", "nan in row 40, column 2"),
    ],
)
def test_rank_in_trouble_ends_the_job_with_an_error(trouble, message):
    job = launch(2, trouble)
    assert job.returncode != 0 and message in job.stdout, job.stdout


def test_example_learns():
    job = launch(2, "", HERE.parents[1] / "examples/data_parallel.py")
    assert re.search(r"2 ranks, native: 9[5-9]\.\d% correct", job.stdout), job.stdout


def test_process_from_another_launcher_does_not_train_alone():
    job = launch(1, "healthy", WORLD_SIZE="4")
    assert job.returncode != 0 and "ask for 4 ranks" in job.stdout


def test_mistakes_before_any_rank_starts():
    with pytest.raises(ValueError, match="init_process_group"):
        tg.nn.parallel.DistributedDataParallel(tg.nn.Linear(1, 1))
    with pytest.raises(NotImplementedError, match="mpiexec"):
        dist.init_process_group("nccl")
    with pytest.raises(NotImplementedError, match="async_op"):
        dist.barrier(async_op=True)
