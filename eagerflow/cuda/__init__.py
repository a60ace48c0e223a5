"""NVIDIA GPUs. With none, questions get an answer and requests for one raise."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from eagerflow._backends.cuda import cublas as _cublas
from eagerflow._backends.cuda import faults as _faults
from eagerflow._backends.cuda import general as _general
from eagerflow._backends.cuda import runtime as _runtime
from eagerflow._core.values.device import OutOfMemoryError
from eagerflow._core.values.tensor import Tensor
from eagerflow._interop.tensor_types import CUDA_TYPES
from eagerflow._ops.create.generator import default_generator as _generator
from eagerflow.cuda import amp, nvtx, streams
from eagerflow.cuda._pool import (
    caching_allocator_alloc,
    caching_allocator_delete,
    caching_allocator_disabled,
    caching_allocator_enable,
    get_allocator_backend,
    get_per_process_memory_fraction,
    set_per_process_memory_fraction,
)
from eagerflow.cuda._sensors import (
    clock_rate,
    device_memory_used,
    list_gpu_processes,
    memory_usage,
    power_draw,
    temperature,
    utilization,
)
from eagerflow.cuda._streams import (
    Event,
    ExternalStream,
    Stream,
    StreamContext,
    _cuda_device,
    current_stream,
    default_stream,
    device,
    device_of,
    get_stream_from_external,
    is_current_stream_capturing,
    set_stream,
    stream,
)

__all__ = [
    "Event", "ExternalStream", "OutOfMemoryError", "Stream", "StreamContext", "amp",
    "caching_allocator_alloc", "caching_allocator_delete", "caching_allocator_disabled",
    "caching_allocator_enable", "can_device_access_peer", "clock_rate", "current_blas_handle",
    "current_device", "current_stream", "default_stream", "device", "device_count", "device_memory_used",
    "device_of", "empty_cache", "get_allocator_backend", "get_arch_list", "get_device_capability",
    "get_device_name", "get_device_properties", "get_gencode_flags", "get_per_process_memory_fraction",
    "get_rng_state", "get_rng_state_all", "get_stream_from_external", "has_half", "has_magma", "init",
    "initial_seed", "ipc_collect", "is_available", "is_bf16_supported", "is_current_stream_capturing",
    "is_initialized", "is_tf32_supported", "list_gpu_processes", "manual_seed", "manual_seed_all",
    "max_memory_allocated", "max_memory_cached", "max_memory_reserved", "mem_get_info", "memory_allocated",
    "memory_cached", "memory_reserved", "memory_stats", "memory_stats_as_nested_dict", "memory_summary",
    "memory_usage", "nvtx", "power_draw", "reset_max_memory_allocated", "reset_max_memory_cached",
    "reset_peak_memory_stats", "seed", "seed_all", "set_device", "set_per_process_memory_fraction",
    "set_rng_state", "set_rng_state_all", "set_stream", "stream", "synchronize", "temperature", "utilization",
]  # fmt: skip
__all__ += list(CUDA_TYPES)
globals().update(CUDA_TYPES)

_on = device
has_half, has_magma = True, False


def device_count() -> int:
    """The number of GPUs: 0 without CuPy or a driver."""
    return _runtime.device_count()


def is_available() -> bool:
    """Whether there is a GPU to run on."""
    return device_count() > 0


def init() -> None:
    """Load CuPy and the driver now, and not at the first use. With no GPU it raises."""
    _runtime.require_devices()
    _runtime.note_peaks()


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


def is_tf32_supported() -> bool:
    """Whether the current device multiplies in TF32."""
    return is_available() and get_device_capability() >= (8, 0)


def can_device_access_peer(device: Any, peer_device: Any) -> bool:
    """Whether one device can reach another's memory directly."""
    own, peer = _cuda_device(device).index, _cuda_device(peer_device).index
    return own != peer and bool(_runtime.cupy().cuda.runtime.deviceCanAccessPeer(own, peer))


def get_arch_list() -> list[str]:
    """What kernels are built for. That is done on first use, for the GPUs that are here."""
    found = {get_device_capability(index) for index in range(device_count())}
    return [f"sm_{major}{minor}" for major, minor in sorted(found)]


def get_gencode_flags() -> str:
    """`get_arch_list` as flags for nvcc."""
    return " ".join(f"-gencode compute=compute_{each[3:]},code={each}" for each in get_arch_list())


def current_blas_handle() -> int:
    """This thread's `cublasHandle_t`, set to the current stream."""
    _runtime.require_devices()
    return int(_cublas.library().handle()._as_parameter_.value or 0)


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


def memory_stats_as_nested_dict(device: Any = None) -> dict[str, Any]:
    """`memory_stats`, with a dict for each part of a key. It is empty until a GPU has held a tensor."""
    nested: dict[str, Any] = {}
    for key, figure in memory_stats(device).items() if is_initialized() else ():
        kind, pool, when = key.split(".")
        nested.setdefault(kind, {}).setdefault(pool, {})[when] = figure
    return nested


def memory_summary(device: Any = None, abbreviated: bool = False) -> str:
    """`memory_stats` as a table. There is one pool, so it is always as `abbreviated` asks."""
    figures = memory_stats(device)
    lines = [f"{'CUDA memory':<18}{'Current':>16}{'Peak':>16}"]
    for kind in "allocated", "reserved":
        cells = (f"{figures[f'{kind}_bytes.all.{when}'] / 2**20:>12,.1f} MiB" for when in ("current", "peak"))
        lines.append(f"{kind.title() + ' memory':<18}{''.join(cells)}")
    return "\n".join(lines)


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


# Their older names.
reset_max_memory_allocated = reset_max_memory_cached = reset_peak_memory_stats
memory_cached, max_memory_cached = memory_reserved, max_memory_reserved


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


def ipc_collect() -> None:
    """Free the blocks that were kept only for work elsewhere, which has ended since."""
    _general.release_finished()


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
