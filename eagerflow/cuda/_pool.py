"""Direct use of CuPy's pool of device memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from eagerflow._backends.cuda import runtime
from eagerflow.cuda._streams import ExternalStream, Stream, StreamContext
from eagerflow.cuda._streams import device as _on

_lent: dict[int, Any] = {}


def get_allocator_backend() -> str:
    """ "native": a pool that keeps freed blocks, and not the driver's asynchronous allocator."""
    return "native"


def set_per_process_memory_fraction(fraction: float, device: Any = None) -> None:
    """Limit the pool to this share of a device's memory. Asking for more raises `OutOfMemoryError`."""
    if not isinstance(fraction, float):
        raise TypeError(f"set_per_process_memory_fraction: expected a float, got {type(fraction).__name__}")
    if not 0 <= fraction <= 1:
        raise ValueError(f"set_per_process_memory_fraction: expected a fraction from 0 to 1, got {fraction}")
    with _on(device):
        total = runtime.cupy().cuda.runtime.memGetInfo()[1]
        runtime.cupy().get_default_memory_pool().set_limit(size=max(int(total * fraction), 1))  # 0 is none


def get_per_process_memory_fraction(device: Any = None) -> float:
    """The share of a device's memory that the pool may hold."""
    with _on(device):
        limit = runtime.cupy().get_default_memory_pool().get_limit()
        return float(limit / runtime.cupy().cuda.runtime.memGetInfo()[1]) or 1.0


def caching_allocator_alloc(size: int, device: Any = None, stream: Stream | int | None = None) -> int:
    """The address of so many bytes of the pool, for use on a stream, until `caching_allocator_delete`."""
    with _on(device), StreamContext(ExternalStream(stream) if isinstance(stream, int) else stream):
        block = runtime.workspace(max(size, 1))
    _lent[runtime.pointer(block)] = block
    return runtime.pointer(block)


def caching_allocator_delete(mem_ptr: int) -> None:
    """Give back what `caching_allocator_alloc` gave."""
    if _lent.pop(mem_ptr, None) is None:
        raise RuntimeError(f"caching_allocator_delete: invalid device pointer {mem_ptr:#x}")


def caching_allocator_enable(value: bool = True) -> None:
    """Take new memory from the pool, or else straight from the driver, which no statistic counts."""
    if runtime.device_count():
        runtime.cupy().cuda.set_allocator(runtime.cupy().get_default_memory_pool().malloc if value else None)


@contextmanager
def caching_allocator_disabled() -> Iterator[None]:
    """A block in which this thread takes new memory straight from the driver."""
    if not runtime.device_count():
        yield
    else:
        with runtime.cupy().cuda.using_allocator(None):
            yield
