"""What scripts ask about "xpu" devices, of which eagerflow has none."""

from eagerflow._absent import device_count, empty_cache, is_available, manual_seed, seed, synchronize

__all__ = [
    "device_count", "empty_cache", "is_available", "is_initialized", "manual_seed", "manual_seed_all", "seed",
    "seed_all", "synchronize",
]  # fmt: skip

is_initialized, manual_seed_all, seed_all = is_available, manual_seed, seed
