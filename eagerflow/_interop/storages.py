"""The memory under a tensor as an object of its own, and pointing a tensor at such memory."""

from __future__ import annotations

import mmap
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from eagerflow._core.dispatch.api import public
from eagerflow._core.memory.exchange import export, peek, share_array
from eagerflow._core.memory.gate import make_plain
from eagerflow._core.memory.segments import Segment
from eagerflow._core.mode import local
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import device as Device
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.tensor import Tensor, on_memory
from eagerflow._ops.arguments import as_ints, require_tensor
from eagerflow._ops.create.filled import empty
from eagerflow._ops.create.from_data import tensor

_Storage = TypeVar("_Storage", bound="_Elements")


class _Mapping:
    """A private mapping of a file. Only tensors can write it, until a part of it is exported or pinned."""

    is_exposed = False


def _part_of(mapping: _Mapping, elements: Any) -> Tensor:
    part = share_array(elements)
    part._ef_memory.storage.tie().mapping = mapping
    return part


class _Elements:
    """A dense vector of elements. A slice shares them."""

    def __init__(self, data: Tensor) -> None:
        if not isinstance(data, Tensor) or data.stride() != (1,):
            raise NotImplementedError(f"{type(self).__name__}: get one from a tensor, or from from_file()")
        self._elements = data

    @property
    def device(self) -> Device:
        return self._elements.device

    @property
    def is_cuda(self) -> bool:
        return self._elements.is_cuda

    def data_ptr(self) -> int:
        """The first element's address. It pins the storage, as `Tensor.data_ptr` does."""
        return self._elements.data_ptr()

    def share_memory_(self: _Storage) -> _Storage:
        self._elements.share_memory_()
        return self

    def is_shared(self) -> bool:
        return self._elements.is_shared()

    def nbytes(self) -> int:
        return self._elements.nbytes

    def element_size(self) -> int:
        return self._elements.itemsize

    def __len__(self) -> int:
        return len(self._elements)

    size = __len__

    def tolist(self) -> list[Any]:
        return self._elements.tolist()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def clone(self: _Storage) -> _Storage:
        return type(self)(self._elements.clone())

    def cpu(self: _Storage) -> _Storage:
        return self if self._elements.is_cpu else type(self)(self._elements.cpu())

    def copy_(self: _Storage, source: _Elements, non_blocking: bool = False) -> _Storage:
        if not isinstance(source, _Elements) or source.nbytes() != self.nbytes():
            raise RuntimeError(f"copy_: expected a storage of {self.nbytes()} bytes")
        self.untyped()._elements.copy_(source.untyped()._elements, non_blocking)
        return self

    def fill_(self: _Storage, value: Any) -> _Storage:
        self._elements.fill_(value)
        return self

    def untyped(self) -> UntypedStorage:
        """The same memory as bytes."""
        return self if isinstance(self, UntypedStorage) else UntypedStorage(self._elements.view(dtypes.uint8))

    def __getitem__(self, index: int | slice) -> Any:
        part = self._elements[index]
        if not isinstance(index, slice):
            return part.item()
        # A storage of its own starts at offset 0, from which it can be viewed as any dtype.
        if not part.is_cpu:
            return type(self)(part)
        if (mapping := part._ef_memory.storage.tie().mapping) is not None:
            return type(self)(_part_of(mapping, peek(part)))
        return type(self)(share_array(export(part, type(self).__name__)))

    def __setitem__(self, index: int | slice, value: Any) -> None:
        self._elements[index] = value

    def __repr__(self) -> str:
        values = ["..."] if self._elements.is_meta else [f" {each}" for each in self]
        dtype = f"dtype={self.dtype}, " if isinstance(self, TypedStorage) else ""
        kind = f"{dtypes.package_name()}.storage.{type(self).__name__}"
        return "\n".join([*values, f"[{kind}({dtype}device={self.device}) of size {len(self)}]"])


