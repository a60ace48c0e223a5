"""Compare eagerflow with PyTorch, in alternating fresh processes.

Each workload's losses must agree before anything is timed. A figure is the median over the rounds.
Spread is the range of the rounds over their median. A time ratio is PyTorch's over eagerflow's, so
more is better; a memory ratio is eagerflow's over PyTorch's, so less is better. GFLOP/s are the
direct method's operations (see flops.py) over the time, so an algorithm that does fewer can pass the peak,
which is the best rate of a large matrix product in either library.
"""

import argparse
import importlib.util
import json
import os
import platform
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from graphs import GRAPHS
from harness import (
    INFERENCE,
    ONNX,
    OTHER_DNNL,
    OURS,
    PEER,
    TUNED,
    CannotRun,
    Result,
    alternate,
    both,
    check_losses,
    compare_other_onednn,
    figure,
    measure,
    print_errors,
    print_row,
    ratio,
    show,
)
from jobs import JOBS
from libraries import compare_compiled, compare_jobs
from products import compare_products
from runtimes import CASES, SIDES, compare_runtimes
from scenarios import (
    compare_distributed,
    compare_generation,
    compare_int8,
    compare_op_memory,
    compare_pinned,
    compare_row_fill,
    compare_serving,
    compare_small_calls,
    compare_transforms,
)
from startup import compare_startup
from width import compare_width
from workloads import WORKLOADS

NAMES = [*WORKLOADS, "serving", "row_fill", "generation", "int8", "startup", "distributed"]
NAMES += ["op_memory", "pinned", "small_calls", "products", "transforms"]
ON_REQUEST = ["width", "graphs", "jobs", "compiled", "runtimes"]  # slow, or in need of libraries
LARGE = ("resnet18_train", "mobilenet", "gpt")
DISTRIBUTED = ("resnet18_train", "gpt")


def mean_of(report: dict[str, Result], key: str, names: Sequence[str] | None = None) -> float | None:
    """The geometric mean over the workloads that have the figure, or over exactly `names`."""
    ratios = [report.get(name, {}).get(key) for name in names or report]
    found = [each for each in ratios if each is not None]
    return statistics.geometric_mean(found) if found and (not names or found == ratios) else None


def compare_steps(checked: dict[str, dict[str, Result]], options: argparse.Namespace) -> Result:
    print(f"\n{'':15}{'step, ms':-^30} {'spread':-^19} {'peak memory, MB':-^29} {'page faults a step':-^19}")
    print_row("workload", OURS, PEER, "ratio", OURS, PEER, OURS, PEER, "ratio", OURS, PEER)
    report = {}
    for workload, results in checked.items():
        able = [library for library, result in results.items() if "error" not in result]
        if workload == INFERENCE and PEER in able and all(map(importlib.util.find_spec, ("onnx", ONNX))):
            able.append(ONNX)
        timed = alternate(able, options.rounds, "steps", workload=workload, seconds=options.seconds)
        for library, result in timed.items():
            if times := [row["step_ms"] for row in result.get("rounds", ())]:
                result["spread"] = (max(times) - min(times)) / result["step_ms"]
            results.setdefault(library, {}).update(result)
        speed, memory = ratio(results, "step_ms", PEER, OURS), ratio(results, "peak_mb", OURS, PEER)
        report[workload] = {**results, "time_ratio": speed, "memory_ratio": memory}
        for key, peer in (("tuned_ratio", TUNED), ("onnx_ratio", ONNX)):
            report[workload][key] = ratio(results, "step_ms", peer, OURS)
        print_row(
            workload,
            *both(results, "step_ms", ".2f"), show(speed, ".2f"), *both(results, "spread", ".0%"),
            *both(results, "peak_mb", ".0f"), show(memory, ".2f"), *both(results, "page_faults", ".0f"),
        )  # fmt: skip
        print_errors(results)
    means = {key: mean_of(report, key) for key in ("time_ratio", "memory_ratio")}
    speed, memory = (show(mean, ".2f") for mean in means.values())
    print_row("geometric mean", "", "", speed, "", "", "", "", memory)
    if speed != "-" and (left_out := [name for name, row in report.items() if row["time_ratio"] is None]):
        print(f"  the means leave out {', '.join(left_out)}")
    means["tuned_ratio"] = mean_of(report, "tuned_ratio")
    means["large_memory_ratio"] = mean_of(report, "memory_ratio", LARGE)
    if means["large_memory_ratio"]:
        print(f"  memory ratio over {', '.join(LARGE)}: {means['large_memory_ratio']:.2f}")
    print_other_peers(report, means["tuned_ratio"])
    if options.dnnl:
        means["other_onednn_speed"] = compare_other_onednn(report, options)
    return {"workloads": report, "geometric_mean": means}


