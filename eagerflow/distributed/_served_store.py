"""A store that one process serves to others, who prove themselves as ranks do; and meeting by a store."""

from __future__ import annotations

import socket
import threading
import time
import weakref
from contextlib import suppress
from datetime import timedelta
from typing import Any

from eagerflow._core.locks import new_lock
from eagerflow.distributed._job import DistNetworkError, DistStoreError
from eagerflow.distributed._meeting import GREETING, hear, say
from eagerflow.distributed._store import FileStore, HashStore, Held, PrefixStore, Store
from eagerflow.distributed._venues import SECRET, Venue, venue_at
from eagerflow.distributed._work import seconds


def _free_port(host: str) -> int:
    with socket.create_server((host, 0)) as probe:
        return int(probe.getsockname()[1])


def _answer(connection: socket.socket, venue: Venue, held: HashStore, arrivals: threading.Semaphore) -> None:
    questions: dict[str, Any] = {"read": held._ef_read, "swap": held._ef_swap, "keys": held.list_keys}
    with connection, suppress(OSError, ValueError, TypeError, KeyError):
        connection.settimeout(GREETING)
        if venue.admits(connection, accepted=True):
            connection.settimeout(None)
            arrivals.release()
            while True:
                question, *arguments = hear(connection)
                say(connection, questions[question](*arguments))


def _serve(listener: socket.socket, *given: Any) -> None:
    with listener, suppress(OSError):
        while True:
            threading.Thread(target=_answer, args=(listener.accept()[0], *given), daemon=True).start()


class TCPStore(Store):
    """The master holds the keys, and with `wait_for_workers` waits until `world_size` processes have come.

    On one machine it opens no port, and admits this user's processes. Across machines, all need
    $EAGERFLOW_JOB_SECRET. `use_libuv` chooses between two servers of PyTorch's that behave alike.
    """

    __module__ = "eagerflow.distributed"

    def __init__(
        self,
        host_name: str,
        port: int,
        world_size: int | None = None,
        is_master: bool = False,
        timeout: timedelta = Store.timeout,
        wait_for_workers: bool = True,
        *,
        use_libuv: bool = True,
    ) -> None:
        if not 0 <= port < 1 << 16 or not (port or is_master):
            raise ValueError(f"TCPStore: expected a port, or for the master 0, got {port}")
        self.host, self.port, self.timeout = host_name, port or _free_port(host_name), timeout
        self._lock, deadline = new_lock(), time.monotonic() + seconds("TCPStore", timeout)
        venue, arrivals = venue_at(host_name, self.port, world_size or 1, "store"), threading.Semaphore(0)
        if is_master:
            try:
                listener = venue.listen(None)
            except OSError as error:
                raise DistNetworkError(
                    f"TCPStore: cannot listen at {venue.name} ({error.strerror})"
                ) from None
            weakref.finalize(self, listener.shutdown, socket.SHUT_RDWR)
            threading.Thread(
                target=_serve, args=(listener, venue, HashStore(), arrivals), daemon=True
            ).start()
        self._connect(venue, deadline)
        for count in range(world_size or 0) if is_master and wait_for_workers else ():
            if not arrivals.acquire(timeout=max(deadline - time.monotonic(), 0)):
                raise DistStoreError(
                    f"TCPStore: timed out after {timeout}; {count} of {world_size} have come"
                )

    def _connect(self, venue: Venue, deadline: float) -> None:
        while True:
            self._connection = connection = socket.socket(venue.family)
            try:
                connection.settimeout(max(self.timeout.total_seconds(), GREETING))
                connection.connect(venue.address)
                known = venue.admits(connection, accepted=False)
                break
            except OSError:  # it does not listen yet
                connection.close()
                if time.monotonic() > deadline:
                    raise DistNetworkError(f"TCPStore: timed out, calling {venue.name}") from None
                time.sleep(0.05)
        weakref.finalize(self, connection.close)
        if not known:
            raise DistNetworkError(
                f"TCPStore: a stranger is at {venue.name}: another user, or another {SECRET}"
            )

    def _ask(self, *question: Any) -> Any:
        with self._lock:
            try:
                say(self._connection, question)
                return hear(self._connection)
            except BaseException as error:
                self._connection.close()  # or a late answer would be taken for the next one
                if isinstance(error, OSError):
                    raise DistNetworkError("TCPStore: the master has exited, or does not answer") from error
                raise

    def _ef_read(self, key: str) -> Held:
        found: Held = self._ask("read", key)
        return found

    def _ef_swap(self, key: str, expected: Held, desired: Held) -> bool:
        return bool(self._ask("swap", key, expected, desired))

    def list_keys(self) -> list[str]:
        return list(self._ask("keys"))


def meeting_place(store: Any, rank: int) -> str:
    """The `init_method` for ranks that share a store. Rank 0 must be on a `TCPStore`'s machine."""
    root = store
    while isinstance(root, PrefixStore):
        root = root.underlying_store
    if isinstance(root, FileStore):
        return f"file://{root.path}"
    if not isinstance(root, (HashStore, TCPStore)):
        raise TypeError(
            f"init_process_group: expected one of distributed's stores, got {type(root).__name__}"
        )
    host = root.host if isinstance(root, TCPStore) else "localhost"
    key = f"init_process_group/{store.add(f'init_process_group/rank {rank}', 1)}"
    if rank <= 0:
        store.set(key, str(_free_port(host)))
    return f"tcp://{host}:{int(store.get(key))}"
