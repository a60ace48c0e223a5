"""Timing a statement, warmed up and on a stated number of threads."""

from __future__ import annotations

import enum
import textwrap
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import eagerflow as ef
from eagerflow._core.values.device import is_present
from eagerflow.utils.benchmark._measurement import Measurement, TaskSpec

_Callback = Callable[[int, float], Any]


class Language(enum.Enum):
    """The language of a statement."""

    PYTHON = 0
    CPP = 1


def timer() -> float:
    """The time in seconds, once a GPU has done its work."""
    if is_present("cuda"):
        ef.cuda.synchronize()
    return timeit.default_timer()


@contextmanager
def set_torch_threads(n: int) -> Iterator[None]:
    """Compute on `n` threads within a block."""
    before = ef.get_num_threads()
    ef.set_num_threads(n)
    try:
        yield
    finally:
        ef.set_num_threads(before)


class Timer:
    """Like `timeit.Timer`, but it warms up, runs on `num_threads` threads, and gives a `Measurement`.

    The statement sees `globals`, and `torch`. `Compare` makes a table for each `label`, a row for each
    `sub_label` and `env`, and a column for each `description`.
    """

    def __init__(
        self,
        stmt: str = "pass",
        setup: str = "pass",
        global_setup: str = "",
        timer: Callable[[], float] = timer,
        globals: dict[str, Any] | None = None,
        label: str | None = None,
        sub_label: str | None = None,
        description: str | None = None,
        env: str | None = None,
        num_threads: int = 1,
        language: Language | str = Language.PYTHON,
    ) -> None:
        if language not in (Language.PYTHON, "py", "python") or global_setup:
            raise NotImplementedError("Timer: only Python is timed, and global_setup is for C++; use setup")
        if not isinstance(stmt, str):
            raise ValueError(
                f"Timer: expected stmt as a string, got {type(stmt).__name__}; pass it in globals"
            )
        stmt, setup = (textwrap.dedent(each).strip() for each in (stmt, setup))
        self._timer = timeit.Timer(stmt, setup, timer, {"torch": ef, **(globals or {})})
        self._task_spec = TaskSpec(stmt, setup, "", label, sub_label, description, env, num_threads)

    def timeit(self, number: int = 1_000_000) -> Measurement:
        """One time, of `number` runs."""
        if number < 1:
            raise ValueError(f"timeit: expected a positive number of runs, got {number}")
        with set_torch_threads(self._task_spec.num_threads):
            self._timer.timeit(max(number // 100, 2))
            return Measurement(number, [self._timer.timeit(number)], self._task_spec)

    def blocked_autorange(self, callback: _Callback | None = None, min_run_time: float = 0.2) -> Measurement:
        """Times of blocks of runs, for `min_run_time` seconds. `callback(runs, seconds)` sees each."""
        return self._ef_measure(lambda _: True, min_run_time, min_run_time, callback)

    def adaptive_autorange(
        self,
        threshold: float = 0.1,
        *,
        min_run_time: float = 0.01,
        max_run_time: float = 10.0,
        callback: _Callback | None = None,
    ) -> Measurement:
        """Like `blocked_autorange`, until the interquartile range is below `threshold` times the median."""

        def is_enough(result: Measurement) -> bool:
            return len(result.raw_times) > 3 and result.meets_confidence(threshold)

        return self._ef_measure(is_enough, min_run_time, max_run_time, callback)

    def _ef_block_size(self, seconds: float) -> int:
        """So many runs that reading the clock does not show. Finding it warms the statement up."""
        overhead, number = sorted(self._timer.timeit(0) for _ in range(5))[2], 1
        self._timer.timeit(2)
        while self._timer.timeit(number) < min(max(overhead * 1e4, seconds / 1e3), seconds) and number < 1e8:
            number *= 10
        return number

    def _ef_measure(
        self, is_enough: Callable[[Measurement], bool], least: float, most: float, callback: _Callback | None
    ) -> Measurement:
        with set_torch_threads(self._task_spec.num_threads):
            result, total = Measurement(self._ef_block_size(least), [], self._task_spec), 0.0
            while True:
                result.raw_times.append(seconds := self._timer.timeit(result.number_per_run))
                total += max(seconds, 1e-6)  # so that a clock that stands still ends the loop too
                if callback is not None:
                    callback(result.number_per_run, seconds)
                if total >= most or (total >= least and is_enough(result)):
                    return result
