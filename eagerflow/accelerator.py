"""The accelerator of whatever kind, of which there is none."""

from eagerflow._absent import device_count, empty_cache, is_available, synchronize
from eagerflow._core.device import device

__all__ = ["current_accelerator", "device_count", "empty_cache", "is_available", "synchronize"]


def current_accelerator(check_available: bool = False) -> device | None:
    """The accelerator's device, or None."""
    return None
