"""What each thread keeps for itself, so that running a primitive takes no lock."""

import os
import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

import numpy as np

from eagerflow._core.memory.headroom import RECLAIMERS
from eagerflow._core.memory.pool import Array, address, allocate
from eagerflow._core.values.dtype import uint8
from eagerflow._core.values.spec import contiguous_spec

from .api import Constant
from .library import CACHE_CAPACITY, dnnl

ALIGNMENT = 64
# Larger scratchpads are borrowed from the pool for one call, so that an idle thread holds little.
_KEPT_SCRATCH_BYTES = 1 << 20


def allocate_bytes(nbytes: int) -> Array:
    return allocate(contiguous_spec((nbytes,), uint8))


def _aligned(buffer: Array) -> tuple[Array, int]:
    start = address(buffer)
    return buffer, start + -start % ALIGNMENT


class Handle:
    """A stream, a scratchpad, and the most recently used primitives with their memory objects."""

    __slots__ = ("_scratch", "_scratch_bytes", "cache", "hits", "misses", "stream")

    def __init__(self) -> None:
        library = dnnl()
        library.omp_set_dynamic(0)  # a team smaller than was asked for would leave work undone
        self.stream = library.create("stream", "stream_create", library.engine, Constant.stream_in_order)
        self.cache: OrderedDict[Hashable, Any] = OrderedDict()
        self.hits = self.misses = 0
        self._scratch, self._scratch_bytes = _aligned(np.empty(ALIGNMENT, np.uint8)), 0

    def remember(self, key: Hashable, value: object) -> None:
        self.misses += 1
        self.cache[key] = value
        if len(self.cache) > CACHE_CAPACITY:
            self.cache.popitem(last=False)

    def scratch(self, nbytes: int) -> tuple[Array, int]:
        """Memory for one call: its owner, to be held meanwhile, and its address."""
        if nbytes > self._scratch_bytes:
            if nbytes > _KEPT_SCRATCH_BYTES:
                return _aligned(allocate_bytes(nbytes + ALIGNMENT))
            self._scratch, self._scratch_bytes = _aligned(np.empty(nbytes + ALIGNMENT, np.uint8)), nbytes
        return self._scratch


class _Local(threading.local):
    handle: Handle | None = None


local = _Local()


def current() -> Handle:
    """The calling thread's handle. Only the thread holds it, so it is freed when the thread ends."""
    handle = local.handle
    if handle is None:
        handle = local.handle = Handle()
    return handle


def drop() -> None:
    """Free the calling thread's handle."""
    local.handle = None


def _reclaim() -> None:
    """Each primitive maps room for its code: a quarter of a megabyte, or hundreds."""
    if local.handle is not None:
        local.handle.cache.clear()
        dnnl().clear_cache()


RECLAIMERS.append(_reclaim)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=drop)
