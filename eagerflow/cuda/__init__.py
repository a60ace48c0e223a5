"""What scripts ask about CUDA. With no device, questions get an answer and requests for one raise."""

from __future__ import annotations

from typing import Any, NoReturn

from eagerflow import _absent
from eagerflow._absent import (
    device_count,
    empty_cache,
    is_available,
    is_initialized,
    manual_seed,
    reset_peak_memory_stats,
    seed,
    synchronize,
)
from eagerflow._core.device import OutOfMemoryError
from eagerflow._core.tensor import Tensor
from eagerflow._ops.tensor_types import CUDA_TYPES
from eagerflow.cuda import amp

__all__ = [
    "OutOfMemoryError", "amp", "current_device", "device_count", "empty_cache", "get_device_capability",
    "get_device_name", "get_device_properties", "get_rng_state_all", "is_available", "is_bf16_supported",
    "is_initialized", "manual_seed", "manual_seed_all", "max_memory_allocated", "max_memory_reserved",
    "memory_allocated", "memory_reserved", "reset_peak_memory_stats", "seed", "seed_all", "set_device",
    "set_rng_state_all", "synchronize",
]  # fmt: skip
__all__ += list(CUDA_TYPES)
globals().update(CUDA_TYPES)

manual_seed_all, seed_all = manual_seed, seed
memory_allocated = max_memory_allocated = memory_reserved = max_memory_reserved = _absent.no_bytes


class _NoDevice(AssertionError, RuntimeError):
    """PyTorch raises the one or the other, depending on how it was built."""


def _needs_device(device: Any = None) -> NoReturn:
    """Raise: there is no CUDA device."""
    raise _NoDevice("there is no CUDA device: eagerflow runs on 'cpu' only; check cuda.is_available() first")


current_device = get_device_name = get_device_capability = get_device_properties = _needs_device


def set_device(device: Any) -> None:
    """Make a device the current one. A negative index changes nothing."""
    if not isinstance(device, int) or device >= 0:
        _needs_device()


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether the current device computes in bfloat16: False, with no device."""
    return False


def get_rng_state_all() -> list[Tensor]:
    """The state of each device's generator."""
    return []


def set_rng_state_all(new_states: list[Tensor]) -> None:
    """Restore the state of each device's generator, of which there are none."""
