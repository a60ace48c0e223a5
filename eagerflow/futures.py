"""Values that are yet to come."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from eagerflow._core.locks import new_lock

__all__ = ["Future", "collect_all", "wait_all"]

_T = TypeVar("_T")


class Future(Generic[_T]):
    """A value or an exception, which any thread may set, once."""

    def __init__(self) -> None:
        self._ef_lock, self._ef_done = new_lock(), threading.Event()
        self._ef_value: Any = None
        self._ef_error: BaseException | None = None
        self._ef_callbacks: list[Callable[[Future[_T]], Any]] = []
        # Brings the value about on the thread that waits, where no other thread would.
        self._ef_drive: Callable[[], Any] | None = None

    def done(self) -> bool:
        """Whether it has been set."""
        return self._ef_done.is_set()

    def wait(self) -> _T:
        """Block until it is set, and give `value()`."""
        if self._ef_drive is not None and not self.done():
            self._ef_drive()
        self._ef_done.wait()
        return self.value()

    def value(self) -> _T:
        """The value of a future that is done. One that has an exception raises it."""
        if not self.done():
            raise RuntimeError("Future.value: the future is not completed; call wait()")
        if self._ef_error is not None:
            raise self._ef_error
        value: _T = self._ef_value
        return value

    def set_result(self, result: _T) -> None:
        """Complete it, and run its callbacks."""
        self._ef_complete(result, None)

    def set_exception(self, result: BaseException) -> None:
        """Complete it with an exception, which `wait` and `value` raise."""
        if not isinstance(result, BaseException):
            raise TypeError(f"Future.set_exception: expected an exception, got {type(result).__name__}")
        self._ef_complete(None, result)

    def _ef_complete(self, value: Any, error: BaseException | None) -> None:
        with self._ef_lock:
            if self.done():
                raise RuntimeError("Future can only be marked completed once")
            self._ef_value, self._ef_error = value, error
            self._ef_done.set()
        while self._ef_callbacks:
            self._ef_call(self._ef_callbacks.pop(0))

    def _ef_call(self, callback: Callable[[Future[_T]], Any]) -> None:
        try:
            callback(self)
        except Exception:
            logging.getLogger(__name__).exception("a future's callback failed")

    def add_done_callback(self, callback: Callable[[Future[_T]], Any]) -> None:
        """Call `callback(future)` once it is done. What that raises is logged."""
        with self._ef_lock:
            if not self.done():
                return self._ef_callbacks.append(callback)
        self._ef_call(callback)

    def then(self, callback: Callable[[Future[_T]], Any]) -> Future[Any]:
        """The future of `callback(future)`, which is called once this one is done."""
        later: Future[Any] = Future()
        later._ef_drive = self._ef_drive
        self.add_done_callback(lambda _: later._ef_fill(callback, self))
        return later

    def _ef_fill(self, function: Callable[..., Any], *arguments: Any) -> None:
        try:
            value = function(*arguments)
        except Exception as error:
            self.set_exception(error)
        else:
            self.set_result(value)


def collect_all(futures: Sequence[Future[Any]]) -> Future[list[Future[Any]]]:
    """The future of the list itself, which is done when all are, or when one has failed."""
    whole: Future[list[Future[Any]]] = Future()
    futures, lock = list(futures), new_lock()

    def note(future: Future[Any] | None) -> None:
        error = None if future is None else future._ef_error
        with lock:
            if not whole.done() and (error is not None or all(each.done() for each in futures)):
                whole._ef_complete(futures, error)

    whole._ef_drive = lambda: [each._ef_drive() for each in futures if each._ef_drive]
    for each in futures:
        each.add_done_callback(note)
    if not futures:
        note(None)
    return whole


def wait_all(futures: Sequence[Future[Any]]) -> list[Any]:
    """Their values, once all have one."""
    return [each.wait() for each in futures]
