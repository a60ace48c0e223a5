"""A worker process. It answers every request with exactly one message: a batch, or a `Failure`."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import queue
import random
import signal
import socket
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import eagerflow as ef
from eagerflow.utils.data._channel import receive, send
from eagerflow.utils.data._fetch import Fetcher, Signal


@dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    seed: int
    dataset: Any


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker, its `id`, `num_workers`, `seed` and copy of the `dataset`; elsewhere None."""
    return _info


@dataclass
class Job:
    fetcher: Fetcher
    initialise: Callable[[int], None] | None
    num_workers: int
    base_seed: int


class _Verbatim(str):
    """KeyError shows its argument's repr, which would put a traceback on one line."""

    def __repr__(self) -> str:
        return str(self)


class Failure:
    """An exception on its way to the parent, as its type and text: the object itself may not pickle."""

    def __init__(self, error: Exception, worker: int, doing: str) -> None:
        self.text = (
            f"Caught {type(error).__name__} in DataLoader worker process {worker}, {doing}.\n"
            f"Original {''.join(traceback.format_exception(error))}"
        )
        try:
            self.kind = pickle.dumps(type(error))
        except Exception:
            self.kind = pickle.dumps(RuntimeError)

    def exception(self) -> Exception:
        try:
            kind = pickle.loads(self.kind)
            if issubclass(kind, StopIteration):  # it would silently cut the epoch short
                kind = RuntimeError
            return kind(_Verbatim(self.text) if kind is KeyError else self.text)
        except Exception:  # its constructor wants something else
            return RuntimeError(self.text)


def _exit_with_parent() -> None:
    parent, parent_id = multiprocessing.parent_process(), os.getppid()
    assert parent is not None
    # The parent's other children can keep its sentinel open, so watch for adoption too.
    while parent.is_alive() and os.getppid() == parent_id:
        parent.join(0.5)
    os._exit(1)


def _read_requests(channel: socket.socket, requests: queue.SimpleQueue[Any], closed: threading.Event) -> None:
    try:
        while True:
            requests.put(receive(channel))
    except OSError:
        pass
    finally:
        closed.set()
        requests.put(None)


def _write_replies(channel: socket.socket, replies: queue.SimpleQueue[bytes]) -> None:
    try:
        while True:
            send(channel, replies.get())
    except OSError:
        pass


def _prepare(job: Job, worker: int) -> Fetcher:
    global _info
    seed = job.base_seed + worker
    ef.set_num_threads(1)
    ef.set_default_device(None)  # a forked worker would inherit it, and a spawned one not
    ef.manual_seed(seed)
    random.seed(seed)
    # Both generators are Mersenne Twisters: one seed would give them the same numbers.
    np.random.seed(np.random.SeedSequence(seed).generate_state(4))
    _info = WorkerInfo(worker, job.num_workers, seed, job.fetcher.dataset)
    if job.initialise is not None:
        job.initialise(worker)
    return job.fetcher


def _reply(fetcher: Fetcher, keys: Any, worker: int) -> bytes:
    doing = "making a batch"
    try:
        batch = fetcher(keys)
        doing = "pickling a batch to send it"
        return pickle.dumps(batch, pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        return pickle.dumps(Failure(error, worker, doing))


def serve(channel: socket.socket, worker: int, job: Job | None) -> None:
    """The process's main function. Unless the job was inherited by fork, it is the first message."""
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the parent's to handle
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    channel.setblocking(True)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    closed = threading.Event()
    # With a thread for each direction, neither process can block the other by writing.
    threading.Thread(target=_read_requests, args=(channel, requests, closed), daemon=True).start()
    threading.Thread(target=_write_replies, args=(channel, replies), daemon=True).start()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    failure = None
    try:
        fetcher = _prepare(job or pickle.loads(requests.get()), worker)
    except Exception as error:
        failure = pickle.dumps(Failure(error, worker, "starting"))
    while not closed.is_set() and (request := requests.get()) is not None:
        keys = pickle.loads(request)
        if keys is not Signal.RESTART:
            replies.put(failure or _reply(fetcher, keys, worker))
        elif not failure:
            fetcher.stream = None
