"""Reading and writing elements by tensors of indices.

Two primitives serve all of it. In both, the index tensors broadcast together and stand for the consecutive
dimensions from `start`. Their callers check the bounds.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.op import as_operand
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.dispatch.writes import assign, copy
from eagerflow._core.memory.exchange import peek
from eagerflow._core.memory.gate import is_protected, save
from eagerflow._core.mode import InPlace, forgo_shortcut, local
from eagerflow._core.tape import Leaf, WriteNode
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import NoDataError
from eagerflow._core.values.spec import Ints, Spec, broadcast_shape
from eagerflow._core.values.storage import kind_of_views
from eagerflow._core.values.tensor import Tensor, uninitialised
from eagerflow._ops.arguments import require_tensor, wrap_dim
from eagerflow._ops.create.filled import arange, progression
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
    last_turns = uninitialised(turns._ef_memory.spec.like(grad.shape[start:end]))
    remains = take_at(put_at(last_turns, turns, 0, False, indices), 0, *indices) == turns
    return select_where(remains.view(shape + (1,) * (grad.ndim - end)), taken, 0.0)


def put_at(target: Tensor, values: Any, start: int, accumulate: bool, indices: Sequence[Tensor]) -> Tensor:
    """Write or add in place. It touches only the indexed elements, and so does its backward."""
    spec, mode = target._ef_memory.spec, local.mode
    values = values.to(spec.dtype) if isinstance(values, Tensor) else copy(values, spec.like(()))
    base = target if target._base is None else target._base
    recording = mode.grad_enabled and any(each.requires_grad for each in (values, target, base))
    if recording:
        forgo_shortcut()
    if "recompute" in mode.entered or (
        recording and ("anomaly" in mode.entered or _is_unusual(target, base))
    ):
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


@op(InPlace.NONE, Kind.OPAQUE, differentiable=False, moves=True)
def _nonzero(input: Spec, count: int) -> Spec:
    return input.like((count, input.ndim), dtypes.int64).window((count, input.ndim), (1, count or 1))


@public(out=True)
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The indices of the nonzero elements: a row for each, or with `as_tuple` a tensor per dimension."""
    require_tensor("nonzero", input)
    if not (on_cpu := input.is_cpu) and input.is_meta:
        raise NoDataError("nonzero, and indexing by a mask, give a shape that depends on values")
    count = int(np.count_nonzero(peek(input)) if on_cpu else input.ne(0).sum())
    found = _nonzero(with_a_dim(input) if as_tuple else input, count)
    return found.unbind(1) if as_tuple else found


@public(out=True)
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """The elements where `mask` holds, as a vector. The two broadcast together."""
    require_tensor("masked_select", input)
    require_tensor("masked_select", mask, "mask")
    if mask.dtype is not dtypes.bool_:
        raise RuntimeError(f"masked_select: expected a bool tensor as the mask, got {mask.dtype}")
    shape = broadcast_shape("masked_select", input.shape, mask.shape)
    return take_at(input.expand(shape).flatten(), 0, *nonzero(mask.expand(shape).flatten(), as_tuple=True))


def with_a_dim(input: Tensor) -> Tensor:
    return input if input.ndim else input.view(1)


def _indexed_dim(name: str, input: Tensor, dim: int, index: Tensor) -> int:
    require_tensor(name, input)
    require_tensor(name, index, "index")
    if index.dtype not in (dtypes.int64, dtypes.int32) and index.numel():
        raise RuntimeError(f"{name}: expected an index of int64 or int32, got {index.dtype}; use long()")
    return wrap_dim(name, dim, input.ndim)


def _checked_dim(name: str, input: Tensor, dim: int, index: Tensor, error: type[Exception]) -> int:
    dim = _indexed_dim(name, input, dim, index)
    check_bounds(name, index, dim, (input.shape or (1,))[dim], 0, error)
    return dim


def _as_vector(name: str, index: Tensor) -> Tensor:
    if index.ndim > 1:
        raise IndexError(f"{name}: expected a vector of indices, got shape {tuple(index.shape)}")
    return with_a_dim(index).long()


def check_source(name: str, input: Tensor, source: Tensor) -> None:
    require_tensor(name, source, "source")
    if source.dtype is not input.dtype:
        raise RuntimeError(
            f"{name}: expected a source of {input.dtype}, got {source.dtype}; convert with to()"
        )


