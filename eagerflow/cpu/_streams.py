"""Streams and events for code that serves every device. Work on the CPU is complete when its call returns."""

from __future__ import annotations

import threading
from typing import Any


class Event:
    """A point in the CPU's work, which has always been passed."""

    def query(self) -> bool:
        return True

    def record(self, stream: Stream | None = None) -> None:
        """Mark what the stream has been given, all of which is done."""

    def synchronize(self) -> None:
        """Return at once."""

    wait = record


class Stream:
    """A queue of work on the CPU, which is always empty."""

    def __init__(self, priority: int = -1) -> None:
        self.priority = priority

    def record_event(self) -> Event:
        return Event()

    def wait_stream(self, stream: Any) -> None:
        """Return at once, as for an event."""

    wait_event = wait_stream


class _Chosen(threading.local):
    stream = Stream()


_chosen = _Chosen()


class StreamContext:
    """A block in which `current_stream` gives this stream. None changes nothing."""

    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        self.prev_stream, _chosen.stream = _chosen.stream, self.stream or _chosen.stream

    def __exit__(self, *exception: object) -> None:
        _chosen.stream = self.prev_stream


def stream(stream: Stream | None) -> StreamContext:
    """A `StreamContext`."""
    return StreamContext(stream)


def current_stream(device: Any = None) -> Stream:
    """This thread's stream, on the only CPU device."""
    return _chosen.stream
