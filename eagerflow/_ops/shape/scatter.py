"""More ways to read, write and reduce by tensors of indices, on the primitives of `gather.py`."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.precision import autocasting
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.dispatch.writes import assign
from eagerflow._core.mode import InPlace
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import Spec, broadcast_shape
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import as_ints, require_tensor, wrap_dim
from eagerflow._ops.create.filled import arange
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.shape.take import (
    check_bounds,
    check_source,
    gather,
    nonzero,
    put_anywhere,
    put_at,
    rows_to_write,
    scattered,
    take_at,
    with_a_dim,
)


def _counted_forwards(name: str, index: Tensor, dim: int, size: int) -> Tensor:
    """An int64 index with its bounds checked, and negative positions counted from the end."""
    require_tensor(name, index, "index")
    if index.dtype is not dtypes.int64:
        raise RuntimeError(f"{name}: expected an index of int64, got {index.dtype}; use long()")
    check_bounds(name, index, dim, size, -size)
    return index % (size or 1)


@public(method=False)
def unravel_index(indices: Tensor, shape: Any) -> tuple[Tensor, ...]:
    """For row-major positions in a tensor of `shape`, the index along each dimension."""
    require_tensor("unravel_index", indices, "indices")
    shape = as_ints("unravel_index", shape)
    if indices.dtype._category != dtypes.INTEGER or min(shape, default=0) < 0:
        raise ValueError(
            f"unravel_index: expected integers and no negative size, got {indices.dtype}, {shape}"
        )
    return tuple([indices.long() // math.prod(shape[dim + 1 :]) % size for dim, size in enumerate(shape)])


@public(out=True)
def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at row-major positions, in the shape of `index`."""
    require_tensor("take", input)
    places = _counted_forwards("take", index, 0, input.numel())
    if input.ndim > 1 and 0 < places.numel() * input.ndim < input.numel() and not input.is_contiguous():
        return take_at(input, 0, *unravel_index(places.flatten(), input.shape)).view(index.shape)  # no copy
    return take_at(input.flatten(), 0, places.flatten()).view(index.shape)


