"""Each file of checks is launched once, and each of its checks is a test."""

import functools
import shutil

import pytest

from tests.distributed import collectives, nccl, training
from tests.distributed.launching import checks_in, launcher, mpiexec, run, torchrun

LAUNCHES = [
    (collectives, mpiexec, 3), (collectives, torchrun, 3), (training, launcher, 3), (training, torchrun, 3),
    (nccl, launcher, 2),
]  # fmt: skip


@functools.cache
def launched(module, start, ranks):
    return run(*start(ranks), "-m", module.__name__)


@pytest.mark.parametrize(
    ("module", "start", "ranks", "check"),
    [
        pytest.param(module, start, ranks, check, id=f"{check}-{start.__name__}")
        for module, start, ranks in LAUNCHES
        for check in checks_in(vars(module))
    ],
)
def test_on_every_rank(module, start, ranks, check):
    if module is nccl and not shutil.which("g++"):
        pytest.skip("the CUDA test double needs g++")
    status, output = launched(module, start, ranks)
    assert f"{check} passed" in output and status == 0, output
