"""Timing one action."""

import statistics
import time
from collections.abc import Callable
from typing import Any

LEAST_STEPS = 3


def repeat(action: Callable[[], Any], seconds: float, least: int) -> list[float]:
    """How long each call took, calling for `seconds` and at least `least` times."""
    durations: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(durations) < least:
        action()
        durations.append(time.perf_counter() - start)
    return durations


def median_seconds(action: Callable[[], Any], seconds: float) -> float:
    return statistics.median(repeat(action, seconds, LEAST_STEPS))
