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
from startup import compare_startup
from workloads import WORKLOADS

OURS, PEER = "eagerflow", "torch"
NAMES = [*WORKLOADS, "serving", "row_fill", "generation", "int8", "startup", "distributed"]
TUNED, ONNX, INT8 = "torch_tuned", "onnxruntime", "eagerflow_int8"
# The library that each of these imports, and what it adds to a measurement's arguments.
VARIANTS = {TUNED: (PEER, {"tuned": True}), INT8: (OURS, {"int8": True})}
INFERENCE = "resnet18_infer"
LARGE = ("resnet18_train", "mobilenet", "gpt")
DISTRIBUTED = ("resnet18_train", "gpt")
LOSS_TOLERANCE = 1e-3
INT8_TOLERANCE = 0.1
Result = dict[str, Any]


class CannotRun(Exception):
    """A measurement's process failed; the message is its last line."""


def measure(library: str, task: str, **arguments: Any) -> Any:
    if library == ONNX:
        library, task = PEER, f"onnx_{task}"
    library, extra = VARIANTS.get(library, (library, {}))
    arguments |= extra
    command = [
        sys.executable,
        str(Path(__file__).with_name("measure.py")),
        library,
        task,
        json.dumps(arguments),
    ]
    return output_of(command, f"{library} gave a wrong result in {task} {arguments}")


def output_of(command: Sequence[str], if_wrong: str, **variables: str) -> Any:
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    if "AssertionError" in done.stderr:
        sys.exit(f"FAILED: {if_wrong}:\n{done.stderr}")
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
    for library, result in results.items():
        if error := result.get("error"):
            print(f"  {library} cannot run it: {error}")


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


def compare_int8(options: argparse.Namespace) -> Result:
    """eagerflow alone. The text model's head reads the embedding's weight, and so stays float32."""
    print(f"\nint8: {INFERENCE} in ms (calibrated), generation in tokens a second (dynamic)")
    print_row("", "float32", "int8", "speed-up")
    cases = (
        (INFERENCE, "inference", {"workload": INFERENCE}, "step_ms", (OURS, INT8)),
        (
            "generation",
            "generation",
            {"model": options.gpt2, "tokens": options.tokens},
            "tokens_per_second",
            (INT8, OURS),
        ),
    )
    report = {}
    for name, task, settings, key, order in cases:
        results = alternate([OURS, INT8], options.rounds, task, seconds=options.seconds, **settings)
        drift = ratio(results, "logits_norm", INT8, OURS)
        error = abs(drift - 1) if drift else figure(results, INT8, "relative_error") or 0
        if not error <= INT8_TOLERANCE:
            sys.exit(f"FAILED: the int8 output of {name} is off by {error:.1%}")
        speed = ratio(results, key, *order)
        report[name] = {**results, "ratio": speed}
        print_row(
            name, *(show(figure(results, each, key), ".2f") for each in (OURS, INT8)), show(speed, ".2f")
        )
        print_errors(results)
    return {"int8": report}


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


