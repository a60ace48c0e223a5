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
    if hasattr(value, "SerializeToString"):  # a message of the protobuf package
        value = value.SerializeToString()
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


class FileWriter:
    """A new file in `log_dir`. Each event is in it at once, which meets `max_queue` and `flush_secs`."""

    def __init__(
        self,
        log_dir: str | os.PathLike[str],
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        self._folder, self._suffix = os.fspath(log_dir), filename_suffix
        self.reopen()

    def get_logdir(self) -> str:
        """The folder of the file."""
        return self._folder

    def reopen(self) -> None:
        """Go on in a new file."""
        os.makedirs(self._folder, exist_ok=True)
        name = f"{int(time.time()):010}.{socket.gethostname()}.{os.getpid()}.{next(_file_numbers)}"
        self._path = os.path.join(os.path.abspath(self._folder), f"events.out.tfevents.{name}{self._suffix}")
        self._add({3: "brain.Event:2"}, 0, None)

    def flush(self) -> None:
        """Everything logged so far is with the operating system already."""

    def close(self) -> None:
        """The file is open only while an event is written."""

    def add_event(self, event: Any, step: Any = None, walltime: float | None = None) -> None:
        """Log an `Event` message of TensorBoard's."""
        fields = {field.number: value for field, value in event.ListFields() if field.number > 2}
        self._add(fields, event.step if step is None else step, walltime)

    def _add(self, content: dict[int, Any], step: Any, walltime: float | None) -> None:
        event = encoded(
            {1: float(time.time() if walltime is None else walltime), 2: int(step or 0), **content}
        )
        with open(self._path, "ab") as file:
            file.write(_checked(struct.pack("<Q", len(event))) + _checked(event))

    def add_summary(self, summary: Any, global_step: Any = None, walltime: float | None = None) -> None:
        """Log what a function of `summary` gave, or a `Summary` message of TensorBoard's."""
        self._add({5: summary}, global_step, walltime)

    def _restart_at(self, step: int) -> None:
        """Have TensorBoard drop what earlier files hold from this step on."""
        self._add({7: {1: 1}}, step, None)
