"""Reading, writing and folding by one tensor of indices along a dimension. The kernels check the bounds."""

from __future__ import annotations

from typing import Any

from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.dispatch.writes import assign, copy
from eagerflow._core.memory.exchange import is_differentiated
from eagerflow._core.memory.gate import is_protected
from eagerflow._core.mode import InPlace
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import Ints, Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._geometry.indexing import Indexing
from eagerflow._ops.create.filled import progression
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.shape.take import (
    _index_put,
    check_bounds,
    put_at,
    put_values_gradient,
    take_at,
    writes_whole,
)

_SPARSE = 8  # a recorded write to under one in so many elements touches only those, backward too


def _check_fits(rule: Indexing, shape: Ints, dim: int, index: Ints) -> None:
    if not rule.slices and (
        len(index) != len(shape) or any(index[at] > size for at, size in enumerate(shape) if at != dim)
    ):
        raise RuntimeError(
            f"{rule.name}: expected an index with the dimensions of the input, {shape}, "
            f"and no larger than it apart from dimension {dim}, got {index}"
        )


def _check_index(input: Tensor, dim: int, index: Tensor, rule: Indexing) -> None:
    if not rule.checked:
        size = input.shape[dim]
        check_bounds(rule.name, index, dim, size, rule.lowest(size), rule.error)


def coordinates(dim: int, index: Tensor, rule: Indexing) -> tuple[int, list[Tensor]]:
    """The `start` and the `indices` by which `take_at` names the same elements."""
    if rule.slices:
        return dim, [index]
    spec = index._ef_memory.spec
    return 0, [
        index if at == dim else progression(0, 1, spec.like((size, *(1,) * (spec.ndim - at - 1))))
        for at, size in enumerate(spec.shape)
    ]


def _as_index(input: Tensor, dim: int, index: Tensor, rule: Indexing) -> Tensor:
    index = index if index._ef_memory.spec.dtype is dtypes.int64 else index.long()
    if not input._ef_memory.spec.numel:  # no kernel will run
        _check_index(input, dim, index, rule)
    return index


@op(InPlace.NONE, Kind.LINEAR, name="gather", moves=True, from_host=("index",))
def gather_op(input: Spec, dim: int, index: Spec, rule: Indexing) -> Spec:
    """Its gradient is a region, and is declared with the others in `autograd`."""
    _check_fits(rule, input.shape, dim, index.shape)
    return input.like(rule.shape(input.shape, dim, index.shape))


@gather_op.composition
def _(input: Tensor, dim: int, index: Tensor, rule: Indexing) -> Tensor:
    _check_index(input, dim, index, rule)
    start, indices = coordinates(dim, index, rule)
    return take_at(input, start, *indices)


def gathered(input: Tensor, dim: int, index: Tensor, rule: Indexing) -> Tensor:
    return gather_op(input, dim, _as_index(input, dim, index, rule), rule)


@op(InPlace.NONE, Kind.OPAQUE, moves=True, from_host=("index",))
def _scatter(input: Spec, dim: int, index: Spec, values: Spec, fold: str, rule: Indexing) -> Spec:
    """A copy, with `values` folded in where `gather` would read: by "put", "sum", "prod", "amax" or "amin".

    The values have the shape that it would give, or none. An index of slices is a vector.
    """
    _check_fits(rule, input.shape, dim, index.shape)
    return input.like()


@op(
    InPlace.NON_RESTRICTING, Kind.OPAQUE, name="scatter_", writes=("input",), moves=True, from_host=("index",)
)
def _scatter_unrecorded(input: Spec, dim: int, index: Spec, values: Spec, fold: str, rule: Indexing) -> None:
    _check_fits(rule, input.shape, dim, index.shape)


@op(InPlace.NONE, Kind.LINEAR, outputs=("rest", "taken"), moves=True, from_host=("index",))
def _unscatter(grad: Spec, dim: int, index: Spec, rule: Indexing) -> tuple[Spec, Spec]:
    """The gradients of a "put". Of several values for one element only the last has any."""
    return grad.like(), grad.like(rule.shape(grad.shape, dim, index.shape))


@_unscatter.composition
def _(grad: Tensor, dim: int, index: Tensor, rule: Indexing) -> tuple[Tensor, Tensor]:
    start, indices = coordinates(dim, index, rule)
    rest = _index_put(grad, grad.new_zeros(()), start, False, *indices)
    return rest, put_values_gradient(grad, start, False, *indices)


@op(InPlace.NONE, Kind.OPAQUE, kernel="scatter", moves=True, from_host=("index",))
def _scatter_reduce(input: Spec, dim: int, index: Spec, values: Spec, fold: str, rule: Indexing) -> Spec:
    """The same, for the folds whose gradients need the operands."""
    return _scatter.op.declaration(input, dim, index, values, fold, rule)


@_scatter.gradient("input", "values")
def _(grad: Tensor, dim: int, index: Tensor, fold: str, rule: Indexing, wanted: Any) -> Any:
    if fold == "put":
        return _unscatter(grad, dim, index, rule.again)
    return grad, gather_op(grad, dim, index, rule.again) if wanted[1] else None


@_scatter_reduce.gradient("input", "values")
def _(
    grad: Tensor,
    input: Tensor,
    dim: int,
    index: Tensor,
    values: Tensor,
    fold: str,
    rule: Indexing,
    output: Tensor,
) -> Any:
    rule = rule.again
    if fold == "prod":  # its caller keeps zeros out
        scaled = grad * output
        return scaled / input, gather_op(scaled, dim, index, rule) / values
    kept = (input == output) | input.isnan()
    won = (values == gather_op(output, dim, index, rule)) | values.isnan()
    share = grad / _scatter(kept.int(), dim, index, won.int(), "sum", rule)
    return select_where(kept, share, 0.0), select_where(won, gather_op(share, dim, index, rule), 0.0)


def _as_values(input: Tensor, values: Any) -> Tensor:
    if not isinstance(values, Tensor):
        return copy(values, input._ef_memory.spec.like(()))
    return values if values.dtype is input.dtype else values.to(input.dtype)


def scattered(input: Tensor, dim: int, index: Tensor, values: Any, fold: str, rule: Indexing) -> Tensor:
    form = _scatter if fold in ("put", "sum") else _scatter_reduce
    return form(input, dim, _as_index(input, dim, index, rule), _as_values(input, values), fold, rule)


def is_recorded(target: Tensor, values: Any) -> bool:
    """Whether a write to `target` is differentiated."""
    return any(
        isinstance(each, Tensor) and is_differentiated(each) for each in (target, target._base, values)
    )


def scatter_into(target: Tensor, dim: int, index: Tensor, values: Any, fold: str, rule: Indexing) -> Tensor:
    """`scattered`, in place. A bad index leaves the target as it was."""
    index, values = _as_index(target, dim, index, rule), _as_values(target, values)
    if not is_recorded(target, values) and not writes_whole():
        if not is_protected(target._ef_memory.storage):
            _scatter_unrecorded(target, dim, index, values, fold, rule)
        return target
    if fold not in ("put", "sum") or _SPARSE * index.numel() >= (
        target.shape[dim] if rule.slices else target.numel()
    ):
        return assign(target, scattered(target, dim, index, values, fold, rule), rule.name)
    _check_fits(rule, target._ef_memory.spec.shape, dim, index._ef_memory.spec.shape)
    _check_index(target, dim, index, rule)
    start, indices = coordinates(dim, index, rule)
    return put_at(target, values, start, fold == "sum", indices)
