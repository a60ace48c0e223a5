"""Which job this process belongs to, from how it was started and what `init_process_group` is told."""

from __future__ import annotations

import os
from urllib.parse import urlsplit

from eagerflow.distributed._meeting import Meeting
from eagerflow.distributed._roster import siblings
from eagerflow.distributed._sockets import SocketJob
from eagerflow.distributed._venues import Venue, venue_at

_NAME = "init_process_group"


def stated(name: str, given: int) -> int | None:
    """An argument, or else the variable of its name."""
    text = str(given) if given != -1 else os.environ.get(name.upper())
    if text is not None and not text.isdecimal():
        raise ValueError(f"{_NAME}: {name}, or ${name.upper()}, must be a whole number, got {text!r}")
    return None if text is None else int(text)


def _venue(init_method: str | None, size: int) -> Venue:
    url = urlsplit(init_method or "env://")
    if url.scheme == "file":
        return Venue(os.path.realpath(url.path))
    host, port = url.hostname, str(url.port)
    if url.scheme == "env":
        host, port = os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT", "")
    if not host or not port.isdecimal() or not 0 < int(port) < 1 << 16:
        raise ValueError(
            f"{_NAME}: {size} ranks need a place to meet, got the host {host!r} and the port {port!r}; "
            "set MASTER_ADDR and MASTER_PORT, or start them with torchrun or `eagerflow run --nproc N`"
        )
    return venue_at(host, int(port), size)


def join(init_method: str | None, given_rank: int, given_size: int, timeout: float) -> SocketJob:
    rank, size = stated("rank", given_rank), stated("world_size", given_size)
    if size in (None, 1) and rank in (None, 0):
        return SocketJob(0, {})
    if rank is None or size is None or rank >= size:
        raise ValueError(
            f"{_NAME}: expected a rank below world_size, got {rank} and {size}; "
            "pass both, or set RANK and WORLD_SIZE"
        )
    if (others := siblings()) and len(others.pids) == size:
        numbered_alike = os.environ.get("LOCAL_RANK") == str(rank)
        meeting = Meeting(
            Venue(others.token), rank, size, timeout, others.departed if numbered_alike else set
        )
    else:
        meeting = Meeting(_venue(init_method, size), rank, size, timeout, set)
    return SocketJob(rank, meeting.hold())
