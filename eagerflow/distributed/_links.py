"""Tagged messages over one socket to each other rank. They move while some thread asks about them."""

from __future__ import annotations

import fcntl
import select
import socket
import struct
import termios
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from eagerflow._core.locks import new_lock
from eagerflow.distributed._communicator import TOO_LONG

Topic = tuple[int, int]  # a communicator's number, and a tag
_HEADER = struct.Struct("<QqQ")  # the topic, and the length
_BUFFER = 1 << 22  # bytes that a local socket may hold, if the system allows so many


class Request:
    """`peers` may complete it; once one has, that is `peer`."""

    __slots__ = ("data", "error", "peer", "peers")

    def __init__(self, data: Any, peers: Sequence[int]) -> None:
        self.data, self.peers = memoryview(data), peers
        self.peer: int | None = None
        self.error: str | None = None


class _Link:
    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        if connection.family == socket.AF_UNIX:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER)
        else:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self.socket, self.header = connection, bytearray(_HEADER.size)
        self.outgoing: deque[tuple[list[memoryview], Request]] = deque()
        self.missing = memoryview(self.header)  # of what is being read
        self.incoming: tuple[Topic | None, Request] | None = None  # after a header; no topic once matched

    def has_unsent(self) -> bool:
        """Closing a TCP socket may drop what the other end has not acknowledged."""
        remote = self.socket.family != socket.AF_UNIX
        return bool(self.outgoing) or (remote and any(fcntl.ioctl(self.socket, termios.TIOCOUTQ, bytes(4))))


class Links:
    def __init__(self, rank: int, connections: dict[int, socket.socket]) -> None:
        self.rank, self._links = rank, {peer: _Link(each) for peer, each in connections.items()}
        self._posted: dict[Topic, deque[Request]] = defaultdict(deque)
        self._early: dict[Topic, deque[Request]] = defaultdict(deque)  # came before they were asked for
        self._lock = new_lock()
        self.ended: set[int] = set()

    def send(self, data: Any, peer: int, topic: Topic) -> Request:
        request = Request(data, (peer,))
        with self._lock:
            if peer == self.rank:
                request.peer = peer
                self._deliver(topic, Request(bytes(request.data), (peer,)))
            elif link := self._links.get(peer):
                header = memoryview(_HEADER.pack(*topic, len(request.data)))
                link.outgoing.append(([header, request.data], request))
                self._write(peer, link)
        return request

    def receive(self, data: Any, peers: Sequence[int], topic: Topic) -> Request:
        request = Request(data, peers)
        with self._lock:
            if came := next((each for each in self._early.get(topic, ()) if each.peers[0] in peers), None):
                self._early[topic].remove(came)
                _fill(request, came)
            else:
                self._posted[topic].append(request)
        return request

    def take_all(self, topic: Topic) -> list[tuple[int, memoryview]]:
        """The senders and contents of the messages that have come."""
        with self._lock:
            self.advance()
            return [(each.peers[0], each.data) for each in self._early.pop(topic, ())]

    def forget(self, number: int) -> None:
        """Drop the empty queues of a communicator."""
        with self._lock:
            for queues in (self._posted, self._early):
                for topic in [topic for topic, queue in queues.items() if topic[0] == number and not queue]:
                    del queues[topic]

    def _wanting(self, topic: Topic, peer: int) -> Request | None:
        return next((each for each in self._posted.get(topic, ()) if peer in each.peers), None)

    def _deliver(self, topic: Topic, came: Request) -> None:
        if request := self._wanting(topic, came.peers[0]):
            self._posted[topic].remove(request)
            _fill(request, came)
        else:
            self._early[topic].append(came)

    def advance(self) -> None:
        """Move what can be moved without waiting."""
        with self._lock:
            for peer, link in list(self._links.items()):
                self._write(peer, link)
                try:
                    while count := link.socket.recv_into(link.missing):
                        link.missing = link.missing[count:]
                        while not link.missing:
                            self._read_next(peer, link)
                except BlockingIOError:
                    continue
                except OSError:
                    pass
                self._links.pop(peer).socket.close()
                self.ended.add(peer)

    def _read_next(self, peer: int, link: _Link) -> None:
        if link.incoming is not None:
            (topic, request), link.incoming, link.missing = link.incoming, None, memoryview(link.header)
            if topic is None:
                request.peer = peer
            else:
                self._deliver(topic, request)
            return
        number, tag, length = _HEADER.unpack(link.header)
        wanted = self._wanting((number, tag), peer)
        if wanted is not None and len(wanted.data) == length:  # straight to its place
            self._posted[number, tag].remove(wanted)
            wanted.peers, link.incoming = (peer,), (None, wanted)
        else:
            link.incoming = (number, tag), Request(bytearray(length), (peer,))
        link.missing = link.incoming[1].data

    def _write(self, peer: int, link: _Link) -> None:
        with suppress(OSError):  # it is full; or it is closed, which reading will find
            while link.outgoing:
                parts, request = link.outgoing[0]
                count = link.socket.sendmsg(parts, (), socket.MSG_NOSIGNAL)
                while parts and count >= len(parts[0]):
                    count -= len(parts.pop(0))
                if parts:
                    parts[0] = parts[0][count:]
                else:
                    request.peer = peer
                    link.outgoing.popleft()

    def idle(self, seconds: float) -> None:
        """Sleep until something can move, but no longer than this."""
        poller = select.poll()
        with self._lock:
            for link in self._links.values():
                poller.register(link.socket, select.POLLIN | (select.POLLOUT if link.outgoing else 0))
        poller.poll(seconds * 1000)

    def finish(self, patience: float) -> None:
        """Send what is left, and close."""
        deadline = time.monotonic() + patience
        while any(link.has_unsent() for link in self._links.values()) and time.monotonic() < deadline:
            self.idle(0.001)
            self.advance()
        self.close()

    def close(self) -> None:
        """It takes no lock, since a forked child calls it too."""
        links, self._links = self._links, {}
        self.ended.update(links)
        for link in links.values():
            link.socket.close()


def _fill(request: Request, came: Request) -> None:
    if len(came.data) > len(request.data):
        request.error = TOO_LONG
    else:
        request.data[: len(came.data)] = came.data
    request.peer = came.peers[0]
