"""What scripts ask about "xpu" devices, of which eagerflow has none."""

from eagerflow._absent import device_count, empty_cache, is_available, manual_seed, seed, synchronize

__all__ = ["device_count", "empty_cache", "is_available", "manual_seed", "seed", "synchronize"]
