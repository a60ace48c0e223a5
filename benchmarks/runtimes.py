"""Inference against the runtimes that people export to, at the same precision, on one thread and on two.

    run.py runtimes --rounds 1
    run.py runtimes --cases resnet50 llama_decode_bf16 --sides trace openvino --cores 1

`--cases` picks among `CASES`, `--sides` among `SIDES`, and `--cores` the numbers of threads. The sides
`eager`, `compile` and `trace` are eagerflow's, and `torch` is PyTorch's `compile`. A peer that is not
installed is left out. All outputs must agree.

`pip install llama-cpp-python gguf` builds `llama.cpp` for the processor. Without it `estimate` counts as the
peer: the time that it would take to decode, going by the rate at which this machine reads memory.

The peers' exports and compilations take minutes and 4 GB, once. They are kept in
`~/.cache/eagerflow/runtimes`, or in the folder that `BENCHMARK_CACHE` names.
"""

import argparse
import importlib.util
import statistics
import sys
from pathlib import Path

import numpy as np
from harness import CannotRun, Result, output_of, print_errors, print_row, ratio, show, turns
from runtime_models import MODELS

CASES = {name: (name, "float32") for name in MODELS}
CASES |= {f"{name}_bf16": (name, "bfloat16") for name in MODELS if name.startswith("llama")}
PEERS = {  # and what each imports
    "torch": ("torch",),
    "onnxruntime": ("torch", "onnx", "onnxruntime"),
    "openvino": ("torch", "onnx", "openvino"),
    "llama.cpp": ("llama_cpp", "gguf"),
    "estimate": (),
}
SIDES = ["eager", "compile", "trace", *PEERS]
_RATIOS = {
    "trace/best": ("best", "trace"),
    "compile/best": ("best", "compile"),
    "compile/torch": ("torch", "compile"),
}
_TOLERANCES = {"float32": 1e-3, "bfloat16": 0.1}  # as shares of an output's norm


def _enters(side: str, model: str, dtype: str, cores: list[int]) -> bool:
    if side == "estimate":
        return model == "llama_decode" and max(cores) <= 2
    if side == "llama.cpp" and not model.startswith("llama"):
        return False
    installed = all(map(importlib.util.find_spec, PEERS.get(side, ())))
    return installed and (side, dtype) != ("onnxruntime", "bfloat16")


def check_outputs(case: str, samples: list[tuple[str, list[list[float]]]]) -> None:
    for side, outputs in samples:
        for found, expected in zip(outputs, samples[0][1]):
            error = np.linalg.norm(np.subtract(found, expected)) / np.linalg.norm(expected)
            if not error <= _TOLERANCES[CASES[case][1]]:
                sys.exit(f"FAILED: in {case}, {side} differs from {samples[0][0]} by {error:.2g} of the norm")


def _race(case: str, options: argparse.Namespace) -> list[dict[str, Result]]:
    """For each number of threads, each side's median time or its error."""
    sides = [side for side in options.sides if _enters(side, *CASES[case], options.cores)]
    program = sys.executable, str(Path(__file__).with_name("runtime_sides.py"))
    settings = *CASES[case], str(options.seconds / 2), *map(str, options.cores)
    teams: list[dict[str, Result]] = [{side: {"rounds": []} for side in sides} for _ in options.cores]
    samples = []
    for side in turns(sides, options.rounds):
        try:
            results = output_of([*program, side, *settings], f"{side} failed a check in {case}")
        except CannotRun as error:
            if side not in PEERS:
                sys.exit(f"FAILED: {side} cannot run {case}: {error}")
            results = []
            for team in teams:
                team[side]["error"] = str(error)
        for team, result in zip(teams, results):
            team[side]["rounds"].append(result["ms"])
            team[side]["ms"] = statistics.median(team[side]["rounds"])
            samples += [(side, result["sample"])] if result.get("sample") else []
        check_outputs(case, samples)
    return teams


def _print_table(threads: int, rows: dict[str, dict[str, Result]], sides: list[str]) -> Result:
    print(f"\nms a call on {threads} thread{'s' * (threads > 1)}, and speed over a peer's")
    print_row(f"{'case':18}", *sides, *_RATIOS, width=14)
    for case, row in rows.items():
        peers = {side: row[side]["ms"] for side in PEERS if "ms" in row.get(side, ())}
        if "llama.cpp" in peers:
            peers.pop("estimate", None)
        row["best"] = {"ms": min(peers.values(), default=None)}
        row["ratios"] = {name: ratio(row, "ms", *terms) for name, terms in _RATIOS.items()}
        figures = *(row.get(side, {}).get("ms") for side in sides), *row["ratios"].values()
        print_row(f"{case:18}", *(show(each, ".2f") for each in figures), width=14)
        print_errors(row)
    columns = {name: [row["ratios"][name] for row in rows.values()] for name in _RATIOS}
    means = {name: statistics.geometric_mean(each) if all(each) else None for name, each in columns.items()}
    print_row(
        f"{'geometric mean':18}", *[""] * len(sides), *(show(x, ".2f") for x in means.values()), width=14
    )
    return {"cases": rows, "geometric_mean": means}


def compare_runtimes(options: argparse.Namespace) -> Result:
    raced = {}
    for case in options.cases:
        print(f"Racing {case} ...", flush=True)
        raced[case] = _race(case, options)
    tables = {
        threads: _print_table(threads, {case: teams[at] for case, teams in raced.items()}, options.sides)
        for at, threads in enumerate(options.cores)
    }
    return {"runtimes": tables}
