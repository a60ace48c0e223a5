"""The comparisons other than a workload's step: int8, serving, row fill, generation, several ranks."""

import argparse
import os
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from harness import (
    INFERENCE,
    INT8,
    LOSS_TOLERANCE,
    OURS,
    PEER,
    PINNED,
    CannotRun,
    Result,
    alternate,
    both,
    figure,
    losses_agree,
    measure,
    output_of,
    print_errors,
    print_row,
    ratio,
    show,
    turns,
)
from small_calls import CALLS, GROWING
from transforms import TRANSFORMS

INT8_TOLERANCE = 0.1


def compare_pinned(options: argparse.Namespace) -> Result:
    """eagerflow alone: a step, in ms and MB, before and after `data_ptr()` of every weight."""
    print("\npinned: what data_ptr() of every weight costs a step")
    print_row("", "ms", "pinned", "time", "memory")
    report = {}
    for workload in (INFERENCE, "resnet18_train", "mobilenet", "gpt", "mlp"):
        results = alternate(
            [OURS, PINNED], options.rounds, "steps", workload=workload, seconds=options.seconds
        )
        times = (show(figure(results, each, "step_ms"), ".2f") for each in (OURS, PINNED))
        costs = (show(ratio(results, key, PINNED, OURS), ".2f") for key in ("step_ms", "peak_mb"))
        print_row(workload, *times, *costs)
        print_errors(results)
        report[workload] = results
    return {"pinned": report}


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


def compare_transforms(libraries: Sequence[str], options: argparse.Namespace) -> Result:
    print("\ntransforms: programs that use torch.func, in ms")
    print_row("", OURS, PEER, "ratio")
    report = {}
    for name in TRANSFORMS:
        results = alternate(libraries, options.rounds, "transform", name=name, seconds=options.seconds)
        if not losses_agree([[each["norm"]] for each in results.values() if "norm" in each]):
            sys.exit(f"FAILED: the results of {name} are not finite or differ by over {LOSS_TOLERANCE}")
        report[name] = {**results, "ratio": ratio(results, "ms", PEER, OURS)}
        print_row(name, *both(results, "ms", ".2f"), show(report[name]["ratio"], ".2f"))
        print_errors(results)
    return {"transforms": report}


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


def compare_small_calls(libraries: Sequence[str], options: argparse.Namespace) -> Result:
    ours, *others = (measure(library, "small_call_values") for library in libraries)
    for call in ours if others else ():
        if not np.allclose(ours[call], others[0][call], rtol=1e-4, atol=1e-5):
            sys.exit(f"FAILED: the libraries' results of {call} differ")
    results = alternate(libraries, options.rounds, "small_calls", seconds=4 * options.seconds)
    ratios = {call: ratio(results, call, PEER, OURS) for call in CALLS}
    print("\nsmall calls, microseconds")
    print_row(f"{'call':48}", OURS, PEER, "ratio")
    for call in CALLS:
        print_row(f"{call:48}", *both(results, call, ".2f"), show(ratios[call], ".2f"))
    print_errors(results)
    known = [each for each in ratios.values() if each]
    mean = statistics.geometric_mean(known) if known else None
    print_row(f"{'geometric mean':48}", "", "", show(mean, ".2f"))
    print(f"\n{'':48}{'first call on a shape':-^20} {'later call':-^19}")
    print_row(f"{'call':48}", OURS, PEER, OURS, PEER, "our ratio")
    growing = {text: alternate(libraries, options.rounds, "new_shapes", text=text) for text in GROWING}
    for text, times in growing.items():
        first, warm = (figure(times, OURS, key) for key in ("first_us", "warm_us"))
        cells = *both(times, "first_us", ".1f"), *both(times, "warm_us", ".1f")
        print_row(f"{text:48}", *cells, show(first and warm and first / warm, ".1f"))
        print_errors(times)
    return {"small_calls": {**results, "ratios": ratios, "geometric_mean": mean}, "new_shapes": growing}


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
        for library in turns(libraries, options.rounds):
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


def compare_op_memory(options: argparse.Namespace) -> Result:
    """eagerflow alone: each op's peak against its own inputs, outputs and gradients."""
    found = measure(OURS, "op_memory", patterns=options.ops)
    if found["left_out"]:
        sys.exit(f"FAILED: benchmarks/cases has no case for {', '.join(found['left_out'])}")
    if not (rows := found["rows"]):
        sys.exit(f"--ops: no op matches {' '.join(options.ops)}; names are like sum, F.conv2d and nn.Linear")
    worst = list({row["name"]: row for row in reversed(rows)}.values())
    print(f"\nop memory, MB: {len(rows)} cases of {len(worst)} ops; the worst case of the worst ops")
    print(f"{'peak/job':>9}{'job':>8}{'forward':>8}{'peak':>8}  op")
    for row in sorted(worst, key=lambda row: -row["ratio"])[: options.worst]:
        sizes = "".join(f"{row[key] / 2**20:8.1f}" for key in ("job", "forward", "peak"))
        print(f"{row['ratio']:9.1f}{sizes}  {row['name']}  {row['arguments']}")
    print(f"{statistics.median(row['ratio'] for row in rows):9.1f}  median of all cases")
    return {"op_memory": rows}
