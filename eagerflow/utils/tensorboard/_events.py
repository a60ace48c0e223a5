"""TensorBoard's event files: protocol buffers in checksummed records."""

from __future__ import annotations

import itertools
import os
import socket
import struct
import time
from functools import reduce
from typing import Any

_file_numbers = itertools.count()
_CRC32C = [reduce(lambda crc, _: crc >> 1 ^ 0x82F63B78 * (crc & 1), range(8), byte) for byte in range(256)]


class Single(float):
    """A number for a field of 32 bits."""


def _varint(number: int) -> bytes:
    number &= (1 << 64) - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, value: Any) -> bytes:
    if isinstance(value, list):
        return b"".join(_field(number, each) for each in value)
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    if isinstance(value, float):
        kind, layout = (5, "<f") if isinstance(value, Single) else (1, "<d")
        return _varint(number << 3 | kind) + struct.pack(layout, value)
    data = encoded(value) if isinstance(value, dict) else value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def encoded(message: dict[int, Any]) -> bytes:
    """A message is a dict by field numbers. A list is a repeated field."""
    return b"".join(itertools.starmap(_field, message.items()))


def _checked(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC32C[crc & 255 ^ byte] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


class EventFile:
    """A new file in a folder. Each event is in it at once."""

    def __init__(self, folder: str, suffix: str) -> None:
        os.makedirs(folder, exist_ok=True)
        name = f"{int(time.time()):010}.{socket.gethostname()}.{os.getpid()}.{next(_file_numbers)}{suffix}"
        self._path = os.path.join(os.path.abspath(folder), f"events.out.tfevents.{name}")
        self._add({3: "brain.Event:2"}, 0, None)

    def _add(self, content: dict[int, Any], step: Any, walltime: float | None) -> None:
        event = encoded(
            {1: float(time.time() if walltime is None else walltime), 2: int(step or 0), **content}
        )
        with open(self._path, "ab") as file:
            file.write(_checked(struct.pack("<Q", len(event))) + _checked(event))

    def add_summary(
        self, summary: dict[int, Any], global_step: Any = None, walltime: float | None = None
    ) -> None:
        self._add({5: summary}, global_step, walltime)

    def restart_at(self, step: int) -> None:
        """Have TensorBoard drop what earlier files hold from this step on."""
        self._add({7: {1: 1}}, step, None)
