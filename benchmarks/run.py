"""Compare eagerflow with PyTorch, in alternating fresh processes.

Each workload's losses must agree before anything is timed. A figure is the median over the rounds.
Spread is the range of the rounds over their median. A time ratio is PyTorch's over eagerflow's, so
more is better; a memory ratio is eagerflow's over PyTorch's, so less is better.
"""

import argparse
import importlib.util
import json
import math
import os
import platform
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from workloads import WORKLOADS

OURS, PEER = "eagerflow", "torch"
NAMES = [*WORKLOADS, "serving", "row_fill", "generation"]
LOSS_TOLERANCE = 1e-3
Result = dict[str, Any]


class CannotRun(Exception):
    """A measurement's process failed; the message is its last line."""


def measure(library: str, task: str, **arguments: Any) -> Any:
    command = [
        sys.executable,
        str(Path(__file__).with_name("measure.py")),
        library,
        task,
        json.dumps(arguments),
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    if "AssertionError" in done.stderr:
        sys.exit(f"FAILED: {library} gave a wrong result in {task} {arguments}:\n{done.stderr}")
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "Error" in line.partition(":")[0]]
        raise CannotRun(errors[-1].strip() if errors else f"exit status {done.returncode}")
    return json.loads(done.stdout.splitlines()[-1])


def alternate(libraries: Sequence[str], rounds: int, task: str, **arguments: Any) -> dict[str, Result]:
    """Each library's medians over the rounds and the rounds themselves, or its error."""
    runs: dict[str, list[Result]] = {library: [] for library in libraries}
    results = {}
    for number in range(rounds):
        for library in reversed(libraries) if number % 2 else libraries:
            if library not in results:
                try:
                    runs[library].append(measure(library, task, **arguments))
                except CannotRun as error:
                    results[library] = {"error": str(error)}
    for library, rows in runs.items():
        if library not in results:
            medians = {key: statistics.median(row[key] for row in rows) for key in rows[0]}
            results[library] = {**medians, "rounds": rows}
    return results


def check_losses(libraries: Sequence[str], workload: str) -> dict[str, Result]:
    """Each library's first losses or its error. Exits if they are not finite or do not agree."""
    results: dict[str, Result] = {}
    for library in libraries:
        try:
            results[library] = {"losses": measure(library, "losses", workload=workload)}
        except CannotRun as error:
            results[library] = {"error": str(error)}
    losses = {library: result["losses"] for library, result in results.items() if "losses" in result}
    if not losses_agree(list(losses.values())):
        sys.exit(
            f"FAILED: the losses of {workload} are not finite or differ by over {LOSS_TOLERANCE}: {losses}"
        )
    return results


def losses_agree(series: Sequence[Sequence[float]]) -> bool:
    return all(
        math.isfinite(loss) and math.isclose(loss, first, rel_tol=LOSS_TOLERANCE, abs_tol=1e-5)
        for losses in series
        for loss, first in zip(losses, series[0], strict=True)
    )


def figure(results: dict[str, Result], library: str, key: str) -> float | None:
    return results.get(library, {}).get(key)


def ratio(results: dict[str, Result], key: str, above: str, below: str) -> float | None:
    top, bottom = figure(results, above, key), figure(results, below, key)
    return top / bottom if top and bottom else None


def both(results: dict[str, Result], key: str, form: str) -> list[str]:
    return [show(figure(results, library, key), form) for library in (OURS, PEER)]


