"""Check the CUDA backend on a GPU, in under ten minutes, with the packages that are installed.

Values are held to the CPU's, the workloads are raced against PyTorch's CUDA build, and a report is written.
"""

import argparse
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import xml.etree.ElementTree as ET
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
NEEDED = "numpy", "ml_dtypes", "pytest", "torch"
LIMITS = {"machine": 30, "values": 330, "race": 210}  # seconds
GRACE = 8  # for a program that was interrupted to write what it has
NO_TESTS = 5  # pytest's status where -k leaves a share empty
_LONG = {"suites": ["tests/cuda/test_suites.py"], "kernels": ["tests/cuda/test_kernels.py"]}
SHARES = _LONG | {"rest": ["tests/cuda", *(f"--ignore={path}" for (path,) in _LONG.values())]}
MACHINE = """
import cupy, eagerflow as ef, numpy
print("GPU:", ef.cuda.get_device_name(), "of compute capability", ef.cuda.get_device_capability())
print("driver:", cupy.cuda.runtime.driverGetVersion(), "NVRTC:", cupy.cuda.nvrtc.getVersion())
print("CuPy:", cupy.__version__, "cuDNN:", ef.backends.cudnn.version(), "NumPy:", numpy.__version__)
"""


class Section(NamedTuple):
    title: str
    passed: bool
    text: str


def run(part: str, *arguments: object, fine: tuple[int, ...] = (0,), **variables: str) -> tuple[bool, str]:
    """Whether a Python program ended well and in time, and what it printed."""
    path = os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH"))))
    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen(
            [sys.executable, "-u", *map(str, arguments)], cwd=ROOT, stdout=log, stderr=log,
            env=os.environ | variables | {"PYTHONPATH": path},
        )  # fmt: skip
        try:
            passed, note = child.wait(LIMITS[part]) in fine, ""
        except subprocess.TimeoutExpired:
            passed, note = False, f"\nStopped after {LIMITS[part]} s. Kernels are cached, so run it again."
            child.send_signal(signal.SIGINT)
            try:
                child.wait(GRACE)
            except subprocess.TimeoutExpired:
                child.kill()
                child.wait()
        log.seek(0)
        return passed, log.read().strip() + note


def check_values(tier: str, chosen: str, folder: Path) -> Section:
    """Most of the time goes to building kernels, so the shares run at once."""

    def check(name: str) -> tuple[bool, str]:
        options = "-k", chosen, "--tb=short", "-p", "no:cacheprovider", f"--junitxml={folder / name}.xml"
        return run(
            "values", "-m", "pytest", *SHARES[name], *options, fine=(0, NO_TESTS), EAGERFLOW_TEST_CUDA=tier
        )

    with ThreadPoolExecutor(len(SHARES)) as pool:
        passed, outputs = zip(*pool.map(check, SHARES))
    cases = [case for path in folder.glob("*.xml") for case in ET.parse(path).iter("testcase")]
    good = sum(not len(case) for case in cases)
    return Section(
        f"Values against the CPU: {good} tests passed", all(passed) and good > 0, "\n\n".join(outputs)
    )


def race(device: str, workloads: list[str], folder: Path) -> Section:
    results = folder / "race.json"
    options = "--device", device, "--rounds", 1, "--seconds", 0.5, "--json", results
    passed, output = run("race", "benchmarks/run.py", *options, *workloads)
    rows = json.loads(results.read_text())["workloads"] if passed else {}
    raced = sum(row["time_ratio"] is not None for row in rows.values())
    return Section(f"The race with PyTorch: {raced} workloads ran on both", 0 < raced == len(rows), output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help="those to race (default: all)")
    parser.add_argument("-k", default="", metavar="EXPRESSION", help="the tests to run, as for pytest")
    parser.add_argument("--report", type=Path, default=ROOT / "build" / "gpu-report.md", metavar="FILE")
    parser.add_argument("--rehearse", action="store_true", help="on the test double and the CPU")
    options = parser.parse_args()
    if missing := [name for name in NEEDED if not importlib.util.find_spec(name)]:
        sys.exit(f"{sys.executable} lacks {', '.join(missing)}; install them, or name another in PYTHON")
    if options.rehearse and not options.workloads:
        parser.error("--rehearse needs the name of a workload")
    options.report.parent.mkdir(parents=True, exist_ok=True)
    start = time.monotonic()
    if options.rehearse:
        sections = [Section("A rehearsal", True, "Nothing here ran on a GPU.")]
    else:
        sections = [Section("The machine", *run("machine", "-c", MACHINE))]
    if sections[0].passed:
        with tempfile.TemporaryDirectory() as folder:
            sections.append(check_values("double" if options.rehearse else "gpu", options.k, Path(folder)))
            sections.append(race("cpu" if options.rehearse else "cuda", options.workloads, Path(folder)))
    titles = [each.title + ("" if each.passed else " (FAILED)") for each in sections]
    parts = [f"## {title}\n\n```text\n{each.text}\n```\n" for title, each in zip(titles, sections)]
    options.report.write_text(
        "\n".join([f"# eagerflow on CUDA, in {time.monotonic() - start:.0f} s\n", *parts])
    )
    print(*titles, f"The report is {options.report}", sep="\n")
    if not sections[0].passed:
        sys.exit(sections[0].text.rpartition("\n")[2])
    sys.exit(not all(each.passed for each in sections))


if __name__ == "__main__":
    main()