class UntypedStorage(_Elements):
    """The bytes under a tensor, from `Tensor.untyped_storage()` or `from_file`. A slice shares them."""

    __module__ = "eagerflow"

    def __init__(self, data: Tensor) -> None:
        super().__init__(data)
        self._elements = data if data.dtype is dtypes.uint8 else data.view(dtypes.uint8)

    @staticmethod
    def _new_shared(size: int, *, device: Any = "cpu") -> UntypedStorage:
        """So many bytes that other processes can map. Libraries collate batches into them."""
        return UntypedStorage(empty(size, dtype=dtypes.uint8, device=device).share_memory_())

    @staticmethod
    def from_file(filename: Any, shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        """A mapping of a file's first `nbytes`. Writes reach the file only if `shared`."""
        with open(filename, "a+b" if shared else "rb") as file:
            if (size := os.fstat(file.fileno()).st_size) < nbytes:
                if not shared:
                    raise RuntimeError(f"from_file: expected {nbytes} bytes in {filename}, but it has {size}")
                file.truncate(nbytes)
            data: Any = b""
            if nbytes and shared:
                data = Segment.on(os.dup(file.fileno()), nbytes, deliberate=True)
            elif nbytes:
                data = mmap.mmap(file.fileno(), nbytes, access=mmap.ACCESS_COPY)
        elements = np.frombuffer(data, np.uint8)
        return UntypedStorage(share_array(elements) if shared else _part_of(_Mapping(), elements))


class TypedStorage(_Elements):
    """The elements under a tensor, from `Tensor.storage()`."""

    __module__ = "eagerflow"

    @property
    def dtype(self) -> DType:
        return self._elements.dtype


class StorageType(type):
    """Such as `FloatStorage`: it makes a `TypedStorage` of its dtype, and `isinstance` tests for one."""

    dtype: DType

    def __call__(cls, data: Any = 0) -> TypedStorage:
        """Of so many zeros, or of a sequence's values."""
        values = np.zeros(data, np.uint8) if isinstance(data, int) else list(data)
        return TypedStorage(tensor(values, dtype=cls.dtype))

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, TypedStorage) and value.dtype is cls.dtype

    def from_buffer(cls, buffer: Any, byte_order: str = "native") -> TypedStorage:
        """A copy of the buffer's elements, which are in "native", "little" or "big" order."""
        if byte_order not in ("native", "little", "big"):
            raise ValueError(f"from_buffer: expected 'native', 'little' or 'big', got {byte_order!r}")
        values = np.frombuffer(buffer, cls.dtype._numpy)
        return TypedStorage(tensor(values if byte_order in ("native", sys.byteorder) else values.byteswap()))

    def from_file(cls, filename: Any, shared: bool = False, size: int = 0) -> TypedStorage:
        """`UntypedStorage.from_file`, for `size` elements."""
        raw = UntypedStorage.from_file(filename, shared, size * cls.dtype.itemsize)
        return TypedStorage(_whole_elements(raw, cls.dtype))


STORAGE_TYPES = {
    each: StorageType(f"{each._legacy}Storage", (), {"__module__": "eagerflow", "dtype": each})
    for each in dtypes.ALL
    if each._method
}


@public(function=False, seen=False)
def storage_type(input: Tensor) -> StorageType:
    """The class of this tensor's storage, such as `FloatStorage`."""
    if input.dtype not in STORAGE_TYPES:
        raise RuntimeError(f"storage_type: {input.dtype} has no class of storage; use untyped_storage()")
    return STORAGE_TYPES[input.dtype]


def _whole_elements(storage: _Elements, dtype: DType) -> Tensor:
    raw = storage.untyped()._elements
    return raw[: len(raw) - len(raw) % dtype.itemsize].view(dtype)


@public(function=False)
def untyped_storage(input: Tensor) -> UntypedStorage:
    """All the bytes of which this tensor is a view."""
    storage = input._ef_memory.storage
    make_plain(storage)  # whoever asks for the bytes reads them by the shown strides
    return UntypedStorage(on_memory(storage.bytes()))


@public(function=False, shortcuts=False)
def storage(input: Tensor) -> TypedStorage:
    """All the elements of which this tensor is a view."""
    return TypedStorage(_whole_elements(untyped_storage(input), input.dtype))


@public(function=False, shortcuts=False)
def set_(
    input: Tensor,
    source: Any = None,
    storage_offset: int = 0,
    size: Sequence[int] | None = None,
    stride: Sequence[int] | None = None,
) -> Tensor:
    """Point this tensor at a tensor's or a storage's memory, or at a window of that; by default at none."""
    source = input.new_empty(0) if source is None else source
    if not isinstance(source, _Elements):
        require_tensor("set_", source, "source")
    if local.mode.grad_enabled and (input.requires_grad or getattr(source, "requires_grad", False)):
        raise RuntimeError("set_: it cannot be recorded, but a tensor requires grad; call it under no_grad()")
    if getattr(source, "dtype", input.dtype) is not input.dtype or source.device != input.device:
        raise RuntimeError(f"set_: expected a source of {input.dtype} on {input.device}; use .data = instead")
    values = source.detach() if isinstance(source, Tensor) else _whole_elements(source, input.dtype)
    if size is not None:
        strides = stride or values._ef_memory.spec.like(as_ints("set_", size)).strides
        values = values.as_strided(size, strides, values.storage_offset() + storage_offset)
    input.data = values
    return input


@public(function=False, shortcuts=False)
def is_set_to(input: Tensor, tensor: Tensor) -> bool:
    """Whether both read the same memory with the same offset, sizes and strides."""
    require_tensor("is_set_to", tensor, "tensor")
    mine, theirs = (
        (each._ef_memory.storage, each.storage_offset(), each.shape, each.stride())
        for each in (input, tensor)
    )
    return mine == theirs
