"""The accelerator of whatever kind, which is CUDA or none."""

from eagerflow._core.values.device import device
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
    "current_accelerator",
    "current_device_idx",
    "current_device_index",
    "current_stream",
    "device_count",
    "device_index",
    "empty_cache",
    "get_memory_info",
    "is_available",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "reset_peak_memory_stats",
    "set_device_idx",
    "set_device_index",
    "set_stream",
    "synchronize",
]  # fmt: skip

current_device_idx, set_device_idx = current_device_index, set_device_index  # their older names


def current_accelerator(check_available: bool = False) -> device | None:
    """The accelerator's device, or None. Only one that is available is ever named."""
    return device("cuda") if is_available() else None
