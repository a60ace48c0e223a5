"""The parent's side of the worker processes."""

from __future__ import annotations

import multiprocessing.process
import os
import pickle
import signal
import socket
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from multiprocessing.connection import wait
from multiprocessing.reduction import ForkingPickler
from multiprocessing.util import is_exiting
from typing import Any

from eagerflow.utils.data._channel import receive, send
from eagerflow.utils.data._fetch import Signal
from eagerflow.utils.data._worker import Failure, Job, serve

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 1.0  # to finish the batch in hand, before being killed
_workers: weakref.WeakSet[Any] = weakref.WeakSet()


def _disown_workers() -> None:
    """Or else `multiprocessing` would terminate them when a child of a plain `os.fork()` exits."""
    vars(multiprocessing.process)["_children"].difference_update(_workers)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_workers)


class _Parcel:
    """Takes a job to a spawned worker by its channel, and arrives as None among the process's arguments.

    Locks and shared values pickle only while a process starts, but `start()` would block for ever
    on writing a large argument to a child that has died.
    """

    def __init__(self, job: Job) -> None:
        self.job, self.pickled = job, b""

    def __reduce__(self) -> tuple[Any, ...]:
        self.pickled = bytes(ForkingPickler.dumps(self.job))
        return type(None), ()


def _stop(owner: int, channels: list[socket.socket], processes: list[Any]) -> None:
    if os.getpid() != owner:  # a forked child's copy of the pool
        return
    for channel in channels:
        try:
            channel.shutdown(socket.SHUT_RDWR)  # unlike close, this is seen though forks hold copies
        except OSError:
            pass
        channel.close()
    deadline = time.monotonic() + _GRACE_SECONDS
    try:
        for process in processes:
            process.join(max(deadline - time.monotonic(), 0))
    finally:
        for process in processes:
            process.kill()
            process.join()


def _cause_of_death(code: int) -> str:
    if code == -signal.SIGKILL:
        return "it was killed, perhaps for lack of memory"
    return f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit code {code}"


class Pool:
    """An iterator over the batches that workers make. They stop when it is closed or collected.

    Each worker answers its requests in order, and gets a new one for each answer. So `_owed`, the
    workers of the open requests, is all that it takes to keep the batches in order.
    """

    def __init__(self, job: Job, context: Any, timeout: float, in_order: bool, persistent: bool) -> None:
        self._timeout, self._in_order, self._persistent = timeout, in_order, persistent
        self._channels: list[socket.socket] = []
        self._processes: list[Any] = []
        self._owed: deque[int] = deque()
        self._ef_keys: Iterator[Any] = iter(())
        self._owner = os.getpid()
        self.close = weakref.finalize(self, _stop, self._owner, self._channels, self._processes)
        self._guarded(self._launch, job, context)

    @property
    def usable(self) -> bool:
        return self.close.alive and os.getpid() == self._owner

    @property
    def drained(self) -> bool:
        """Whether it has given the whole of its epoch."""
        return self.usable and not self._owed

    def _launch(self, job: Job, context: Any) -> None:
        parcels = []
        for worker in range(job.num_workers):
            ours, theirs = socket.socketpair()
            ours.settimeout(_POLL_SECONDS)
            self._channels.append(ours)
            given = job if context.get_start_method() == "fork" else _Parcel(job)
            with theirs:
                process = context.Process(target=serve, args=(theirs, worker, given), daemon=True)
                process.start()
            self._processes.append(process)
            _workers.add(process)
            if isinstance(given, _Parcel):
                parcels.append((ours, given.pickled))
        for channel, pickled in parcels:
            send(channel, pickled, self._check)

    def _guarded(self, step: Callable[..., Any], *arguments: Any) -> Any:
        """Talk to the workers. An interrupted message cannot be resumed, so any exception closes the pool."""
        self._since = time.monotonic()
        try:
            try:
                return step(*arguments)
            except ConnectionError:
                wait([process.sentinel for process in self._processes], _GRACE_SECONDS)
                for process in self._processes:
                    process.join(_POLL_SECONDS)  # the exit code follows the sentinel
                    self._check_alive()
                raise
        except BaseException:
            try:
                self._leave_if_exiting()
            finally:
                self.close()
            raise

    def _leave_if_exiting(self) -> None:
        """The interpreter's exit stops the workers under a daemon thread, which then ends in silence."""
        stopped = is_exiting() or not self.close.alive
        if stopped and threading.current_thread().daemon and not threading.main_thread().is_alive():
            raise SystemExit

    def _check_alive(self) -> None:
        for worker, process in enumerate(self._processes):
            if process.exitcode is not None:
                raise RuntimeError(
                    f"DataLoader worker {worker} (pid {process.pid}) exited unexpectedly: "
                    f"{_cause_of_death(process.exitcode)}; num_workers=0 may show why"
                ) from None

    def _check(self) -> None:
        self._check_alive()
        if self._timeout and time.monotonic() - self._since > self._timeout:
            raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds") from None

    def _request(self, worker: int) -> None:
        keys = next(self._ef_keys, Signal.END)
        if keys is not Signal.END:
            send(self._channels[worker], pickle.dumps(keys), self._check)
            self._owed.append(worker)

    def _answer(self) -> tuple[int, bytearray]:
        worker = self._owed[0]
        if not self._in_order:
            while not (ready := wait({self._channels[each] for each in self._owed}, _POLL_SECONDS)):
                self._check()
            worker = next(each for each in self._owed if self._channels[each] in ready)
        self._owed.remove(worker)
        return worker, receive(self._channels[worker], self._check)

    def start_epoch(self, keys: Iterator[Any], prefetch: int) -> None:
        while self._owed:  # the last epoch was abandoned
            self._guarded(self._answer)
        self._ef_keys, self._finished = keys, False
        for channel in self._channels:
            self._guarded(send, channel, pickle.dumps(Signal.RESTART), self._check)
        for worker in [*range(len(self._channels))] * prefetch:
            self._guarded(self._request, worker)

    def __next__(self) -> Any:
        if os.getpid() != self._owner:  # it would take batches from its parent
            raise RuntimeError("DataLoader: this iterator belongs to the parent process; make a new one")
        while self._owed and self.close.alive:
            worker, message = self._guarded(self._answer)
            try:
                batch = pickle.loads(message)
            except Exception as error:
                batch = Failure(error, worker, "whose batch could not be unpickled")
            if batch is Signal.END:
                continue
            self._guarded(self._request, worker)
            if isinstance(batch, Failure):
                raise batch.exception()
            return batch
        if not (self.close.alive or self._finished):
            self._leave_if_exiting()
            raise RuntimeError("DataLoader: an earlier error stopped the workers; iterate the loader again")
        self._finished = True
        if not self._persistent:
            self.close()
        raise StopIteration
