"""This process's part in a job, and what it knows of the other ranks.

A rank that exits, or has been blocked for a while, sends the others a notice with the number of calls
that it has made on each channel. From that they can tell for certain that a wait will never end.
"""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from eagerflow._core.locks import new_lock
from eagerflow.distributed._communicator import Communicator


class DistError(RuntimeError):
    """The ranks disagree, or one of them did not come."""

    __module__ = "eagerflow.distributed"


class DistBackendError(DistError):
    """A call cannot end, since another rank has exited, is late or waits elsewhere."""

    __module__ = "eagerflow.distributed"


class DistNetworkError(DistError):
    """The ranks, or a store and its client, could not meet."""

    __module__ = "eagerflow.distributed"


class DistStoreError(DistError):
    """A store waited in vain for a key."""

    __module__ = "eagerflow.distributed"


class QueueEmptyError(DistStoreError):
    """A store's queue has nothing to give."""

    __module__ = "eagerflow.distributed"


class Call(NamedTuple):
    channel: Hashable
    number: int
    description: str


class Notice(NamedTuple):
    calls_made: dict[Hashable, int]
    blocked_in: Call | None  # None: the rank has exited


class Job:
    def __init__(self, world: Communicator) -> None:
        self.world, self.rank, self.size, self.pid = world, world.rank, world.size, os.getpid()
        self.calls_made: dict[Hashable, int] = {}
        self.calling_threads: set[int] = set()
        self.abandoned: list[Any] = []  # requests that were given up, whose buffers the network may yet write
        self.messages: deque[Any] = deque()  # under way; their requests own the buffers
        self.channels: list[Any] = []
        self.orphans: list[Any] = []  # groups whose models are gone
        self._notices: dict[int, Notice] = {}
        self._told: Call | None = None
        self._lock = new_lock(reentrant=False)

    def _send_notice(self, notice: Notice, peer: int) -> None:
        raise NotImplementedError

    def _new_notices(self) -> Iterable[tuple[int, Notice]]:
        raise NotImplementedError

    def idle(self, seconds: float) -> None:
        """Sleep, unless the network can tell that there is something to do."""
        time.sleep(seconds)

    def release(self) -> bool:
        """The default group has been destroyed. Gives whether that has ended the job."""
        return False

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
        notice = Notice(self.calls_made.copy(), blocked_in)
        with self._lock:
            for peer in set(range(self.size)) - {self.rank}:
                self._send_notice(notice, peer)

    def _listen(self) -> dict[int, Notice]:
        with self._lock:
            self._notices.update(self._new_notices())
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
