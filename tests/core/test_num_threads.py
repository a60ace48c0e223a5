"""The thread count, and how Python threads share it."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from eagerflow._core import threads
from eagerflow._core.threads import get_num_threads, set_num_threads, team_size


@pytest.fixture(autouse=True)
def eight_cores(monkeypatch):
    monkeypatch.setattr(threads, "_num_threads", 8)
    monkeypatch.setattr(threads, "_crowded_until", 0.0)
    threads._last_calls.clear()
    team_size(), team_size()


@pytest.fixture
def clock(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(threads, "monotonic", lambda: now[0])
    yield now
    threads._last_calls.clear()


def test_setting_holds_for_a_thread_started_later():
    set_num_threads(3)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: (get_num_threads(), team_size())).result() == (3, 3)


@pytest.mark.parametrize("bad", [0, -1, 2.0, "2", None, True, 10**6])
def test_bad_counts_are_refused(bad):
    with pytest.raises(RuntimeError, match="set_num_threads"):
        set_num_threads(bad)
    assert get_num_threads() == 8


def test_work_handed_between_threads_keeps_the_whole_team():
    def work():
        return {team_size() for _ in range(5)}

    with ThreadPoolExecutor(1) as pool:
        for _ in range(10):
            assert work() == pool.submit(work).result() == {8}


def test_ended_threads_do_not_count():
    sizes = set()
    for _ in range(10):
        thread = threading.Thread(target=lambda: sizes.add(team_size()))
        thread.start()
        thread.join()
        sizes.add(team_size())
    assert sizes == {8}


@pytest.mark.parametrize(("others", "share"), [(1, 4), (3, 2), (11, 1)])
@pytest.mark.parametrize("kernel_seconds", [0.0, 1.0])
def test_interleaving_threads_share_the_cores(clock, others, share, kernel_seconds):
    pools = [ThreadPoolExecutor(1) for _ in range(others)]
    for _ in range(5):
        clock[0] += kernel_seconds
        sizes = {team_size(), *(pool.submit(team_size).result() for pool in pools)}
    assert sizes == {share}
    clock[0] += 1
    team_size()
    assert team_size() == 8
    for pool in pools:
        pool.shutdown()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_stays_on_one_core():
    if (pid := os.fork()) == 0:
        try:
            set_num_threads(4)
        finally:
            os._exit(team_size())
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 1


@pytest.mark.parametrize(
    ("membership", "files", "variable", "expected"),
    [
        ("0::/", {}, "", 16),
        ("0::/", {"cpu.max": "max 100000"}, "", 16),
        ("0::/", {"cpu.max": "250000 100000"}, "", 3),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "400000 100000"}, "", 2),
        ("3:cpu,cpuacct:/x", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, "", 1),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, "", 16),
        ("0::/", {}, "4,2", 4),
        ("0::/", {}, "64", 16),
        ("garbage", {}, "many", 16),
    ],
)
def test_default_respects_affinity_quota_and_environment(
    tmp_path, monkeypatch, membership, files, variable, expected
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert threads._default_num_threads(tmp_path, tmp_path / "membership") == expected


@pytest.mark.parametrize("setting", ["OMP_THREAD_LIMIT=1", "OMP_DYNAMIC=true", "OMP_MAX_ACTIVE_LEVELS=0"])
def test_products_are_right_when_openmp_would_grant_fewer_threads(setting):
    program = (
        "import eagerflow as ef; ef.set_num_threads(ef.get_num_threads() * 4);"
        "assert ((ef.ones(126, 600) @ ef.ones(600, 50)) == 600).all()"
    )
    environment = {**os.environ, **dict([setting.split("=")])}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
