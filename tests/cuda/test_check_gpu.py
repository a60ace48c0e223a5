"""`make check-gpu`, as far as it goes with no GPU."""

import sys

import measure

import eagerflow as ef
from tests.cuda.conftest import needs_wheels
from tests.distributed.launching import ROOT, run

pytestmark = needs_wheels


def check(folder, *arguments, **variables):
    command = sys.executable, ROOT / "tools" / "check_gpu.py", "--report", folder / "report.md", *arguments
    return *run(*command, timeout=600, **variables), (folder / "report.md").read_text()


def test_a_rehearsal_writes_its_report(tmp_path):
    status, output, report = check(tmp_path, "--rehearse", "-k", "placement_and_copies", "tiny_ops")
    assert status == 0, output + report
    assert all(each in report for each in ("Nothing here ran on a GPU", "1 tests passed", "1 workloads ran"))


def test_checking_nothing_is_a_failure(tmp_path):
    status, output, _ = check(tmp_path, "--rehearse", "-k", "no_such_test", "no_such_workload")
    assert status == 1 and output.count("FAILED") == 2, output


def test_no_gpu_is_a_clear_failure(tmp_path):
    status, output, report = check(tmp_path, CUDA_VISIBLE_DEVICES="")
    assert status == 1 and "no NVIDIA driver or no GPU" in output and "FAILED" in report, output


def test_the_race_runs_on_real_cupy(counts, monkeypatch):
    monkeypatch.setattr(measure, "DEVICE", "cuda")
    with ef.backends.cudnn.flags(enabled=True):
        assert measure.describe(ef)["gpu"] == "stub" and len(measure.losses(ef, "mlp")) == 4
        assert measure.steps(ef, "mlp", 0.01)["peak_mb"] > 1
