"""The functions that read, write and reduce by one tensor of indices, on the ops of `along.py`."""

from __future__ import annotations

import math
from importlib import import_module
from typing import Any

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.op import as_operand
from eagerflow._core.dispatch.precision import autocasting
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.dispatch.writes import assign
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import broadcast_shape
from eagerflow._core.values.tensor import Tensor
from eagerflow._geometry.indexing import Indexing, indexing
from eagerflow._ops.arguments import all_samples, as_ints, require_tensor, wrap_dim
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.shape.along import gathered, is_recorded, scatter_into, scattered
from eagerflow._ops.shape.take import check_bounds, check_source, put_at, take_at, with_a_dim


def _indexed_dim(name: str, input: Tensor, dim: int, index: Tensor) -> int:
    require_tensor(name, input)
    require_tensor(name, index, "index")
    if index.dtype not in (dtypes.int64, dtypes.int32) and index.numel():
        raise RuntimeError(f"{name}: expected an index of int64 or int32, got {index.dtype}; use long()")
    return wrap_dim(name, dim, input.ndim)


def _wrapping(name: str, input: Tensor, index: Tensor, slices: bool = True) -> Indexing:
    require_tensor(name, input)
    require_tensor(name, index, "index")
    if index.dtype is not dtypes.int64:
        raise RuntimeError(f"{name}: expected an index of int64, got {index.dtype}; use long()")
    return indexing(name, IndexError, slices, True)


def _as_vector(name: str, index: Tensor) -> Tensor:
    if index.ndim > 1:
        raise IndexError(f"{name}: expected a vector of indices, got shape {tuple(index.shape)}")
    return with_a_dim(index)


def _flat(input: Tensor) -> Tensor:
    return input if input.ndim == 1 else input.reshape(-1)


@public(out=True)
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The positions along `dim` that a vector lists."""
    dim, rule = _indexed_dim("index_select", input, dim, index), indexing("index_select", IndexError, True)
    result = gathered(with_a_dim(input), dim, _as_vector("index_select", index), rule)
    return result if input.ndim else result.view(())


@public(out=True)
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    """For each element of `index`, the input's in the same place but at that position along `dim`.

    With `sparse_grad` the gradient is a sparse tensor of just those elements.

    For a matrix and `dim=1`, `result[i, j]` is `input[i, index[i, j]]`. `index` holds integers, has as many
    dimensions as the input, and gives the result its shape.

    >>> scores = torch.tensor([[10, 20, 30], [40, 50, 60]])
    >>> scores.gather(1, torch.tensor([[2], [0]]))
    tensor([[30],
            [40]])
    """
    dim = _indexed_dim("gather", input, dim, index)
    if sparse_grad and input.ndim and index.numel():
        return import_module("eagerflow.sparse._embedding").sparse_gather(input, dim, index)
    return _gather(input, dim, index, indexing("gather", RuntimeError))


def _gather(input: Tensor, dim: int, index: Tensor, rule: Indexing) -> Tensor:
    if not index.numel():
        return input.flatten()[:0].view(index.shape).clone()
    result = gathered(with_a_dim(input), dim, with_a_dim(index), rule)
    return result if index.ndim else result.view(())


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


def _unravelled(name: str, input: Tensor, index: Tensor) -> tuple[Tensor, ...] | None:
    """Coordinates, for so few positions that they cost less than a flat copy of the input."""
    if input.is_contiguous() or not 0 < 8 * index.numel() * input.ndim < input.numel():
        return None
    check_bounds(name, index, 0, input.numel(), -input.numel())
    return unravel_index(index.flatten(), input.shape)


@public(out=True)
def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at row-major positions, in the shape of `index`."""
    rule = _wrapping("take", input, index)
    if input.ndim > 1 and (places := _unravelled("take", input, index)):
        return take_at(input, 0, *places).view(index.shape)
    result = gathered(_flat(input), 0, with_a_dim(index), rule)
    return result if index.ndim else result.view(())


