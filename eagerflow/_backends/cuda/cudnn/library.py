"""Loads cuDNN on first use, and describes tensors to it."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterable
from typing import Any

from eagerflow._backends.cuda import cublas, vendor
from eagerflow._backends.cuda.runtime import CUDA, pointer, workspace
from eagerflow._core.dispatch.backends import Backend, Kernel
from eagerflow._core.memory.pool import allocate
from eagerflow._core.switches import switches
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import OutOfMemoryError
from eagerflow._core.values.spec import CACHE_SIZE, Ints, Spec, strides_in_order

from .api import DECLINES, SIGNATURES, Constant

_TYPES = {
    dtypes.float32: Constant.DATA_FLOAT,
    dtypes.float64: Constant.DATA_DOUBLE,
    dtypes.float16: Constant.DATA_HALF,
    dtypes.bfloat16: Constant.DATA_BFLOAT16,
}
ALIGNMENT = 16

cudnn = Backend("cudnn", rank=5, available=lambda: switches.cudnn_enabled, device_type="cuda")


def _remedy() -> str:
    return (
        f"pip install 'nvidia-cudnn-cu{vendor.cuda_major()}>=9,<10', "
        "or set eagerflow.backends.cudnn.enabled = False to do without it"
    )


class Cudnn(vendor.Library):
    prefix, signatures = "cudnn", SIGNATURES

    def __init__(self, shared: Any) -> None:
        shared.cudnnGetVersion.restype = ctypes.c_size_t
        self.version: int = shared.cudnnGetVersion()
        if self.version // 10000 != 9:  # convolution, pooling and batch norm are deprecated in 9
            raise RuntimeError(f"expected cuDNN 9 (90000 to 99999), got version {self.version}; {_remedy()}")
        shared.cudnnGetErrorString.restype, shared.cudnnGetLastErrorString.restype = ctypes.c_char_p, None
        super().__init__(shared)

    def error(self, function: str, status: int) -> Exception:
        detail = ctypes.create_string_buffer(1024)
        self._shared.cudnnGetLastErrorString(detail, ctypes.c_size_t(len(detail)))
        name = self._shared.cudnnGetErrorString(status).decode()
        message = f"cuDNN failed in {function} with {name}. {detail.value.decode(errors='replace')}".strip()
        if status == Constant.STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED:
            return OutOfMemoryError(message)
        if status in DECLINES:
            return vendor.Unsupported(message)
        if status == Constant.STATUS_NOT_SUPPORTED_ARCH_MISMATCH:
            message += (
                " From 9.11 on, cuDNN needs compute capability 7.5; install an older one for an older GPU."
            )
        return RuntimeError(f"{message}\nTo do without cuDNN, set eagerflow.backends.cudnn.enabled = False")


@functools.cache
def library() -> Cudnn:
    cublas.library()  # cuDNN asks for cuBLAS by name, and finds a wheel's copy only if that is loaded
    return Cudnn(vendor.open_library("libcudnn.so.9", _remedy()))


def planner(*op_names: str) -> Callable[[vendor.Planner], vendor.Planner]:
    return vendor.planner(cudnn, *op_names)


def data_type(dtype: dtypes.dtype) -> Constant:
    if dtype not in _TYPES or not vendor.multiplies(dtype):
        raise vendor.Unsupported
    return _TYPES[dtype]


def computing_dtype(dtype: dtypes.dtype) -> dtypes.dtype:
    return dtypes.float32 if dtype in dtypes.HALVES else dtype


def math_type(dtype: dtypes.dtype, tf32: bool) -> Constant:
    """cuDNN's default for float32 is TF32."""
    if dtype in dtypes.HALVES:
        return Constant.TENSOR_OP_MATH
    return Constant.FMA_MATH if dtype is dtypes.float32 and not tf32 else Constant.DEFAULT_MATH


def ints(values: Iterable[int]) -> Any:
    """A C array. ctypes would wrap what does not fit."""
    values = tuple(values)
    if max(values) > vendor.INT_MAX:
        raise vendor.Unsupported
    return (ctypes.c_int * len(values))(*values)


@functools.lru_cache(CACHE_SIZE)
def tensor(shape: Ints, dtype: dtypes.dtype, channels_last: bool = False) -> vendor.Owned:
    """The descriptor of a dense tensor."""
    order = (0, *range(2, len(shape)), 1) if channels_last else range(len(shape))
    kind, strides = data_type(dtype), strides_in_order(shape, order)
    if shape[0] * strides[0] > vendor.INT_MAX:
        raise vendor.Unsupported
    descriptor = library().create("TensorDescriptor")
    library().SetTensorNdDescriptor(descriptor, kind, len(shape), ints(shape), ints(strides))
    return descriptor


def planar(values: Ints, leading: int = 2, neutral: int = 1) -> Ints:
    """cuDNN's images have two or three dimensions, so those with one get a height."""
    return (*values[:leading], neutral, *values[leading:]) if len(values) == leading + 1 else values


def is_channels_last(spec: Spec) -> bool:
    return not spec.contiguous and spec.laid_out_as(spec.channels_last())


def arranged(spec: Spec, channels_last: bool) -> Spec:
    return spec.channels_last() if channels_last else spec.row_major()


def readable(array: Any, output: Any = None) -> Any:
    """A dense array, or a copy of it if it starts at an odd address or is also the output."""
    address = pointer(array)
    if array is None or (address % ALIGNMENT == 0 and address != pointer(output)):
        return array
    copy = CUDA.window(array.shape, array.dtype, workspace(array.nbytes), 0, array.strides)
    copy[...] = array
    return copy


def zeros(spec: Spec) -> Any:
    array = allocate(spec)
    array[...] = 0
    return array


def tried(kernel: Kernel, *arguments: Any) -> Kernel:
    """The kernel, once it has run on scratch tensors of these specs.

    Most of cuDNN's calls have no other way to say that they refuse a dtype or a size.
    """
    kernel.run(*(zeros(each) if isinstance(each, Spec) else each for each in arguments))
    return kernel
