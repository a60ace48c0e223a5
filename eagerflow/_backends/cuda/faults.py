"""Indices that a kernel found out of range. They are raised when the host next waits for the device."""

from __future__ import annotations

from typing import Any

import numpy as np

from eagerflow._backends.bounds import bad_label, bad_row
from eagerflow._backends.cuda import runtime

_ERRORS = (bad_label, bad_row)
_SLOT_BYTES = 16  # a `Fault` of kernels/cuda/device.cuh
_slots: dict[int, Any] = {}
_unread: set[int] = set()


def _clear(slots: Any) -> None:
    api = runtime.cupy().cuda.runtime
    api.memsetAsync(runtime.pointer(slots), 0, slots.nbytes, runtime.current_stream())
    runtime.cupy().cuda.get_current_stream().synchronize()


def slot(error: Any) -> int:
    """Where a kernel that is about to be launched reports what this function of `bounds` describes."""
    device = runtime.current_device()
    if device not in _slots:
        slots = runtime.workspace(_SLOT_BYTES * len(_ERRORS))
        _clear(slots)
        _slots.setdefault(device, slots)
    _unread.add(device)
    return runtime.pointer(_slots[device]) + _SLOT_BYTES * _ERRORS.index(error)


def check() -> None:
    """Call after waiting for the current device."""
    if not _unread or (device := runtime.current_device()) not in _unread:
        return
    _unread.discard(device)
    for error, (limit, index) in zip(_ERRORS, _slots[device].get().view(np.int64).reshape(-1, 2)):
        if limit:
            _clear(_slots[device])
            raise error(int(index), int(limit))
