"""How jobs start and end."""

import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest

import eagerflow as ef
from eagerflow import _ranks
from eagerflow import distributed as dist
from eagerflow.distributed._launch import launch_command
from tests.distributed.launching import ROOT, environment, launcher, mpiexec, run, torchrun

HERE = Path(__file__).parent
FAILING = HERE / "failing.py"


def survivors(mark):
    """The processes with `mark` in their environment, once they have had time to go."""

    def has_mark(path):
        try:
            return mark.encode() in path.read_bytes()
        except OSError:
            return False

    deadline = time.monotonic() + 20
    while (found := list(filter(has_mark, Path("/proc").glob("*/environ")))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return found


@pytest.mark.parametrize(
    ("start", "how", "cause"),
    [
        (mpiexec, "raises", "KeyError: 'the cause'"),
        (launcher, "exits with 3", "rank 1 called sys.exit(3)"),
        (mpiexec, "exits with 0", "but rank 1 has exited"),
        (mpiexec, "is killed beside a child", "signal 9"),
        (launcher, "vanishes", "rank 1 called os._exit(0)"),
        (launcher, "calls exit", "rank 1 left before it had finished"),
        (mpiexec, "calls _exit beside a child", "rank 1 left before it had finished"),
        (mpiexec, "becomes another program", "rank 1 left before it had finished"),
        (mpiexec, "raises beside a thread", "KeyError: 'the cause'"),
        (mpiexec, "runs out", "waits in barrier()"),
        (mpiexec, "stalls", "timed out after 0.3 s"),
        (mpiexec, "exits before init", "exited without calling init_process_group"),
        (mpiexec, "raises before init", "KeyError: 'the cause'"),
        (torchrun, "raises beside a thread", "KeyError: 'the cause'"),
        (torchrun, "is killed beside a child", "signal 9"),
        (torchrun, "calls _exit beside a child", "but rank 1 has exited"),
        (torchrun, "becomes another program", "but rank 1 has exited"),
        (torchrun, "runs out", "waits in barrier()"),
        (torchrun, "is late", "The ranks [1] did not come"),
        (torchrun, "exits before init", "exited without calling init_process_group"),
    ],
)
def test_a_failing_rank_ends_the_job(start, how, cause):
    mark = uuid.uuid4().hex
    status, output = run(*start(2), FAILING, how, timeout=60, MARK=mark)
    assert status != 0 and cause in output, output
    assert not survivors(mark)


MAPPED = """
from eagerflow import distributed as dist

dist.init_process_group("gloo")
dist.barrier()
shared = [line for line in open("/proc/self/maps") if "/dev/shm/" in line]
assert shared and all(line.endswith("(deleted)\\n") for line in shared), shared
"""


def test_shared_memory_has_no_name_that_could_outlive_the_job():
    assert run(*mpiexec(2), "-c", MAPPED) == (0, "")


LEAVES_FIRST = """
import os, time
from eagerflow import distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
dist.destroy_process_group()
if rank == 0:
    time.sleep(0.3)
    print("saved", flush=True)
os._exit(0)
"""


def test_a_rank_that_has_finished_may_leave_abruptly():
    assert run(*mpiexec(2), "-c", LEAVES_FIRST) == (0, "saved\n")


@pytest.mark.parametrize("start", [launcher, torchrun])
def test_an_interrupt_leaves_no_process(start):
    mark = uuid.uuid4().hex
    command = [*start(2), FAILING, "is interrupted"]
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # in the background it is ignored
    job = subprocess.Popen(command, env=environment(MARK=mark), stdout=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, before)
    with job:
        try:
            assert [job.stdout.readline() for _ in range(2)] == ["waiting\n"] * 2
            job.send_signal(signal.SIGINT)
            assert job.wait(60) != 0
        finally:
            job.kill()
    assert not survivors(mark)


def test_spawned_processes_form_one_world():
    program = HERE / "spawning.py"
    status, output = run(sys.executable, "-m", "eagerflow", "run", program, "works", "raises", "vanishes")
    assert status == 0, output
    for line in ("results [(0, 3), (1, 3)]", "raised in 1 KeyError: 'the cause'", "exited early"):
        assert line in output, output


UNJOINED = """
import eagerflow as ef

def work(index):
    {body}

if __name__ == "__main__":
    ef.multiprocessing.spawn(work, join=False)
"""


@pytest.mark.parametrize(
    ("body", "status", "words"), [("print('saved')", 0, "saved"), ("1 / 0", 1, "ZeroDiv")]
)
def test_processes_that_are_never_joined_finish_or_fail_the_program(tmp_path, body, status, words):
    (tmp_path / "main.py").write_text(UNJOINED.format(body=body))
    found, output = run(sys.executable, tmp_path / "main.py")
    assert found == status and words in output, output


def test_the_example_learns_with_torchruns_options_and_no_path():
    options = "--standalone", "--nnodes=1", "--nproc_per_node=2"
    example = ROOT / "examples" / "pytorch" / "data_parallel.py"
    status, output = run(sys.executable, "-m", "eagerflow", "run", *options, example, PATH=os.defpath)
    assert status == 0 and "2 ranks" in output, output
    assert float(output.rpartition("accuracy")[2]) > 0.9


FIRST_STEP = """
import sys, eagerflow as ef

model = ef.nn.Linear(2, 1)
model(ef.ones(2)).backward()
ef.optim.Adam(model.parameters()).step()
print(sorted({"eagerflow.distributed", "tempfile", "hashlib"} & set(sys.modules)))
import eagerflow.__main__
assert "eagerflow.distributed" not in sys.modules
print(ef.nn.parallel.distributed.DistributedDataParallel is ef.nn.parallel.DistributedDataParallel)
"""


def test_training_alone_does_not_load_the_distributed_package():
    assert run(sys.executable, "-c", FIRST_STEP) == (0, "[]\nTrue\n")


ALONE = """
import os, pytest, eagerflow as ef
from eagerflow import distributed as dist

os.environ.update(RANK="0", WORLD_SIZE="2")
with pytest.raises(ValueError, match="set MASTER_ADDR and MASTER_PORT"):
    dist.init_process_group("gloo")
del os.environ["WORLD_SIZE"]
dist.init_process_group()
model = ef.nn.parallel.DistributedDataParallel(ef.nn.Linear(2, 1))
model(ef.ones(2)).backward()
print(dist.get_rank(), dist.get_world_size(), model.module.weight.grad.tolist())
"""


def test_plain_python_is_a_world_of_one_and_never_one_of_several():
    assert run(sys.executable, "-c", ALONE) == (0, "0 1 [[1.0, 1.0]]\n")


def test_without_mpi4py_the_launcher_is_torchrun(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert dist.is_available() and not dist.is_mpi_available()
    program = "import eagerflow.distributed as d; d.init_process_group(); print(end=str(d.get_world_size()))"
    assert run(*launch_command("--nproc", 2, ["-c", program])[0]) == (0, "22")


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"backend": "ucc"}, ValueError),
        ({"init_method": "tcp://127.0.0.1:1"}, ValueError),
        ({"timeout": 5}, TypeError),
        ({"store": object()}, ValueError),
        ({"device_id": ef.device("cpu")}, ValueError),
    ],
)
def test_bad_arguments_start_nothing(arguments, error):
    with pytest.raises(error):
        dist.init_process_group(**arguments)
    assert not dist.is_initialized()


@pytest.mark.parametrize(
    ("own", "setting", "expected"),
    [(8, None, [2]), (8, "8", []), (4, None, [])],
    ids=["shared", "set", "bound"],
)
def test_ranks_share_the_cores(monkeypatch, own, setting, expected):
    chosen = []
    monkeypatch.setattr(os, "environ", {"OMP_NUM_THREADS": setting} if setting else {})
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(8 if pid else own))
    monkeypatch.setattr(_ranks, "get_num_threads", lambda: own)
    monkeypatch.setattr(_ranks, "set_num_threads", chosen.append)
    _ranks._share_cores(3)
    assert chosen == expected
