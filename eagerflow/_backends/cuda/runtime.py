"""CuPy, which owns device memory, streams and launches, and the core's view of a CUDA device.

A kernel runs with its tensors' device current, and enqueues its work on `current_stream()`.
"""

from __future__ import annotations

import functools
import importlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eagerflow._core.values.device import Accelerator, OutOfMemoryError
from eagerflow._core.values.dtype import FLOAT8, from_numpy_dtype, uint8
from eagerflow._core.values.spec import Spec


class NoDeviceError(AssertionError, RuntimeError):
    """PyTorch raises the one or the other, depending on how it was built."""


@functools.cache
def cupy() -> Any:
    """The CuPy module."""
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        raise NoDeviceError(
            f"device 'cuda' is not available: CuPy cannot be imported ({error}); "
            "install the extra eagerflow[cuda12] or eagerflow[cuda13], as `eagerflow docs cuda` says, "
            "or check cuda.is_available() first"
        ) from None


def cupyx() -> Any:
    return importlib.import_module("cupyx")


@functools.cache
def require_devices() -> int:
    """The number of devices, which is at least one."""
    api = cupy().cuda.runtime
    try:
        count, reason = api.getDeviceCount(), "the driver lists none"
    except (RuntimeError, OSError) as error:
        count, reason = 0, str(error)
    if not count:
        raise NoDeviceError(
            f"device 'cuda' is not available: found no NVIDIA driver or no GPU ({reason}); "
            "see that nvidia-smi lists one, or check cuda.is_available() first"
        )
    return int(count)


@functools.cache
def device_count() -> int:
    try:
        return require_devices()
    except NoDeviceError:
        return 0


def current_device() -> int:
    return int(cupy().cuda.runtime.getDevice())


def current_stream() -> int:
    """The `cudaStream_t` of this thread's current stream on the current device."""
    return int(cupy().cuda.get_current_stream().ptr)


def capability() -> int:
    """The current device's compute capability, such as 80."""
    return int(cupy().cuda.Device().compute_capability)


def pointer(array: Any) -> int:
    """The device address of an array's first element; 0 for None."""
    return 0 if array is None else array.data.ptr


def out_of_memory(error: Exception) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"CUDA out of memory on cuda:{current_device()}: {error} Let go of tensors or use a smaller batch"
    )


def pool_bytes() -> tuple[int, int]:
    """The bytes in use, and those held, on the current device."""
    pool = cupy().get_default_memory_pool()
    return pool.used_bytes(), pool.total_bytes()


peaks: dict[int, tuple[int, int]] = {}  # of `pool_bytes`, for each device that has held a tensor
_below_peak: dict[int, int] = {}  # bytes in use are at least this far below theirs
_POOL_UNIT = 512


def note_peaks(reset: bool = False) -> tuple[int, int]:
    device, (used, held) = current_device(), pool_bytes()
    most_used, most_held = (0, 0) if reset else peaks.get(device, (0, 0))
    _below_peak[device] = max(most_used - used, 0)
    peaks[device] = max(used, most_used), max(held, most_held)
    return peaks[device]


def _allocate(nbytes: int) -> Any:
    try:
        memory = cupy().cuda.alloc(nbytes)
    except MemoryError as error:  # CuPy has already emptied its cache and tried again
        raise out_of_memory(error) from None
    # Counting the pool is slow, so it waits until a new peak is possible.
    device = current_device()
    _below_peak[device] = _below_peak.get(device, 0) - nbytes - -nbytes % _POOL_UNIT
    if _below_peak[device] < 0:
        note_peaks()
    return memory


def workspace(nbytes: int) -> Any:
    """Scratch bytes from the pool. They may be dropped once the work that uses them is enqueued."""
    return cupy().ndarray((nbytes,), "uint8", _allocate(nbytes))


def copy_bytes(target: int, source: int, nbytes: int) -> None:
    """Enqueue a copy between two addresses, of which one may be the host's."""
    api = cupy().cuda.runtime
    api.memcpyAsync(target, source, nbytes, api.memcpyDefault, current_stream())


class Table:
    """Vectors of the host's that a plan keeps on the device, for use on any stream."""

    def __init__(self, vectors: Sequence[Any]) -> None:
        parts = [each.tobytes() + bytes(-each.nbytes % 8) for each in vectors]
        whole = np.frombuffer(b"".join(parts), np.uint8)
        self._memory, self._stream = workspace(whole.size), current_stream()
        self._pointers = list(itertools.accumulate(map(len, parts[:-1]), initial=pointer(self._memory)))
        copy_bytes(pointer(self._memory), whole.ctypes.data, whole.size)
        self._copied = cupy().cuda.Event(disable_timing=True)
        self._copied.record(cupy().cuda.get_current_stream())

    def pointers(self) -> list[int]:
        if current_stream() != self._stream:
            cupy().cuda.get_current_stream().wait_event(self._copied)
        return self._pointers


@functools.cache
def _held_as(dtype: Any) -> Any:
    """CuPy has no float8, so those arrays are bytes to it."""
    return uint8._numpy if from_numpy_dtype(np.dtype(dtype)) in FLOAT8 else dtype


class Cuda(Accelerator):
    def index(self, wanted: int | None) -> int:
        count = require_devices()
        if wanted is not None and not 0 <= wanted < count:
            raise RuntimeError(f"invalid device ordinal: cuda:{wanted} was asked for, of {count} device(s)")
        return current_device() if wanted is None else wanted

    def bound(self, index: int | None, function: Callable[..., Any]) -> Callable[..., Any]:
        if require_devices() == 1:
            return function

        def on_device(*arguments: Any) -> Any:
            with cupy().cuda.Device(index):
                return function(*arguments)

        return on_device

    def allocator(self, spec: Spec) -> Callable[[], Any]:
        shape, dtype, strides = spec.shape, _held_as(spec.dtype._numpy), spec.byte_strides
        return self.bound(
            spec.device.index, lambda: cupy().ndarray(shape, dtype, _allocate(spec.nbytes), strides)
        )

    def window(self, shape: Any, dtype: Any, buffer: Any, start: int, strides: Any) -> Any:
        return cupy().ndarray(shape, _held_as(dtype), buffer.data + start if start else buffer.data, strides)

    def address(self, array: Any) -> int:
        return pointer(array)

    def adopt(self, source: Any) -> tuple[Any, int]:
        require_devices()
        by_interface = not hasattr(source, "__dlpack__") and hasattr(source, "__cuda_array_interface__")
        array = cupy().asarray(source) if by_interface else cupy().from_dlpack(source)
        return array, array.device.id

    def pinned(self, nbytes: int) -> Any:
        require_devices()
        return cupy().cuda.alloc_pinned_memory(nbytes)

    def is_pinned(self, address: int) -> bool:
        api = cupy().cuda.runtime
        return bool(api.pointerGetAttributes(address).type == api.memoryTypeHost)

    def available(self) -> bool:
        return device_count() > 0


CUDA = Cuda()
