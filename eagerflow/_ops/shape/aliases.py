"""Ops that decide which tensors share a buffer: identity, multi-out and coalescing."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Iterable

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.declaration import function_op
from eagerflow._core.dispatch.registry import OP_INFOS, Kind, OpInfo
from eagerflow._core.dispatch.writes import copy
from eagerflow._core.memory.gate import admit_write, branch
from eagerflow._core.memory.moves import move_to
from eagerflow._core.memory.pool import address_on
from eagerflow._core.mode import local, switched
from eagerflow._core.tape import Node
from eagerflow._core.values.storage import Memory, Storage, Unstrided, View, covers_storage
from eagerflow._core.values.tensor import Tensor, on_memory
from eagerflow._ops.arguments import require_tensor


@public(method=False, seen=False)
def op_info(name: str) -> OpInfo:
    """What the op of this name declares: `op_info("relu").inplace`."""
    if name not in OP_INFOS:
        raise KeyError(
            f"op_info: no op is named {name!r}; a function composed of other ops has no flag of its own"
        )
    return OP_INFOS[name]


@function_op(Kind.VIEW, repeats=True)
def identity(input: Tensor) -> Tensor:
    """The input itself. The profiler shows whether it passes a restriction on."""
    return input


def _can_branch(memory: Memory) -> bool:
    storage = memory.storage
    if storage.ties is not None and (storage.ties.grown is not None or storage.relatives()):
        return False
    return covers_storage(memory) and not (storage.exported or storage.pinned)


@public(method=False)
@function_op(Kind.LINEAR)
def multi_out(input: Tensor, n: int) -> tuple[Tensor, ...]:
    """`n` independent values on the input's buffer. One that is written first moves to its own."""
    require_tensor("multi_out", input)
    if operator.index(n) < 1:
        raise ValueError(f"multi_out: expected at least one branch, got {n}")
    memory = input._ef_memory
    edge = input._ef_history() if local.mode.grad_enabled else None
    if isinstance(memory, Unstrided):
        return tuple([on_memory(memory.branch(), edge and Node(memory.spec, (edge,))) for _ in range(n)])
    if not _can_branch(memory):
        with switched(grad_enabled=False):
            memory = copy(input, memory.spec.compact())._ef_memory
    return tuple([on_memory(each, edge and Node(each.spec, (edge,))) for each in branch(memory, n)])


def immovable(tensor: Tensor) -> str | None:
    """Why `coalesce` would refuse this tensor, if it would."""
    memory = tensor._ef_memory
    if tensor._base is not None or not covers_storage(memory):
        return "is a view of another tensor; pass its base, or clone() it"
    if memory.storage.exported:
        return "shares its memory with a live NumPy array or another process; drop the array, or clone() it"
    if memory.storage.ties is not None and memory.storage.ties.members:
        return "is itself a block of other tensors; pass those"
    return None


@public(method=False)
def coalesce(tensors: Iterable[Tensor], *, align: int | None = None, copy_data: bool = True) -> Tensor:
    """Move tensors of one dtype into one block, in order, and return the block as a flat tensor.

    They stay the same objects, and their views follow them. `align` starts each at a multiple of that
    many bytes, with zeros between. With `copy_data=False` they all become zeros.
    """
    if isinstance(tensors, Tensor):
        raise TypeError("coalesce: expected a sequence of tensors, got one Tensor; put it in a list")
    tensors = list(tensors)
    _check_members(tensors)
    spec = tensors[0]._ef_memory.spec
    itemsize = spec.dtype.itemsize
    step = itemsize if align is None else operator.index(align)
    if step < 1 or step & (step - 1):
        raise ValueError(f"coalesce: align must be a power of two, in bytes, got {align}")
    step = max(step // itemsize, 1)
    starts, end = [], 0
    for tensor in tensors:
        starts.append(end + -end % step)
        end = starts[-1] + tensor._ef_memory.spec.numel
    padded = copy(0, spec.like((end + step - 1,)))
    skip = -(address_on(*padded._ef_memory.contents) // itemsize) % step
    block = Storage(*View(padded._ef_memory.storage, spec.like((end,)), skip).contents)
    members = block.tie().members = weakref.WeakSet()
    for tensor, start in zip(tensors, starts, strict=True):
        storage = tensor._ef_memory.storage
        keep = copy_data or not admit_write(storage, "coalesce")
        move_to(storage, block.contents[0], start * itemsize, storage.nbytes, keep)
        storage.tie().block = block
        members.add(storage)
    return on_memory(block)


def _check_members(tensors: list[Tensor]) -> None:
    if not tensors:
        raise ValueError("coalesce: expected at least one tensor")
    seen: dict[Storage, int] = {}
    for index, tensor in enumerate(tensors):
        require_tensor("coalesce", tensor, f"tensors[{index}]")
        if (tensor.dtype, tensor.device) != (tensors[0].dtype, tensors[0].device):
            raise ValueError(
                f"coalesce: expected one dtype and device, but tensor 0 is {tensors[0].dtype} on "
                f"{tensors[0].device} and tensor {index} is {tensor.dtype} on {tensor.device}"
            )
        if reason := immovable(tensor):
            raise ValueError(f"coalesce: tensor {index} {reason}")
        if (first := seen.setdefault(tensor._ef_memory.storage, index)) != index:
            raise ValueError(f"coalesce: tensors {first} and {index} are the same memory; pass it once")
