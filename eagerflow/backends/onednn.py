"""oneDNN, which runs float32 convolutions, matrix products and more on the CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from eagerflow._backends.onednn import handle as _handle
from eagerflow._backends.onednn import library as _library
from eagerflow._backends.onednn.backend import onednn as _backend

__all__ = ["cache_clear", "cache_info", "flags", "is_available", "version"]


class _CacheInfo(NamedTuple):
    """Counters of one thread's cache of primitives."""

    hits: int
    misses: int
    maxsize: int
    currsize: int


def is_available() -> bool:
    """Whether a usable oneDNN is installed. The first call loads it."""
    return _library.find() is not None


def version() -> tuple[int, int, int] | None:
    """The library's (major, minor, patch), or None if there is no usable one."""
    library = _library.find()
    return None if library is None else library.release


@contextmanager
def flags(enabled: bool = False) -> Iterator[None]:
    """Turn oneDNN off or on for a block, on all threads. Other backends then take its ops."""
    before = _backend.enabled
    _backend.set_enabled(bool(enabled))
    try:
        yield
    finally:
        _backend.set_enabled(before)


def cache_info() -> _CacheInfo:
    """The counters of the calling thread's cache of primitives."""
    handle = _handle.local.handle
    if handle is None:
        return _CacheInfo(0, 0, _library.CACHE_CAPACITY, 0)
    return _CacheInfo(handle.hits, handle.misses, _library.CACHE_CAPACITY, len(handle.cache))


def cache_clear() -> None:
    """Free the calling thread's primitives and scratchpad, and reset its counters."""
    _handle.drop()