def measure_ranks(library: str, ranks: int, workload: str, seconds: float) -> Result:
    """Each library is started by its own launcher."""
    launcher = {OURS: ["eagerflow", "run"], PEER: ["torch.distributed.run", "--local-addr=127.0.0.1"]}
    options = ["--standalone", f"--nproc-per-node={ranks}"]
    program = [str(Path(__file__).with_name("data_parallel.py")), library, workload, str(seconds)]
    command = [sys.executable, "-m", *launcher[library], *options, *program]
    return output_of(command, f"{library} failed a check", OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo")


def compare_distributed(libraries: Sequence[str], options: argparse.Namespace) -> Result:
    print("\ndistributed: one-core ranks, a batch each; scaling is two ranks' samples a second over one's")
    print(f"{'':15}{'one rank, ms':-^20} {'two ranks, ms':-^29} {'scaling':-^19}")
    print_row("workload", OURS, PEER, OURS, PEER, "ratio", OURS, PEER)
    if not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) < 2:
        print("  it needs two cores to pin the ranks to")
        return {}
    report = {}
    for workload in options.ddp:
        results: dict[str, Result] = {library: {"rounds": []} for library in libraries}
        for number in range(options.rounds):
            for library in reversed(libraries) if number % 2 else libraries:
                try:
                    runs = [measure_ranks(library, ranks, workload, options.seconds) for ranks in (1, 2)]
                    results[library]["rounds"].append(runs)
                except CannotRun as error:
                    results[library]["error"] = str(error)
        able = [result for result in results.values() if "error" not in result]
        for index, key in enumerate(("one_rank_ms", "two_ranks_ms")):
            losses = [runs[index]["losses"] for result in able for runs in result["rounds"]]
            if not losses_agree(losses):
                sys.exit(f"FAILED: the losses of {workload} on {index + 1} ranks do not agree: {losses}")
            for result in able:
                result[key] = statistics.median(runs[index]["step_ms"] for runs in result["rounds"])
        for result in able:
            result["scaling"] = 2 * result["one_rank_ms"] / result["two_ranks_ms"]
        speed = ratio(results, "two_ranks_ms", PEER, OURS)
        report[workload] = {**results, "ratio": speed}
        print_row(
            workload, *both(results, "one_rank_ms", ".1f"), *both(results, "two_ranks_ms", ".1f"),
            show(speed, ".2f"), *both(results, "scaling", ".2f"),
        )  # fmt: skip
        print_errors(results)
    return {"distributed": report}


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
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="of the workloads' steps")
    parser.add_argument("--no-torch", action="store_true", help="measure eagerflow alone")
    parser.add_argument("--tuned", action="store_true", help="add PyTorch with channels_last and fused steps")
    parser.add_argument("--batch-scale", type=int, metavar="N", help="also measure at N times the batch")
    parser.add_argument("--serve", choices=WORKLOADS, default="mobilenet", help="serving: the model")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2, 8], help="serving: pool sizes")
    parser.add_argument("--rows", type=int, nargs="+", default=[200, 2000, 20000], help="row_fill: lengths")
    parser.add_argument("--gpt2", metavar="MODEL", help="generation: a folder or a Hugging Face name")
    parser.add_argument("--tokens", type=int, default=32, help="generation: how many (default: 32)")
    trained = [name for name in WORKLOADS if name not in ("tiny_ops", INFERENCE)]
    parser.add_argument("--ddp", nargs="+", choices=trained, default=DISTRIBUTED, help="distributed: models")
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
    if unknown := [name for name in options.workloads if name not in NAMES]:
        parser.error(f"unknown workload {unknown[0]!r}; choose from {', '.join(NAMES)}")
    if min(options.rounds, options.seconds, *options.threads) <= 0 or min(options.rows) < 2:
        parser.error("--rounds, --seconds and --threads must be positive, and --rows at least 2")
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error(f"--json needs a file name in an existing folder, got {options.json}")
    return options


def main() -> None:
    options = parse_options()
    os.environ["BENCHMARK_DEVICE"] = options.device
    names = options.workloads or NAMES
    libraries = [OURS] if options.no_torch or not importlib.util.find_spec(PEER) else [OURS, PEER]
    report = {"machine": describe_machine(libraries)}
    if PEER not in libraries:
        print("Without PyTorch: losses are only checked to be finite, and there are no ratios.")
    if workloads := [name for name in names if name in WORKLOADS]:
        print("Checking losses ...", flush=True)
        compared = [*libraries, TUNED] if options.tuned else libraries
        report |= compare_steps({name: check_losses(compared, name) for name in workloads}, options)
        if options.device == "cpu":
            report |= compare_rates(libraries, report["workloads"], options)
        if options.batch_scale:
            report |= compare_scaling(libraries, report["workloads"], options)
    if "serving" in names:
        report |= compare_serving(libraries, options)
    if "row_fill" in names:
        report |= compare_row_fill(options)
    if "generation" in names:
        report |= compare_generation(libraries, options)
    if "int8" in names:
        report |= compare_int8(options)
    if "startup" in names:
        report |= compare_startup(libraries, options.rounds)
    if "distributed" in names:
        report |= compare_distributed(libraries, options)
    if options.json:
        options.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
