"""Memory that the host or another library shares with a CUDA device."""

from __future__ import annotations

from typing import Any

from eagerflow._core.dispatch.api import public, tensor_attribute
from eagerflow._core.dispatch.writes import assign
from eagerflow._core.memory.gate import admit_write, make_plain, refuse_protected
from eagerflow._core.memory.pool import Array, address
from eagerflow._core.values.device import CPU, as_device, cuda, is_present
from eagerflow._core.values.dtype import FLOAT8, from_numpy_dtype
from eagerflow._core.values.spec import contiguous_spec
from eagerflow._core.values.storage import Storage, View
from eagerflow._core.values.tensor import Tensor, on_memory, wrap


@public(function=False)
def pin_memory(input: Tensor) -> Tensor:
    """This tensor in page-locked memory, which a GPU can copy while the host goes on. With no GPU, itself."""
    if input.device is not CPU:
        raise RuntimeError(f"pin_memory: only CPU tensors can be pinned, got one on {input.device}")
    if not input.numel() or not is_present("cuda") or is_pinned(input):
        return input
    spec = input._ef_memory.spec.compact()
    buffer = cuda().pinned(spec.nbytes)
    array = spec.ndarray(spec.shape, spec.dtype._numpy, buffer, 0, spec.byte_strides)
    return assign(wrap(array, spec, spec, None), input)


@public(function=False)
def is_pinned(input: Tensor) -> bool:
    """Whether the memory is page-locked."""
    held = input.device is CPU and input.numel() > 0 and is_present("cuda")
    return held and cuda().is_pinned(address(input._ef_memory.contents[0]))


@public(function=False)
def record_stream(input: Tensor, stream: Any) -> None:
    """Keep the memory from being reused until the work that `stream` has when it is freed is done."""
    if not input.is_cuda:
        raise RuntimeError(f"record_stream: expected a CUDA tensor, got one on {input.device}")
    stream._keep(input._ef_memory.storage)


def export_device_array(tensor: Tensor, writer: str) -> Array:
    """The tensor's memory as its device's array. Nothing tells when its user is done, so the export lasts."""
    if tensor.requires_grad:
        raise RuntimeError(f"{writer}: the tensor requires grad; use tensor.detach()")
    storage = tensor._ef_memory.storage
    refuse_protected(writer, (tensor,))
    make_plain(storage)
    admit_write(storage, writer)
    storage.tie().foreign = True
    return tensor._ef_memory.contents[0]


def from_cuda_array(source: Any) -> Tensor:
    """A tensor on the memory of another library's CUDA array, which counts as exported for good."""
    array, index = cuda().adopt(source)
    spec = contiguous_spec(array.shape, from_numpy_dtype(array.dtype), as_device(index))
    if any(
        size > 1 and (step < 0 or step % array.itemsize) for size, step in zip(array.shape, array.strides)
    ):
        raise ValueError("the CUDA array has negative or unaligned strides; pass a copy of it")
    spec = spec.window(spec.shape, tuple(max(stride, 0) // array.itemsize for stride in array.strides))
    flat = spec.like((spec.span,))
    storage = Storage(flat.ndarray(flat.shape, array.dtype, array, 0, flat.byte_strides), flat)
    storage.tie().foreign = True
    return on_memory(View(storage, spec, 0))


def _cuda_array_interface(tensor: Tensor) -> Any:
    if not tensor.is_cuda:
        raise AttributeError("only a CUDA tensor has __cuda_array_interface__; use .cuda()")
    if tensor.dtype in FLOAT8:
        raise TypeError(f"__cuda_array_interface__ has no name for {tensor.dtype}; use DLPack")
    array: Any = export_device_array(tensor, "__cuda_array_interface__")
    return array.__cuda_array_interface__


tensor_attribute("__cuda_array_interface__", property(_cuda_array_interface))