@public(function=False)
def put_(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """Write, or add, the elements of `source` at row-major positions."""
    places = _counted_forwards("put_", index, 0, input.numel()).flatten()
    check_source("put_", input, source)
    if source.numel() != len(places):
        raise IndexError(f"put_: expected a source of {len(places)} elements, got {source.numel()}")
    if len(places):
        target = with_a_dim(input)
        put_at(target, source.flatten(), 0, bool(accumulate), unravel_index(places, target.shape))
    return input


@public(out=True)
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """`put_` on a copy."""
    return put_(input.clone(), index, source, accumulate)


@public(out=True)
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, with the other dimensions broadcast; with no `dim`, among all the elements."""
    require_tensor("take_along_dim", input)
    require_tensor("take_along_dim", indices, "indices")
    if dim is None:
        return take(input, indices.flatten())
    if input.ndim != indices.ndim:
        raise RuntimeError(f"take_along_dim: expected indices of {input.ndim} dimensions, got {indices.ndim}")
    dim = wrap_dim("take_along_dim", dim, input.ndim)
    indices = _counted_forwards("take_along_dim", indices, dim, input.size(dim))
    others = (each.shape[:dim] + each.shape[dim + 1 :] for each in (input, indices))
    shape = list(broadcast_shape("take_along_dim", *others))
    shape.insert(dim, -1)
    return gather(input.expand(shape), dim, indices.expand(shape))


@public(function=False)
def index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Write `source` at the positions along `dim` that a vector lists."""
    dim, index = rows_to_write("index_copy_", input, dim, index, source)
    put_at(with_a_dim(input), source, dim, False, [index])
    return input


@public(out=True)
@autocasting()
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`index_copy_` on a copy."""
    return index_copy_(input.clone(), dim, index, source)


@public(function=False)
def index_fill_(input: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    """Write one number at the positions along `dim` that a vector lists."""
    target, dim = with_a_dim(input), wrap_dim("index_fill_", dim, input.ndim)
    index = _counted_forwards("index_fill_", index, dim, target.shape[dim])
    if index.ndim > 1 or (isinstance(value, Tensor) and value.ndim):
        raise RuntimeError(
            "index_fill_: expected a vector of indices, and a number or a 0-d tensor as the value"
        )
    put_at(target, value, dim, False, [with_a_dim(index)])
    return input


@public()
def index_fill(input: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    """`index_fill_` on a copy."""
    return index_fill_(input.clone(), dim, index, value)


@public(function=False)
def masked_scatter_(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Write the first elements of `source`, in order, where `mask` holds."""
    require_tensor("masked_scatter_", mask, "mask")
    check_source("masked_scatter_", input, source)
    if mask.dtype is not dtypes.bool_:
        raise RuntimeError(f"masked_scatter_: expected a bool tensor as the mask, got {mask.dtype}")
    mask = mask.expand(input.shape)
    if input.is_meta:
        return put_anywhere(input, source)
    places = nonzero(mask, as_tuple=True)
    count = len(places[0])
    if source.numel() < count:
        raise RuntimeError(
            f"masked_scatter_: the mask picks {count} elements, the source has {source.numel()}"
        )
    put_at(with_a_dim(input), source.flatten()[:count], 0, False, places)
    return input


@public()
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`masked_scatter_` on a copy, which is broadcast with the mask."""
    require_tensor("masked_scatter", input)
    require_tensor("masked_scatter", mask, "mask")
    shape = broadcast_shape("masked_scatter", input.shape, mask.shape)
    return masked_scatter_(input.expand(shape).clone(), mask, source)


@public()
def argwhere(input: Tensor) -> Tensor:
    """A row of indices for each nonzero element."""
    return nonzero(input)


@public(out=True)
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """`nonzero`, cut or filled to `size` rows."""
    require_tensor("nonzero_static", input)
    if input.is_meta:
        return input.new_empty((size, input.ndim), dtype=dtypes.int64)
    places = nonzero(input.flatten())[: operator.index(size), 0]
    result: Tensor = places.new_full((size, input.ndim), fill_value)
    for column, along in enumerate(unravel_index(places, input.shape) if len(places) else ()):
        result[: len(places), column] = along
    return result


@op(InPlace.NONE, Kind.OPAQUE)
def _reduce_at(input: Spec, values: Spec, places: Spec, reduce: str) -> Spec:
    """Vectors: each value is folded into the input's element at its place."""
    return input.like()


def _added(input: Tensor, values: Any, places: Tensor) -> Tensor:
    return put_at(input.clone(), values, 0, True, [places])


@_reduce_at.gradient("input", "values")
def _(grad: Tensor, input: Tensor, values: Tensor, places: Tensor, reduce: str, output: Tensor) -> Any:
    if reduce == "prod":  # `_multiplied` keeps zeros out
        return grad * output / input, take_at(grad * output, 0, places) / values
    kept, won = (input == output) | input.isnan(), (values == take_at(output, 0, places)) | values.isnan()
    share = grad / _added(kept.long(), won, places)
    return select_where(kept, share, 0.0), select_where(won, take_at(share, 0, places), 0.0)


def _multiplied(input: Tensor, values: Tensor, places: Tensor) -> Tensor:
    """The product of the factors that are not zero, times that of the zeros as a polynomial in them."""
    both = input, values
    if not any(each.requires_grad for each in both) or input.is_meta or all(each.all() for each in both):
        return _reduce_at(input, values, places, "prod")
    own, given = (select_where(each == 0, each, 0.0) for each in both)
    count, total = _added((input == 0).long(), values == 0, places), _added(own, given, places)
    pair = (total.square() - _added(own.square(), given.square(), places)) / 2
    zeros = select_where(count == 0, 1.0, total * (count == 1) + pair * (count == 2))
    return _reduce_at(*(select_where(each == 0, 1.0, each) for each in both), places, "prod") * zeros


def _neutral(reduce: str, dtype: dtypes.dtype) -> Any:
    if reduce not in ("amax", "amin"):
        return reduce == "prod"
    if dtype._category == dtypes.INTEGER:
        return dtypes.iinfo(dtype).min if reduce == "amax" else dtypes.iinfo(dtype).max
    return reduce == "amin" if dtype is dtypes.bool_ else math.inf if reduce == "amin" else -math.inf


@rounds_once
def _reduced(
    name: str,
    input: Tensor,
    start: int,
    indices: Sequence[Tensor],
    values: Any,
    reduce: str,
    include_self: bool,
) -> Tensor:
    """A copy of `input` with `values` folded in where `put_at` would write them."""
    if reduce not in ("sum", "prod", "mean", "amax", "amin"):
        raise RuntimeError(f"{name}: reduce must be 'sum', 'prod', 'mean', 'amax' or 'amin', got {reduce!r}")
    if input.dtype.is_complex and reduce not in ("sum", "mean"):
        raise NotImplementedError(f"{name}: {reduce!r} is not supported for {input.dtype}")
    result = with_a_dim(input).clone()
    if not include_self:
        put_at(result, _neutral(reduce, input.dtype), start, False, indices)
    if reduce in ("sum", "mean"):
        put_at(result, values, start, True, indices)
    if reduce == "mean":
        counts = put_at(
            result.new_full(result.shape, int(include_self), dtype=dtypes.int64), 1, start, True, indices
        )
        result = result.div(counts.clamp_min(1), rounding_mode=None if input.dtype._inexact else "floor")
    elif reduce != "sum":
        places = take_at(arange(result.numel(), device=result.device).view(result.shape), start, *indices)
        values = values if isinstance(values, Tensor) else result.new_full((), values)
        vectors = result.flatten(), values.expand(places.shape).flatten(), places.flatten()
        result = _multiplied(*vectors) if reduce == "prod" else _reduce_at(*vectors, reduce)
    return result.view(input.shape).to(input.dtype)


@public(inplace=True, out=True)
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter` that folds by "sum", "prod", "mean", "amax" or "amin". Ties share the gradient evenly.

    Unless `include_self`, an element that gets any value forgets its own.
    """
    check_source("scatter_reduce", input, src)
    if isinstance(index, Tensor) and not index.numel():
        return input.clone()
    coordinates, values = scattered("scatter_reduce", input, dim, index, src)
    return _reduced("scatter_reduce", input, 0, coordinates, values, reduce, include_self)


@public(inplace=True, out=True)
def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter_reduce` at the positions along `dim` that a vector lists."""
    dim, index = rows_to_write("index_reduce", input, dim, index, source)
    return _reduced("index_reduce", input, dim, [index], source, reduce, include_self)


def _scatter(name: str, input: Tensor, dim: int, index: Tensor, src: Any, reduce: str | None) -> Tensor:
    if isinstance(index, Tensor) and not index.numel():
        return input
    coordinates, src = scattered(name, input, dim, index, src)
    if reduce == "multiply":
        return assign(input, _reduced(name, input, 0, coordinates, src, "prod", True), name)
    put_at(with_a_dim(input), src, 0, reduce == "add", coordinates)
    return input


@public(function=False)
def scatter_(
    input: Tensor, dim: int, index: Tensor, src: Any = None, *, value: Any = None, reduce: str | None = None
) -> Tensor:
    """Write a tensor's elements, or one number, where `gather` would read. `reduce` combines them."""
    if reduce not in (None, "add", "multiply"):
        raise RuntimeError(f"scatter_: reduce must be None, 'add' or 'multiply', got {reduce!r}")
    if (src is None) == (value is None):
        raise TypeError("scatter_: expected either src or value")
    return _scatter("scatter_", input, dim, index, value if src is None else src, reduce)


@public(out=True)
def scatter(
    input: Tensor, dim: int, index: Tensor, src: Any = None, *, value: Any = None, reduce: str | None = None
) -> Tensor:
    """`scatter_` on a copy."""
    return scatter_(input.clone(), dim, index, src, value=value, reduce=reduce)


@public(function=False)
def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Add the elements of `src` where `gather` would read."""
    return _scatter("scatter_add_", input, dim, index, src, "add")


@public(out=True)
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter_add_` on a copy."""
    return scatter_add_(input.clone(), dim, index, src)
