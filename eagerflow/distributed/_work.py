"""The handle of a call that goes on in the background, and how to wait without taking a core."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from eagerflow.distributed._job import DistError
from eagerflow.futures import Future

_SPIN = 2e-4  # seconds: a quick answer should not cost a sleep
_LONGEST_NAP = 5e-3
_CHECK_EVERY = 0.1


def poll(
    done: Callable[[], bool],
    check: Callable[[float], None],
    idle: Callable[[float], None],
    spin: float = _SPIN,
) -> None:
    """Return once `done`. Now and then `check` gets the seconds waited, and may raise.

    MPI's own waits spin, on a core that backward or another rank may need.
    """
    start, next_check = time.monotonic(), _CHECK_EVERY
    while not done():
        waited = time.monotonic() - start
        if waited < spin:
            os.sched_yield()
        else:
            idle(min(waited / 16, _LONGEST_NAP))
        if waited > next_check:
            next_check = waited + _CHECK_EVERY
            check(waited)


def seconds(name: str, timeout: timedelta) -> float:
    if not isinstance(timeout, timedelta):
        raise TypeError(f"{name}: timeout must be a datetime.timedelta, got {type(timeout).__name__}")
    if timeout <= timedelta(0):
        raise ValueError(f"{name}: timeout must be positive, got {timeout}")
    return timeout.total_seconds()


class Work:
    """A call made with `async_op=True`. Its tensors hold the result once it is known to be complete."""

    __module__ = "eagerflow.distributed"

    def __init__(self, description: str, deliver: Callable[[Any], Any]) -> None:
        self._description = description
        self._deliver: Callable[[Any], Any] | None = deliver
        self._value: Any = None
        self._error: BaseException | None = None
        self._future: Future[Any] | None = None

    def _arrived(self, limit: float | None) -> bool:
        """Wait so many seconds, or to the end, for `_value` or `_error` to be set."""
        raise NotImplementedError

    def _complete(self) -> Any:
        # Results are written here, on the program's thread, so that they pass the write gate in order.
        deliver, self._deliver = self._deliver, None
        if deliver is not None and self._error is None:
            try:
                self._value = deliver(self._value)
            except Exception as error:
                self._error = error
        if self._future is not None and not self._future.done():
            self._future._ef_complete(self._value, self._error)
        if self._error is not None:
            raise self._error
        return self._value

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Block until the result is in place. After a `timeout` it raises, and may be called again."""
        if not self._arrived(seconds("wait", timeout) if timeout else None):
            raise DistError(f"wait: {self._description} timed out after {timeout}")
        self._complete()
        return True

    def is_completed(self) -> bool:
        """Whether the result is in place. It raises if the call failed."""
        return self._arrived(0) and self.wait()

    def get_future(self) -> Future[Any]:
        """The future of the tensors that the call writes. It is done once the call is known to be."""
        if self._future is None:
            self._future = Future()
            self._future._ef_drive = self.wait
            if self._deliver is None:
                self._future._ef_complete(self._value, self._error)
        return self._future
