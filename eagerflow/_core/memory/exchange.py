"""Memory shared with NumPy, in both directions."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from eagerflow._core.dispatch.backends import copier, copy_kernel
from eagerflow._core.dispatch.bind import bind
from eagerflow._core.dispatch.registry import FunctionOp, Kind
from eagerflow._core.launch import launch
from eagerflow._core.machine import (
    Array,
    array_dtype,
    array_shape,
    has_strides,
    is_array,
    only_element,
    owned_by,
)
from eagerflow._core.memory import pool
from eagerflow._core.memory.gate import admit_write, forget_derived, make_plain
from eagerflow._core.mode import current_mode, warn
from eagerflow._core.values.device import CPU, META, NoDataError, device
from eagerflow._core.values.dtype import BY_NUMPY, FLOAT8, HALVES, dtype, float32, from_numpy_dtype
from eagerflow._core.values.spec import CACHE_SIZE, Spec, contiguous_spec
from eagerflow._core.values.storage import (
    Elsewhere,
    Mirror,
    Storage,
    View,
    contents_of,
    new_storage,
    storage_of,
)
from eagerflow._core.values.tensor import Tensor, history, on_memory, uninitialised, wrap

_BY_NUMPY = BY_NUMPY
_WIDE_FLOATS, _FEW = (np.dtype(np.float32), np.dtype(np.float64)), 1024
_MANY_BYTES = 256 << 10
_copy_kernel = lru_cache(CACHE_SIZE)(copy_kernel)


class _Export:
    """The base of an exported array and of every array made from it. The export lasts while it lives."""

    __slots__ = ("kept", "ties")

    def begin(self, array: Array, storage: Storage) -> None:
        self.kept = array, storage
        self.ties: Any = storage.tie()
        self.ties.exports += 1
        if self.ties.mapping is not None:
            self.ties.mapping.is_exposed = True

    def __del__(self) -> None:
        if self.ties is not None:
            self.ties.exports -= 1


def _export(tensor: Tensor, writer: str) -> Array:
    if not tensor._ef_memory.spec.on_host:
        raise TypeError(
            f"{writer}: can't convert {tensor.device} device type tensor to numpy; use .cpu() first"
        )
    if type(tensor._ef_memory) is Mirror:
        return unmirrored(tensor.detach())._ef_memory.contents[0]
    storage = storage_of(tensor._ef_memory)
    storage.settle()
    if not is_array(storage.array):
        storage.array.refuse()
    if storage.layout is not storage.spec:
        make_plain(storage)
    if not admit_write(storage, writer):
        return contents_of(tensor._ef_memory)[0].copy()
    array = contents_of(tensor._ef_memory)[0]
    holder = _Export.__new__(_Export)
    holder.ties = None
    holder.begin(array, storage)
    forget_derived(storage)
    return owned_by(array, holder)


def export(tensor: Tensor, writer: str) -> Array:
    """The tensor's memory as an array that anybody may write at any time."""
    return bind(_EXPORT, [tensor, writer])


def numpy(input: Tensor, *, force: bool = False) -> Array:
    """A NumPy array on the same memory. `force` also takes one that requires grad, or is on a GPU.

    It has this tensor's shape and dtype, and a write to either shows in both.

    >>> torch.ones(2, requires_grad=True).detach().numpy()
    array([1., 1.], dtype=float32)
    """
    return _numpy(input.resolve_conj().resolve_neg().cpu().detach() if force else input)


def _numpy(tensor: Tensor) -> Array:
    if history(tensor) is not None and current_mode().grad_enabled:
        raise RuntimeError("numpy: the tensor requires grad; use tensor.detach().numpy()")
    return export(tensor, "numpy")


def unmirrored(tensor: Tensor) -> Tensor:
    """The tensor, or if it is a `Mirror` a copy that refuses writes, which would be lost."""
    if type(tensor._ef_memory) is not Mirror:
        return tensor
    copy = tensor.clone()
    if copy.is_cpu:
        copy._ef_memory.storage.tie().foreign, copy._ef_memory.contents[0].flags.writeable = True, False
    return copy


def _read(tensor: Tensor) -> Array:
    array, spec = contents_of(tensor._ef_memory)
    if not is_array(array) and isinstance(array, Elsewhere):
        array.refuse()
    return array if spec.on_host else copier(spec, spec.compact().on(CPU), "copy")(array, "read on the host")


def peek(tensor: Tensor) -> Array:
    """The tensor's values, for reading at once: no export, and the array must not be kept or written.

    From an accelerator this waits, and copies them to the host.
    """
    return bind(_READ, [tensor])


def item(input: Tensor) -> Any:
    """The only element, as a Python number.

    It keeps no graph alive, which suits a running total of losses. For more elements, use `tolist`.

    >>> torch.tensor([[2.5]]).item()
    2.5
    """
    spec = input._ef_memory.spec
    if spec.numel != 1:
        raise RuntimeError(f"a tensor with {spec.numel} elements cannot be converted to a Python number")
    if not spec.on_host and spec.device is META:
        raise NoDataError("Tensor.item() cannot be called on meta tensors")
    return only_element(peek(input))