def print_other_peers(report: dict[str, Result], tuned_mean: float | None) -> None:
    if rows := {name: row for name, row in report.items() if TUNED in row or ONNX in row}:
        print(f"\n{'':15}{'tuned PyTorch':-^20} {'ONNX Runtime':-^19}")
        print_row("workload", "ms", "ratio", "ms", "ratio")
        for name, row in rows.items():
            cells = figure(row, TUNED, "step_ms"), row["tuned_ratio"], figure(row, ONNX, "step_ms")
            print_row(name, *(show(cell, ".2f") for cell in (*cells, row["onnx_ratio"])))
        print_row("geometric mean", "", show(tuned_mean, ".2f"))


def compare_rates(libraries: Sequence[str], report: dict[str, Result], options: argparse.Namespace) -> Result:
    """Add each workload's arithmetic, and each library's rate, to the report."""
    peak = max(measure(library, "peak", seconds=options.seconds) for library in libraries)
    print(f"\n{'':25}{'GFLOP/s':-^20} {f'of peak, {peak:.0f}':-^19}")
    print_row("workload", "GFLOP", OURS, PEER, OURS, PEER)
    ran = [name for name, row in report.items() if figure(row, OURS, "step_ms")]
    for name, flops in measure(OURS, "flops", workloads=ran).items():
        row = report[name]
        row["flops"] = flops
        for library in (OURS, PEER, TUNED, ONNX):
            if flops and (ms := figure(row, library, "step_ms")):
                rate = 1e-6 * flops / ms
                row[library].update(gflops=rate, share_of_peak=rate / peak)
        print_row(
            name, f"{1e-9 * flops:.2f}", *both(row, "gflops", ".0f"), *both(row, "share_of_peak", ".0%")
        )
    return {"peak_gflops": peak}


def compare_scaling(
    libraries: Sequence[str], report: dict[str, Result], options: argparse.Namespace
) -> Result:
    scale, scaled = options.batch_scale, {}
    print(f"\n{scale} times the batch; growth is over the figure at the usual batch")
    print(f"{'':15}{'step, ms':-^20} {'growth':-^19} {'peak memory, MB':-^19} {'growth':-^19}")
    print_row("workload", *(OURS, PEER) * 4)
    for name, usual in report.items():
        settings = {"workload": name, "seconds": options.seconds, "scale": scale}
        results = scaled[name] = alternate(libraries, options.rounds, "steps", **settings)
        for library, result in results.items():
            for key, growth in (("step_ms", "time_growth"), ("peak_mb", "memory_growth")):
                if key in result and (before := figure(usual, library, key)):
                    result[growth] = result[key] / before
        print_row(
            name,
            *both(results, "step_ms", ".1f"), *both(results, "time_growth", ".1f"),
            *both(results, "peak_mb", ".0f"), *both(results, "memory_growth", ".1f"),
        )  # fmt: skip
        print_errors(results)
    return {"batch_scale": {"scale": scale, "workloads": scaled}}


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
    parser.add_argument(
        "workloads", nargs="*", help=f"any of {', '.join(NAMES)} (default: these), {', '.join(ON_REQUEST)}"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write all figures here")
    parser.add_argument("--rounds", type=int, default=3, help="processes for each figure (default: 3)")
    parser.add_argument("--seconds", type=float, default=1.0, help="timed seconds a process (default: 1)")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="of the workloads' steps")
    parser.add_argument("--no-torch", action="store_true", help="measure eagerflow alone")
    parser.add_argument("--tuned", action="store_true", help="add PyTorch with channels_last and fused steps")
    parser.add_argument("--dnnl", metavar="FILE", help="add eagerflow on this other libdnnl.so, or on `none`")
    parser.add_argument("--batch-scale", type=int, metavar="N", help="also measure at N times the batch")
    parser.add_argument("--serve", choices=WORKLOADS, default="mobilenet", help="serving: the model")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2, 8], help="serving: pool sizes")
    parser.add_argument("--rows", type=int, nargs="+", default=[200, 2000, 20000], help="row_fill: lengths")
    parser.add_argument("--gpt2", metavar="MODEL", help="generation: a folder or a Hugging Face name")
    parser.add_argument("--tokens", type=int, default=32, help="generation: how many (default: 32)")
    trained = [name for name in WORKLOADS if name not in ("tiny_ops", INFERENCE)]
    parser.add_argument("--ddp", nargs="+", choices=trained, default=DISTRIBUTED, help="distributed: models")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS), help="jobs, compiled: which")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), help="runtimes: models")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES, help="runtimes: who runs them")
    parser.add_argument("--cores", type=int, nargs="+", default=[1, 2], help="runtimes: numbers of threads")
    parser.add_argument("--ops", nargs="+", default=["*"], metavar="PATTERN", help="op_memory, width: 'F.*'")
    parser.add_argument("--worst", type=int, default=30, help="op_memory, width: ops to list (default: 30)")
    options = parser.parse_args()
    if not 0 < options.tokens <= 1000:
        parser.error("--tokens must be from 1 to 1000")
    if options.batch_scale is not None and options.batch_scale < 2:
        parser.error("--batch-scale must be at least 2")
    if options.tuned and (options.no_torch or not importlib.util.find_spec(PEER)):
        parser.error("--tuned needs PyTorch")
    if options.device != "cpu":
        options.workloads = options.workloads or list(WORKLOADS)
        if not set(options.workloads) <= set(WORKLOADS):
            parser.error(f"--device {options.device} serves only {', '.join(WORKLOADS)}")
    if unknown := [name for name in options.workloads if name not in NAMES + ON_REQUEST]:
        parser.error(f"unknown workload {unknown[0]!r}; choose from {', '.join(NAMES + ON_REQUEST)}")
    if min(options.rounds, options.seconds, options.worst, *options.threads, *options.cores) <= 0:
        parser.error("--rounds, --seconds, --worst, --threads and --cores must be positive")
    if min(options.rows) < 2:
        parser.error("--rows must be at least 2")
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error(f"--json needs a file name in an existing folder, got {options.json}")
    return options


