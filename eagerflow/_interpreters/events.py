"""What a profiler has noted: summed up, in tables and in files."""

from __future__ import annotations

import collections
import gzip
import itertools
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from eagerflow._atomic import replacing
from eagerflow._core.mode import InPlace
from eagerflow._interpreters.profile import BLOCK, Event, Measured
from eagerflow._table import Table, in_units

_MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1}
_SORT_KEYS = (
    "cpu_time_total", "self_cpu_time_total", "cpu_time", "count", "allocated_bytes", "cpu_memory_usage",
    "self_cpu_memory_usage", "flops",
    *(name for name in vars(Measured) if "device_" in name or "cuda_" in name),
)  # fmt: skip


@dataclass
class Average(Measured):
    """The events of one op on one backend. Times are in microseconds."""

    key: str
    backend: str
    input_shapes: list[list[int]] | None
    stack: tuple[str, ...] = ()
    count: int = 0
    cpu_time_total: float = 0.0
    in_place: int = 0
    allocated_bytes: int = 0
    flops: int = 0
    self_cpu_time_total: float = 0.0
    is_nested: bool = True

    @property
    def name(self) -> str:
        return self.key

    @property
    def cpu_time(self) -> float:
        return self.cpu_time_total / self.count

    def add(self, event: Event) -> None:
        self.count += 1
        self.cpu_time_total += event.cpu_time
        self.self_cpu_time_total += event.self_cpu_time_total
        self.is_nested &= event.is_nested
        self.in_place += event.inplace is InPlace.NON_RESTRICTING
        self.allocated_bytes += event.allocated_bytes
        self.flops += event.flops


