"""NVIDIA GPUs. With none, questions get an answer and requests for one raise."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from eagerflow._backends.cuda import faults as _faults
from eagerflow._backends.cuda import general as _general
from eagerflow._backends.cuda import runtime as _runtime
from eagerflow._core.values.device import OutOfMemoryError
from eagerflow._core.values.tensor import Tensor
from eagerflow._interop.tensor_types import CUDA_TYPES
from eagerflow._ops.create.generator import default_generator as _generator
from eagerflow.cuda import amp, streams
from eagerflow.cuda._streams import (
    Event,
    Stream,
    _cuda_device,
    current_stream,
    default_stream,
    device,
    set_stream,
    stream,
)

__all__ = [
    "Event", "OutOfMemoryError", "Stream", "amp", "current_device", "current_stream", "default_stream",
    "device", "device_count", "empty_cache", "get_device_capability", "get_device_name",
    "get_device_properties", "get_rng_state", "get_rng_state_all", "initial_seed", "is_available",
    "is_bf16_supported", "is_initialized", "manual_seed", "manual_seed_all",
    "max_memory_allocated", "max_memory_reserved", "mem_get_info", "memory_allocated", "memory_reserved",
    "memory_stats", "reset_max_memory_allocated", "reset_peak_memory_stats", "seed", "seed_all", "set_device",
    "set_rng_state", "set_rng_state_all", "set_stream", "stream", "synchronize",
]  # fmt: skip
__all__ += list(CUDA_TYPES)
globals().update(CUDA_TYPES)

_on = device


def device_count() -> int:
    """The number of GPUs: 0 without CuPy or a driver."""
    return _runtime.device_count()


def is_available() -> bool:
    """Whether there is a GPU to run on."""
    return device_count() > 0


def is_initialized() -> bool:
    """Whether a GPU has held a tensor."""
    return bool(_runtime.peaks)


def current_device() -> int:
    """The index of the device that "cuda" means on this thread."""
    return _runtime.CUDA.index(None)


def set_device(device: Any) -> None:
    """Make a device the current one. A negative index changes nothing."""
    if not isinstance(device, int) or device >= 0:
        index = _cuda_device(device).index
        _runtime.cupy().cuda.Device(index).use()


def synchronize(device: Any = None) -> None:
    """Wait for all of a device's streams."""
    if is_available():
        with _on(device):
            _runtime.cupy().cuda.runtime.deviceSynchronize()
            _general.release_finished()
            _faults.check()


def get_device_properties(device: Any = None) -> SimpleNamespace:
    """`name`, `major`, `minor`, `total_memory` and `multi_processor_count`."""
    index = _cuda_device(device).index
    found = _runtime.cupy().cuda.runtime.getDeviceProperties(index)
    return SimpleNamespace(
        name=found["name"].decode(),
        major=found["major"],
        minor=found["minor"],
        total_memory=found["totalGlobalMem"],
        multi_processor_count=found["multiProcessorCount"],
    )


def get_device_name(device: Any = None) -> str:
    """The product's name."""
    return str(get_device_properties(device).name)


def get_device_capability(device: Any = None) -> tuple[int, int]:
    """The compute capability, such as (8, 0)."""
    properties = get_device_properties(device)
    return properties.major, properties.minor


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether the current device can compute in bfloat16, if need be by way of float32."""
    return is_available() and (including_emulation or get_device_capability() >= (8, 0))


def memory_stats(device: Any = None) -> dict[str, int]:
    """Bytes in use and bytes held by CuPy's pool, now and at their peaks."""
    now = peak = (0, 0)
    if is_available():
        with _on(device):
            _general.release_finished()
            now, peak = _runtime.pool_bytes(), _runtime.note_peaks()
    return {
        f"{kind}_bytes.all.{when}": figures[position]
        for position, kind in enumerate(("allocated", "reserved"))
        for when, figures in (("current", now), ("peak", peak))
    }


def memory_allocated(device: Any = None) -> int:
    """The bytes that tensors take."""
    return memory_stats(device)["allocated_bytes.all.current"]


def max_memory_allocated(device: Any = None) -> int:
    """The peak of `memory_allocated`."""
    return memory_stats(device)["allocated_bytes.all.peak"]


def memory_reserved(device: Any = None) -> int:
    """The bytes that the pool holds, in use or free."""
    return memory_stats(device)["reserved_bytes.all.current"]


def max_memory_reserved(device: Any = None) -> int:
    """The peak of `memory_reserved`."""
    return memory_stats(device)["reserved_bytes.all.peak"]


def reset_peak_memory_stats(device: Any = None) -> None:
    """Start the peaks again from the present figures."""
    if is_available():
        with _on(device):
            _runtime.note_peaks(reset=True)


reset_max_memory_allocated = reset_peak_memory_stats


def mem_get_info(device: Any = None) -> tuple[int, int]:
    """The device's free and total bytes, as the driver counts them."""
    with _on(device):
        free, total = _runtime.cupy().cuda.runtime.memGetInfo()
    return free, total


def empty_cache() -> None:
    """Give the pool's free memory back to the driver."""
    _general.release_finished()
    for index in list(_runtime.peaks):
        with _on(index):
            _runtime.cupy().get_default_memory_pool().free_all_blocks()


def manual_seed(seed: int) -> None:
    """If there is a GPU, seed the default generator, which all devices share."""
    if is_available():
        _generator.manual_seed(int(seed))


def seed() -> None:
    """If there is a GPU, seed the default generator from the operating system."""
    if is_available():
        _generator.seed()


manual_seed_all, seed_all = manual_seed, seed


def initial_seed() -> int:
    """The default generator's seed."""
    return _generator.initial_seed()


def get_rng_state(device: Any = "cuda") -> Tensor:
    """The state of the generator that a device draws from."""
    _cuda_device(device)
    return _generator.get_state()


def set_rng_state(new_state: Tensor, device: Any = "cuda") -> None:
    """Restore the generator that a device draws from."""
    _cuda_device(device)
    _generator.set_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    """`get_rng_state` of each device."""
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: list[Tensor]) -> None:
    """`set_rng_state` for each device."""
    for index, state in zip(range(device_count()), new_states):
        set_rng_state(state, index)
