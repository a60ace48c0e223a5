"""Values that a kernel found out of range. They are raised when the host next waits for the device.

Kernels write them into pinned memory, which every device can address, so that reading them is no wait.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from eagerflow._backends.cuda import runtime

_slots: dict[tuple[Any, ...], Any] = {}  # each is a `Fault` of kernels/cuda/device.cuh


def slot(error: Callable[..., Exception], *details: Hashable) -> int:
    """Where kernels report what `error(index, limit, *details)` describes."""
    if (key := (error, *details)) not in _slots:
        fresh = np.frombuffer(runtime.CUDA.pinned(16), np.int64, 2)
        fresh[...] = 0
        _slots.setdefault(key, fresh)
    return int(_slots[key].ctypes.data)


def check() -> None:
    """Call after waiting. A bad index is often met again in backward, so all faults go with the first."""
    found = [(key, each.tolist()) for key, each in list(_slots.items()) if each[0]]
    for key, _ in found:
        _slots[key][...] = 0
    for (error, *details), (limit, index) in found:
        raise error(index, limit, *details)
