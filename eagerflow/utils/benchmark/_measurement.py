"""The times that one statement took."""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections.abc import Iterable
from typing import Any

import numpy as np

_UNITS = {
    "s": ("second", 1.0),
    "ms": ("millisecond", 1e-3),
    "us": ("microsecond", 1e-6),
    "ns": ("nanosecond", 1e-9),
}
_NOISY = 0.1  # an interquartile range of this share of the median
_MOST_FIGURES = 5


def select_unit(t: float) -> tuple[str, float]:
    """The unit in which `t` seconds read best, and its length in seconds."""
    return next(((unit, size) for unit, (_, size) in _UNITS.items() if t >= size), ("ns", 1e-9))


def unit_to_english(u: str) -> str:
    """Such as "microsecond" for "us"."""
    return _UNITS[u][0]


def trim_sigfig(x: float, n: int) -> float:
    """`x` rounded to `n` significant figures."""
    return float(f"{x:.{n}g}")


def ordered_unique(elements: Iterable[Any]) -> list[Any]:
    """Each element once, in the order in which they first come."""
    return list(dict.fromkeys(elements))


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


@dataclasses.dataclass(frozen=True)
class TaskSpec:
    """What a `Timer` runs, and how `Compare` labels it."""

    stmt: str
    setup: str
    global_setup: str = ""
    label: str | None = None
    sub_label: str | None = None
    description: str | None = None
    env: str | None = None
    num_threads: int = 1

    @property
    def title(self) -> str:
        """The label, or else the statement, with the sub-label."""
        return (self.label or self.stmt) + (f": {self.sub_label}" if self.sub_label else "")

    def setup_str(self) -> str:
        """The setup as it is shown."""
        if self.setup in ("", "pass"):
            return ""
        return (
            "\n  ".join(["setup:", *self.setup.splitlines()])
            if "\n" in self.setup
            else f"setup: {self.setup}"
        )

    def summarize(self) -> str:
        """The title, description and setup."""
        return "\n".join(filter(None, (self.title, self.description, self.setup_str())))


@dataclasses.dataclass(repr=False)
class Measurement:
    """Each of `raw_times` is the seconds of `number_per_run` runs. The statistics are of one run.

    It has the attributes of its `task_spec` too.
    """

    number_per_run: int
    raw_times: list[float]
    task_spec: TaskSpec
    metadata: dict[Any, Any] | None = None

    def __getattr__(self, name: str) -> Any:
        if name in (*TaskSpec.__dataclass_fields__, "title"):
            return getattr(self.task_spec, name)
        raise AttributeError(f"Measurement has no attribute {name!r}")

    @property
    def times(self) -> list[float]:
        return [each / self.number_per_run for each in self.raw_times]

    @property
    def median(self) -> float:
        return statistics.median(self.times)

    @property
    def mean(self) -> float:
        return statistics.fmean(self.times)

    @property
    def iqr(self) -> float:
        """The interquartile range."""
        return float(np.subtract(*np.quantile(self.times, [0.75, 0.25])))

    @property
    def significant_figures(self) -> int:
        """How many digits of the median the spread of the middle half of the times bears out."""
        times = sorted(self.times)
        middle = times[len(times) // 4 : len(times) - len(times) // 4]
        # The half width of an interval of 90%, and no less than what a clock can tell.
        doubt = max(1.645 * statistics.pstdev(middle) / math.sqrt(len(middle)), 25e-9)
        return min(max(int(math.log10(max(self.median / doubt, 1))), 1), _MOST_FIGURES)

    def meets_confidence(self, threshold: float = _NOISY) -> bool:
        """Whether the interquartile range is below this share of the median."""
        return self.iqr < threshold * self.median

    @property
    def has_warnings(self) -> bool:
        return self.iqr > 0 and not self.meets_confidence()

    @property
    def as_row_name(self) -> str:
        return self.sub_label or self.stmt

    @staticmethod
    def merge(measurements: Iterable[Measurement]) -> list[Measurement]:
        """One measurement for each task, with all its times, and no metadata."""
        times: dict[TaskSpec, list[float]] = {}
        for each in measurements:
            times.setdefault(each.task_spec, []).extend(each.times)
        return [Measurement(1, each, task) for task, each in times.items()]

    def __repr__(self) -> str:
        (unit, size), count = select_unit(self.median), len(self.raw_times)
        lines = [f"{'Median: ' * (count > 1)}{self.median / size:.2f} {unit}"]
        if count >= 4:
            low, high = np.quantile(self.times, [0.25, 0.75]) / size
            lines.append(f"IQR:    {high - low:.2f} {unit} ({low:.2f} to {high:.2f})")
        runs = f"{_counted(count, 'measurement')} of {_counted(self.number_per_run, 'run')}"
        lines.append(f"{runs}, {_counted(self.num_threads, 'thread')}")
        if self.has_warnings:
            lines.append("WARNING: the times vary widely; something else may be using the machine")
        return "\n  ".join([self.task_spec.summarize(), *lines])