def show(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def print_row(name: object, *cells: str, width: int = 10) -> None:
    print(f"{name!s:<15}" + "".join(f"{cell:>{width}}" for cell in cells), flush=True)


def print_errors(results: dict[str, Result]) -> None:
    for library in (OURS, PEER):
        if error := results.get(library, {}).get("error"):
            print(f"  {library} cannot run it: {error}")


def compare_steps(checked: dict[str, dict[str, Result]], options: argparse.Namespace) -> Result:
    print(f"\n{'':15}{'step, ms':-^30} {'spread':-^19} {'peak memory, MB':-^29} {'page faults a step':-^19}")
    print_row("workload", OURS, PEER, "ratio", OURS, PEER, OURS, PEER, "ratio", OURS, PEER)
    report = {}
    for workload, results in checked.items():
        able = [library for library, result in results.items() if "error" not in result]
        timed = alternate(able, options.rounds, "steps", workload=workload, seconds=options.seconds)
        for library, result in timed.items():
            if times := [row["step_ms"] for row in result.get("rounds", ())]:
                result["spread"] = (max(times) - min(times)) / result["step_ms"]
            results[library].update(result)
        speed, memory = ratio(results, "step_ms", PEER, OURS), ratio(results, "peak_mb", OURS, PEER)
        report[workload] = {**results, "time_ratio": speed, "memory_ratio": memory}
        print_row(
            workload,
            *both(results, "step_ms", ".2f"), show(speed, ".2f"), *both(results, "spread", ".0%"),
            *both(results, "peak_mb", ".0f"), show(memory, ".2f"), *both(results, "page_faults", ".0f"),
        )  # fmt: skip
        print_errors(results)
    means = {}
    for key in ("time_ratio", "memory_ratio"):
        ratios = [row[key] for row in report.values() if row[key] is not None]
        means[key] = statistics.geometric_mean(ratios) if ratios else None
    speed, memory = (show(mean, ".2f") for mean in means.values())
    print_row("geometric mean", "", "", speed, "", "", "", "", memory)
    if speed != "-" and (left_out := [name for name, row in report.items() if row["time_ratio"] is None]):
        print(f"  the means leave out {', '.join(left_out)}")
    return {"workloads": report, "geometric_mean": means}


def compare_serving(libraries: Sequence[str], options: argparse.Namespace) -> Result:
    print(f"\nserving {options.serve}: one shared model, one sample a request")
    print(f"{'':15}{'requests a second':-^30} {'p99, ms':-^19}")
    print_row("threads", OURS, PEER, "ratio", OURS, PEER)
    report = {}
    for threads in options.threads:
        results = report[threads] = alternate(
            libraries,
            options.rounds,
            "serving",
            workload=options.serve,
            threads=threads,
            seconds=options.seconds,
        )
        speed = show(ratio(results, "requests_per_second", OURS, PEER), ".2f")
        print_row(
            threads, *both(results, "requests_per_second", ".0f"), speed, *both(results, "p99_ms", ".2f")
        )
        print_errors(results)
    return {"serving": {"workload": options.serve, "threads": report}}


def compare_row_fill(options: argparse.Namespace) -> Result:
    """eagerflow alone: PyTorch raises in this loop's backward."""
    print("\nrow fill: buffer[i] = f(buffer[i - 1]) beside the same loop on a list, microseconds a row")
    print(f"{'':15}{'forward':-^20} {'backward':-^19}")
    print_row("rows", "buffer", "list", "buffer", "list", "ratio")
    report = {}
    for rows in options.rows:
        results = alternate([OURS], options.rounds, "row_fill", rows=rows, seconds=options.seconds)
        result = report[rows] = results[OURS]
        if "error" not in result:
            times = [
                result[f"{kind}_{way}_ms"] for way in ("forward", "backward") for kind in ("buffer", "list")
            ]
            result["ratio"] = sum(times[::2]) / sum(times[1::2])
            print_row(rows, *(f"{1e3 * ms / rows:.1f}" for ms in times), f"{result['ratio']:.2f}")
        print_errors(results)
    return {"row_fill": report}


def compare_generation(libraries: Sequence[str], options: argparse.Namespace) -> Result:
    model = options.gpt2 or "distilgpt2's shape"
    print(f"\ngeneration: {model}, {options.tokens} tokens one at a time with a key-value cache")
    print(f"{'':15}{'tokens a second':-^30}")
    print_row("", OURS, PEER, "ratio")
    settings = {"model": options.gpt2, "tokens": options.tokens, "seconds": options.seconds}
    results = alternate(libraries, options.rounds, "generation", **settings)
    checks = [[result["logits_norm"]] for result in results.values() if "error" not in result]
    if not losses_agree(checks):
        sys.exit(f"FAILED: the generated logits are not finite or differ by over {LOSS_TOLERANCE}: {checks}")
    speed = ratio(results, "tokens_per_second", OURS, PEER)
    print_row("greedy", *both(results, "tokens_per_second", ".1f"), show(speed, ".2f"))
    print_errors(results)
    return {"generation": {**results, "model": model, "ratio": speed}}


def describe_machine(libraries: Sequence[str]) -> Result:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    machine = {
        "cpu": models[0] if models else platform.processor() or platform.machine(),
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "python": platform.python_version(),
        "numpy": np.__version__,
        "environment": {
            key: value for key, value in os.environ.items() if key.startswith(("OMP_", "EAGERFLOW_"))
        },
    }
    print(", ".join(f"{key}: {value}" for key, value in machine.items() if value))
    for library in libraries:
        try:
            about = machine[library] = measure(library, "describe")
        except CannotRun as error:
            sys.exit(f"{library} does not start: {error}")
        print(f"{library}: " + ", ".join(f"{key} {value}" for key, value in about.items()))
    return machine


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(NAMES)} (default: all)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write all figures here")
    parser.add_argument("--rounds", type=int, default=3, help="processes for each figure (default: 3)")
    parser.add_argument("--seconds", type=float, default=1.0, help="timed seconds a process (default: 1)")
    parser.add_argument("--no-torch", action="store_true", help="measure eagerflow alone")
    parser.add_argument("--serve", choices=WORKLOADS, default="mobilenet", help="serving: the model")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2, 8], help="serving: pool sizes")
    parser.add_argument("--rows", type=int, nargs="+", default=[200, 2000, 20000], help="row_fill: lengths")
    parser.add_argument("--gpt2", metavar="MODEL", help="generation: a folder or a Hugging Face name")
    parser.add_argument("--tokens", type=int, default=32, help="generation: how many (default: 32)")
    options = parser.parse_args()
    if not 0 < options.tokens <= 1000:
        parser.error("--tokens must be from 1 to 1000")
    if unknown := [name for name in options.workloads if name not in NAMES]:
        parser.error(f"unknown workload {unknown[0]!r}; choose from {', '.join(NAMES)}")
    if min(options.rounds, options.seconds, *options.threads) <= 0 or min(options.rows) < 2:
        parser.error("--rounds, --seconds and --threads must be positive, and --rows at least 2")
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error(f"--json needs a file name in an existing folder, got {options.json}")
    return options


def main() -> None:
    options = parse_options()
    names = options.workloads or NAMES
    libraries = [OURS] if options.no_torch or not importlib.util.find_spec(PEER) else [OURS, PEER]
    report = {"machine": describe_machine(libraries)}
    if PEER not in libraries:
        print("Without PyTorch: losses are only checked to be finite, and there are no ratios.")
    if workloads := [name for name in names if name in WORKLOADS]:
        print("Checking losses ...", flush=True)
        report |= compare_steps({name: check_losses(libraries, name) for name in workloads}, options)
    if "serving" in names:
        report |= compare_serving(libraries, options)
    if "row_fill" in names:
        report |= compare_row_fill(options)
    if "generation" in names:
        report |= compare_generation(libraries, options)
    if options.json:
        options.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
