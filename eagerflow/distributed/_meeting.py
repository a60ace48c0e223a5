"""Connecting every pair of ranks. All call rank 0, which tells them where the others listen."""

from __future__ import annotations

import json
import select
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from eagerflow.distributed._job import DistNetworkError
from eagerflow.distributed._venues import SECRET, Venue, read

_LOOK_EVERY = 0.05  # seconds
GREETING = 5.0  # seconds that a caller may take, while others wait their turn
Connections = dict[int, socket.socket]


def say(connection: socket.socket, value: Any) -> None:
    data = json.dumps(value).encode()
    connection.sendall(len(data).to_bytes(4, "little") + data)


def hear(connection: socket.socket) -> Any:
    return json.loads(read(connection, int.from_bytes(read(connection, 4), "little")))


def _readable(sockets: list[socket.socket]) -> set[int]:
    poller = select.poll()
    for each in sockets:
        poller.register(each, select.POLLIN)
    return {number for number, _ in poller.poll(_LOOK_EVERY * 1000)}


class Meeting:
    """`departed` gives the ranks that are known to have exited."""

    def __init__(
        self, venue: Venue, rank: int, size: int, timeout: float, departed: Callable[[], set[int]]
    ) -> None:
        self.venue, self.rank, self.size, self.timeout, self.departed = venue, rank, size, timeout, departed
        self.deadline = time.monotonic() + timeout
        self.connections: Connections = {}
        self._sockets = ExitStack()

    def _failure(self, reason: str) -> DistNetworkError:
        return DistNetworkError(f"init_process_group: rank {self.rank} {reason}")

    def _check(self, awaited: set[int]) -> None:
        if gone := awaited & self.departed():
            raise self._failure(
                f"waits for rank {min(gone)}, which has exited without calling init_process_group"
            )
        if time.monotonic() > self.deadline:
            raise self._failure(
                f"timed out after {self.timeout:g} s, waiting for the ranks {sorted(awaited)} at "
                f"{self.venue.name}; every rank must call init_process_group, and {SECRET} must be the same"
            )

    def _listen(self, beside: socket.socket | None) -> socket.socket:
        try:
            return self._sockets.enter_context(self.venue.listen(beside))
        except OSError as error:
            raise self._failure(
                f"cannot listen at {self.venue.name} ({error.strerror}); another job may be using it"
            ) from None

    def _call(self, peer: int, address: Any) -> socket.socket:
        while True:
            connection = socket.socket(self.venue.family)
            try:
                connection.settimeout(GREETING * self.size)
                connection.connect(tuple(address) if isinstance(address, list) else address)
                known = self.venue.admits(connection, accepted=False)
                break
            except OSError:  # it does not listen yet
                connection.close()
                self._check({peer})
                time.sleep(_LOOK_EVERY)
        self.connections[peer] = self._sockets.enter_context(connection)
        if not known:
            raise self._failure(f"found a stranger at {self.venue.name}: another user, or another {SECRET}")
        return connection

    def _accept(self, listener: socket.socket) -> dict[int, Any]:
        """Connect the later ranks, and give the addresses that they state."""
        addresses: dict[int, Any] = {}
        while awaited := set(range(self.rank + 1, self.size)) - addresses.keys():
            # Until rank 0 has answered, a connection has something to read only if it has ended.
            ready = _readable([listener, *(self.connections.values() if self.rank == 0 else ())])
            if gone := [peer for peer, each in self.connections.items() if each.fileno() in ready]:
                raise self._failure(f"waits for the ranks to meet, but rank {gone[0]} has exited")
            if not ready or (greeting := self._greet(listener)) is None:
                self._check(awaited)
                continue
            connection, (peer, size, addresses[peer]) = greeting
            self.connections[peer] = connection
            if size != self.size or peer not in awaited:
                raise self._failure(
                    f"of {self.size} met a rank {peer} of {size}; give each its own rank and the same "
                    f"world_size, and each job a place other than {self.venue.name}"
                )
        return addresses

    def _greet(self, listener: socket.socket) -> tuple[socket.socket, Any] | None:
        connection = listener.accept()[0]
        try:
            connection.settimeout(GREETING)
            if self.venue.admits(connection, accepted=True):
                greeting = hear(connection)
                return self._sockets.enter_context(connection), greeting
        except OSError:
            pass
        connection.close()
        return None

    def _host(self) -> None:
        with self._listen(None) as listener:
            addresses = self._accept(listener)
        for connection in self.connections.values():
            say(connection, [addresses.get(peer) for peer in range(self.size)])

    def _attend(self) -> None:
        first = self._call(0, self.venue.address)
        with self._listen(first) as listener:
            say(first, [self.rank, self.size, self.venue.spelled(listener)])
            while not _readable([first]):
                self._check({0})
            addresses = hear(first)
            # All have come and are quick from here on, unless one has died.
            self.deadline = min(self.deadline, time.monotonic() + 2 * GREETING * self.size)
            for peer in range(1, self.rank):
                say(self._call(peer, addresses[peer]), [self.rank, self.size, None])
            self._accept(listener)

    def hold(self) -> Connections:
        """A connection to each other rank. Nothing listens any more."""
        with self._sockets:
            try:
                self._attend() if self.rank else self._host()
            except OSError as error:
                raise self._failure("waits for the ranks to meet, but one has exited or given up") from error
            self._sockets.pop_all()
        return self.connections
