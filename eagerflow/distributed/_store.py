"""Keys and values that processes share through a file."""

from __future__ import annotations

import fcntl
import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from eagerflow.distributed._job import DistError
from eagerflow.distributed._work import seconds


class FileStore:
    """Ranks of one machine that give `init_process_group` stores on one path meet by that path.

    The file is a log of changes, one a line, and stays until the program removes it.
    """

    __module__ = "eagerflow.distributed"

    def __init__(self, file_name: str, world_size: int = -1) -> None:
        self.path, self.timeout, self._world_size = (
            os.path.abspath(file_name),
            timedelta(minutes=5),
            world_size,
        )

    @contextmanager
    def _entries(self) -> Iterator[dict[str, str | None]]:
        with open(self.path, "a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            before = dict(map(json.loads, file))
            yield (after := before.copy())
            file.writelines(json.dumps(each) + "\n" for each in after.items() - before.items())

    def set_timeout(self, timeout: timedelta) -> None:
        """Limit how long `get` and `wait` wait."""
        self.timeout = timeout

    def set(self, key: str, value: str | bytes) -> None:
        with self._entries() as entries:
            entries[key] = (value.encode() if isinstance(value, str) else value).hex()

    def get(self, key: str) -> bytes:
        """The key's value, once it has one."""
        self.wait([key])
        with self._entries() as entries:
            return bytes.fromhex(entries[key] or "")

    def add(self, key: str, amount: int) -> int:
        """Add to a counter, which starts at 0, and give its new value."""
        with self._entries() as entries:
            total = int(bytes.fromhex(entries.get(key) or "") or 0) + amount
            entries[key] = str(total).encode().hex()
        return total

    def check(self, keys: Sequence[str]) -> bool:
        """Whether all the keys have values."""
        with self._entries() as entries:
            return all(entries.get(key) is not None for key in keys)

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        """Return once all the keys have values."""
        deadline = time.monotonic() + seconds("wait", timeout or self.timeout)
        while not self.check(keys):
            if time.monotonic() > deadline:
                raise DistError(f"FileStore: timed out after {timeout or self.timeout}, waiting for {keys}")
            time.sleep(0.01)

    def delete_key(self, key: str) -> bool:
        """Whether it had a value."""
        with self._entries() as entries:
            value, entries[key] = entries.get(key), None
        return value is not None

    def num_keys(self) -> int:
        with self._entries() as entries:
            return sum(value is not None for value in entries.values())
