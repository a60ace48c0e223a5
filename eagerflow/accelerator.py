"""The accelerator of whatever kind, which is CUDA or none."""

from eagerflow._core.values.device import device
from eagerflow.cuda import device_count, empty_cache, is_available, synchronize

__all__ = ["current_accelerator", "device_count", "empty_cache", "is_available", "synchronize"]


def current_accelerator(check_available: bool = False) -> device | None:
    """The accelerator's device, or None. Only one that is available is ever named."""
    return device("cuda") if is_available() else None
