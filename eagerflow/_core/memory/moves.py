"""Moving a storage to another buffer, with everything that looks at it: for growth, blocks and sharing."""

from __future__ import annotations

import numpy as np

from eagerflow._core.memory.gate import is_protected, make_plain, while_moving
from eagerflow._core.memory.pool import Array, address_on, allocate
from eagerflow._core.memory.reuse import owns_memory
from eagerflow._core.values.device import META
from eagerflow._core.values.dtype import uint8
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.storage import Storage, kind_of_views
from eagerflow._core.values.tensor import Tensor


def move_to(storage: Storage, buffer: Array, start: int, nbytes: int, keep_values: bool = True) -> None:
    """Put a storage on `nbytes` of a flat buffer, from byte `start`. It leaves its block; members follow."""

    def move() -> None:
        ties = storage.tie()
        before, spec = storage.bytes().contents
        if keep_values and spec.numel and spec.device is not META:
            np.copyto(spec.ndarray(spec.shape, np.uint8, buffer, start, (1,)), before)
        for member in list(ties.members or ()):
            member.place(buffer, start + offset_in_block(member), member.nbytes)
        storage.place(buffer, start, nbytes)
        if ties.block is not None:
            ties.block.tie().members.discard(storage)  # type: ignore[union-attr]
            ties.block = None

    while_moving(storage, move)


def offset_in_block(member: Storage) -> int:
    """In bytes."""
    block = member.tie().block
    if block is None or not member.nbytes:
        return 0
    return address_on(*member.bytes().contents) - address_on(*block.contents)


def resize(name: str, tensor: Tensor, spec: Spec, keep: bool = True) -> None:
    """Have a tensor read its storage by a dense `spec`. If it must grow, its other readers follow."""
    if is_protected(tensor._ef_memory.storage):
        return
    needed = (tensor._ef_memory.offset + spec.numel) * spec.dtype.itemsize
    if spec.numel and needed > tensor._ef_memory.storage.nbytes:
        if tensor._base is None and owns_memory(tensor) and not (keep and tensor._ef_memory.spec.numel):
            tensor._ef_memory = Storage(allocate(spec), spec)
            return
        _grow(name, tensor._ef_memory.storage, needed)
    memory, base = tensor._ef_memory, tensor._base
    make_plain(memory.storage)
    tensor._ef_memory = kind_of_views(memory)(memory.storage, spec, memory.offset)
    if base is not None and needed > (base._ef_memory.offset + base._ef_memory.spec.span) * base.itemsize:
        tensor._base = None  # the base has no history for what lies outside it


def _grow(name: str, storage: Storage, nbytes: int) -> None:
    if storage.exported:
        raise RuntimeError(
            f"{name}: cannot grow a storage of {storage.nbytes} bytes to {nbytes}: it is not resizable, "
            "since a NumPy array, another library or another process shares it; clone() the tensor first"
        )
    move_to(storage, allocate(storage.spec.like((nbytes,), uint8)), 0, nbytes)
