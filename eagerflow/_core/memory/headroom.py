"""Room for code that dies when an allocation fails: oneDNN's generator, OpenMP's threads, NumPy's BLAS.

Under `ulimit -v` or `-d`, that code runs only when the limit leaves what it needs, and the pool keeps clear
of that much meanwhile. With no limit an allocation does not fail, and no kernel is checked.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import sys
from collections.abc import Callable, Iterator
from functools import cache

from eagerflow._core.values.device import OutOfMemoryError

if sys.platform == "linux":
    import resource

MARGIN = 4 << 20  # for small allocations, and for the stack to grow
TIGHT = 1 << 30  # with less room than this, speed gives way to thrift
_M_ARENA_MAX = -8
_MEASURABLE = os.path.exists("/proc/self/statm")

# What gives back memory that is only kept for speed.
RECLAIMERS: list[Callable[[], None]] = []
on_change: list[Callable[[], None]] = []
limited = False
_claims: dict[object, int] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_claims.clear)


def _limits() -> dict[int, int]:
    """Each limit in force, by the field of /proc/self/statm that it bounds."""
    if sys.platform != "linux" or not _MEASURABLE:
        return {}
    space, data = resource.getrlimit(resource.RLIMIT_AS)[0], resource.getrlimit(resource.RLIMIT_DATA)[0]
    if space == data == resource.RLIM_INFINITY:
        return {}
    return {field: limit for field, limit in ((0, space), (5, data)) if limit != resource.RLIM_INFINITY}


def notify() -> None:
    for listener in on_change:
        listener()


def check_limits() -> bool:
    """Look again whether memory is limited, which a program may change at any time."""
    global limited
    if bool(_limits()) != limited:
        limited = not limited
        notify()
    return limited


@cache
def _share_heaps() -> None:
    """glibc would reserve 64 MiB for each new thread's heap, at a moment that no claim foresees."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def room() -> int:
    """The bytes that the limits leave, less the margin and what running kernels have claimed."""
    file = os.open("/proc/self/statm", os.O_RDONLY)
    try:
        pages = os.read(file, 256).split()
    finally:
        os.close(file)
    left = [limit - int(pages[field]) * mmap.PAGESIZE for field, limit in _limits().items()]
    if (least := min(left, default=sys.maxsize)) < TIGHT:
        _share_heaps()
    return least - MARGIN - sum(_claims.copy().values())


def _make_room(name: str) -> None:
    for reclaim in RECLAIMERS:
        if room() >= 0:
            return
        reclaim()
    if (lacking := -room()) > 0:
        raise OutOfMemoryError(
            f"{name}: out of memory: the process's limit is {lacking:,} bytes too low for it; "
            "free some tensors, or raise the limit"
        )


@contextlib.contextmanager
def claim(name: str, nbytes: int) -> Iterator[None]:
    """A block that can allocate `nbytes`. Caches are given up to that end."""
    key = object()
    try:
        _claims[key] = nbytes
        if check_limits():
            _make_room(name)
        yield
    finally:
        _claims.pop(key, None)
