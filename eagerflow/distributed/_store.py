"""Keys and values that processes share. Each kind of store only reads, swaps and lists."""

from __future__ import annotations

import fcntl
import json
import os
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import TypeVar

from eagerflow._core.locks import new_lock
from eagerflow.distributed._job import DistStoreError, QueueEmptyError
from eagerflow.distributed._work import seconds

Value = str | bytes
Held = str | None  # a value in hexadecimal, or that there is none
_T = TypeVar("_T")


def _held(value: Value) -> str:
    if not isinstance(value, (str, bytes)):
        raise TypeError(f"a store's values are strings or bytes, got {type(value).__name__}")
    return (value.encode() if isinstance(value, str) else value).hex()


class Store:
    """What `FileStore`, `HashStore`, `PrefixStore` and `TCPStore` can all do."""

    __module__ = "eagerflow.distributed"
    timeout = timedelta(minutes=5)

    def _ef_read(self, key: str) -> Held:
        raise NotImplementedError

    def _ef_swap(self, key: str, expected: Held, desired: Held) -> bool:
        """Replace the value if it is the one expected, in one step."""
        raise NotImplementedError

    def list_keys(self) -> list[str]:
        """Those that have values."""
        raise NotImplementedError

    def _ef_update(self, key: str, change: Callable[[Held], Held]) -> Held:
        """Gives the value that it replaced."""
        while not self._ef_swap(key, before := self._ef_read(key), change(before)):
            pass
        return before

    def set_timeout(self, timeout: timedelta) -> None:
        """Limit how long `get` and `wait` wait."""
        self.timeout = timeout

    def set(self, key: str, value: Value) -> None:
        self._ef_update(key, lambda _: _held(value))

    def get(self, key: str) -> bytes:
        """The key's value, once it has one."""
        while (found := self._ef_read(key)) is None:
            self.wait([key])
        return bytes.fromhex(found)

    def multi_set(self, keys: Sequence[str], values: Sequence[Value]) -> None:
        for key, value in list(zip(keys, values, strict=True)):
            self.set(key, value)

    def multi_get(self, keys: Sequence[str]) -> list[bytes]:
        return [self.get(key) for key in keys]

    def append(self, key: str, value: Value) -> None:
        self._ef_update(key, lambda before: (before or "") + _held(value))

    def add(self, key: str, amount: int) -> int:
        """Add to a counter, which starts at 0, and give its new value."""

        def total(before: Held) -> int:
            return int(bytes.fromhex(before or "") or 0) + amount

        return total(self._ef_update(key, lambda before: _held(str(total(before)))))

    def compare_set(self, key: str, expected_value: Value, desired_value: Value) -> bytes:
        """Set the key if it has the expected value, or has none and "" is expected. Gives its value."""
        expected, desired = _held(expected_value), _held(desired_value)
        before = self._ef_update(key, lambda found: desired if (found or "") == expected else found)
        return bytes.fromhex(
            desired if (before or "") == expected else expected if before is None else before
        )

    def check(self, keys: Sequence[str]) -> bool:
        """Whether all the keys have values."""
        return all(self._ef_read(key) is not None for key in keys)

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        """Return once all the keys have values."""
        deadline = time.monotonic() + seconds("wait", timeout or self.timeout)
        while not self.check(keys):
            if time.monotonic() > deadline:
                raise DistStoreError(
                    f"{type(self).__name__}: timed out after {timeout or self.timeout}, waiting for {keys}"
                )
            time.sleep(0.01)

    def delete_key(self, key: str) -> bool:
        """Whether it had a value."""
        return self._ef_update(key, lambda _: None) is not None

    def num_keys(self) -> int:
        return len(self.list_keys())

    def queue_push(self, key: str, value: Value) -> None:
        """Put a value at the end of the key's queue."""
        self._ef_update(key, lambda before: f"{before or ''}{_held(value)} ")

    def queue_pop(self, key: str, block: bool = True) -> bytes:
        """Take the first value of the key's queue."""
        while (
            found := self._ef_update(key, lambda before: (before or "").partition(" ")[2] or None)
        ) is None:
            if not block:
                raise QueueEmptyError(f"queue_pop: the queue {key!r} is empty")
            self.wait([key])
        return bytes.fromhex(found.partition(" ")[0])

    def queue_len(self, key: str) -> int:
        return (self._ef_read(key) or "").count(" ")


class HashStore(Store):
    """A store for the threads of one process."""

    __module__ = "eagerflow.distributed"

    def __init__(self) -> None:
        self._lock = new_lock()
        self._values: dict[str, Held] = {}

    def _ef_with_entries(self, action: Callable[[dict[str, Held]], _T]) -> _T:
        with self._lock:
            return action(self._values)

    def _ef_read(self, key: str) -> Held:
        return self._ef_with_entries(lambda entries: entries.get(key))

    def _ef_swap(self, key: str, expected: Held, desired: Held) -> bool:
        def swap(entries: dict[str, Held]) -> bool:
            if is_expected := entries.get(key) == expected:
                entries[key] = desired
            return is_expected

        return self._ef_with_entries(swap)

    def list_keys(self) -> list[str]:
        return self._ef_with_entries(lambda entries: [key for key in entries if entries[key] is not None])


class FileStore(HashStore):
    """Ranks of one machine that give `init_process_group` stores on one path meet by that path.

    The file is a log of changes, one a line, and stays until the program removes it.
    """

    __module__ = "eagerflow.distributed"

    def __init__(self, file_name: str, world_size: int = -1) -> None:
        self.path, self._world_size = os.path.abspath(file_name), world_size

    def _ef_with_entries(self, action: Callable[[dict[str, Held]], _T]) -> _T:
        with open(self.path, "a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            before = dict(map(json.loads, file))
            result = action(after := before.copy())
            file.writelines(json.dumps(each) + "\n" for each in after.items() - before.items())
        return result


class PrefixStore(Store):
    """The keys of another store that begin with `prefix/`."""

    __module__ = "eagerflow.distributed"

    def __init__(self, prefix: str, store: Store) -> None:
        if not isinstance(store, Store):
            raise ValueError(f"PrefixStore: expected a store, got {type(store).__name__}")
        self._prefix, self.underlying_store, self.timeout = f"{prefix}/", store, store.timeout

    def _ef_read(self, key: str) -> Held:
        return self.underlying_store._ef_read(self._prefix + key)

    def _ef_swap(self, key: str, expected: Held, desired: Held) -> bool:
        return self.underlying_store._ef_swap(self._prefix + key, expected, desired)

    def list_keys(self) -> list[str]:
        keys = self.underlying_store.list_keys()
        return [key.removeprefix(self._prefix) for key in keys if key.startswith(self._prefix)]

    def num_keys(self) -> int:
        """Those of the whole store, as in PyTorch."""
        return self.underlying_store.num_keys()
