"""Measures the memory of each case's call.

The job is the bytes of its inputs, outputs and gradients; an expanded tensor counts for what it stores. The
peak is what the call holds at most, outputs and gradients included: the pool's peak plus NumPy's, or the
growth of the resident set where that is more, as it is when LAPACK or oneDNN allocates.
"""

import contextlib
import gc
import math
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from cases.survey import all_cases, describe, leaves_of, matches

import eagerflow as ef
from eagerflow import Tensor

SMALLEST_JOB = 1 << 20  # a smaller one counts as this, since plans and generated code take some too


class Footprint(NamedTuple):
    job: int
    forward: int
    peak: int  # of forward and backward together
    seconds: float


def stored_bytes(value: Any) -> int:
    if isinstance(value, Tensor) and value.sparse_dim():
        return value.nbytes
    if isinstance(value, Tensor):
        sizes = (size for size, step in zip(value.shape, value.stride()) if step)
        return math.prod(sizes) * value.element_size()
    return memoryview(value).nbytes if isinstance(value, (np.ndarray, bytes)) else 0


def _resident(field: str) -> int:
    with contextlib.suppress(OSError):
        return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) << 10
    return 0


@contextlib.contextmanager
def watching(resident: bool = False) -> Iterator[Callable[[], int]]:
    """Gives a function that tells the most bytes that the block has held so far."""
    gc.collect(0)
    ef.empty_cache()
    ef.reset_peak_memory_stats()
    try:
        Path("/proc/self/clear_refs").write_text("5")  # starts VmHWM again
    except OSError:
        resident = False
    pooled, before = ef.memory_stats()["allocated_bytes"], _resident("VmRSS")

    def peak() -> int:
        counted = ef.memory_stats()["peak_allocated_bytes"] - pooled + tracemalloc.get_traced_memory()[1]
        return max(counted, _resident("VmHWM") - before) if resident else counted

    tracemalloc.start()
    try:
        yield peak
    finally:
        tracemalloc.stop()


def footprint(function: Callable[..., Any], arguments: Any, resident: bool = False) -> Footprint:
    *arguments, keywords = arguments if isinstance(arguments[-1], dict) else (*arguments, {})
    start = time.perf_counter()
    with watching(resident) as peak, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        outputs = list(leaves_of(function(*arguments, **keywords)))
        forward = peak()
        roots = [each for each in outputs if isinstance(each, Tensor) and each.requires_grad]
        seeds = [
            each.detach() if each.sparse_dim() else ef.ones(each.shape, dtype=each.dtype) for each in roots
        ]
        if roots:
            ef.autograd.backward(roots, seeds)
        most = peak()
    inputs = list(leaves_of((arguments, keywords)))
    gradients = [each for each in inputs if isinstance(each, Tensor) and each.requires_grad]
    job = sum(map(stored_bytes, (*inputs, *outputs, *seeds, *gradients)))
    return Footprint(job, forward, most, time.perf_counter() - start)


def survey(patterns: Sequence[str]) -> list[dict[str, Any]]:
    """A row for each case whose name matches, the worst first. In a shape, * marks an expanded dimension."""
    ef.manual_seed(0)
    (ef.ones(100, 100) @ ef.ones(100, 100)).double().svd()  # loads the libraries
    rows = []
    for case in all_cases():
        if case.group != "chores" and matches(case.name, patterns):
            arguments = case.sample()
            label, found = describe(arguments), footprint(case.function, arguments, resident=True)
            ratio = found.peak / max(found.job, SMALLEST_JOB)
            rows.append({"name": case.name, "arguments": label, **found._asdict(), "ratio": ratio})
    return sorted(rows, key=lambda row: -row["ratio"])
