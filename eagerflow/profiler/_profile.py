"""Collecting events and summing them up."""

from __future__ import annotations

import enum
import gzip
import json
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from eagerflow._atomic import replacing
from eagerflow._core.mode import Event, InPlace, local
from eagerflow._interpreters.profile import Recorder
from eagerflow.profiler._table import Table

_BLOCK = "block"


class ProfilerActivity(enum.Enum):
    """What a profiler can watch."""

    CPU = 0
    CUDA = 1


@dataclass
class Average:
    """The events of one op on one backend. Times are in microseconds."""

    key: str
    backend: str
    input_shapes: list[list[int]] | None
    count: int = 0
    cpu_time_total: float = 0.0
    in_place: int = 0
    allocated_bytes: int = 0

    @property
    def name(self) -> str:
        return self.key

    @property
    def cpu_time(self) -> float:
        return self.cpu_time_total / self.count

    @property
    def self_cpu_time_total(self) -> float:
        """Events never nest, so this is `cpu_time_total`."""
        return self.cpu_time_total


class Averages(list[Average]):
    def table(self, sort_by: str | None = None, row_limit: int = 100) -> Table:
        """A table, by default with the most time first. A negative `row_limit` shows every row."""
        sort_by = sort_by or "cpu_time_total"
        if sort_by not in (
            keys := ("cpu_time_total", "self_cpu_time_total", "cpu_time", "count", "allocated_bytes")
        ):
            raise ValueError(f"table: sort_by must be one of {', '.join(keys)}, got {sort_by!r}")
        total = sum(each.cpu_time_total for each in self if each.backend != _BLOCK)
        rows = [
            ["Name", "Backend", "Calls", "Total ms", "Share", "Mean us", "In place", "New MB", "Input shapes"]
        ]
        ordered = sorted(self, key=lambda each: -getattr(each, sort_by))
        for each in ordered if row_limit < 0 else ordered[:row_limit]:
            times = (
                f"{each.cpu_time_total / 1e3:.3f}",
                "" if each.backend == _BLOCK else f"{each.cpu_time_total / (total or 1):.1%}",
                f"{each.cpu_time:.1f}",
            )
            memory = str(each.in_place), f"{each.allocated_bytes / 1e6:.2f}"
            rows.append([each.key, each.backend, str(each.count), *times, *memory, str(each.input_shapes)])
        if all(each.input_shapes is None for each in self):
            rows = [row[:-1] for row in rows]
        return Table._of(rows, (0, 1, 8), [f"Total: {total / 1e3:.3f} ms in kernels"])

    def __repr__(self) -> str:
        return str(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


@contextmanager
def record_function(name: str) -> Iterator[None]:
    """Time a block as one event, whose backend is "block". A table's total leaves these out."""
    start = time.perf_counter()
    try:
        yield
    finally:
        if (recorder := local.mode.entered.get("profiler")) is not None:
            recorder.note(name, _BLOCK, (), start, InPlace.NONE, "record_function")


class profile:
    """Record every op that this thread runs inside a `with` block, forward and backward.

    `record_shapes=False` leaves `input_shapes` empty.
    """

    def __init__(
        self, *, activities: Iterable[ProfilerActivity] | None = None, record_shapes: bool = True
    ) -> None:
        if activities is not None and set(activities) != {ProfilerActivity.CPU}:
            raise NotImplementedError("profile: only ProfilerActivity.CPU can be recorded")
        self._record_shapes = record_shapes
        self._recorder = Recorder()
        self._undo: dict[str, Any] | None = None
        self._thread = 0

    def start(self) -> None:
        """Begin recording, and forget what an earlier block recorded."""
        if self._undo is not None:
            raise RuntimeError("profile: this profiler is already running")
        self._recorder, self._thread = Recorder(), threading.get_native_id()
        self._undo = local.mode.update(profiler=self._recorder)

    def stop(self) -> None:
        """End recording. An enclosing profiler gets the events too."""
        if self._undo is None or local.mode.entered.get("profiler") is not self._recorder:
            raise RuntimeError("profile: this is not the running profiler of this thread")
        local.mode.update(**self._undo)
        self._undo = None
        if (outer := local.mode.entered.get("profiler")) is not None:
            outer.events.extend(self._recorder.events)

    def __enter__(self) -> profile:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def events(self) -> list[Event]:
        """Each call, in order, with `name`, `backend`, `input_shapes`, `cpu_time`, `inplace` and `reason`."""
        if self._record_shapes:
            return list(self._recorder.events)
        return [replace(event, input_shapes=[]) for event in self._recorder.events]

    def key_averages(self, group_by_input_shape: bool = False) -> Averages:
        """The events summed by op and backend, and optionally by input shapes."""
        groups: dict[tuple[str, ...], Average] = {}
        for event in self.events():
            shapes = event.input_shapes if group_by_input_shape else None
            key = event.name, event.backend, str(shapes)
            average = groups.setdefault(key, Average(event.name, event.backend, shapes))
            average.count += 1
            average.cpu_time_total += event.cpu_time
            average.in_place += event.inplace is InPlace.NON_RESTRICTING
            average.allocated_bytes += event.allocated_bytes
        return Averages(groups.values())

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the events as JSON for Perfetto or chrome://tracing, compressed if the name ends in .gz."""
        events = sorted(self.events(), key=lambda event: event.start)
        trace = [
            {
                "name": str(event.name),
                "cat": event.backend,
                "ph": "X",
                "ts": round(event.start - events[0].start, 3),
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
        text = json.dumps({"traceEvents": trace, "displayTimeUnit": "ms"}).encode()
        with replacing("export_chrome_trace", path, durable=False) as file:
            file.write(gzip.compress(text) if os.fsdecode(path).endswith(".gz") else text)

    def __repr__(self) -> str:
        return repr(self.key_averages())

    def _repr_html_(self) -> str:
        return self.key_averages()._repr_html_()
