"""When the buffers that ops make come and go."""

from __future__ import annotations

from time import perf_counter
from typing import Any
from weakref import WeakKeyDictionary

from eagerflow._core.dispatch.precision import tensors_among


class _Buffer:
    """Lives as long as any storage that has held one buffer."""

    def __init__(self, changes: list[tuple[float, int]], nbytes: int) -> None:
        self.changes, self.nbytes = changes, nbytes
        changes.append((perf_counter() * 1e6, nbytes))

    def __del__(self) -> None:
        self.changes.append((perf_counter() * 1e6, -self.nbytes))


class Allocations:
    def __init__(self) -> None:
        self.changes: list[tuple[float, int]] = []  # microseconds, and bytes gained or freed
        self._buffers: WeakKeyDictionary[Any, _Buffer] = WeakKeyDictionary()

    def watch(self, call: Any) -> Any:
        """Proceed with the call. It must find no new reference to an argument, which would stop reuse."""
        before = {id(each.array): self._buffers.get(each) for each in _storages(call.arguments)}
        result = call.proceed()
        inputs = _storages(call.arguments)
        for storage in _storages(result if isinstance(result, (tuple, list)) else [result]):
            if storage not in self._buffers and storage not in inputs:
                known = id(storage.array) in before
                if (
                    buffer := before[id(storage.array)]
                    if known
                    else _Buffer(self.changes, storage.layout.nbytes)
                ):
                    self._buffers[storage] = buffer
        return result

    def finish(self) -> list[tuple[float, int]]:
        """The changes so far. Later ones are of no interest."""
        changes = self.changes.copy()
        self._buffers.clear()
        self.changes = []
        return changes


def _storages(values: Any) -> list[Any]:
    return [each._ef_memory.storage for each in tensors_among(values) if not each.is_meta]
