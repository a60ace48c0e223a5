"""Tensors from a file's bytes. Every argument here comes from the file, and is checked."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from eagerflow._core.dispatch.views import mirror_view
from eagerflow._core.memory.pool import Array
from eagerflow._core.values.device import CPU, META, device, layout
from eagerflow._core.values.dtype import dtype, uint8
from eagerflow._core.values.spec import MAX_DIMS, Spec, contiguous_spec
from eagerflow._core.values.storage import Storage, View
from eagerflow._core.values.tensor import Tensor, on_memory, uninitialised
from eagerflow._interop.quantized import Constant
from eagerflow._ops.create.filled import empty_strided
from eagerflow._sparse_names import _rebuild_sparse_tensor
from eagerflow.nn import Parameter
from eagerflow.serialization._names import Absent, dtype_named
from eagerflow.serialization._source import CheckpointError


@dataclass(frozen=True)
class StorageClass:
    """What `torch.FloatStorage` and its kin load as."""

    dtype_name: str


class Bytes:
    """One storage's bytes, and the tensors on them."""

    def __init__(self, data: Array, dtype: dtype, swapped: bool = False, device: device = CPU) -> None:
        self.data, self.dtype, self.swapped = data, dtype, swapped
        self.storage: Storage | None = None
        self.device = device  # where the tensors are wanted

    def tensor(self, kind: dtype, offset: Any, shape: Any, strides: Any = None) -> Tensor:
        shape = counts("sizes", shape)
        spec = contiguous_spec(shape, kind)
        if strides is not None:
            if len(strides := counts("strides", strides)) != len(shape):
                raise CheckpointError(
                    f"the file is damaged: a tensor has sizes {shape} and strides {strides}"
                )
            spec = spec.window(shape, strides)
        (offset,) = counts("offset", (offset,))
        room = self.data.size // kind.itemsize
        if (spec.numel and offset + spec.span > room) or max(spec.byte_strides, default=0) >= 2**63:
            raise CheckpointError(
                f"the file is damaged: sizes {shape}, strides {spec.strides} and offset {offset} "
                f"point outside a storage of {room} elements"
            )
        if self.storage is None and self.device is META:
            self.storage = uninitialised(contiguous_spec((self.data.size,), uint8, META))._ef_memory.storage
        elif self.storage is None:
            if self.swapped:
                unit = kind.itemsize // 2 if kind.is_complex else kind.itemsize
                self.data.view(f"u{unit}").byteswap(inplace=True)
            if spec.dense and spec.numel and spec.nbytes == self.data.size:
                self.storage = self._placed(
                    np.ndarray(shape, kind._numpy, self.data, 0, spec.byte_strides), spec
                )
                return on_memory(self.storage)
            flat = kind if self.data.size % kind.itemsize == 0 else uint8
            whole = self.data.view(flat._numpy)
            self.storage = self._placed(whole, contiguous_spec(whole.shape, flat))
        return on_memory(View(self.storage, spec.on(self.device), offset if spec.numel else 0))

    def _placed(self, array: Array, spec: Spec) -> Storage:
        return on_memory(Storage(array, spec)).to(self.device)._ef_memory.storage


@dataclass(frozen=True)
class Part:
    """Until PyTorch 0.4, a storage could be a view of another from an element on."""

    whole: Bytes
    offset: int


def counts(what: str, values: Any) -> tuple[int, ...]:
    few = isinstance(values, (tuple, list)) and len(values) <= MAX_DIMS
    if not few or not all(type(each) is int and 0 <= each < 2**63 for each in values):
        raise CheckpointError(f"the file is damaged: a tensor's {what} must be whole numbers, none negative")
    return tuple(values)


