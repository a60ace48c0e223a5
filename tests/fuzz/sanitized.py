"""The pytest plugin of `make sanitize`: every buffer comes from malloc, with no slack to hide an overrun."""

import ctypes
import math

from eagerflow._backends.native import library
from eagerflow._core.dispatch import backends as dispatch
from eagerflow._core.memory import pool

ACTIVE = hasattr(ctypes.CDLL(None), "__asan_init")


def pytest_configure():
    assert ACTIVE and b"__asan_report" in library.PATH.read_bytes(), "run `make sanitize`"
    pool.MIN_POOLED_BYTES = math.inf
    pool.allocator.cache_clear()
    dispatch.forget_plans()
