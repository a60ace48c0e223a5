"""Streams and events. Each thread has a current stream on each device, and every op is enqueued there."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, ContextDecorator, ExitStack, contextmanager
from typing import Any

from eagerflow._backends.cuda import faults, general, runtime
from eagerflow._core.mode import local, switched
from eagerflow._core.values.device import as_device
from eagerflow._core.values.device import device as Device
from eagerflow._core.values.storage import Storage
from eagerflow.cuda._backward import MARKER


def _cuda_device(value: Any) -> Device:
    wanted = Device("cuda" if value is None else value)
    if wanted.type != "cuda":
        raise ValueError(f"expected a CUDA device, got '{wanted}'")
    return as_device(wanted)


@contextmanager
def device(device: Any) -> Iterator[None]:
    """Make a device the current one for a block. None, or a negative index, changes nothing."""
    if isinstance(device, int) and device < 0:
        yield
    else:
        with runtime.cupy().cuda.Device(_cuda_device(device).index):
            yield


_on = device


def device_of(obj: Any) -> AbstractContextManager[None]:
    """`device`, of a tensor or a storage. One that is on no GPU changes nothing."""
    return device(obj.device if obj.is_cuda else -1)


class Stream:
    """A queue of work on one device. A lower `priority` goes first."""

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        self.device = _cuda_device(device)
        with _on(self.device):
            self._stream = runtime.cupy().cuda.Stream(non_blocking=True, priority=priority)

    @classmethod
    def _of(cls, stream: Any) -> Stream:
        self = cls.__new__(cls)
        self.device, self._stream = _cuda_device(None), stream
        return self

    @property
    def cuda_stream(self) -> int:
        """The `cudaStream_t`."""
        return int(self._stream.ptr)

    def query(self) -> bool:
        """Whether all its work is done."""
        with _on(self.device):
            return bool(self._stream.done)

    def synchronize(self) -> None:
        """Wait until all its work is done."""
        with _on(self.device):
            self._stream.synchronize()
            faults.check()

    def record_event(self, event: Event | None = None) -> Event:
        """Record an event, by default a new one, and return it."""
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """Make later work wait for the event."""
        if event._event is not None:
            with _on(self.device):
                self._stream.wait_event(event._event)

    def wait_stream(self, stream: Stream) -> None:
        """Make later work wait for what another stream has now."""
        self.wait_event(stream.record_event())

    def _keep(self, storage: Storage) -> None:
        keep = runtime.CUDA.bound(self.device.index, general.keep_until_done)
        weakref.finalize(storage, keep, storage.contents[0], self._stream).atexit = False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and (self.device, self.cuda_stream) == (
            other.device,
            other.cuda_stream,
        )

    def __hash__(self) -> int:
        return hash((self.device, self.cuda_stream))

    def __repr__(self) -> str:
        return f"<eagerflow.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


class ExternalStream(Stream):
    """A `cudaStream_t` that another library has made, and must keep alive."""

    def __init__(self, stream_ptr: int, device: Any = None) -> None:
        self.device = _cuda_device(device)
        self._stream = runtime.cupy().cuda.ExternalStream(stream_ptr, self.device.index)


def get_stream_from_external(data_ptr: int, device: Any = None) -> Stream:
    """An `ExternalStream`."""
    return ExternalStream(data_ptr, device)


class Event:
    """A mark in a stream. It belongs to the device of the stream that first records it."""

    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> None:
        self._options = {"block": blocking, "disable_timing": not enable_timing, "interprocess": interprocess}
        self._event: Any = None
        self.device: Device | None = None

    def record(self, stream: Stream | None = None) -> None:
        """Put the mark after the work that a stream, by default the current one, has now."""
        stream = stream or current_stream()
        with _on(stream.device):
            if self._event is None:
                self._event, self.device = runtime.cupy().cuda.Event(**self._options), stream.device
            self._event.record(stream._stream)

    def wait(self, stream: Stream | None = None) -> None:
        """Make a stream's later work wait for the mark."""
        (stream or current_stream()).wait_event(self)

    def query(self) -> bool:
        """Whether the work before the mark is done."""
        return self._event is None or bool(self._event.done)

    def synchronize(self) -> None:
        """Wait until the work before the mark is done."""
        if self._event is not None:
            self._event.synchronize()

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this mark to another."""
        if any(each._event is None or each._options["disable_timing"] for each in (self, end_event)):
            raise RuntimeError("elapsed_time: both events must be made with enable_timing=True, and recorded")
        return float(runtime.cupy().cuda.get_elapsed_time(self._event, end_event._event))


def current_stream(device: Any = None) -> Stream:
    """The stream on which this thread's ops are enqueued."""
    with _on(device):
        return Stream._of(runtime.cupy().cuda.get_current_stream())


def default_stream(device: Any = None) -> Stream:
    """The stream that every thread starts with."""
    with _on(device):
        return Stream._of(runtime.cupy().cuda.Stream.null)


def set_stream(stream: Stream) -> None:
    """Make a stream the current one of its device."""
    with _on(stream.device):
        stream._stream.use()
    if stream.cuda_stream or runtime.device_count() == 1:
        local.mode.update(streams=MARKER if stream.cuda_stream else None)


class StreamContext(ContextDecorator):
    """Makes a stream, and its device, current for a block. None changes nothing."""

    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream
        self._entered: list[ExitStack] = []

    def __enter__(self) -> None:
        with ExitStack() as stack:
            if self.stream is not None:
                for each in _on(self.stream.device), self.stream._stream, switched(streams=MARKER):
                    stack.enter_context(each)
            self._entered.append(stack.pop_all())

    def __exit__(self, *exception: object) -> None:
        self._entered.pop().close()


def stream(stream: Stream | None) -> StreamContext:
    """A `StreamContext`."""
    return StreamContext(stream)


def is_current_stream_capturing() -> bool:
    """Whether another library, such as CuPy, is recording the current stream as a CUDA graph."""
    return runtime.device_count() > 0 and bool(runtime.cupy().cuda.get_current_stream().is_capturing())
