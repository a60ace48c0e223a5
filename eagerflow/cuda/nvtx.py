"""Marks on the timeline of NVIDIA's profilers. With no GPU there is no such timeline."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from eagerflow._backends.cuda import runtime

__all__ = ["mark", "range", "range_pop", "range_push"]


def _tell(name: str, *arguments: str) -> None:
    if runtime.device_count():
        getattr(runtime.cupy().cuda.nvtx, name)(*arguments)


def range_push(msg: str) -> None:
    """Start a range, inside those that this thread has open."""
    _tell("RangePush", msg)


def range_pop() -> None:
    """End the innermost range."""
    _tell("RangePop")


def mark(msg: str) -> None:
    """Note an instant."""
    _tell("Mark", msg)


@contextmanager
def range(msg: str, *args: Any, **kwargs: Any) -> Iterator[None]:
    """A range over a block or a function, named by `msg.format(*args, **kwargs)`."""
    range_push(msg.format(*args, **kwargs))
    try:
        yield
    finally:
        range_pop()
