"""Tensors whose memory other processes see."""

from __future__ import annotations

import multiprocessing
import warnings
from typing import Any

from eagerflow._core.dispatch.api import public
from eagerflow._core.memory.exchange import share_array
from eagerflow._core.memory.gate import open_up, while_moving
from eagerflow._core.memory.moves import move_to
from eagerflow._core.memory.pool import Array, address
from eagerflow._core.memory.segments import Segment, is_starting_process, reserve, segment_at
from eagerflow._core.values.device import CPU
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.spec import Ints, contiguous_spec
from eagerflow._core.values.storage import Storage, View, kind_of_views
from eagerflow._core.values.tensor import Tensor, on_memory

_SMALL_BYTES = 64 << 10


def _start_of(storage: Storage) -> int:
    return address(storage.bytes().contents[0])


def _segment_of(storage: Storage) -> Segment | None:
    return segment_at(_start_of(storage)) if storage.exported and storage.nbytes else None


def _share(storage: Storage, deliberate: bool) -> Segment:
    whole = storage.tie().block or storage

    def move() -> tuple[Segment | None, bool]:
        if (segment := _segment_of(storage)) is not None:
            return segment, False
        left_behind = any(each.tie().exports for each in (whole, *whole.relatives()))
        buffer = reserve(whole.nbytes, deliberate)
        move_to(whole, buffer, 0, whole.nbytes)
        whole.tie().foreign = True
        open_up(whole)
        return segment_at(address(buffer)), left_behind

    segment, left_behind = while_moving(whole, move)
    if left_behind:
        warnings.warn(
            "a tensor has moved to shared memory, where an array from its numpy() cannot follow; "
            "call share_memory_() before numpy()",
            RuntimeWarning,
            stacklevel=3,
        )
    return segment


@public(function=False)
def share_memory_(input: Tensor) -> Tensor:
    """Move the storage, with all its views, to memory that forked children and its receivers see."""
    if input.device is CPU and input._ef_memory.storage.nbytes:
        _share(input._ef_memory.storage, deliberate=True)
    elif input.device is not CPU:
        raise NotImplementedError(f"share_memory_: only CPU tensors can be shared, got one on {input.device}")
    return input


@public(function=False)
def is_shared(input: Tensor) -> bool:
    """Whether the storage is in shared memory."""
    return input.device is CPU and _segment_of(input._ef_memory.storage) is not None


def sent(tensor: Tensor, values: Array) -> tuple[Any, ...]:
    """How `multiprocessing` pickles a CPU tensor that has elements, whose present `values` these are."""
    memory = tensor._ef_memory
    storage, spec = memory.storage, memory.spec
    segment = _share(storage, deliberate=False)
    # A segment is fetched from its sender, which may have ended by then, as a worker does after its result.
    may_end = multiprocessing.current_process().name != "MainProcess" or spec.nbytes <= _SMALL_BYTES
    spare = values.copy() if may_end and not segment.deliberate and not is_starting_process() else None
    place = _start_of(storage) - segment.start, storage.nbytes
    window = kind_of_views(memory), spec.shape, spec.strides, spec.dtype, memory.offset
    return _received, (segment, *place, *window, spare)


def _received(
    segment: Segment | Exception,
    start: int,
    nbytes: int,
    kind: type[View],
    shape: Ints,
    strides: Ints,
    dtype: DType,
    offset: int,
    spare: Array | None,
) -> Tensor | Array:
    if isinstance(segment, Segment):
        storage = share_array(segment.bytes()[start : start + nbytes])._ef_memory.storage
        return on_memory(kind(storage, contiguous_spec(shape, dtype).window(shape, strides), offset))
    if spare is None or not isinstance(segment, (ConnectionError, FileNotFoundError, EOFError)):
        raise RuntimeError(
            f"cannot map a tensor that another process sent ({segment!r}); the sender must be a related "
            "process that lives until it is received, and each needs descriptors to spare. To send a copy, "
            "send pickle.dumps(tensor)"
        )
    return spare
