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


def test_a_bfloat16_weight_gradient_reads_only_its_input_at_any_stride():
    script = """
import eagerflow as ef
from tests.fuzz.memory import Fence

Fence().install()
for channels, width in ((1, 9), (3, 2), (3, 33), (16, 9)):
    for stride in (2, width, width + 1, 16, 1024):
        x = ef.ones(3, channels, 2, width, dtype=ef.bfloat16)
        weight = ef.ones(1, channels, 1, 2, dtype=ef.bfloat16, requires_grad=True)
        y = ef.nn.functional.conv2d(x, weight, stride=(2, stride))
        y.sum().backward()
        assert (weight.grad == y.numel()).all()
"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True)
