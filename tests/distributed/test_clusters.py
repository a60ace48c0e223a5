"""What Slurm and Open MPI need."""

import os
import subprocess
import sys

import pytest

from eagerflow import _ranks
from eagerflow._slurm import task_variables
from eagerflow.distributed._launch import launch_command
from tests.distributed.launching import environment, mpiexec, run

TASK = """
import os
import eagerflow as ef

assert "RANK" not in os.environ
ef.distributed.init_process_group("gloo")
ef.distributed.all_reduce(total := ef.tensor(10 + ef.distributed.get_rank()))
print(total.item(), os.environ["LOCAL_RANK"], ef.get_num_threads())
"""
LONG_MESSAGE = """
import eagerflow as ef
from eagerflow.distributed import _mpi

_mpi._MOST_BYTES = 1000
ef.distributed.init_process_group("mpi")
if ef.distributed.get_rank():
    ef.distributed.recv(received := ef.zeros(777), 0)
    print("whole", ef.equal(received, ef.arange(777.0)))
else:
    ef.distributed.send(ef.arange(777.0), 1)
"""


def slurm(**values):
    return {f"SLURM_{name}": str(value) for name, value in values.items()}


def test_the_tasks_of_one_srun_form_a_world():
    step = slurm(STEP_NUM_TASKS=2, STEP_TASKS_PER_NODE=2, JOB_ID=os.getpid(), CPUS_PER_TASK=1)
    variables = [environment(**step, **slurm(PROCID=rank, LOCALID=rank)) for rank in range(2)]
    tasks = [
        subprocess.Popen([sys.executable, "-c", TASK], env=each, stdout=subprocess.PIPE) for each in variables
    ]
    try:
        assert [each.communicate(timeout=60)[0] for each in tasks] == [b"21 0 1\n", b"21 1 1\n"]
    finally:
        for each in tasks:
            each.kill()


def test_a_task_on_one_of_several_nodes(monkeypatch):
    nodes = slurm(STEP_TASKS_PER_NODE="4(x2),3", STEP_NODELIST="rack[2-3]n[07-09,12],login", NODEID=2)
    monkeypatch.setattr(os, "environ", nodes | slurm(STEP_NUM_TASKS=11, PROCID=9, LOCALID=1))
    assert task_variables() == {
        "RANK": "9", "WORLD_SIZE": "11", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "3",
        "MASTER_ADDR": "rack2n07", "MASTER_PORT": "20000",
    }  # fmt: skip


@pytest.mark.parametrize(
    ("variables", "numbered"),
    [
        (slurm(NTASKS=4, PROCID=0) | {"ENVIRONMENT": "BATCH"}, {}),
        (slurm(NTASKS=4, STEP_NUM_TASKS=1, PROCID=0), {}),
        (slurm(STEP_NUM_TASKS=4, PROCID=0, PTY_PORT=1234), {}),
        (slurm(STEP_NUM_TASKS=4, PROCID=0), {"RANK": "0", "WORLD_SIZE": "1"}),
    ],
    ids=["batch script", "one task", "shell", "numbered otherwise"],
)
def test_what_is_no_rank_of_slurms(monkeypatch, variables, numbered):
    monkeypatch.setattr(os, "environ", variables)
    _ranks.adopt_slurms(numbered)
    assert "RANK" not in os.environ


def test_open_mpi_is_kept_from_binding_or_warned_of(monkeypatch):
    assert launch_command("run", 2, [])[1]["PRTE_MCA_hwloc_default_binding_policy"] == "none"
    monkeypatch.setattr(os, "environ", {"OMPI_COMM_WORLD_RANK": "0"})
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(8 if pid else 1))
    with pytest.warns(UserWarning, match="--bind-to none"):
        _ranks._share_cores(2)


def test_more_bytes_than_mpi_can_count():
    status, output = run(*mpiexec(2), "-c", LONG_MESSAGE)
    assert status == 0 and "whole True" in output, output