class Averages(list[Average]):
    _peak_memory: int | None = None

    @property
    def self_cpu_time_total(self) -> float:
        return sum(each.cpu_time_total for each in self if each.backend != BLOCK)

    def table(
        self,
        sort_by: str | None = None,
        row_limit: int = 100,
        max_src_column_width: int = 75,
        max_name_column_width: int = 55,
        max_shapes_column_width: int = 80,
        header: str | None = None,
        top_level_events_only: bool = False,
        time_unit: str | None = None,
    ) -> Table:
        """A table, by default with the most time first. A negative `row_limit` shows every row.

        `top_level_events_only` leaves out what ran only within blocks.
        """
        total_unit, mean_unit = time_unit or "ms", time_unit or "us"
        if total_unit not in _MICROSECONDS:
            raise ValueError(f"table: time_unit must be one of {', '.join(_MICROSECONDS)}, got {time_unit!r}")
        sort_by, total = sort_by or "cpu_time_total", self.self_cpu_time_total
        if sort_by not in _SORT_KEYS:
            raise ValueError(f"table: sort_by must be one of {', '.join(_SORT_KEYS)}, got {sort_by!r}")
        columns: dict[str, Any] = {
            "Name": lambda each: each.key[:max_name_column_width],
            "Backend": lambda each: each.backend,
            "Calls": lambda each: each.count,
            f"Total {total_unit}": lambda each: f"{each.cpu_time_total / _MICROSECONDS[total_unit]:.3f}",
            "Share": lambda each: (
                "" if each.backend == BLOCK else f"{each.cpu_time_total / (total or 1):.1%}"
            ),
            f"Mean {mean_unit}": lambda each: (
                f"{each.cpu_time / _MICROSECONDS[mean_unit]:.{3 if time_unit else 1}f}"
            ),
            "In place": lambda each: each.in_place,
            "New MB": lambda each: f"{each.allocated_bytes / 1e6:.2f}",
        }
        if any(each.flops for each in self):
            columns["MFLOPs"] = lambda each: f"{each.flops / 1e6:.3f}"
        numbers = range(2, len(columns))
        if any(each.input_shapes is not None for each in self):
            columns["Input shapes"] = lambda each: str(each.input_shapes)[:max_shapes_column_width]
        if any(each.stack for each in self):
            columns["Source"] = lambda each: " < ".join(place[-max_src_column_width:] for place in each.stack)
        shown = (each for each in self if not (top_level_events_only and each.is_nested))
        ordered = sorted(shown, key=lambda each: -getattr(each, sort_by))[
            : None if row_limit < 0 else row_limit
        ]
        rows = [list(columns), *([cell(each) for cell in columns.values()] for each in ordered)]
        notes = [*([header] if header else []), f"Total: {total / 1e3:.3f} ms in kernels"]
        if self._peak_memory is not None:
            notes.append(f"Peak: {in_units(self._peak_memory)} of new tensors")
        return Table._of(rows, set(range(len(columns))) - set(numbers), notes)

    def __repr__(self) -> str:
        return str(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


class EventList(list[Event]):
    """Each call on one thread, in order, with `name`, `backend`, `input_shapes`, `cpu_time` and `reason`."""

    def __init__(
        self, events: Iterable[Event] = (), thread: int = 0, memory: list[tuple[float, int]] | None = None
    ) -> None:
        super().__init__(events)
        self._thread, self._memory = thread, memory

    def _totals(self) -> list[int]:
        """The bytes of new tensors that are alive after each change."""
        return list(itertools.accumulate(nbytes for _, nbytes in self._memory or ()))

    def _peak_memory(self) -> int | None:
        return None if self._memory is None else max(self._totals(), default=0)

    @property
    def self_cpu_time_total(self) -> float:
        return self.total_average().cpu_time_total

    def total_average(self) -> Average:
        """The sum of all kernels."""
        total = Average("Total", "", None)
        for event in self:
            if event.backend != BLOCK:
                total.add(event)
        return total

    def key_averages(self, group_by_input_shapes: bool = False, group_by_stack_n: int = 0) -> Averages:
        """The events summed by op and backend, and optionally by input shapes and the innermost callers."""
        groups: dict[tuple[Any, ...], Average] = {}
        for event in self:
            shapes, stack = (
                event.input_shapes if group_by_input_shapes else None,
                event.stack[:group_by_stack_n],
            )
            key = event.key, event.backend, str(shapes), stack
            groups.setdefault(key, Average(event.key, event.backend, shapes, stack)).add(event)
        averages = Averages(groups.values())
        averages._peak_memory = self._peak_memory()
        return averages

    def table(self, sort_by: str | None = None, row_limit: int = 100, **widths: Any) -> Table:
        """`Averages.table`, with a row for each event."""
        rows = (each for event in self for each in EventList([event]).key_averages(True))
        return Averages(rows).table(sort_by, row_limit, **widths)

    table.__wrapped__ = Averages.table  # type: ignore[attr-defined]

    def export_chrome_trace(
        self, path: str | os.PathLike[str], metadata: dict[str, Any] | None = None
    ) -> None:
        """Write JSON for Perfetto or chrome://tracing, compressed if the name ends in .gz."""
        events = sorted(self, key=lambda event: event.start)
        origin = events[0].start if events else 0
        trace = [
            {
                "name": str(event.name),
                "cat": event.backend,
                "ph": "X",
                "ts": round(event.start - origin, 3),
                "dur": round(event.cpu_time, 3),
                "pid": os.getpid(),
                "tid": self._thread,
                "args": {
                    "input_shapes": event.input_shapes,
                    "inplace": event.inplace.name,
                    "reason": event.reason,
                    "allocated_bytes": event.allocated_bytes,
                },
            }
            for event in events
        ]
        trace += [
            {
                "name": "[memory]",
                "ph": "C",
                "ts": round(time - origin, 3),
                "pid": os.getpid(),
                "args": {"Total Allocated": total},
            }
            for (time, _), total in zip(self._memory or (), self._totals())
        ]
        text = json.dumps({**(metadata or {}), "traceEvents": trace, "displayTimeUnit": "ms"}).encode()
        with replacing("export_chrome_trace", path, durable=False) as file:
            file.write(gzip.compress(text) if os.fsdecode(path).endswith(".gz") else text)

    def export_stacks(self, path: str | os.PathLike[str], metric: str = "self_cpu_time_total") -> None:
        """Write each stack of callers with its microseconds, as flame graphs are drawn from."""
        if metric != "self_cpu_time_total" or not all(event.stack for event in self):
            raise ValueError("export_stacks: expected metric='self_cpu_time_total', and with_stack=True")
        times: dict[str, float] = collections.defaultdict(float)
        for event in self:
            if event.backend != BLOCK:
                times[";".join((*event.stack[::-1], event.name)).replace(" ", "_")] += event.cpu_time
        with replacing("export_stacks", path, durable=False) as file:
            file.write("".join(f"{stack} {round(time)}\n" for stack, time in times.items()).encode())
