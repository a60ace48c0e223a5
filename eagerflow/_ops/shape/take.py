"""Reading and writing elements by tensors of indices.

There are two primitives. In both, the index tensors broadcast together and stand for the consecutive
dimensions from `start`. Their callers check the bounds.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.dispatch.writes import assign, copy
from eagerflow._core.memory.gate import is_protected, save
from eagerflow._core.mode import InPlace, forgo_shortcut, local
from eagerflow._core.tape import Leaf, WriteNode
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import NoDataError
from eagerflow._core.values.spec import Ints, Spec, broadcast_shape
from eagerflow._core.values.storage import kind_of_views
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor
from eagerflow._ops.create.filled import arange
from eagerflow._ops.pointwise.compare import select_where


def _taken_shape(input: Spec, start: int, indices: Sequence[Spec]) -> Ints:
    try:
        middle = broadcast_shape("index", *(each.shape for each in indices))
    except RuntimeError as error:
        raise IndexError(f"shape mismatch between the indexing tensors: {error}") from None
    return (*input.shape[:start], *middle, *input.shape[start + len(indices) :])


@op(InPlace.NONE, Kind.LINEAR, name="index", moves=True, from_host=("indices",))
def take_at(input: Spec, start: int, *indices: Spec) -> Spec:
    """Its gradient is a region, and is declared with the others in `autograd`."""
    return input.like(_taken_shape(input, start, indices))


def _check_values(input: Spec, values: Spec, start: int, indices: Sequence[Spec]) -> None:
    shape = _taken_shape(input, start, indices)
    if broadcast_shape("index_put", values.shape, shape) != shape:
        raise RuntimeError(
            f"index_put: a value of shape {values.shape} does not fit the indexed shape {shape}"
        )


@op(InPlace.NONE, Kind.OPAQUE, moves=True, from_host=("indices",))
def _index_put(input: Spec, values: Spec, start: int, accumulate: bool, *indices: Spec) -> Spec:
    _check_values(input, values, start, indices)
    return input.compact()


@op(
    InPlace.NON_RESTRICTING,
    Kind.OPAQUE,
    name="index_put_",
    writes=("input",),
    moves=True,
    from_host=("indices",),
)
def _index_put_unrecorded(input: Spec, values: Spec, start: int, accumulate: bool, *indices: Spec) -> None:
    _check_values(input, values, start, indices)


@_index_put.gradient("input")
def _(grad: Tensor, start: int, accumulate: bool, *indices: Tensor) -> Tensor:
    return grad if accumulate else _index_put(grad, grad.new_zeros(()), start, False, *indices)


@_index_put.gradient("values")
def put_values_gradient(grad: Tensor, start: int, accumulate: bool, *indices: Tensor) -> Tensor:
    taken: Tensor = take_at(grad, start, *indices)
    if accumulate:
        return taken
    # Of several values for one element only the last remains, so the others have no gradient.
    end = start + len(indices)
    shape = broadcast_shape("index_put", *(each.shape for each in indices))
    turns = arange(math.prod(shape), device=grad.device).view(shape)
    last_turns = turns.new_empty(grad.shape[start:end])
    remains = take_at(put_at(last_turns, turns, 0, False, indices), 0, *indices) == turns
    return select_where(remains.view(shape + (1,) * (grad.ndim - end)), taken, 0.0)


@op(InPlace.NONE, Kind.OPAQUE, name="take_back_", writes=("input",), moves=True, from_host=("indices",))
def _take_back(input: Spec, start: int, *indices: Spec) -> Spec:
    return input.like(_taken_shape(input, start, indices))


@_take_back.composition
def _take_and_clear(grad: Tensor, start: int, *indices: Tensor) -> Tensor:
    taken = put_values_gradient(grad, start, False, *indices)
    put_at(grad, 0, start, False, indices)
    return taken


def writes_whole() -> bool:
    """Whether an interpreter is on that must see an indexed write as a new value of the whole target."""
    return "recompute" in local.mode.entered or "transform" in local.mode.entered


def take_back(grad: Tensor, start: int, indices: Sequence[Tensor]) -> Tensor:
    """The gradient of the values that were put there. `grad` becomes that of what they replaced."""
    return (_take_and_clear if grad.requires_grad or writes_whole() else _take_back)(grad, start, *indices)


def put_at(target: Tensor, values: Any, start: int, accumulate: bool, indices: Sequence[Tensor]) -> Tensor:
    """Write or add in place. It touches only the indexed elements, and so does its backward."""
    spec, mode = target._ef_memory.spec, local.mode
    values = values.to(spec.dtype) if isinstance(values, Tensor) else copy(values, spec.like(()))
    base = target if target._base is None else target._base
    recording = mode.grad_enabled and any(each.requires_grad for each in (values, target, base))
    if recording:
        forgo_shortcut()
    if writes_whole() or (recording and ("anomaly" in mode.entered or _is_unusual(target, base))):
        return assign(target, _index_put(target, values, start, accumulate, *indices), "index_put_")
    if not is_protected(target._ef_memory.storage):
        node = None
        if recording:
            offset = target._ef_memory.offset - base._ef_memory.offset
            node = WriteNode(base._ef_memory.spec, base._ef_node, values._ef_history(), spec, offset)
            node._picked = start, accumulate, [save(each, "index_put_", None) for each in indices]
            node._decision = "moved" if target._ef_memory.storage.branched else "written"
        _index_put_unrecorded(target, values, start, accumulate, *indices)
        if node is not None:
            base._ef_set_history(node)
    return target


def put_anywhere(target: Tensor, values: Any) -> Tensor:
    """The write to a meta tensor whose places a mask chooses. It keeps only what depends on what."""
    if not target.is_meta:
        raise NoDataError(f"index_put_: the indices for a tensor on {target.device} are on meta")
    value = (
        values.sum().to(target.dtype)
        if isinstance(values, Tensor)
        else copy(values, target._ef_memory.spec.like(()))
    )
    return assign(target, select_where(target.new_empty((), dtype=dtypes.bool_), value, target), "index_put_")


def _is_unusual(target: Tensor, base: Tensor) -> bool:
    """Whether a recorded write needs the checks of the general one, which copies the whole target."""
    window, frame = target._ef_memory, base._ef_memory
    return (
        type(base._ef_node) is Leaf
        or bool(base._ef_twin)
        or target.requires_grad != base.requires_grad
        or window.storage is not frame.storage
        or kind_of_views(window) is not kind_of_views(frame)
        or window.spec.dtype is not frame.spec.dtype
        or window.spec.overlapping
        or frame.spec.overlapping
    )


@op(InPlace.NONE, Kind.HOST, name="check_bounds")
def _check_bounds(index: Spec, name: str, dim: int, size: int, lowest: int, error: Any) -> None:
    """Its kernel raises `error` unless each index is at least `lowest` and under `size`."""


def check_bounds(name: str, index: Tensor, dim: int, size: int, lowest: int, error: Any = IndexError) -> None:
    if index._ef_memory.spec.numel:
        _check_bounds(index, name, dim, size, lowest, error)


def with_a_dim(input: Tensor) -> Tensor:
    return input if input.ndim else input.view(1)


def check_source(name: str, input: Tensor, source: Tensor) -> None:
    require_tensor(name, source, "source")
    if source.dtype is not input.dtype:
        raise RuntimeError(
            f"{name}: expected a source of {input.dtype}, got {source.dtype}; convert with to()"
        )
