"""Where ranks listen for each other, and how each end of a connection tells a rank from a stranger."""

from __future__ import annotations

import hashlib
import hmac
import os
import secrets
import socket
import struct
from typing import Any

from eagerflow.distributed._job import DistNetworkError

SECRET = "EAGERFLOW_JOB_SECRET"
_NONCE = 32  # bytes, as many as a proof has


def read(connection: socket.socket, count: int) -> bytes:
    data = b""
    while len(data) < count:
        if not (more := connection.recv(count - len(data))):
            raise ConnectionResetError
        data += more
    return data


class Venue:
    """On one machine: sockets with no file and no port, open to this user's processes alone."""

    family = socket.AF_UNIX

    def __init__(self, name: str) -> None:
        self.name = name
        self.address: Any = f"\0eagerflow-{os.getuid()}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:32]}"

    def listen(self, beside: socket.socket | None) -> socket.socket:
        """At rank 0's address; or at a free one, which those can reach who can reach `beside`."""
        return socket.create_server(self.address if beside is None else "", family=self.family)

    def spelled(self, listener: socket.socket) -> Any:
        """Its address, for JSON."""
        return listener.getsockname().decode()

    def admits(self, connection: socket.socket, accepted: bool) -> bool:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
        return bool(struct.unpack("iII", credentials)[1] == os.geteuid())


class NetworkVenue(Venue):
    """TCP on one address of each machine. Both ends prove that they know the job's secret."""

    def __init__(self, host: str, port: int, secret: str) -> None:
        self.family, *_, self.address = _resolved(host, port)[0]
        self.name, self._secret = f"{host}:{port}", os.fsencode(secret)
        if self.address[0] in ("0.0.0.0", "::"):
            raise ValueError(f"init_process_group: expected the address of rank 0's machine, got {host}")

    def listen(self, beside: socket.socket | None) -> socket.socket:
        address = self.address if beside is None else (beside.getsockname()[0], 0)
        return socket.create_server(address, family=self.family)

    def spelled(self, listener: socket.socket) -> Any:
        return listener.getsockname()[:2]

    def admits(self, connection: socket.socket, accepted: bool) -> bool:
        """The caller's proof comes first, so that a stranger who calls gets nothing to guess from."""
        own = secrets.token_bytes(_NONCE)
        connection.sendall(own)
        other = read(connection, _NONCE)
        nonces = own + other if accepted else other + own
        callers, listeners = (hmac.digest(self._secret, role + nonces, "sha256") for role in (b"c", b"l"))
        if not accepted:
            connection.sendall(callers)
            return hmac.compare_digest(read(connection, _NONCE), listeners)
        known = hmac.compare_digest(read(connection, _NONCE), callers)
        connection.sendall(listeners if known else bytes(_NONCE))
        return known


def _resolved(host: str, port: int) -> list[Any]:
    try:
        return sorted(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM), key=lambda each: each[0])
    except OSError as error:
        raise DistNetworkError(f"init_process_group: cannot find the address of {host!r}: {error}") from None


def _is_here(host: str) -> bool:
    for family, *_, address in _resolved(host, 0):
        try:
            with socket.socket(family) as probe:
                probe.bind(address)
            return True
        except OSError:
            continue
    return False


def venue_at(host: str, port: int, size: int, purpose: str = "") -> Venue:
    if secret := os.environ.get(SECRET):
        return NetworkVenue(host, port, secret)
    if os.environ.get("LOCAL_WORLD_SIZE") != str(size) and not _is_here(host):
        raise ValueError(
            f"init_process_group: {host} is another machine. Set {SECRET} to one long random string for all "
            "ranks, by which they know each other; or start them with mpiexec"
        )
    return Venue(f"{purpose} port {port}".lstrip())