def expect(value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise CheckpointError(f"the file is damaged: expected {kind.__name__}, got {type(value).__name__}")
    return value


def _dtype(kind: Any) -> dtype:
    return (
        dtype_named(kind.name) if isinstance(kind, (Absent, Constant)) else cast(dtype, expect(kind, dtype))
    )


def _tensor_v3(
    storage: Any,
    offset: Any,
    shape: Any,
    strides: Any,
    requires_grad: Any,
    _: Any,
    kind: Any,
    flags: Any = None,
) -> Tensor:
    storage = expect(storage, Bytes)
    kind = _dtype(kind)
    conjugate, negate = (expect(flags or {}, dict).get(flag) is True for flag in ("conj", "neg"))
    tensor: Tensor = storage.tensor(kind, offset, shape, counts("strides", strides))
    if conjugate and kind.is_complex:
        tensor = tensor.conj().detach()
    if negate and kind.is_floating_point:
        tensor = mirror_view(tensor).detach()
    elif negate:  # only PyTorch's private functions make these
        tensor = -tensor
    return tensor.requires_grad_(requires_grad)


def _tensor_v2(
    storage: Any,
    offset: Any,
    shape: Any,
    strides: Any,
    requires_grad: Any = False,
    hooks: Any = None,
    flags: Any = None,
) -> Tensor:
    if isinstance(storage, Part):
        storage, offset = storage.whole, sum(counts("offset", (storage.offset, offset)))
    return _tensor_v3(
        storage, offset, shape, strides, requires_grad, hooks, expect(storage, Bytes).dtype, flags
    )


def _meta_tensor(kind: Any, shape: Any, strides: Any, requires_grad: Any) -> Tensor:
    sizes = counts("sizes", shape), counts("strides", strides)
    tensor: Tensor = empty_strided(*sizes, dtype=_dtype(kind), device=META, requires_grad=requires_grad)
    return tensor


def _sparse_tensor(kind: Any, parts: Any) -> Tensor:
    """The parts are the indices, the values, the size and, for COO, perhaps whether it is coalesced."""
    count = 1 if expect(kind, layout) is layout.sparse_coo else 2
    *indices, values = (expect(each, Tensor) for each in expect(parts, tuple)[: count + 1])
    size, *flags = parts[count + 1 :]
    is_flattened = count == 2 and (indices[0].ndim > 1 or kind in (layout.sparse_bsr, layout.sparse_bsc))
    for copied in (*indices, values) if is_flattened else indices:
        if copied.numel() > MAX_DIMS * copied._ef_memory.spec.span:
            raise CheckpointError("the file holds a sparse tensor of far more entries than its size explains")
    arguments = indices, values.detach(), counts("sizes", size), flags[:1] == [True], values.requires_grad
    return _rebuild_sparse_tensor(kind.name, *arguments, Tensor)


def tensor_v1(storage: Any, offset: Any, shape: Any, strides: Any) -> Tensor:
    """From before 0-d tensors, when one with no dimensions was empty and might have no storage."""
    if counts("sizes", shape):
        return _tensor_v2(storage, offset, shape, strides)
    return Tensor() if storage is None else _tensor_v2(storage, 0, (0,), (1,))


def _with_attributes(tensor: Tensor, state: Any) -> Tensor:
    if hasattr(tensor, "__setstate__"):
        tensor.__setstate__(state)
        return tensor
    for attributes in state if type(state) is tuple and len(state) == 2 else [state]:
        for name, value in expect(attributes or {}, dict).items():
            if hasattr(Tensor, expect(name, str)):
                raise CheckpointError(f"the file sets a tensor's {name!r}, which is no attribute of its own")
            setattr(tensor, name, value)
    return tensor


def _parameter(data: Any, requires_grad: Any, _: Any, state: Any = None) -> Tensor:
    return _with_attributes(Parameter(expect(data, Tensor), requires_grad), state)


def _subclass(rebuild: Any, cls: Any, arguments: Any, state: Any) -> Tensor:
    known = rebuild in (_tensor_v2, _tensor_v3, _meta_tensor, _sparse_tensor)
    if not known or not issubclass(expect(cls, type), Tensor):
        raise CheckpointError("the file holds a kind of tensor that eagerflow lacks; save a plain tensor")
    plain = rebuild(*expect(arguments, tuple))
    return _with_attributes(on_memory(plain._ef_memory, cls=cls).requires_grad_(plain.requires_grad), state)


REBUILDERS: dict[str, Callable[..., Tensor]] = {
    "torch._utils._rebuild_tensor": tensor_v1,
    "torch._utils._rebuild_tensor_v2": _tensor_v2,
    "torch._utils._rebuild_tensor_v3": _tensor_v3,
    "torch._utils._rebuild_meta_tensor_no_storage": _meta_tensor,
    "torch._utils._rebuild_sparse_tensor": _sparse_tensor,
    "torch._utils._rebuild_sparse_csr_tensor": _sparse_tensor,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._tensor._rebuild_from_type_v2": _subclass,
}
