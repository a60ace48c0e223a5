"""Each file of checks is launched once, and each of its checks is a test."""

import functools
import shutil

import pytest

from tests.distributed import collectives, nccl, training
from tests.distributed.launching import checks_in, launcher, mpiexec, run

LAUNCHES = {collectives: mpiexec(3), training: launcher(3), nccl: launcher(2)}


@functools.cache
def launched(module):
    return run(*LAUNCHES[module], "-m", module.__name__)


@pytest.mark.parametrize(
    ("module", "check"),
    [pytest.param(module, check, id=check) for module in LAUNCHES for check in checks_in(vars(module))],
)
def test_on_every_rank(module, check):
    if module is nccl and not shutil.which("g++"):
        pytest.skip("the CUDA test double needs g++")
    status, output = launched(module)
    assert f"{check} passed" in output and status == 0, output
