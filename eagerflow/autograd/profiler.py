"""Recording the ops of a block. `eagerflow.profiler` adds a schedule."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager, ContextDecorator, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from eagerflow._backends.cuda import runtime
from eagerflow._core.mode import Interpreter, local, switched
from eagerflow._core.values.storage import finish_graphs
from eagerflow._core.values.tensor import Tensor
from eagerflow._interpreters.events import Average, Averages, EventList
from eagerflow._interpreters.profile import Event as FunctionEvent
from eagerflow._interpreters.profile import Recorder
from eagerflow._table import Table

__all__ = ["EventList", "FunctionEvent", "emit_nvtx", "profile", "record_function"]


class record_function(ContextDecorator):
    """Time a block as one event, with the backend "block" and `args` as its reason. Totals leave it out."""

    def __init__(self, name: str, args: str | None = None) -> None:
        self.name, self.args, self._start = name, args, 0.0
        self._ef_recorder: Any = None

    def _recreate_cm(self) -> record_function:
        return record_function(self.name, self.args)

    def __enter__(self) -> record_function:
        if (recorder := local.mode.entered.get("profiler")) is not None:
            finish_graphs()
            self._ef_recorder = recorder
            recorder.open_blocks += 1
        self._start = time.perf_counter()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._ef_recorder is not None:
            finish_graphs()
            self._ef_recorder.open_blocks -= 1
            self._ef_recorder = None
        if (recorder := local.mode.entered.get("profiler")) is not None:
            recorder.note_block(self.name, self.args or "record_function", self._start)


class _Marker(Interpreter):
    rank = 45

    def __init__(self, record_shapes: bool) -> None:
        self.record_shapes = record_shapes

    def process(self, call: Any) -> Any:
        shapes = [list(each._ef_memory.spec.shape) for each in call.arguments if isinstance(each, Tensor)]
        nvtx = runtime.cupy().cuda.nvtx
        nvtx.RangePush(f"{call.op.name}, sizes = {shapes}" if self.record_shapes else call.op.name)
        try:
            return call.proceed()
        finally:
            nvtx.RangePop()


def emit_nvtx(enabled: bool = True, record_shapes: bool = False) -> AbstractContextManager[Any]:
    """A block in which each op is a range on the timeline of NVIDIA's profilers. It needs a GPU."""
    if not enabled:
        return nullcontext()
    runtime.require_devices()
    return switched(nvtx=_Marker(record_shapes))


@dataclass
class _ExperimentalConfig:
    """With `verbose`, PyTorch keeps the stacks that `with_stack` asks for. Here they are always kept."""

    verbose: bool = False


class profile:
    """Record every op that this thread runs inside a `with` block, forward and backward.

    Each op's new memory is always recorded; `profile_memory` also notes when it is freed, for `peak_memory`
    and the trace. `with_modules` is for TorchScript in PyTorch, and here means `with_stack`. With
    `acc_events`, a second block adds to the first one's events.
    """

    def __init__(
        self,
        enabled: bool = True,
        *,
        use_cuda: bool = False,
        use_device: str | None = None,
        record_shapes: bool = True,
        with_flops: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_modules: bool = False,
        acc_events: bool = False,
        experimental_config: _ExperimentalConfig | None = None,
    ) -> None:
        if not isinstance(experimental_config, (_ExperimentalConfig, type(None))):
            raise TypeError(f"profile: expected an _ExperimentalConfig, got {experimental_config!r}")
        if use_cuda or use_device:
            raise NotImplementedError("profile: only the CPU's time can be recorded")
        self.enabled, self._record_shapes, self._accumulates = enabled, record_shapes, acc_events
        self._recorder = Recorder(with_flops, with_stack or with_modules, profile_memory)
        self._memory: list[tuple[float, int]] | None = [] if profile_memory else None
        self._undo: dict[str, Any] | None = None
        self._thread = self._earlier = 0

    def _begin(self) -> None:
        if self._undo is not None:
            raise RuntimeError("profile: this profiler is already running")
        if not self._accumulates:
            self._recorder.events = []
            self._memory = self._memory and []
        self._thread, self._earlier = threading.get_native_id(), len(self._recorder.events)
        finish_graphs()
        self._undo = local.mode.update(profiler=self._recorder)

    def _end(self) -> None:
        """An enclosing profiler gets the events too."""
        if self._undo is None or local.mode.entered.get("profiler") is not self._recorder:
            raise RuntimeError("profile: this is not the running profiler of this thread")
        finish_graphs()
        local.mode.update(**self._undo)
        self._undo = None
        if self._recorder.allocations is not None:
            earlier = self._memory or []
            # What an earlier stretch left alive is no longer watched.
            left = [(earlier[-1][0], -sum(nbytes for _, nbytes in earlier))] if earlier else []
            self._memory = earlier + left + self._recorder.allocations.finish()
        if (outer := local.mode.entered.get("profiler")) is not None:
            outer.events.extend(self._recorder.events[self._earlier :])

    def __enter__(self) -> Any:
        if not self.enabled:
            return None
        self._begin()
        return self

    def __exit__(self, *exception: object) -> None:
        if self.enabled:
            self._end()

    @property
    def function_events(self) -> EventList:
        events = self._recorder.events
        shown = events if self._record_shapes else [replace(event, input_shapes=[]) for event in events]
        return EventList(shown, self._thread, self._memory)

    @property
    def peak_memory(self) -> int | None:
        """With `profile_memory`, the most bytes that tensors made while recording held at one time."""
        return self.function_events._peak_memory()

    def toggle_collection_dynamic(self, enable: bool, activities: Iterable[Any]) -> None:
        """Pause or resume the noting of events, if `activities` has the CPU."""
        if any(each.name == "CPU" for each in activities):
            self._recorder.is_paused = not enable

    @property
    def self_cpu_time_total(self) -> float:
        return self.function_events.self_cpu_time_total

    def total_average(self) -> Average:
        """The sum of all kernels."""
        return self.function_events.total_average()

    def key_averages(self, group_by_input_shape: bool = False, group_by_stack_n: int = 0) -> Averages:
        """The events summed by op and backend, and optionally by input shapes and the innermost callers."""
        return self.function_events.key_averages(group_by_input_shape, group_by_stack_n)

    def table(self, *args: Any, **kwargs: Any) -> Table:
        """A row for each event."""
        return self.function_events.table(*args, **kwargs)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the events as JSON for Perfetto or chrome://tracing, compressed if the name ends in .gz."""
        self.function_events.export_chrome_trace(path)

    def export_stacks(self, path: str | os.PathLike[str], metric: str = "self_cpu_time_total") -> None:
        """Write each stack of callers with its microseconds, as flame graphs are drawn from."""
        self.function_events.export_stacks(path, metric)

    def __repr__(self) -> str:
        return repr(self.key_averages())

    def _repr_html_(self) -> str:
        return self.key_averages()._repr_html_()
