"""The accelerator of whatever kind, which is CUDA or none."""

from typing import Any as _Any

from eagerflow._backends.cuda import runtime as _runtime
from eagerflow._core.values.device import device
from eagerflow._core.values.dtype import ALL as _ALL
from eagerflow.cuda import current_device as current_device_index
from eagerflow.cuda import (
    current_stream,
    device_count,
    empty_cache,
    is_available,
    max_memory_allocated,
    max_memory_reserved,
    memory_allocated,
    memory_reserved,
    memory_stats,
    reset_peak_memory_stats,
    set_stream,
    synchronize,
)
from eagerflow.cuda import device as device_index
from eagerflow.cuda import mem_get_info as get_memory_info
from eagerflow.cuda import set_device as set_device_index

__all__ = [
    "current_accelerator", "current_device_idx", "current_device_index", "current_stream", "device_count",
    "device_index", "empty_cache", "empty_host_cache", "get_device_capability", "get_memory_info",
    "is_available", "max_memory_allocated", "max_memory_reserved", "memory_allocated", "memory_reserved",
    "memory_stats", "reset_peak_memory_stats", "set_device_idx", "set_device_index", "set_stream",
    "synchronize",
]  # fmt: skip

current_device_idx, set_device_idx = current_device_index, set_device_index  # their older names


def current_accelerator(check_available: bool = False) -> device | None:
    """The accelerator's device, or None. Only one that is available is ever named."""
    return device("cuda") if is_available() else None


def empty_host_cache() -> None:
    """Give the pinned memory that no tensor uses back to the system."""
    if is_available():
        _runtime.cupy().get_default_pinned_memory_pool().free_all_blocks()


def get_device_capability(device: _Any = None) -> dict[str, _Any]:
    """What a device can hold, under "supported_dtypes"."""
    with device_index(device):
        return {"supported_dtypes": set(_ALL)}