@public(out=True)
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The positions along `dim` that a vector lists."""
    dim = _checked_dim("index_select", input, dim, index, IndexError)
    result: Tensor = take_at(with_a_dim(input), dim, _as_vector("index_select", index))
    return result if input.ndim else result.view(())


def rows_to_write(name: str, input: Tensor, dim: int, index: Tensor, source: Tensor) -> tuple[int, Tensor]:
    """The dimension and the vector of positions along it, once `source` is known to fit them."""
    dim = _checked_dim(name, input, dim, index, IndexError)
    check_source(name, input, source)
    index = _as_vector(name, index)
    shape = (*input.shape[:dim], len(index), *input.shape[dim + 1 :])
    if with_a_dim(source).shape != shape:
        raise RuntimeError(f"{name}: expected a source of shape {shape}, got {tuple(source.shape)}")
    return dim, index


@public(function=False)
def index_add_(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Tensor:
    """Add `alpha * source` at the positions along `dim` that a vector lists."""
    dim, index = rows_to_write("index_add_", input, dim, index, source)
    target = with_a_dim(input)
    if alpha != 1 and input.is_floating_point() and input.itemsize < 4 and not input.is_meta:
        # The rows that change are summed in float32.
        rows, places = index.unique(return_inverse=True)
        sums = put_at(take_at(target, dim, rows).float(), source.float() * alpha, dim, True, [places])
        put_at(target, sums, dim, False, [rows])
    else:
        put_at(target, source if alpha == 1 else source * alpha, dim, True, [index])
    return input


@public(out=True)
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Tensor:
    """`index_add_` on a copy."""
    return index_add_(input.clone(), dim, index, source, alpha=alpha)


def _check_fits(name: str, shape: Ints, dim: int, index: Ints) -> None:
    if len(index) != len(shape) or any(index[at] > size for at, size in enumerate(shape) if at != dim):
        raise RuntimeError(
            f"{name}: expected an index with the dimensions of the input, {shape}, "
            f"and no larger than it apart from dimension {dim}, got {index}"
        )


def _coordinates(name: str, input: Tensor, dim: int, index: Tensor) -> list[Tensor]:
    """`index` for `dim`, and each element's own position for the other dimensions."""
    dim = _checked_dim(name, input, dim, index, RuntimeError)
    index = with_a_dim(index).long()
    spec = index._ef_memory.spec
    _check_fits(name, input._ef_memory.spec.shape or (1,), dim, spec.shape)
    return [
        index if at == dim else progression(0, 1, spec.like((size, *(1,) * (spec.ndim - at - 1))))
        for at, size in enumerate(spec.shape)
    ]


@op(InPlace.NONE, Kind.LINEAR, moves=True, from_host=("index",))
def _gather(input: Spec, dim: int, index: Spec) -> Spec:
    """Unlike the primitives, it checks the bounds itself."""
    _check_fits("gather", input.shape, dim, index.shape)
    return input.like(index.shape)


_gather.composition(lambda input, dim, index: take_at(input, 0, *_coordinates("gather", input, dim, index)))


@public(out=True)
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """For each element of `index`, the input's in the same place but at that position along `dim`."""
    dim = _indexed_dim("gather", input, dim, index)
    if not index.numel():
        return input.flatten()[:0].view(index.shape).clone()
    result: Tensor = _gather(with_a_dim(input), dim, with_a_dim(index))
    return result if index.ndim else result.view(())


def scattered(name: str, input: Tensor, dim: int, index: Tensor, src: Any) -> tuple[list[Tensor], Any]:
    """The coordinates that a scatter writes, and the part of `src` that goes there."""
    coordinates, src = _coordinates(name, input, dim, index), as_operand(name, "src", src)
    if isinstance(src, Tensor):
        check_source(name, input, src)
        src, shape = with_a_dim(src), index.shape or (1,)
        if src.ndim != len(shape) or any(size > limit for size, limit in zip(shape, src.shape)):
            raise RuntimeError(
                f"{name}: expected a source with the dimensions of the index, {tuple(shape)}, "
                f"and no smaller than it, got {tuple(src.shape)}"
            )
        src = src if src.shape == shape else src[tuple(map(slice, shape))]
    return coordinates, src
