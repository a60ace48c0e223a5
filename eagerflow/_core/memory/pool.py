"""Large buffers, carved from a few big mappings so that a steady workload makes no page faults.

Best fit with coalescing: memory that one shape frees serves any other, so the pool holds little more
than the workload's peak. A buffer comes back when the last NumPy array on it dies.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import time
import weakref
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from eagerflow._core.locks import new_lock
from eagerflow._core.machine import COMPILED, array_address, is_array
from eagerflow._core.memory import headroom
from eagerflow._core.values.device import CPU, HostMemory, OutOfMemoryError, type_of
from eagerflow._core.values.spec import CACHE_SIZE, Spec

Array: TypeAlias = np.ndarray[Any, Any]

MIN_POOLED_BYTES = 32 << 10  # malloc is quicker below this, and keeps such blocks itself
_ALIGNMENT = 64
_HUGE_PAGE = 2 << 20
_PAGE = mmap.PAGESIZE
_SEGMENT_BYTES = 1 << 30  # of address space; holes merge only within a segment
_SPARE_BYTES = 64 << 20
_REVIEW_ALLOCATIONS, _REVIEW_SECONDS = 512, 1.0


def _cache_limit() -> int:
    if megabytes := os.environ.get("EAGERFLOW_CACHE_LIMIT_MB"):
        if not megabytes.isdecimal():
            raise ValueError(f"EAGERFLOW_CACHE_LIMIT_MB must be a whole number, got {megabytes!r}")
        return int(megabytes) << 20
    with contextlib.suppress(AttributeError, ValueError):
        return os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 4
    return 1 << 30


class _Segment:
    """One mapping. It is unmapped when the pool and the last array on it have let go."""

    def __init__(self, size: int) -> None:
        private = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}
        try:
            self.memory = mmap.mmap(-1, size + _HUGE_PAGE, **private)
        except (OSError, OverflowError) as error:
            raise OutOfMemoryError(f"out of memory: cannot allocate {size:,} bytes ({error})") from None
        self.address = address(np.frombuffer(self.memory, np.uint8))
        self.start = self.address + -self.address % _HUGE_PAGE
        self.end = self.start + size
        self.used_pages = bytearray(size // _PAGE + 1)
        self._advise("MADV_HUGEPAGE", 0, len(self.used_pages) - 1)

    def _advise(self, advice: str, first: int, last: int) -> None:
        if first < last and hasattr(mmap, advice):
            start = self.start - self.address + first * _PAGE
            with contextlib.suppress(OSError):
                self.memory.madvise(getattr(mmap, advice), start, (last - first) * _PAGE)

    def use(self, start: int, end: int) -> int:
        """Note that these addresses will be written, and return how many bytes become resident."""
        first, last = (start - self.start) // _PAGE, (end - self.start - 1) // _PAGE + 1
        if self.used_pages.find(0, first, last) < 0:
            return 0
        fresh = self.used_pages.count(0, first, last)
        self.used_pages[first:last] = b"\1" * (last - first)
        return fresh * _PAGE

    def shorten(self, end: int) -> None:
        """Unmap what lies beyond an address."""
        end += -end % _PAGE
        if end < self.end:
            self.end = end
            del self.used_pages[(end - self.start) // _PAGE + 1 :]
            with contextlib.suppress(BufferError):
                self.memory.resize(end - self.address + _PAGE)  # a page more, so that no segment adjoins it

    def release(self, start: int, end: int) -> None:
        """Give the whole pages among these addresses back to the system."""
        first, last = -((self.start - start) // _PAGE), (end - self.start) // _PAGE
        if first < last:
            self._advise("MADV_DONTNEED", first, last)
            self.used_pages[first:last] = bytes(last - first)


class _Lease(weakref.ref[Array]):
    __slots__ = ("end", "segment", "start")
    segment: _Segment
    start: int
    end: int


class _Pool:
    def __init__(self) -> None:
        self.lock = new_lock(reentrant=False, compiled=COMPILED)
        self.limit = _cache_limit()
        self.leases: dict[int, _Lease] = {}
        self.returned: deque[_Lease] = deque()  # arrays die on any thread, at any moment
        self.free_by_size: list[tuple[int, int]] = []
        self.free_by_start: dict[int, tuple[int, _Segment]] = {}
        self.free_by_end: dict[int, int] = {}
        self.allocated = self.resident = self.peak = self.recent_peak = self.allocations = 0
        self.reviewed_at = time.monotonic()

    def take(self, spec: Spec) -> Array:
        # The holder may be this very thread, interrupted by a finaliser or a signal.
        if self.lock.locked():
            with HostMemory("allocate"):
                raw = np.empty(spec.nbytes + _ALIGNMENT, np.uint8)
            return np.ndarray(
                spec.shape, spec.dtype._numpy, raw, -address(raw) % _ALIGNMENT, spec.byte_strides
            )
        with self.lock:  # Ctrl-C just after an acquire() would leave it held
            try:
                return self._lease(spec)
            except BaseException:
                self.trim()  # an interrupt may have left the free lists half updated
                raise

    def settle(self) -> None:
        """Take back what has been returned. The caller holds the lock."""
        try:
            self._collect()
        except BaseException:
            self.trim()
            raise

    def _lease(self, spec: Spec) -> Array:
        # The spare line keeps neighbours of one power-of-two size out of each other's cache sets.
        size = spec.nbytes + -spec.nbytes % _ALIGNMENT + _ALIGNMENT
        self.allocations += 1
        if len(self.returned) == 1 and self.allocations % _REVIEW_ALLOCATIONS:
            last = self.returned.popleft()
            if last.end - last.start == size and self.leases.pop(id(last), None) is not None:
                return self._array(spec, last.segment, last.start, last.end)  # it is still in the cache
            self.returned.appendleft(last)
        self._collect()
        if (
            self.allocations % _REVIEW_ALLOCATIONS == 0
            and time.monotonic() > self.reviewed_at + _REVIEW_SECONDS
        ):
            if self.resident > 2 * self.recent_peak + _SPARE_BYTES:
                self.trim()
            self.reviewed_at, self.recent_peak = time.monotonic(), self.allocated
        position = bisect_left(self.free_by_size, (size, 0))
        if position < len(self.free_by_size):
            start = self.free_by_size[position][1]
            free_end, segment = self._unlist(start)
        else:
            segment = self._grow(size)
            start, free_end = segment.start, segment.end
        end = start + size
        if end < free_end:
            self._list(end, free_end, segment)
        self.resident += segment.use(start, end)
        self.allocated += size
        if self.allocated > self.recent_peak:
            self.recent_peak = self.allocated
            self.peak = max(self.peak, self.allocated)
        return self._array(spec, segment, start, end)

    def _array(self, spec: Spec, segment: _Segment, start: int, end: int) -> Array:
        array: Array = np.ndarray(
            spec.shape, spec.dtype._numpy, segment.memory, start - segment.address, spec.byte_strides
        )
        lease = _Lease(array, self._return_now if self.resident > self.limit else self.returned.append)
        lease.segment, lease.start, lease.end = segment, start, end
        self.leases[id(lease)] = lease
        return array

    def _list(self, start: int, end: int, segment: _Segment) -> None:
        insort(self.free_by_size, (end - start, start))
        self.free_by_start[start] = end, segment
        self.free_by_end[end] = start

    def _unlist(self, start: int) -> tuple[int, _Segment]:
        end, segment = self.free_by_start.pop(start)
        del self.free_by_end[end], self.free_by_size[bisect_left(self.free_by_size, (end - start, start))]
        return end, segment

    def _collect(self) -> None:
        while self.returned:
            lease = self.returned.popleft()
            if self.leases.pop(id(lease), None) is None:  # an interrupt kept it from being listed
                continue
            start, end, segment = lease.start, lease.end, lease.segment
            self.allocated -= end - start
            if end in self.free_by_start:
                end = self._unlist(end)[0]
            if start in self.free_by_end:
                start = self.free_by_end[start]
                self._unlist(start)
            self._list(start, end, segment)
        if self.resident - self.allocated > self.limit + 2 * _PAGE * len(self.leases):
            self.trim()

    def _return_now(self, lease: _Lease) -> None:
        self.returned.append(lease)
        if not self.lock.locked():
            with self.lock:
                self.settle()

    def _grow(self, size: int) -> _Segment:
        limited = headroom.check_limits()
        self.trim(limited and headroom.room() < size + headroom.TIGHT)  # what is free has proved too small
        if limited:
            # What a segment does not use is denied to NumPy and the rest of the process.
            length = max(size, min(_SEGMENT_BYTES, headroom.room() // 8 // _HUGE_PAGE * _HUGE_PAGE))
            with headroom.claim(f"allocating {size:,} bytes", length + _HUGE_PAGE + headroom.MARGIN):
                return _Segment(length)
        try:
            return _Segment(max(size, _SEGMENT_BYTES))
        except MemoryError:  # the machine has less
            return _Segment(size)

    def trim(self, unmap: bool = False) -> None:
        """Give all free memory to the system, and make the free lists anew from the live buffers.

        With `unmap` the segments' free ends give up their addresses too.
        """
        self.free_by_size, self.free_by_start, self.free_by_end = [], {}, {}
        live: dict[_Segment, list[tuple[int, int]]] = {}
        for lease in list(self.leases.values()):
            if lease() is None:  # an interrupt may have kept it from being collected
                del self.leases[id(lease)]
            else:
                live.setdefault(lease.segment, []).append((lease.start, lease.end))
        for segment, taken in live.items():
            if unmap:
                segment.shorten(max(taken)[1])
            start = segment.start
            for end, following in (*sorted(taken), (segment.end, segment.end)):
                if start < end:
                    segment.release(start, end)
                    self._list(start, end, segment)
                start = following
        self.allocated = sum(end - start for taken in live.values() for start, end in taken)
        self.resident = sum(segment.used_pages.count(1) for segment in live) * _PAGE

    def after_fork(self) -> None:
        interrupted, self.lock = self.lock.locked(), new_lock(reentrant=False, compiled=COMPILED)
        if interrupted:
            self.trim()


def address(array: Array) -> int:
    if not is_array(array):
        raise TypeError(f"expected a NumPy array, got {type(array).__name__}")
    return array_address(array)


_pool = _Pool()
_allocate_pooled = _pool.take
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.after_fork)


def address_on(array: Array, spec: Spec) -> int:
    """`address`, on any device."""
    return address(array) if spec.device is CPU else type_of(spec.device).address(array)


@lru_cache(CACHE_SIZE)
def allocator(spec: Spec) -> Callable[[], Array]:
    """What makes an uninitialised array for a dense spec."""
    if spec.device is not CPU:
        return type_of(spec.device).allocator(spec)
    if spec.nbytes >= MIN_POOLED_BYTES:
        return partial(_allocate_pooled, spec)
    return spec.new_array


def allocate(spec: Spec) -> Array:
    return spec.new_array() if spec.on_host and spec.nbytes < MIN_POOLED_BYTES else allocator(spec)()


def memory_stats() -> dict[str, int]:
    """Counters of the buffer pool, which holds every buffer of 32 KiB or more.

    `allocated_bytes` are in use, `cached_bytes` are free and kept, and `reserved_bytes` is their sum.
    `peak_allocated_bytes` counts from `reset_peak_memory_stats()`; `allocations` from the start.
    """
    with _pool.lock:
        _pool.settle()
        return {
            "allocated_bytes": _pool.allocated,
            "cached_bytes": _pool.resident - _pool.allocated,
            "reserved_bytes": _pool.resident,
            "peak_allocated_bytes": _pool.peak,
            "allocations": _pool.allocations,
        }


def reset_peak_memory_stats() -> None:
    """Start `memory_stats()["peak_allocated_bytes"]` again from what is in use now."""
    with _pool.lock:
        _pool.settle()
        _pool.peak = _pool.recent_peak = _pool.allocated


def empty_cache() -> None:
    """Give the pool's free memory back to the operating system."""
    with _pool.lock:
        _pool.settle()
        _pool.trim()


def _reclaim() -> None:
    if not _pool.lock.locked():  # or else the pool itself is asking, and has just trimmed
        with _pool.lock:
            _pool.trim(unmap=True)


headroom.RECLAIMERS.insert(0, _reclaim)
