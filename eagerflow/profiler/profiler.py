"""Recording the ops of chosen steps of a loop."""

from __future__ import annotations

import enum
import json
import os
import socket
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

from eagerflow._core.mode import warn
from eagerflow._core.values.device import is_present
from eagerflow._interpreters.events import EventList
from eagerflow.autograd import profiler as _recording

__all__ = [
    "ProfilerAction", "ProfilerActivity", "kineto_available", "profile", "schedule", "supported_activities",
    "tensorboard_trace_handler",
]  # fmt: skip


class ProfilerActivity(enum.Enum):
    """What a profiler can be asked to watch."""

    CPU = 0
    CUDA = 1
    XPU = 2
    MTIA = 3
    HPU = 4
    PrivateUse1 = 5


class ProfilerAction(enum.Enum):
    """What a schedule asks of a profiler during one step."""

    NONE = 0
    WARMUP = 1
    RECORD = 2
    RECORD_AND_SAVE = 3


_RECORDING = (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE)


def supported_activities() -> set[ProfilerActivity]:
    """What `profile` can watch."""
    return {ProfilerActivity.CPU}


def kineto_available() -> bool:
    """True, by which PyTorch means that `profile` takes a schedule."""
    return True


def schedule(
    *, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0, skip_first_wait: int = 0
) -> Callable[[int], ProfilerAction]:
    """After `skip_first` steps, `repeat` cycles (0: no end) that wait, warm up and record so many steps."""
    if min(wait, warmup, active - 1, repeat, skip_first) < 0:
        raise ValueError("schedule: active must be at least 1, and no other count may be negative")

    def action(step: int) -> ProfilerAction:
        cycle, place = divmod(step - skip_first + (wait if skip_first_wait else 0), wait + warmup + active)
        if step < skip_first or place < wait or 0 < repeat <= cycle:
            return ProfilerAction.NONE
        if place < wait + warmup:
            return ProfilerAction.WARMUP
        return _RECORDING[place == wait + warmup + active - 1]

    return action


def _default_schedule_fn(step: int) -> ProfilerAction:
    return ProfilerAction.RECORD


def tensorboard_trace_handler(
    dir_name: str, worker_name: str | None = None, use_gzip: bool = False
) -> Callable[[profile], None]:
    """An `on_trace_ready` that writes each cycle's trace to a new file in a folder."""

    def write(profiler: profile) -> None:
        os.makedirs(dir_name, exist_ok=True)
        name = f"{worker_name or f'{socket.gethostname()}_{os.getpid()}'}.{time.time_ns()}.pt.trace.json"
        profiler.export_chrome_trace(os.path.join(dir_name, name + ".gz" * use_gzip))

    return write


class profile(_recording.profile):
    """Record every op that this thread runs inside a `with` block, or in the steps that `schedule` picks.

    Each of those steps is a block, and `on_trace_ready(profiler)` is called after each recorded stretch.
    The other options are those of `autograd.profiler.profile`.
    """

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[[profile], Any] | None = None,
        record_shapes: bool = True,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
        acc_events: bool = False,
        experimental_config: _recording._ExperimentalConfig | None = None,
    ) -> None:
        self.activities = supported_activities() if activities is None else set(activities)
        devices = sorted(each.name for each in self.activities - supported_activities())
        if ProfilerActivity.CPU not in self.activities or ("CUDA" in devices and is_present("cuda")):
            raise NotImplementedError("profile: only ProfilerActivity.CPU can be recorded")
        if devices:
            warn(f"profile: there is no {' or '.join(devices)} device, so only the CPU is recorded")
        super().__init__(
            record_shapes=record_shapes,
            with_flops=with_flops,
            profile_memory=profile_memory,
            with_stack=with_stack,
            with_modules=with_modules,
            acc_events=acc_events,
            experimental_config=experimental_config,
        )
        self.schedule, self.on_trace_ready = schedule or _default_schedule_fn, on_trace_ready
        self.step_num, self.current_action, self._started = 0, ProfilerAction.NONE, False
        self._metadata: dict[str, Any] = {}
        self._marks_steps, self._step = schedule is not None, ExitStack()

    def _change_to(self, action: ProfilerAction) -> None:
        self._step.close()
        before, self.current_action = self.current_action, action
        goes_on = before is ProfilerAction.RECORD and action in _RECORDING
        if before in _RECORDING and not goes_on:
            self._end()
            if self.on_trace_ready is not None:
                self.on_trace_ready(self)
        if action in _RECORDING and not goes_on:
            self._begin()
        if action in _RECORDING and self._marks_steps:
            self._step.enter_context(_recording.record_function(f"ProfilerStep#{self.step_num}"))

    def start(self) -> None:
        """Begin with the current step. Each recorded stretch forgets the one before, unless `acc_events`."""
        if self._started:
            raise RuntimeError("profile: this profiler is already running")
        self._change_to(self.schedule(self.step_num))
        self._started = True

    def step(self) -> None:
        """Say that the loop's next step begins."""
        self.step_num += 1
        if self._started:
            self._change_to(self.schedule(self.step_num))

    def stop(self) -> None:
        """End recording. An enclosing profiler gets the events too."""
        if not self._started:
            raise RuntimeError("profile: this is not the running profiler of this thread")
        self._change_to(ProfilerAction.NONE)
        self._started = False

    def __enter__(self) -> profile:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def events(self) -> EventList:
        """Each call, in order, with `name`, `backend`, `input_shapes`, `cpu_time`, `inplace` and `reason`."""
        return self.function_events

    def add_metadata(self, key: str, value: str) -> None:
        """Add an entry to the exported trace."""
        self._metadata[key] = value

    def add_metadata_json(self, key: str, value: str) -> None:
        """`add_metadata`, for a value in JSON."""
        self._metadata[key] = json.loads(value)

    preset_metadata_json = add_metadata_json

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the events as JSON for Perfetto or chrome://tracing, compressed if the name ends in .gz."""
        self.function_events.export_chrome_trace(path, self._metadata)
