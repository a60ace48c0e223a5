"""Locks that Ctrl-C cannot leave held. Make every lock here, and hold none across a `yield`.

CPython 3.14 compiles `with lock` to an ordinary call of `__enter__`, which lies outside the block's handler,
and looks for signals after each call of a C function. An interrupt there finds the lock taken and nothing to
release it. It does not look after a Python function has returned, so there `__enter__` is one.

On any Python an interrupt can come before a generator resumes, and a kept traceback keeps it suspended.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from typing import Any

_WITH_IS_UNSAFE = sys.version_info[:2] == (3, 14)


class _Guarded:
    # The exit is the lock's own: one in Python could be interrupted before its first line.
    __slots__ = ("__exit__", "_lock", "acquire", "release")

    def __init__(self, lock: Any) -> None:
        self._lock, self.acquire, self.release = lock, lock.acquire, lock.release
        self.__exit__ = lock.__exit__

    def __enter__(self) -> None:
        taken: list[bool] = []
        try:
            taken.extend(map(self.acquire, (True,)))  # no bytecode runs between taking it and noting that
        except BaseException:
            if taken:
                self.release()
            raise

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lock, name)


def new_lock(*, reentrant: bool = True, compiled: bool = False) -> Any:
    """Say `compiled` if only compiled code takes it, whose `with` has no such gap."""
    lock = threading.RLock() if reentrant else threading.Lock()
    return _Guarded(lock) if _WITH_IS_UNSAFE and not compiled else lock


def if_free(lock: Any, action: Callable[[], bool]) -> bool:
    """What `action` gives under the lock, or False if another thread has that."""
    taken: list[bool] = []
    try:
        taken.extend(map(lock.acquire, (False,)))
        return taken[0] and action()
    finally:
        if taken and taken[0]:
            lock.release()
