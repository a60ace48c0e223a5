"""A job whose ranks are joined by sockets. A rank's end closes its own, which is how the others know."""

from __future__ import annotations

import atexit
import functools
import hashlib
import os
import pickle
import socket
import sys
from collections.abc import Hashable, Sequence
from typing import Any

from eagerflow import _ranks
from eagerflow.distributed._communicator import Array, Communicator, Deserted, Undelivered
from eagerflow.distributed._job import Job, Notice
from eagerflow.distributed._links import Links, Request

_NOTICES = (0, -1)
_PATIENCE = 10.0  # seconds for the others to take a leaving rank's last messages
_open: list[SocketJob] = []


class _SocketCommunicator(Communicator):
    def __init__(self, links: Links, members: list[int], key: Hashable) -> None:
        self._links, self._members = links, members
        self._number = int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:8], "little")
        self.rank, self.size = members.index(links.rank), len(members)

    def send(self, data: Array, peer: int, tag: int) -> Request:
        return self._links.send(data, self._members[peer], (self._number, tag))

    def receive(self, data: Array, peer: int | None, tag: int) -> Request:
        others = [each for each in self._members if each != self._links.rank]
        return self._links.receive(
            data, others if peer is None else [self._members[peer]], (self._number, tag)
        )

    def outcome(self, request: Request) -> int | None:
        return self._members.index(request.peer) if self.done([request]) else None  # type: ignore[arg-type]

    def done(self, requests: list[Request]) -> bool:
        self._links.advance()
        for each in requests:
            if each.error is not None:
                raise Undelivered(each.error)
            if self._links.ended.issuperset(each.peers) and each.peer is None:
                raise Deserted(f"rank {', '.join(map(str, each.peers))} has exited")
        return all(each.peer is not None for each in requests)

    def split(self, key: Hashable, positions: Sequence[int]) -> Communicator | None:
        members = [self._members[each] for each in positions]
        return _SocketCommunicator(self._links, members, key) if self.rank in positions else None

    def free(self) -> None:
        self._links.forget(self._number)


class SocketJob(Job):
    """It lasts as long as the default group: the next one meets anew."""

    def __init__(self, rank: int, connections: dict[int, socket.socket]) -> None:
        self._links = Links(rank, connections)
        super().__init__(_SocketCommunicator(self._links, list(range(len(connections) + 1)), "world"))
        _open.append(self)
        _watch_the_process()

    def idle(self, seconds: float) -> None:
        self._links.idle(seconds)

    def _send_notice(self, notice: Notice, peer: int) -> None:
        self._links.send(pickle.dumps(notice), peer, _NOTICES)

    def _new_notices(self) -> list[tuple[int, Notice]]:
        return [(peer, pickle.loads(data)) for peer, data in self._links.take_all(_NOTICES)]

    def release(self) -> bool:
        _open.remove(self)
        for channel in self.channels.copy():
            channel.close()
        self._links.finish(0 if self.abandoned else _PATIENCE)
        return True


def _drop_links() -> None:
    for job in _open:
        job._links.close()


def _leave() -> None:
    for job in _open.copy():
        if job.pid == os.getpid() and not _ranks.has_failed():
            job.release()


@functools.cache
def _watch_the_process() -> None:
    report = sys.excepthook

    def excepthook(*error: Any) -> None:
        """Python's exit waits for threads and child processes, and the other ranks would wait with it."""
        report(*error)
        if _ranks.has_failed() and not sys.flags.inspect:
            _drop_links()
            if _open and _open[-1].size > 1 and _open[-1].pid == os.getpid():
                _ranks.limit_exit(f"rank {_open[-1].rank}")

    sys.excepthook = excepthook
    atexit.register(_leave)
    os.register_at_fork(after_in_child=_drop_links)
