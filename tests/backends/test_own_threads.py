"""The kernels' own threads, which serve where GNU OpenMP is absent."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from eagerflow._backends.native import library

pytestmark = pytest.mark.skipif(
    not library.available() or sys.platform != "linux", reason="needs the native kernels, and /proc"
)

START = """
import os, threading, time
import eagerflow as ef
from eagerflow._core import threads
from eagerflow._core.dispatch.backends import only_backends

def count():
    return len(os.listdir("/proc/self/task"))

def work():
    with ef.no_grad():
        return [(x * 2).exp().sum(1), x @ x, lstm(steps)[0]]  # the last one's threads meet at each step

def is_right():
    return all(map(ef.equal, work(), expected))

ef.manual_seed(0)
ef.set_num_threads(1)
x, steps, lstm = ef.randn(300, 300), ef.randn(6, 2, 8), ef.nn.LSTM(8, 256)
with only_backends("native", "reference"):
    expected, alone = work(), count()
    assert not ef.backends.openmp.is_available()
"""

TEAMS = """
    for team, most in ((3, 3), (2, 3), (5, 5), (1, 5), (4, 5)):
        ef.set_num_threads(team)
        assert is_right() and count() == alone + most - 1, (team, count())
    time.sleep(0.1)  # by which they sleep
    assert is_right()
"""

CALLERS = """
    ef.set_num_threads(12)
    results = []
    call = lambda: results.extend([is_right() for _ in range(5)])
    callers = [threading.Thread(target=call) for _ in range(4)]
    [each.start() for each in callers], [each.join() for each in callers]
    assert results == [True] * 20
    while count() > alone:  # each one's workers end with it
        time.sleep(0.01)
"""

FORK = """
    ef.set_num_threads(3)
    assert is_right()
    if not (child := os.fork()):
        threads._num_threads, alone = 3, count()
        os._exit(not (is_right() and count() == alone + 2))
    assert os.waitpid(child, 0)[1] == 0 and is_right()
"""


@pytest.mark.parametrize("policy", ["", "passive"])
@pytest.mark.parametrize("program", [TEAMS, CALLERS, FORK], ids=["teams", "callers", "fork"])
def test_results_are_those_of_one_thread(program, policy):
    settings = {"EAGERFLOW_OPENMP": "0", "OPENBLAS_NUM_THREADS": "1", "OMP_WAIT_POLICY": policy}
    done = subprocess.run(
        [sys.executable, "-c", START + program],
        cwd=Path(__file__).parents[2],
        env={**os.environ, **settings},
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
