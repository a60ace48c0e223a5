"""Memory shared with NumPy, in both directions."""

from __future__ import annotations

import warnings
import weakref
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from eagerflow._core.dispatch.backends import copier
from eagerflow._core.memory.gate import admit_write, forget_derived, make_plain
from eagerflow._core.memory.pool import Array
from eagerflow._core.mode import local
from eagerflow._core.values.device import CPU, META, NoDataError, device
from eagerflow._core.values.dtype import FLOAT8, dtype, float32, from_numpy_dtype
from eagerflow._core.values.spec import contiguous_spec
from eagerflow._core.values.storage import Mirror, Storage, View
from eagerflow._core.values.tensor import Tensor, on_memory, uninitialised


def _untyped(array: Array) -> Array:
    """For what passes through `__array_interface__`, which has no name for float8."""
    return array.view(f"V{array.itemsize}")


class _Export:
    """The base of an exported array and of every array made from it. The export lasts while it lives."""

    def __init__(self, array: Array, storage: Storage) -> None:
        self.__array_interface__ = array.__array_interface__
        self.array, self.storage = array, storage


def export(tensor: Tensor, writer: str) -> Array:
    """The tensor's memory as an array that anybody may write at any time."""
    if tensor.device is not CPU:
        raise TypeError(
            f"{writer}: can't convert {tensor.device} device type tensor to numpy; use .cpu() first"
        )
    if (watcher := local.mode.watcher) is not None:
        (tensor,) = watcher.before([tensor], (0,))
    if type(tensor._memory) is Mirror:
        return unmirrored(tensor.detach())._memory.contents[0]
    storage = tensor._memory.storage
    make_plain(storage)
    if not admit_write(storage, writer):
        return tensor._memory.contents[0].copy()
    ties = storage.tie()
    if ties.exports is None:
        ties.exports = weakref.WeakSet()
    array, spec = tensor._memory.contents
    holder = _Export(_untyped(array) if spec.dtype in FLOAT8 else array, storage)
    ties.exports.add(holder)
    forget_derived(storage)
    return np.asarray(holder).view(array.dtype)


def unmirrored(tensor: Tensor) -> Tensor:
    """The tensor, or if it is a `Mirror` a copy that refuses writes, which would be lost."""
    if type(tensor._memory) is not Mirror:
        return tensor
    copy = tensor.clone()
    if copy.is_cpu:
        copy._memory.storage.tie().foreign, copy._memory.contents[0].flags.writeable = True, False
    return copy


def peek(tensor: Tensor) -> Array:
    """The tensor's values, for reading at once: no export, and the array must not be kept or written.

    From an accelerator this waits, and copies them to the host.
    """
    if (watcher := local.mode.watcher) is not None:
        (tensor,) = watcher.before([tensor], ())
    array, spec = tensor._memory.contents
    return (
        array
        if spec.device is CPU
        else copier(spec, spec.compact().on(CPU), "copy")(array, "read on the host")
    )


def peek_to_compute(name: str, tensor: Tensor) -> Array:
    """`peek`, for an op that has no kernel and does its work on the host."""
    if tensor.device is META:
        raise NoDataError(name)
    if tensor.device is not CPU:
        warnings.warn(f"{name}: has no kernel for {tensor.device}, and runs on the host", stacklevel=3)
    return peek(tensor)


def can_share(array: Array) -> bool:
    steps = [stride for size, stride in zip(array.shape, array.strides, strict=True) if size > 1]
    whole_elements = all(stride >= 0 and stride % array.itemsize == 0 for stride in steps)
    return array.size == 0 or (array.dtype.isnative and whole_elements)


def share_array(array: Array) -> Tensor:
    """A tensor on the array's memory, which counts as exported for good."""
    if not can_share(array):
        raise ValueError(
            "from_numpy: the array has negative strides, strides that split elements, or a foreign byte "
            "order; pass array.copy(), or use tensor(array)"
        )
    spec = contiguous_spec(array.shape, from_numpy_dtype(array.dtype.newbyteorder("=")))
    if array.size == 0:
        return uninitialised(spec)
    spec = spec.window(spec.shape, tuple(max(stride, 0) // array.itemsize for stride in array.strides))
    if spec.dtype in FLOAT8:
        flat = as_strided(_untyped(array), (spec.span,), (1,)).view(array.dtype)
    else:
        flat = as_strided(array, (spec.span,), (array.itemsize,))
    storage = Storage(flat, spec.like(flat.shape))
    storage.tie().foreign = True
    return on_memory(View(storage, spec, 0))


def copy_of_array(array: Any, dtype: dtype | None = None, device: device = CPU) -> Tensor:
    """A contiguous tensor with the array's values."""
    dtype = dtype or from_numpy_dtype(array.dtype.newbyteorder("="))
    if dtype in FLOAT8 and array.dtype != dtype._numpy:  # NumPy's cast would round and overflow otherwise
        return copy_of_array(array, float32).to(device, dtype)
    tensor = uninitialised(contiguous_spec(array.shape, dtype))
    with np.errstate(all="ignore"):
        np.copyto(tensor._memory.contents[0], array, casting="unsafe")
    return tensor if device is CPU else tensor.to(device)
