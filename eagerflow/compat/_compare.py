"""`eagerflow compare`: one program's time and memory on PyTorch and on eagerflow."""

from __future__ import annotations

import importlib.util
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import eagerflow
from eagerflow._table import Table, in_units, printable
from eagerflow.compat._imports import _is_hooked

_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class _Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak: int
    output: bytes


def _end(child: subprocess.Popen[bytes]) -> None:
    """A terminal's Ctrl-C has reached the program too, which gets a moment to tidy up."""
    try:
        child.wait(2)
    except subprocess.TimeoutExpired:
        child.kill()


def _measured(library: str, *arguments: str) -> _Run:
    """One run of Python, whose output is shown only if it fails."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        command = [sys.executable, *arguments]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors) as child:
            try:
                _, status, usage = os.wait4(child.pid, 0)
            except KeyboardInterrupt:
                _end(child)
                raise SystemExit(128 + signal.SIGINT) from None
            child.returncode = os.waitstatus_to_exitcode(status)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if child.returncode:
            sys.stdout.buffer.write(output.read())
            sys.stderr.buffer.write(errors.read())
            raise SystemExit(
                f"eagerflow compare: on {library} the program ended with status {child.returncode}"
            )
        return _Run(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * _RSS_UNIT, output.read())


def _summary(runs: dict[str, list[_Run]], imports: list[_Run]) -> Table:
    def medians(field: str) -> list[float]:
        return [statistics.median(getattr(run, field) for run in each) for each in runs.values()]

    rows = [["", *runs, "PyTorch / eagerflow"]]
    for name, (theirs, ours) in {
        "Time": medians("seconds"),
        "  to start and import torch": [each.seconds for each in imports],
        "Processor time": medians("cpu_seconds"),
        "Peak memory": medians("peak"),
    }.items():
        shown = (in_units(int(each)) if "memory" in name else f"{each:.2f} s" for each in (theirs, ours))
        rows.append([name, *shown, f"{theirs / ours:.2f}"])
    outputs = {library: each[-1].output.decode(errors="replace") for library, each in runs.items()}
    if len(set(outputs.values())) == 1:
        return Table._of(rows, [0], ["", "Both printed the same."])
    endings = [
        f"  {name}: {printable(text.rstrip().rpartition(chr(10))[2])}" for name, text in outputs.items()
    ]
    return Table._of(
        rows,
        [0],
        ["", "They printed different text, as they do if they draw random numbers. It ends:", *endings],
    )


def _slowest_ops(program: Sequence[str], count: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "ops.json")
        _measured("eagerflow", "-m", "eagerflow.compat._timed_run", str(report), *program)
        ops = json.loads(report.read_text()) if report.exists() else []
    if not ops:
        return "No op was seen. Only the main thread of the program's first process is watched."
    total = sum(seconds for *_, seconds in ops)
    rows = [["eagerflow's slowest ops", "Backend", "Calls", "Total ms", "Share"]]
    for name, backend, calls, seconds in sorted(ops, key=lambda op: -op[3])[:count]:
        rows.append([name, backend, str(calls), f"{seconds * 1e3:.1f}", f"{seconds / total:.1%}"])
    return Table._of(rows, [0, 1], [f"All kernels took {total:.2f} s, in a run of its own."])


def compare(program: Sequence[str], is_module: bool, runs: int, ops: int) -> None:
    found = None if _is_hooked() else importlib.util.find_spec("torch")
    if found is None or found.submodule_search_locations is None:  # a stand-in is no package
        raise SystemExit(
            "eagerflow compare: PyTorch is not installed here, or eagerflow stands in for it; use an "
            "environment that has both, without `eagerflow activate`"
        )
    flag = ["-m"] * is_module
    commands = {"PyTorch": [*flag, *program], "eagerflow": ["-m", "eagerflow", "run", *flag, "--", *program]}
    starts = {
        "PyTorch": "import torch; print(torch.__version__)",
        "eagerflow": "import eagerflow.compat; eagerflow.compat.install(); import torch",
    }
    # Twice, so that neither is timed reading its files from the disk.
    imports = [_measured(name, "-c", start) for name, start in [*starts.items()] * 2][2:]
    print(f"PyTorch {imports[0].output.decode().strip()} and eagerflow {eagerflow.__version__}\n", flush=True)
    results: dict[str, list[_Run]] = {library: [] for library in commands}
    for _ in range(runs):
        for library, command in commands.items():
            if sys.stderr.isatty():
                print(f"Running on {library}...", file=sys.stderr)
            results[library].append(_measured(library, *command))
    print(_summary(results, imports), flush=True)
    if ops:
        print(f"\n{_slowest_ops(['-m' if is_module else '--', *program], ops)}")
