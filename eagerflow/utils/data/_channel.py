"""Whole messages over a socket. Whenever the socket times out, `on_idle` may raise to end the wait."""

from __future__ import annotations

import socket
from collections.abc import Callable
from typing import Any

_HEADER_BYTES = 8


def _transfer(step: Callable[[memoryview], int], buffer: Any, on_idle: Callable[[], None]) -> None:
    rest = memoryview(buffer)
    while rest:
        try:
            count = step(rest)
        except TimeoutError:
            on_idle()
            continue
        if not count:
            raise ConnectionError("the other process closed the connection")
        rest = rest[count:]


def send(channel: socket.socket, message: bytes, on_idle: Callable[[], None] = lambda: None) -> None:
    _transfer(channel.send, len(message).to_bytes(_HEADER_BYTES, "little"), on_idle)
    _transfer(channel.send, message, on_idle)


def receive(channel: socket.socket, on_idle: Callable[[], None] = lambda: None) -> bytearray:
    header = bytearray(_HEADER_BYTES)
    _transfer(channel.recv_into, header, on_idle)
    message = bytearray(int.from_bytes(header, "little"))
    _transfer(channel.recv_into, message, on_idle)
    return message
