"""The jobs of `jobs.py`, unchanged, on PyTorch and under `eagerflow run`."""

import argparse
import json
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from harness import (
    OTHER_DNNL,
    OURS,
    PEER,
    CannotRun,
    Result,
    both,
    compare_other_onednn,
    output_of,
    print_row,
    ratio,
    show,
    turns,
    variables_of,
)

QUANTIZED = {f"{OURS}, {bits} bits": {"bits": bits} for bits in (8, 4)}  # more ways to run `chat`
COMPILED = f"{OURS}, compiled"
_RATIOS = {
    "speed": ("step_ms", PEER, OURS),
    "first": ("first_ms", PEER, OURS),
    "memory": ("peak_mb", OURS, PEER),
}


def _run(way: str, job: str, seconds: float, **settings: Any) -> Result:
    launcher = [] if way == PEER else ["-m", OURS, "run"]
    program = [
        str(Path(__file__).with_name("jobs.py")),
        job,
        str(seconds),
        json.dumps(QUANTIZED.get(way, {}) | {"compiled": way == COMPILED} | settings),
    ]
    try:
        return output_of(
            [sys.executable, *launcher, *program], f"{way} failed a check in {job}", **variables_of(way)
        )
    except CannotRun as error:
        sys.exit(
            f"{job} cannot run on {way}: {error}. `make benchmark-libraries` installs what the jobs need"
        )


def _compare(ways: Sequence[str], job: str, options: argparse.Namespace, **settings: Any) -> dict[str, Any]:
    runs: dict[str, list[Result]] = {way: [] for way in ways}
    for way in turns(ways, options.rounds):
        runs[way].append(_run(way, job, options.seconds, **settings))
    ours, *others = (each[0]["result"] for each in runs.values())
    if not all(len(each) == len(ours) and np.allclose(each, ours, rtol=1e-3, atol=1e-3) for each in others):
        sys.exit(f"FAILED: the results of {job} differ: {ours[:40]} and {others[0][:40]}")
    return {
        way: {key: statistics.median(run["figures"][key] for run in each) for key in each[0]["figures"]}
        for way, each in runs.items()
    }


def compare_jobs(libraries: Sequence[str], options: argparse.Namespace) -> Result:
    print(f"\n{'':17}{'step, ms':-^30} {'first three calls, ms':-^29} {'peak of the process, MB':-^29}")
    print_row(f"{'job':17}", *(OURS, PEER, "ratio") * 3)
    report = {}
    for job in options.jobs:
        results = report[job] = _compare([*libraries, *(QUANTIZED if job == "chat" else ())], job, options)
        results["ratios"] = {name: ratio(results, *terms) for name, terms in _RATIOS.items()}
        cells: list[str] = []
        for name, (key, *_) in _RATIOS.items():
            cells += [*both(results, key, ".1f"), show(results["ratios"][name], ".2f")]
        print_row(f"{job:17}", *cells)
    means = {}
    if PEER in libraries:
        means = {
            name: statistics.geometric_mean(row["ratios"][name] for row in report.values())
            for name in _RATIOS
        }
        print_row(
            f"{'geometric mean':17}", *(cell for mean in means.values() for cell in ("", "", f"{mean:.2f}"))
        )
    for way in QUANTIZED if "chat" in report else ():
        own, speed = report["chat"][way], show(ratio(report["chat"], "step_ms", PEER, way), ".2f")
        print(f"chat on {way}: {own['step_ms']:.1f} ms, ratio {speed}, peak {own['peak_mb']:.0f} MB")
    if OTHER_DNNL in libraries:
        means["other_onednn_speed"] = compare_other_onednn(report, options)
    return {"jobs": report, "jobs_geometric_mean": means}


def compare_compiled(options: argparse.Namespace) -> Result:
    """Each job with `torch.compile` around its model, and without. No length in training soon comes again."""
    print(f"\n{'':17}{'step, ms':-^30} {'first three calls, ms':-^19} {'peak, MB':-^19}")
    print_row(f"{'job':17}", "eager", "compiled", "ratio", *("eager", "compiled") * 2)
    report = {}
    for job in options.jobs:
        settings = {"lengths": [48, 41, 55, 44, 52, 46, 50, 43, 53, 47]} if job == "fine_tune" else {}
        results = report[job] = _compare([OURS, COMPILED], job, options, **settings)
        results["ratio"] = ratio(results, "step_ms", OURS, COMPILED)
        keys = "step_ms", "first_ms", "peak_mb"
        cells = [f"{results[way][key]:.1f}" for key in keys for way in (OURS, COMPILED)]
        print_row(f"{job:17}", *cells[:2], f"{results['ratio']:.2f}", *cells[2:])
    return {"compiled": report}
