"""Buffers that expose a kernel's mistakes: they start as NaN, and touch a page that may not be read.

The page also stops oneDNN's generated code, which no sanitizer sees into.
"""

import ctypes
import mmap
import resource
import weakref
from collections import defaultdict

import numpy as np

from eagerflow._core.dispatch import backends as dispatch
from eagerflow._core.memory import pool
from tests.fuzz import sanitized

_PAGE = mmap.PAGESIZE
_MOST_BYTES = 32 << 20
_MOST_ADDRESS_SPACE = 4 << 30
_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Fence:
    """Stands in for the pool. The forbidden page comes `after` each buffer, or else before it."""

    def __init__(self):
        self.after, self.spare = True, defaultdict(list)

    def install(self):
        pool.MIN_POOLED_BYTES, pool._allocate_pooled = 1, self.allocate
        pool.allocator.cache_clear()
        dispatch.forget_plans()
        if not sanitized.ACTIVE:  # which has a limit of its own, and reserves terabytes
            resource.setrlimit(resource.RLIMIT_AS, (_MOST_ADDRESS_SPACE, _MOST_ADDRESS_SPACE))

    def allocate(self, spec):
        if spec.nbytes > _MOST_BYTES:
            raise MemoryError(f"{spec.nbytes} bytes")
        raw = np.empty(spec.nbytes, np.uint8) if sanitized.ACTIVE else self._fenced(spec.nbytes)
        raw.fill(0xFF)
        return np.ndarray(spec.shape, spec.dtype._numpy, raw, 0, spec.byte_strides)

    def _fenced(self, size):
        room = max(1 << (size - 1).bit_length(), _PAGE)
        memory = self.spare[room].pop() if self.spare[room] else _between_guards(room)
        raw = np.frombuffer(memory, np.uint8, size, _PAGE + (room - size) * self.after)
        weakref.finalize(raw, self.spare[room].append, memory)
        return raw


def _between_guards(room):
    memory = mmap.mmap(-1, room + 2 * _PAGE, mmap.MAP_PRIVATE)
    start = pool.address(np.frombuffer(memory, np.uint8))
    assert _protect(start, _PAGE, 0) == _protect(start + _PAGE + room, _PAGE, 0) == 0
    return memory
