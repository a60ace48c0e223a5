"""A short run of the fuzzer, in a process of its own so that a crash is a failure with a trial's number."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from eagerflow._backends.native import library


@pytest.mark.skipif(not library.available(), reason="the native library is not built")
def test_every_fast_kernel_gives_the_reference_result_or_an_exception():
    command = [sys.executable, "-m", "tests.fuzz", "--rounds", os.environ.get("EAGERFLOW_FUZZ_ROUNDS", "3")]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, f"{done.stderr}\nlast: {done.stdout.splitlines()[-1:]}"
