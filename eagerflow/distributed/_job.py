"""This process's part in an MPI job: what it knows of the other ranks, and how it leaves.

A rank that exits, or has been blocked for a while, sends the others a notice with the number of calls
that it has made on each channel. From that they can tell for certain that a wait will never end.
"""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, NoReturn

from eagerflow import _ranks
from eagerflow._ranks import exit_now
from eagerflow.distributed._start import load_mpi, start_mpi, unlink_shared_memory


class DistError(RuntimeError):
    """The ranks disagree, or one of them did not come."""

    __module__ = "eagerflow.distributed"


class Call(NamedTuple):
    channel: Hashable
    number: int
    description: str


class _Notice(NamedTuple):
    calls_made: dict[Hashable, int]
    blocked_in: Call | None  # None: the rank has exited


class Job:
    def __init__(self, timeout: float) -> None:
        self.mpi = mpi = load_mpi("init_process_group")
        if mpi.Is_finalized():
            raise RuntimeError("init_process_group: the program has finalised MPI, which cannot start again")
        self.pid, self._started_here = os.getpid(), not mpi.Is_initialized()
        _ranks.post_sentinel()
        if self._started_here:
            start_mpi(mpi, timeout)
        if mpi.Query_thread() != mpi.THREAD_MULTIPLE:
            raise RuntimeError("init_process_group: MPI must be built and started with MPI_THREAD_MULTIPLE")
        self._control, self.world = mpi.COMM_WORLD.Dup(), mpi.COMM_WORLD.Dup()
        self.world.Barrier()
        unlink_shared_memory()
        self.rank: int = self.world.Get_rank()
        self.size: int = self.world.Get_size()
        self.calls_made: dict[Hashable, int] = {}
        self.calling_threads: set[int] = set()
        self.abandoned: list[Any] = []  # requests that were given up, whose buffers MPI may yet write
        self.messages: deque[Any] = deque()  # under way; their requests own the buffers
        self.channels: list[Any] = []
        self.orphans: list[Any] = []  # groups whose models are gone
        self._notices: dict[int, _Notice] = {}
        self._sending: list[Any] = []
        self._told: Call | None = None
        self._lock = threading.Lock()
        atexit.register(self._leave)

    def guard_abrupt_exit(self, has_group: Callable[[], bool]) -> None:
        """Have a rank that has finished wait for the others in `os._exit(0)`, which would end them."""
        original = os._exit

        def _exit(status: int) -> NoReturn:
            if status == 0 and self.size > 1 and os.getpid() == self.pid:
                if (has_group() or _ranks.has_failed()) and not self.mpi.Is_finalized():
                    exit_now(
                        f"rank {self.rank} called os._exit(0) before it had finished, which ends the job"
                    )
                self._leave()
            original(status)

        os._exit = _exit

    def collect_messages(self, most: int | None = None) -> None:
        """Complete those that have arrived, so that one which nobody waits for is neither lost nor kept."""
        for _ in range(most or len(self.messages)):
            try:
                message = self.messages.popleft()
            except IndexError:
                return
            if not message.collect():
                self.messages.append(message)

    def _tell(self, blocked_in: Call | None) -> None:
        notice = _Notice(self.calls_made.copy(), blocked_in)
        with self._lock:
            self._sending = [request for request in self._sending if not request.Test()]
            self._sending += [
                self._control.isend(notice, peer) for peer in range(self.size) if peer != self.rank
            ]

    def _listen(self) -> dict[int, _Notice]:
        status = self.mpi.Status()
        with self._lock:
            while message := self._control.improbe(status=status):
                self._notices[status.source] = message.recv()
            return self._notices.copy()

    def exited(self) -> set[int]:
        return {peer for peer, notice in self._listen().items() if notice.blocked_in is None}

    def obstacle(self, call: Call, members: list[int], blocked: bool) -> str | None:
        """Why `call` can never complete, if that is known. `blocked`: the program waits for it."""
        blocked = blocked and len(self.calling_threads) == 1  # another thread could yet make a call
        if blocked and self._told != call:
            self._told = call
            self._tell(call)
        for peer, (calls_made, other) in self._listen().items():
            if peer in members and calls_made.get(call.channel, 0) <= call.number:
                if other is None:
                    return f"rank {peer} has exited"
                if blocked and self.calls_made.get(other.channel, other.number + 1) <= other.number:
                    return f"rank {peer} waits in {other.description}"
        return None

    def _leave(self) -> None:
        """Wait for the other ranks to finish, unless this one failed: then its sentinel ends them."""
        if os.getpid() != self.pid:
            return
        if not self.mpi.Is_finalized():
            if self.size > 1 and _ranks.has_failed():
                if not self._started_here:  # mpi4py would go on to finalise, and wait
                    exit_now(f"rank {self.rank} failed, which ends the job")
                return
            self._finish()
        _ranks.dismiss_sentinel()

    def _finish(self) -> None:
        if not self.abandoned:
            self._tell(None)
            for channel in self.channels.copy():
                channel.close()
        if self.abandoned:
            exit_now(f"rank {self.rank} exits after a call that never completed, which ends the job")
        while len(self.exited()) < self.size - 1:
            time.sleep(0.005)
        self.mpi.Request.Waitall(self._sending)
        if self._started_here:
            self.mpi.Finalize()