@public(function=False)
def put_(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """Write, or add, the elements of `source` at row-major positions."""
    rule = _wrapping("put_", input, index)
    check_source("put_", input, source)
    if source.numel() != index.numel():
        raise IndexError(f"put_: expected a source of {index.numel()} elements, got {source.numel()}")
    write = 0, _flat(index), _flat(source), "sum" if accumulate else "put", rule
    if input.is_contiguous() or input.ndim == 1:
        scatter_into(_flat(input), *write)
    elif places := _unravelled("put_", input, index):
        put_at(input, source.flatten(), 0, bool(accumulate), places)
    else:
        assign(input, scattered(_flat(input), *write).view(input.shape), "put_")
    return input


@public(out=True)
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """`put_` on a copy."""
    return put_(input.clone(), index, source, accumulate)


@public(out=True)
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, with the other dimensions broadcast; with no `dim`, among all the elements."""
    rule = _wrapping("take_along_dim", input, indices, False)
    if dim is None:
        return take(input, indices.flatten())
    if input.ndim != indices.ndim:
        raise RuntimeError(f"take_along_dim: expected indices of {input.ndim} dimensions, got {indices.ndim}")
    dim = wrap_dim("take_along_dim", dim, input.ndim)
    ours, theirs = (each.shape[:dim] + each.shape[dim + 1 :] for each in (input, indices))
    if ours != theirs:
        shape = list(broadcast_shape("take_along_dim", ours, theirs))
        shape.insert(dim, -1)
        input, indices = input.expand(shape), indices.expand(shape)
    return _gather(input, dim, indices, rule)


def _rows(name: str, input: Tensor, dim: int, index: Tensor, source: Tensor) -> tuple[Any, ...]:
    """The dimension, index, values and rule of a write of slices, once `source` is known to fit."""
    dim = _indexed_dim(name, input, dim, index)
    check_source(name, input, source)
    index, source = _as_vector(name, index), with_a_dim(source)
    shape = (*input.shape[:dim], len(index), *input.shape[dim + 1 :])
    if source.shape != shape:
        raise RuntimeError(f"{name}: expected a source of shape {shape}, got {tuple(source.shape)}")
    return dim, index, source, indexing(name, IndexError, True)


def _elements(name: str, input: Tensor, dim: int, index: Tensor, src: Any) -> tuple[Any, ...]:
    """The same for a write of elements, with the part of `src` that goes there."""
    if isinstance(index, Tensor) and not index.numel():
        return 0, index.new_empty((0,) * (input.ndim or 1)), 0, indexing(name, RuntimeError)
    dim, src = _indexed_dim(name, input, dim, index), as_operand(name, "src", src)
    if isinstance(src, Tensor):
        check_source(name, input, src)
        src, shape = with_a_dim(src), index.shape or (1,)
        if src.ndim != len(shape) or any(size > limit for size, limit in zip(shape, src.shape)):
            raise RuntimeError(
                f"{name}: expected a source with the dimensions of the index, {tuple(shape)}, "
                f"and no smaller than it, got {tuple(src.shape)}"
            )
        src = src if src.shape == shape else src[tuple(map(slice, shape))]
    return dim, with_a_dim(index), src, indexing(name, RuntimeError)


def _multiplied(input: Tensor, dim: int, index: Tensor, values: Any, rule: Indexing) -> Tensor:
    """The product of the factors that are not zero, times that of the zeros as a polynomial in them."""

    def folded(start: Tensor, given: Tensor, fold: str = "sum") -> Tensor:
        return scattered(start, dim, index, given, fold, rule)

    both = input, values if isinstance(values, Tensor) else input.new_full((), values)
    if input.is_meta or all(all_samples(each).all() for each in both):
        return folded(*both, "prod")
    own, given = (select_where(each == 0, each, 0.0) for each in both)
    count, total = folded((input == 0).long(), both[1] == 0), folded(own, given)
    pair = (total.square() - folded(own.square(), given.square())) / 2
    zeros = select_where(count == 0, 1.0, total * (count == 1) + pair * (count == 2))
    own, given = (select_where(each == 0, 1.0, each) for each in both)
    return folded(own, given, "prod") * zeros


def _neutral(reduce: str, dtype: dtypes.dtype) -> Any:
    if reduce not in ("amax", "amin"):
        return reduce == "prod"
    if dtype._category == dtypes.INTEGER:
        return dtypes.iinfo(dtype).min if reduce == "amax" else dtypes.iinfo(dtype).max
    return reduce == "amin" if dtype is dtypes.bool_ else math.inf if reduce == "amin" else -math.inf


@rounds_once
def _in_steps(input: Tensor, reduce: str, include_self: bool, *arguments: Any) -> Tensor:
    """For a fold that takes several steps, forward or backward."""
    dim, index, values, rule = arguments
    if not include_self:
        input = scattered(input, dim, index, _neutral(reduce, input.dtype), "put", rule)
    if reduce == "prod" and is_recorded(input, values):
        return _multiplied(input, *arguments)
    if reduce != "mean":
        return scattered(input, dim, index, values, reduce, rule)
    sums = scattered(input, dim, index, values, "sum", rule)
    shape = [size if at == dim or not rule.slices else 1 for at, size in enumerate(input.shape)]
    for at in () if rule.slices else range(input.ndim):
        if at != dim and not index.stride(at) and index.shape[at] == shape[at]:  # these have the same counts
            index, shape[at] = index.narrow(at, 0, 1), 1
    counts = input.new_full(shape, int(include_self), dtype=dtypes.int64)
    counts = scatter_into(counts, dim, index, 1, "sum", rule.again).clamp_min(1)
    return sums.div(counts, rounding_mode=None if input.dtype._inexact else "floor").to(input.dtype)


def _written(
    input: Tensor, write: tuple[Any, ...], fold: str, inplace: bool, include_self: bool = True
) -> Tensor:
    """`input`, or a copy, with what `_rows` or `_elements` describes folded in."""
    (dim, index, values, rule), table = write, with_a_dim(input)
    if input.dtype.is_complex and fold not in ("put", "sum", "mean"):
        raise NotImplementedError(f"{rule.name}: {fold!r} is not supported for {input.dtype}")
    if not index.numel() and not rule.slices:
        return input if inplace else input.clone()
    if include_self and (fold in ("put", "sum") or (fold != "mean" and not is_recorded(table, values))):
        if inplace:
            scatter_into(table, dim, index, values, fold, rule)
            return input
        result = scattered(table, dim, index, values, fold, rule)
    else:
        result = _in_steps(table, fold, include_self, *write)
    result = result if input.ndim else result.view(())
    return assign(input, result, rule.name) if inplace else result


def _index_add(name: str, input: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any) -> Tensor:
    (dim, index, source, rule), inplace = _rows(name, input, dim, index, source), name.endswith("_")
    if alpha != 1 and input.is_floating_point() and input.itemsize < 4 and not input.is_meta:
        # The rows that change are summed in float32.
        index, places = index.unique(return_inverse=True)
        sums = gathered(with_a_dim(input), dim, index, rule).float()
        sums = scatter_into(sums, dim, places, source.float() * alpha, "sum", rule)
        return _written(input, (dim, index, sums, rule), "put", inplace)
    return _written(input, (dim, index, source if alpha == 1 else source * alpha, rule), "sum", inplace)


@public(function=False)
def index_add_(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Tensor:
    """Add `alpha * source` at the positions along `dim` that a vector lists."""
    return _index_add("index_add_", input, dim, index, source, alpha)


@public(out=True)
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Tensor:
    """`index_add_` on a copy."""
    return _index_add("index_add", input, dim, index, source, alpha)


@public(function=False)
def index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Write `source` at the positions along `dim` that a vector lists."""
    return _written(input, _rows("index_copy_", input, dim, index, source), "put", True)


@public(out=True)
@autocasting()
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`index_copy_` on a copy."""
    return _written(input, _rows("index_copy", input, dim, index, source), "put", False)


def _index_fill(name: str, input: Tensor, dim: int, index: Tensor, value: Any) -> tuple[Any, ...]:
    rule = _wrapping(name, input, index)
    if index.ndim > 1 or (isinstance(value, Tensor) and value.ndim):
        raise RuntimeError(f"{name}: expected a vector of indices, and a number or a 0-d tensor as the value")
    return wrap_dim(name, dim, input.ndim), with_a_dim(index), value, rule


@public(function=False)
def index_fill_(input: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    """Write one number at the positions along `dim` that a vector lists."""
    return _written(input, _index_fill("index_fill_", input, dim, index, value), "put", True)


@public()
def index_fill(input: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    """`index_fill_` on a copy."""
    write = _index_fill("index_fill", input, dim, index, value)
    keeps_layout = not input.is_contiguous()
    return _written(input.clone() if keeps_layout else input, write, "put", keeps_layout)


def _reduction(name: str, reduce: str) -> str:
    if reduce not in ("sum", "prod", "mean", "amax", "amin"):
        raise RuntimeError(f"{name}: reduce must be 'sum', 'prod', 'mean', 'amax' or 'amin', got {reduce!r}")
    return reduce


def _scatter_reduce(
    name: str, input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, include_self: bool
) -> Tensor:
    check_source(name, input, src)
    write = _elements(name, input, dim, index, src)
    return _written(input, write, _reduction(name, reduce), name.endswith("_"), include_self)


@public(out=True)
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter` that folds by "sum", "prod", "mean", "amax" or "amin". Ties share the gradient evenly.

    Unless `include_self`, an element that gets any value forgets its own.
    """
    return _scatter_reduce("scatter_reduce", input, dim, index, src, reduce, include_self)


@public(function=False)
def scatter_reduce_(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter_reduce`, written into its first argument."""
    return _scatter_reduce("scatter_reduce_", input, dim, index, src, reduce, include_self)


@public(out=True)
def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter_reduce` at the positions along `dim` that a vector lists."""
    write = _rows("index_reduce", input, dim, index, source)
    return _written(input, write, _reduction("index_reduce", reduce), False, include_self)


@public(function=False)
def index_reduce_(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`index_reduce`, written into its first argument."""
    write = _rows("index_reduce_", input, dim, index, source)
    return _written(input, write, _reduction("index_reduce_", reduce), True, include_self)


_FOLDS = {None: "put", "add": "sum", "multiply": "prod"}


def _scatter(name: str, input: Tensor, dim: int, index: Tensor, src: Any, value: Any, reduce: Any) -> Tensor:
    if reduce not in tuple(_FOLDS):
        raise RuntimeError(f"{name}: reduce must be None, 'add' or 'multiply', got {reduce!r}")
    if (src is None) == (value is None):
        raise TypeError(f"{name}: expected either src or value")
    write = _elements(name, input, dim, index, value if src is None else src)
    return _written(input, write, _FOLDS[reduce], name.endswith("_"))


@public(function=False)
def scatter_(
    input: Tensor, dim: int, index: Tensor, src: Any = None, *, value: Any = None, reduce: str | None = None
) -> Tensor:
    """Write a tensor's elements, or one number, where `gather` would read. `reduce` combines them."""
    return _scatter("scatter_", input, dim, index, src, value, reduce)


@public(out=True)
def scatter(
    input: Tensor, dim: int, index: Tensor, src: Any = None, *, value: Any = None, reduce: str | None = None
) -> Tensor:
    """`scatter_` on a copy."""
    return _scatter("scatter", input, dim, index, src, value, reduce)


@public(function=False)
def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Add the elements of `src` where `gather` would read."""
    return _scatter("scatter_add_", input, dim, index, src, None, "add")


@public(out=True)
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter_add_` on a copy."""
    return _scatter("scatter_add", input, dim, index, src, None, "add")
