"""Ranks that anybody may have started. Most are threads here, and all meet on this machine."""

import os
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest

import eagerflow as ef
from eagerflow import distributed as dist
from eagerflow.distributed._channel import Channel
from eagerflow.distributed._elastic import LaunchConfig, elastic_launch
from eagerflow.distributed._meeting import Meeting
from eagerflow.distributed._sockets import SocketJob
from eagerflow.distributed._venues import SECRET, NetworkVenue, Venue, venue_at
from tests.distributed.launching import run, torchrun


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def meet(venue, rank, size, timeout=30):
    return Meeting(venue, rank, size, timeout, set).hold()


def summed(venue, rank, size):
    job = SocketJob(rank, meet(venue, rank, size))
    channel, values = (
        Channel(job, job.world, list(range(size)), "world", 30),
        np.arange(300_001.0) * (rank + 1),
    )
    channel.submit("sum", lambda: job.world.all_reduce(values, "SUM", channel.wait_for))
    job.release()
    return np.array_equal(values, np.arange(300_001.0) * sum(range(size + 1)))


@pytest.mark.parametrize("secret", ["", "known to all"], ids=["local", "tcp"])
def test_four_ranks_meet_and_then_nothing_listens(monkeypatch, port, secret):
    monkeypatch.setenv(SECRET, secret)
    venue = venue_at("127.0.0.1", port, 4)
    assert venue.family == (socket.AF_INET if secret else socket.AF_UNIX)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda rank: summed(venue, rank, 4), [3, 1, 2, 0]))
    with socket.socket(venue.family) as late, pytest.raises(ConnectionRefusedError):
        late.connect(venue.address)


def test_a_wrong_secret_is_told_so_and_does_not_disturb_the_meeting(port):
    venue = NetworkVenue("127.0.0.1", port, "right")
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(summed, venue, 0, 2)
        with pytest.raises(dist.DistError, match="stranger"):
            meet(NetworkVenue("127.0.0.1", port, "wrong"), 1, 2)
        assert summed(venue, 1, 2) and first.result()


def test_another_user_is_a_stranger(monkeypatch):
    left, right = socket.socketpair()
    with left, right:
        assert Venue("any").admits(left, accepted=True)
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        assert not Venue("any").admits(left, accepted=True)


def test_nothing_listens_on_every_address(port):
    with pytest.raises(ValueError, match="rank 0's machine"):
        NetworkVenue("0.0.0.0", port, "secret")


def test_ranks_that_disagree_or_leave_end_the_meeting(tmp_path):
    venue = Venue(str(tmp_path))
    for size, timeout, cause in ((2, 30, "of 3 met a rank 1 of 2"), (3, 0.5, "rank 1 has exited")):
        with ThreadPoolExecutor(1) as pool:
            first = pool.submit(meet, venue, 0, 3)
            with pytest.raises(dist.DistError):
                meet(venue, 1, size, timeout)
            with pytest.raises(dist.DistError, match=cause):
                first.result()
    with pytest.raises(dist.DistError, match=r"timed out after 0.1 s, waiting for the ranks \[0\]"):
        meet(venue, 1, 2, 0.1)
    with venue.listen(None), pytest.raises(dist.DistError, match="another job"):
        meet(venue, 0, 2)


BY_ANYBODY = """
import os, subprocess, sys, eagerflow as ef
from eagerflow import distributed as dist

sys.modules["mpi4py"] = None
rank, folder = int(os.environ["RANK"]), sys.argv[1]
other = None if rank else subprocess.Popen([sys.executable, *sys.argv], env={**os.environ, "RANK": "1"})
ways = {}, {"init_method": f"file://{folder}/a"}, {"store": dist.FileStore(f"{folder}/b", 2)}
for options in (*ways, {"init_method": "tcp://localhost:" + os.environ["MASTER_PORT"]}):
    dist.init_process_group("gloo", rank=rank, world_size=2, **options)
    dist.all_reduce(total := ef.tensor(rank + 1))
    dist.destroy_process_group()
    assert total == 3
sys.exit(other and other.wait())
"""