def main() -> None:
    options = parse_options()
    os.environ["BENCHMARK_DEVICE"] = options.device
    names = options.workloads or NAMES
    libraries = [OURS] if options.no_torch or not importlib.util.find_spec(PEER) else [OURS, PEER]
    other = [OTHER_DNNL] * bool(options.dnnl)
    report = {"machine": describe_machine(libraries)}
    if options.dnnl:
        os.environ["BENCHMARK_DNNL"] = options.dnnl
        options.dnnl_version = report["machine"]["other_onednn"] = measure(OTHER_DNNL, "describe")["onednn"]
        if options.dnnl_version is None and options.dnnl != "none":
            sys.exit(
                f"--dnnl: {options.dnnl} is no usable oneDNN; set EAGERFLOW_DNNL and see `eagerflow info`"
            )
    if PEER not in libraries:
        print("Without PyTorch: losses are only checked to be finite, and there are no ratios.")
    if workloads := [name for name in names if name in WORKLOADS]:
        print("Checking losses ...", flush=True)
        compared = libraries + [TUNED] * options.tuned + other
        report |= compare_steps({name: check_losses(compared, name) for name in workloads}, options)
        if options.device == "cpu":
            report |= compare_rates(libraries, report["workloads"], options)
        if options.batch_scale:
            report |= compare_scaling(libraries, report["workloads"], options)
    if "serving" in names:
        report |= compare_serving(libraries, options)
    if "small_calls" in names:
        report |= compare_small_calls(libraries, options)
    if "transforms" in names:
        report |= compare_transforms(libraries, options)
    if "row_fill" in names:
        report |= compare_row_fill(options)
    if "generation" in names:
        report |= compare_generation(libraries, options)
    if "pinned" in names:
        report |= compare_pinned(options)
    if "int8" in names:
        report |= compare_int8(options)
    if "startup" in names:
        report |= compare_startup(libraries, options.rounds)
    if "distributed" in names:
        report |= compare_distributed(libraries, options)
    if "op_memory" in names:
        report |= compare_op_memory(options)
    if "products" in names:
        report |= compare_products(libraries, options)
    if "graphs" in names:
        report["graphs"] = compare_steps(
            {name: check_losses(libraries + other, name) for name in GRAPHS}, options
        )
    if "jobs" in names:
        report |= compare_jobs(libraries + other, options)
    if "compiled" in names:
        report |= compare_compiled(options)
    if "runtimes" in names:
        report |= compare_runtimes(options)
    if "width" in names:
        report |= compare_width(libraries, options)
    if options.json:
        options.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