def peek_to_compute(name: str, tensor: Tensor) -> Array:
    """`peek`, for an op that has no kernel and does its work on the host."""
    if tensor.device is META:
        raise NoDataError(name)
    if tensor.device is not CPU:
        warn(f"{name}: has no kernel for {tensor.device}, and runs on the host")
    return peek(tensor)


def can_share(array: Array) -> bool:
    steps = [stride for size, stride in zip(array.shape, array.strides, strict=True) if size > 1]
    whole_elements = all(stride >= 0 and stride % array.itemsize == 0 for stride in steps)
    return array.size == 0 or (array.dtype.isnative and whole_elements)


def _is_array_of(array: Array, spec: Spec) -> bool:
    return array_dtype(array) is spec.numpy_type() and has_strides(array, spec.byte_strides)


def _share(array: Array) -> Tensor:
    if (dtype := _BY_NUMPY.get(array_dtype(array))) is not None:
        spec = contiguous_spec(array_shape(array), dtype)
        if spec.reach and _is_array_of(array, spec):
            storage = new_storage(owned_by(array, (array,)), spec, spec)  # its user may reshape `array`
            storage.tie().foreign = True
            return on_memory(storage)
    array = np.asarray(array)
    if not can_share(array):
        raise ValueError(
            "from_numpy: the array has negative strides, strides that split elements, or a foreign byte "
            "order; pass array.copy(), or use tensor(array)"
        )
    spec = contiguous_spec(array.shape, from_numpy_dtype(array.dtype.newbyteorder("=")))
    if array.size == 0:
        return uninitialised(spec)
    spec = spec.window(spec.shape, tuple([max(stride, 0) // array.itemsize for stride in array.strides]))
    untyped = array.view(f"V{array.itemsize}")  # NumPy's helper cannot name the types of ml_dtypes
    flat = np.lib.stride_tricks.as_strided(untyped, (spec.span,), (array.itemsize,)).view(array.dtype)
    storage = Storage(flat, spec.like(flat.shape))
    storage.tie().foreign = True
    return on_memory(View(storage, spec, 0))


def share_array(array: Array) -> Tensor:
    """A tensor on the array's memory, which counts as exported for good."""
    return bind(_SHARE, [array])


def _copied(array: Any, dtype: dtype, ours: bool) -> Tensor:
    spec = contiguous_spec(array.shape, dtype)
    if ours and spec.reach < pool.MIN_POOLED_BYTES and _is_array_of(array, spec):
        return wrap(array, spec, spec, None)
    tensor = uninitialised(spec)
    target = contents_of(tensor._ef_memory)[0]
    if spec.reach >= _MANY_BYTES and (run := _threaded_copy(array, spec)) is not None:
        launch(run, [array, spec, target])
    else:
        launch(np.copyto, [target, array, "unsafe"])
    return tensor


def _threaded_copy(array: Array, spec: Spec) -> Any:
    """The kernel that copies the array, where it gives just what NumPy would."""
    alike = array.dtype == spec.dtype._numpy or (
        array.dtype in _WIDE_FLOATS and spec.dtype._numpy in _WIDE_FLOATS
    )
    if not (alike and array.flags.aligned and can_share(array)) or array.dtype.kind == "b":
        return None
    strides = tuple([max(stride, 0) // array.itemsize for stride in array.strides])
    return _copy_kernel(spec.like(dtype=from_numpy_dtype(array.dtype)).window(spec.shape, strides), spec)[1]


def copy_of_array(array: Any, dtype: dtype | None = None, device: device = CPU, ours: bool = False) -> Tensor:
    """A contiguous tensor with the array's values. If the array is `ours` alone, it may become the memory."""
    dtype = dtype or from_numpy_dtype(array.dtype if array.dtype.isnative else array.dtype.newbyteorder("="))
    if dtype in FLOAT8 and array.dtype != dtype._numpy:  # NumPy's cast would round and overflow otherwise
        return copy_of_array(array, float32).to(device, dtype)
    if dtype in HALVES and array.size > _FEW and array.dtype in _WIDE_FLOATS and can_share(array):
        return share_array(array).to(device, dtype).contiguous()  # NumPy rounds one element at a time
    tensor: Tensor = bind(_COPY, [array, dtype, ours])
    return tensor if device is CPU else tensor.to(device)


def is_differentiated(tensor: Tensor) -> bool:
    """Whether any derivative of what is computed from it may be taken: by the tape, or by a transform."""
    if current_mode().grad_enabled and history(tensor) is not None:
        return True
    storage = storage_of(tensor._ef_memory)
    return (
        storage.ties is not None
        and isinstance(storage.array, Elsewhere)
        and storage.array.is_differentiated()
    )


def as_ops_see(*values: Any) -> tuple[Any, ...]:
    """Tell the interpreters of tensors that are used outside any op. They may put others in their place."""
    return bind(_USE, list(values))


_EXPORT = FunctionOp(_export, "export", Kind.HOST, writes=(0,))
_READ = FunctionOp(_read, "read", Kind.HOST)
_USE = FunctionOp(lambda *values: values, "use", Kind.HOST)
_SHARE = FunctionOp(_share, "from_numpy", Kind.CREATION)
_COPY = FunctionOp(_copied, "from_array", Kind.CREATION)
