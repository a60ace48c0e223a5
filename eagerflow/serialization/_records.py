"""Which bytes a save writes: those of its tensors alone, once each, shared where they were shared."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from eagerflow._core.exchange import peek
from eagerflow._core.pool import Array
from eagerflow._core.spec import Ints
from eagerflow._core.tensor import Tensor

_GAP_BYTES = 1024  # gaps this small are written as zeros, which keeps the strides


class Window:
    """Where a tensor's elements lie, in bytes: in its storage at first, and then in its record."""

    record: Record

    def __init__(self, tensor: Tensor) -> None:
        array, memory = peek(tensor), tensor._memory
        shown = memory.spec
        self.shape, self.dtype = shown.shape, shown.dtype
        self.expanded = tuple(size > 1 and not stride for size, stride in zip(shown.shape, shown.strides))
        self.values = array[(*(slice(1 if each else None) for each in self.expanded), ...)]
        self.spec = shown.window(self.values.shape, shown.strides)
        self.start = memory.offset * self.dtype.itemsize

    @property
    def end(self) -> int:
        return self.start + self.spec.span * self.dtype.itemsize

    @property
    def strides(self) -> Ints:
        return tuple(0 if each else stride for each, stride in zip(self.expanded, self.spec.strides))

    @property
    def in_one_piece(self) -> bool:
        steps = zip(self.spec.shape, self.values.strides, self.spec.byte_strides)
        return self.spec.dense and all(size == 1 or real == shown for size, real, shown in steps)

    def addresses(self, unit: int) -> Array:
        """The place of each `unit` bytes that the window reaches."""
        places: Array = np.arange(self.start, self.start + self.dtype.itemsize, unit)
        for size, stride in zip(self.spec.shape, self.spec.byte_strides):
            places = (places[:, None] + np.arange(size) * stride).ravel()
        return places


class Record:
    """One storage in the file."""

    def __init__(self, key: int, windows: list[Window]) -> None:
        self.key, self.windows = str(key), windows
        kinds = {window.dtype for window in windows}
        unit = max(kind.itemsize for kind in kinds)
        self.dtype = kinds.pop() if len(kinds) == 1 else None
        first = windows[0].start // unit * unit
        for window in windows:
            window.start -= first
            window.record = self
        self.nbytes = max(window.end for window in windows)

    @property
    def numel(self) -> int:
        return self.nbytes // (self.dtype.itemsize if self.dtype else 1)

    def pieces(self) -> list[Array]:
        """The bytes: the tensors' own memory where that covers the record, and otherwise a copy."""
        pieces, done = [], 0
        for window in self.windows:
            if window.start <= done < window.end and window.in_one_piece:
                pieces.append(window.values.ravel("K").view(np.uint8)[done - window.start :])
                done = window.end
        if done == self.nbytes:
            return pieces
        data = np.zeros(self.nbytes, np.uint8)
        for window in self.windows:
            spec = window.spec
            np.ndarray(spec.shape, spec.dtype._numpy, data, window.start, spec.byte_strides)[...] = (
                window.values
            )
        return [data]


def _overlapping(windows: Iterable[Window]) -> Iterator[list[Window]]:
    """Groups whose ranges of bytes overlap, each in ascending order."""
    group: list[Window] = []
    end = 0
    for window in sorted(windows, key=lambda each: each.start):
        if group and window.start >= end:
            yield group
            group = []
        group.append(window)
        end = max(end, window.end)
    if group:
        yield group


def _is_sparse(group: list[Window]) -> bool:
    reach = max(window.end for window in group) - group[0].start
    return reach > sum(window.spec.nbytes for window in group) + _GAP_BYTES


def _sharing(group: list[Window]) -> list[bool]:
    """Whether each has a byte in common with another. Two columns interleave, yet have none."""
    if len(group) == 1:
        return [False]
    unit = min(window.dtype.itemsize for window in group)
    addresses = [window.addresses(unit) for window in group]
    _, which, counts = np.unique(np.concatenate(addresses), return_inverse=True, return_counts=True)
    starts = np.cumsum([0, *map(len, addresses[:-1])])
    return list(np.logical_or.reduceat(counts[which] > 1, starts))


def _split(windows: list[Window]) -> Iterator[list[Window]]:
    """One storage's windows, grouped by record."""
    yield from ([window] for window in windows if not window.spec.numel)
    for group in _overlapping(window for window in windows if window.spec.numel):
        if not _is_sparse(group):
            yield group
            continue
        sharing = _sharing(group)
        yield from _overlapping(window for window, shares in zip(group, sharing) if shares)
        for window, shares in zip(group, sharing):
            if not shares:
                window.spec = window.spec.compact()
                yield [window]


class Plan:
    """Collects the tensors of one save, and then lays them out."""

    def __init__(self) -> None:
        self.storages: dict[Any, dict[Any, Window]] = {}

    def add(self, tensor: Tensor) -> Window:
        memory = tensor._memory
        windows = self.storages.setdefault(memory.storage, {})
        place = memory.offset, memory.spec.shape, memory.spec.strides, memory.spec.dtype
        if place not in windows:
            windows[place] = Window(tensor)
        return windows[place]

    def records(self) -> list[Record]:
        groups = (group for windows in self.storages.values() for group in _split(list(windows.values())))
        return [Record(key, group) for key, group in enumerate(groups)]
