"""Runs measurements in alternating fresh processes, and prints their figures."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

OURS, PEER = "eagerflow", "torch"
TUNED, ONNX, INT8, OTHER_DNNL = "torch_tuned", "onnxruntime", "eagerflow_int8", "eagerflow_other_onednn"
PINNED = "eagerflow_pinned"
# The library that each of these imports, and what it adds to a measurement's arguments.
VARIANTS = {
    PINNED: (OURS, {"pinned": True}),
    TUNED: (PEER, {"tuned": True}),
    INT8: (OURS, {"int8": True}),
    OTHER_DNNL: (OURS, {}),
}
INFERENCE = "resnet18_infer"
LOSS_TOLERANCE = 1e-3
Result = dict[str, Any]


class CannotRun(Exception):
    """A measurement's process failed; the message is its last line."""


def variables_of(library: str) -> dict[str, str]:
    """Without oneDNN there is no OpenMP either, as on macOS."""
    if library != OTHER_DNNL:
        return {}
    file = os.environ["BENCHMARK_DNNL"]
    return {"EAGERFLOW_DNNL": file, "EAGERFLOW_OPENMP": "0" if file == "none" else "1"}


def measure(library: str, task: str, **arguments: Any) -> Any:
    if library == ONNX:
        library, task = PEER, f"onnx_{task}"
    variables = variables_of(library)
    library, extra = VARIANTS.get(library, (library, {}))
    arguments |= extra
    command = [
        sys.executable,
        str(Path(__file__).with_name("measure.py")),
        library,
        task,
        json.dumps(arguments),
    ]
    return output_of(command, f"{library} gave a wrong result in {task} {arguments}", **variables)


def output_of(command: Sequence[str], if_wrong: str, **variables: str) -> Any:
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    if "AssertionError" in done.stderr:
        sys.exit(f"FAILED: {if_wrong}:\n{done.stderr}")
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "Error" in line.partition(":")[0]]
        raise CannotRun(errors[-1].strip() if errors else f"exit status {done.returncode}")
    return json.loads(done.stdout.splitlines()[-1])


def turns(libraries: Sequence[str], rounds: int) -> Iterator[str]:
    """Each library once a round. Every other round is reversed, so that drift favours none."""
    for number in range(rounds):
        yield from reversed(libraries) if number % 2 else libraries


def alternate(libraries: Sequence[str], rounds: int, task: str, **arguments: Any) -> dict[str, Result]:
    """Each library's medians over the rounds and the rounds themselves, or its error."""
    runs: dict[str, list[Result]] = {library: [] for library in libraries}
    results = {}
    for library in turns(libraries, rounds):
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


def compare_other_onednn(report: dict[str, Any], options: argparse.Namespace) -> float | None:
    """Adds the speed with `--dnnl`, as a share of the usual one, to each row. Returns their mean."""
    version = options.dnnl_version and ".".join(map(str, options.dnnl_version))
    print(f"\neagerflow on oneDNN {version}" if version else "\neagerflow without oneDNN or OpenMP")
    print_row(f"{'':17}", "ms", "speed")
    speeds = []
    for name, row in report.items():
        speed = row["other_onednn_speed"] = ratio(row, "step_ms", OURS, OTHER_DNNL)
        print_row(f"{name:17}", show(figure(row, OTHER_DNNL, "step_ms"), ".2f"), show(speed, ".2f"))
        speeds += [speed] if speed else []
    mean = statistics.geometric_mean(speeds) if speeds else None
    print_row(f"{'geometric mean':17}", "", show(mean, ".2f"))
    return mean


def print_errors(results: dict[str, Result]) -> None:
    for library, result in results.items():
        if error := result.get("error"):
            print(f"  {library} cannot run it: {error}")