def test_a_program_starts_its_own_second_rank(tmp_path, port):
    (tmp_path / "main.py").write_text(BY_ANYBODY)
    variables = {"RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    assert run(sys.executable, tmp_path / "main.py", tmp_path, **variables) == (0, "")


TWO_MACHINES = """
import os, eagerflow as ef
from eagerflow import distributed as dist

dist.init_process_group("gloo")
dist.all_reduce(total := ef.tensor(int(os.environ["RANK"]) + 1))
print(total.item(), os.environ["LOCAL_RANK"], dist.is_torchelastic_launched())
"""


def test_two_torchruns_make_one_job(tmp_path, port):
    (tmp_path / "main.py").write_text(TWO_MACHINES)

    def machine(number, **variables):
        options = "--nnodes=2", f"--node_rank={number}", f"--rdzv-endpoint=127.0.0.1:{port}"
        return run(*torchrun(1), *options, tmp_path / "main.py", **variables)

    with ThreadPoolExecutor(2) as pool:
        assert (
            list(pool.map(lambda number: machine(number, **{SECRET: "ours"}), [0, 1]))
            == [(0, "3 0 True\n")] * 2
        )
    assert SECRET in machine(0)[1]


def test_torchrun_starts_again_as_often_as_it_may():
    fails_once = (
        "--no-python",
        "sh",
        "-c",
        "echo $TORCHELASTIC_RESTART_COUNT; [ $TORCHELASTIC_RESTART_COUNT = 1 ]",
    )
    assert run(*torchrun(1), "--max-restarts=2", *fails_once) == (0, "0\n1\n")
    assert run(*torchrun(1), *fails_once) == (1, "0\ntorchrun: sh failed: rank 0 exited with status 1\n")


def doubled_rank(factor):
    dist.init_process_group("gloo", timeout=timedelta(seconds=30))
    dist.barrier()
    return dist.get_rank() * factor


def end_as(index, status):
    threading.Thread(target=time.sleep, args=(600,)).start()
    time.sleep(0 if index else 600)
    os._exit(status)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_ranks_give_results_and_fail_together():
    config = LaunchConfig(1, 1, 2, start_method="fork", max_restarts=0)
    assert elastic_launch(config, doubled_rank)(2) == {0: 0, 1: 2}
    running = ef.multiprocessing.start_processes(end_as, (3,), 2, join=False, start_method="fork")
    with pytest.raises(ef.multiprocessing.ProcessExitedException) as failure:
        running.join()
    assert (failure.value.error_index, failure.value.exit_code) == (1, 3)
    assert not any(each.is_alive() for each in running.processes)


def outlive_the_other_rank():
    dist.init_process_group("gloo", timeout=timedelta(seconds=30))
    values = ef.ones(1 << 20)
    if dist.get_rank() == 1:
        return dist.isend(values * 2, 0) and dist.destroy_process_group()
    unanswered = dist.irecv(ef.ones(1), 1, tag=1)
    dist.recv(values, 1)
    with pytest.raises(dist.DistError, match="rank 1 has exited"):
        dist.recv(values, 1)
    assert not unanswered.is_completed()
    dist.destroy_process_group()
    return values.sum().item()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_leaving_rank_sends_what_it_began_and_fails_only_those_who_wait():
    config = LaunchConfig(1, 1, 2, start_method="fork", max_restarts=0)
    assert elastic_launch(config, outlive_the_other_rank)()[0] == 2 << 20


def test_a_file_store_is_shared(tmp_path):
    first, second = (dist.FileStore(tmp_path / "store") for _ in range(2))
    first.set("name", "value")
    assert (first.add("count", 2), second.add("count", 3), second.get("name")) == (2, 5, b"value")
    assert second.delete_key("name") and not first.check(["name"]) and first.num_keys() == 1
    with pytest.raises(dist.DistError, match="timed out"):
        first.wait(["name"], timedelta(seconds=0.02))
