"""Tensors' memory as plain bytes, and tensors on other objects' bytes."""

from __future__ import annotations

import mmap
from typing import Any

import numpy as np

from eagerflow._core.dispatch.api import public
from eagerflow._core.memory.exchange import can_share, share_array
from eagerflow._core.memory.gate import pin
from eagerflow._core.memory.pool import address_on
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import as_device
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.storage import Mirror
from eagerflow._core.values.tensor import Tensor
from eagerflow._interop.storages import UntypedStorage
from eagerflow._ops.create.from_data import as_tensor, if_tensor_already, tensor


@public("const_data_ptr", function=False)
def data_ptr(input: Tensor) -> int:
    """The first element's address, from which `stride()` leads to the others, for reading and writing.

    The storage stays there until `resize_` grows it, or `coalesce` or sharing with a process moves it.
    """
    memory = input._ef_memory
    if not memory.spec.numel:
        return 0
    if input.is_meta:
        return memory.offset * input.itemsize
    pin(memory.storage)
    return address_on(*(memory.source if type(memory) is Mirror else memory).contents)


@public(method=False, shortcuts=False)
def frombuffer(
    buffer: Any, *, dtype: DType, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """A 1-d tensor on a buffer's bytes from `offset`; read-only if they are, but `bytes` are copied."""
    array = np.frombuffer(buffer, dtypes.as_dtype(dtype)._numpy, count, offset)
    if not array.size:
        raise ValueError("frombuffer: expected at least one element; use empty(0)")
    constant = not array.flags.writeable and isinstance(memoryview(buffer).obj, bytes)
    result = share_array(array.copy() if constant else array)  # nobody can tell a copy of constant bytes
    return result if requires_grad is False else result.requires_grad_(requires_grad)


@public(method=False, factory=True, shortcuts=False, idle=if_tensor_already)
def asarray(
    obj: Any,
    *,
    dtype: DType | None = None,
    device: Any = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """`obj` as a tensor, on its memory if `copy` is False, or None and that can be. Buffers are raw bytes."""
    if type(obj) is Tensor and dtype is None and device is None and not copy and requires_grad is None:
        return obj
    device = None if device is None else as_device(device)
    if isinstance(obj, UntypedStorage):
        obj = obj._elements.view(dtype or dtypes.get_default_dtype())
    elif isinstance(obj, (bytes, bytearray, memoryview, mmap.mmap)):
        obj = frombuffer(obj, dtype=dtype or dtypes.get_default_dtype())
    if isinstance(obj, Tensor):
        result: Tensor = obj.to(device, dtype, copy=bool(copy))
        shared = result is obj
    else:
        result = tensor(obj, dtype=dtype, device=device) if copy else as_tensor(obj, dtype, device)
        shared = (
            isinstance(obj, np.ndarray)
            and result.dtype._numpy == obj.dtype
            and can_share(obj)
            and result.is_cpu
        )
    if copy is False and not shared:
        raise ValueError(
            f"asarray: this {type(obj).__name__} cannot be shared as {result.dtype} on {result.device}; "
            "drop copy=False"
        )
    if requires_grad is None or requires_grad == result.requires_grad:
        return result
    return result.requires_grad_() if requires_grad else result.detach()
