"""Rearranging, selecting and joining. Each acts on the indices of a sparse dimension, or on the values."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

from eagerflow._core.values.device import layout as Layout
from eagerflow._core.values.dtype import int32, int64
from eagerflow._core.values.spec import broadcast_shape
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import as_ints, holds_anywhere, require_tensor, wrap_dim, wrap_dims
from eagerflow._ops.create.from_data import as_tensor
from eagerflow._ops.pointwise.casts import _set_data
from eagerflow._ops.reduce.binning import searchsorted
from eagerflow._ops.shape import joins
from eagerflow.sparse._create import ranges, without_entries
from eagerflow.sparse._entries import (
    Term,
    arranged,
    assembled,
    deepened,
    entries_of,
    recorded,
    sampled,
    summed_into,
)
from eagerflow.sparse._pattern import COO, CSC, CSR, Pattern, last_two_swapped, private
from eagerflow.sparse._tensor import RULES, is_sparse, parts_of, pattern_of, refuse, rule


def _replaced(shape: Sequence[int], dim: int, *sizes: int) -> tuple[int, ...]:
    return (*shape[:dim], *sizes, *shape[dim + 1 :])


def _like(model: Pattern, shape: Sequence[int], coordinates: Tensor, entries: Tensor) -> Tensor:
    """In the model's layout if that is CSR or CSC and the result is one matrix, and else in COO."""
    stays = model.layout in (CSR, CSC) and len(shape) == len(model.shape) == 2
    return arranged(Pattern(COO, shape, [coordinates]), entries, model.layout if stays else COO)


@rule("permute")
def permute(input: Tensor, *order: Any, dims: Any = None) -> Tensor:
    order = wrap_dims("permute", order if dims is None else dims, input.ndim)
    pattern = pattern_of(input)
    depth, lead = len(pattern.shape), len(pattern.stored)
    if len(order) != input.ndim:
        raise RuntimeError(f"permute: expected {input.ndim} dimensions, got {order}")
    if any(dim >= depth for dim in order[:depth]):
        refuse("permute", " where it would mix sparse and dense dimensions")
    outer, inner = order[:depth], [0, *(dim - depth + 1 for dim in order[depth:])]
    entries, target = entries_of(input.detach()), pattern
    entries = private(entries) if pattern.layout is COO else entries  # only a compressed one is a view
    if outer == tuple(range(depth)):
        result = assembled(pattern, entries.permute(inner))
    elif pattern.layout is COO or outer == last_two_swapped(depth):
        if pattern.block:
            entries = input._values().transpose(lead - 2, lead - 1).flatten(0, lead - 1)
        result = assembled(target := pattern.permuted(outer), entries.permute(inner))
    elif outer[-2:] == (depth - 2, depth - 1):
        moved = pattern.as_coo(False).permuted(outer)
        result = arranged(moved, entries.permute(inner), pattern.layout, pattern.block)
    else:
        refuse("permute", " where it would mix the batch and the matrix; use the COO layout")
    direct = target is pattern_of(result) and not pattern.block
    back, inner_back = ([each.index(dim) for dim in range(len(each))] for each in (order, inner))

    def term_of(term: Term) -> Term:
        def at(wanted: Pattern) -> Tensor:
            if direct and wanted is pattern:
                return term.at(target).permute(inner_back)
            if len(wanted.shape) == depth:
                return term.at(wanted.as_coo(False).permuted(outer)).permute(inner_back)
            return sampled(formed(), wanted)

        def formed() -> Tensor:
            return term.formed().permute(back)

        return Term(at, formed)

    return recorded("permute", result, [input], lambda total: [list(map(term_of, total.terms))])


@rule("transpose swapaxes swapdims")
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    first, second = (wrap_dim("transpose", dim, input.ndim) for dim in (dim0, dim1))
    return permute(input, [{first: second, second: first}.get(dim, dim) for dim in range(input.ndim)])


@rule("t")
def _(input: Tensor) -> Tensor:
    if input.ndim > 2:
        raise RuntimeError(
            f"t: expected at most 2 dimensions, got shape {tuple(input.shape)}; use transpose()"
        )
    return transpose(input, 0, -1)


RULES["T"] = lambda input: permute(input, range(input.ndim)[::-1])
RULES["mT"] = lambda input: transpose(input, -2, -1)
RULES["H"] = lambda input: input.t().conj()
RULES["mH"] = RULES["adjoint"] = lambda input: input.mT.conj()


@rule("select")
def select(input: Tensor, dim: int, index: int) -> Tensor:
    if not input.ndim:
        raise IndexError("select: expected at least one dimension, got a 0-d tensor")
    dim, index, pattern = wrap_dim("select", dim, input.ndim), operator.index(index), pattern_of(input)
    if not -input.shape[dim] <= index < input.shape[dim]:
        raise IndexError(f"select: index {index} is out of range for dimension {dim} of {tuple(input.shape)}")
    index, entries, shape = index % input.shape[dim], entries_of(input), _replaced(pattern.shape, dim)
    if dim >= len(pattern.shape):
        return assembled(pattern, entries.select(dim - len(pattern.shape) + 1, index))
    if dim < len(pattern.batch):
        own = Pattern(
            pattern.layout, shape, [each.select(dim, index) for each in pattern.indices], pattern.block
        )
        return assembled(
            own, entries.unflatten(0, pattern.stored).select(dim, index).flatten(0, len(own.stored) - 1)
        )
    coordinates = pattern.coordinates()
    chosen = (coordinates[dim] == index).nonzero()[:, 0]
    if not shape:
        return summed_into(entries[chosen], chosen * 0, 1)[0]
    others = coordinates.index_select(1, chosen)[list(_replaced(range(len(coordinates)), dim))]
    in_order = pattern.coalesced or (pattern.layout is not COO and pattern.is_ordered())
    return assembled(Pattern(COO, shape, [others], coalesced=in_order), entries[chosen])


@rule("index_select")
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    require_tensor("index_select", index, "index")
    if is_sparse(index) or index.ndim > 1 or index.dtype not in (int32, int64) or not input.ndim:
        raise IndexError(
            "index_select: expected a tensor with dimensions, and a dense vector of int64 or int32"
        )
    dim, pattern, entries = wrap_dim("index_select", dim, input.ndim), pattern_of(input), entries_of(input)
    size, index = input.shape[dim], index.flatten().long()
    if holds_anywhere((index < -size) | (index >= size)):
        raise IndexError(f"index_select: an index is out of range for dimension {dim}, of size {size}")
    index = index % max(size, 1)
    if dim >= len(pattern.shape):
        return assembled(pattern, entries.index_select(dim - len(pattern.shape) + 1, index))
    ascending, order = pattern.coordinates()[dim].sort(stable=True)
    firsts = searchsorted(ascending, index)
    owners, places = ranges(firsts, searchsorted(ascending, index, right=True) - firsts)
    chosen = order[places]
    coordinates = pattern.coordinates().index_select(1, chosen)
    coordinates[dim] = owners
    return _like(pattern, _replaced(pattern.shape, dim, len(index)), coordinates, entries[chosen])


def _sliced(input: Tensor, dim: int, span: range) -> Tensor:
    pattern, entries = pattern_of(input), entries_of(input)
    if dim >= len(pattern.shape):
        key = *[slice(None)] * (dim - len(pattern.shape) + 1), slice(span.start, span.stop, span.step)
        return assembled(pattern, entries[key].clone())
    along = pattern.coordinates()[dim] - span.start
    chosen = ((along >= 0) & (along < span.stop - span.start) & (along % span.step == 0)).nonzero()[:, 0]
    coordinates = pattern.coordinates().index_select(1, chosen)
    coordinates[dim] = along[chosen] // span.step
    result = _like(pattern, _replaced(pattern.shape, dim, len(span)), coordinates, entries[chosen])
    return result._coalesced_(True) if pattern.coalesced else result


@rule("narrow_copy")
def _(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    dim, start, length = (
        wrap_dim("narrow_copy", dim, input.ndim),
        operator.index(start),
        operator.index(length),
    )
    size = input.shape[dim] if input.ndim else -1
    start += size * (start < 0)
    if not 0 <= start <= start + length <= size:
        raise RuntimeError(
            f"narrow_copy: {length} from {start} on do not lie in dimension {dim} of {input.shape}"
        )
    return _sliced(input, dim, range(start, start + length))


@rule("unsqueeze")
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    dim, pattern, entries = wrap_dim("unsqueeze", dim, input.ndim + 1), pattern_of(input), entries_of(input)
    if dim > len(pattern.shape):
        return assembled(pattern, entries.unsqueeze(dim - len(pattern.shape) + 1))
    shape = (*pattern.shape[:dim], 1, *pattern.shape[dim:])
    if pattern.layout is not COO and dim <= len(pattern.batch):
        indices = [each.unsqueeze(dim) for each in pattern.indices]
        return assembled(Pattern(pattern.layout, shape, indices, pattern.block), entries)
    old = pattern.coordinates()
    coordinates = joins.cat([old[:dim], old.new_zeros(1, pattern.count), old[dim:]])
    return assembled(Pattern(COO, shape, [coordinates], coalesced=pattern.coalesced), entries)


@rule("broadcast_to _sparse_broadcast_to")
def broadcast_to(input: Tensor, size: Any) -> Tensor:
    shape = as_ints("broadcast_to", size)
    if input.shape == shape:
        return input
    if broadcast_shape("broadcast_to", input.shape, shape) != shape:
        raise RuntimeError(f"broadcast_to: shape {tuple(input.shape)} does not broadcast to {shape}")
    own = pattern_of(input)
    while input.ndim < len(shape):
        input = unsqueeze(input, 0)
    depth = len(pattern_of(input).shape)
    for dim in range(len(shape)):
        if input.shape[dim] != shape[dim]:
            input = index_select(input, dim, input._values().new_zeros(shape[dim], dtype=int64))
    stays = own.layout is not COO and shape[depth - 2 : depth] == own.shape[-2:]
    return arranged(pattern_of(input), entries_of(input), own.layout, own.block) if stays else input


@rule("__getitem__")
def _(input: Tensor, key: Any) -> Tensor:
    """Integers, slices, None, an ellipsis, and one vector of indices."""
    items = list(key) if isinstance(key, tuple) else [key]
    if not is_sparse(input) or any(is_sparse(each) or isinstance(each, bool) for each in items):
        refuse("indexing", " as indices, or by booleans")
    items = [as_tensor(each, None if each else int64) if isinstance(each, list) else each for each in items]
    used = sum(each is not None and each is not ... for each in items)
    if used > input.ndim or sum(each is ... for each in items) > 1:
        raise IndexError(f"too many indices for a tensor of shape {tuple(input.shape)}")
    if sum(getattr(each, "ndim", 0) > 0 for each in items) > 1:
        refuse("indexing", " by more than one vector")
    dim = 0
    for at, item in enumerate(items):
        if not is_sparse(input):
            return input[(*[slice(None)] * dim, *items[at:])]
        if item is ...:
            dim += input.ndim - dim - sum(each is not None for each in items[at + 1 :])
        elif item is None:
            input, dim = unsqueeze(input, dim), dim + 1
        elif isinstance(item, slice):
            if (span := range(input.shape[dim])[item]).step < 0:
                raise ValueError("a slice's step must be greater than zero")
            input, dim = input if len(span) == input.shape[dim] else _sliced(input, dim, span), dim + 1
        elif getattr(item, "ndim", 0):
            input, dim = index_select(input, dim, as_tensor(item, device=input.device)), dim + 1
        else:
            input = select(input, dim, item)
    return input


@rule("unbind")
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    return tuple(select(input, dim, index) for index in range(input.size(dim)))


@rule("__iter__")
def _(input: Tensor) -> Iterator[Tensor]:
    return (select(input, 0, index) for index in range(len(input)))


@rule("cat concat concatenate")
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    patterns = [parts_of("cat", each).pattern for each in tensors]
    first, dim = tensors[0], wrap_dim("cat", dim, tensors[0].ndim)
    if not first.ndim or any(
        _replaced(each.shape, dim) != _replaced(first.shape, dim) or each.ndim != first.ndim
        for each in tensors
    ):
        shapes = [tuple(each.shape) for each in tensors]
        raise RuntimeError(f"cat: expected shapes that differ only in dimension {dim}, got {shapes}")
    depth = max(len(each.shape) for each in patterns)
    length, start, coordinates, values = sum(each.shape[dim] for each in tensors), 0, [], []
    first._ef_memory.spec.like(_replaced(first.shape, dim, length))  # refuses a size that would overflow
    for each in tensors:
        pattern, entries = deepened(pattern_of(each), entries_of(each), depth)
        coordinates.append(pattern.coordinates().clone())
        if dim < depth:
            coordinates[-1][dim] += start
        else:
            wide = entries.new_zeros(_replaced(entries.shape, dim - depth + 1, length))
            wide.narrow(dim - depth + 1, start, each.shape[dim]).copy_(entries)
            entries = wide
        values.append(entries)
        start += each.shape[dim]
    shape = _replaced(first.shape, dim, length)[:depth]
    return _like(patterns[0], shape, joins.cat(coordinates, 1), joins.cat(values))


@rule("stack")
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    for each in tensors:
        parts_of("stack", each)
    return cat([unsqueeze(each, dim) for each in tensors], dim)


def _at_least(ndim: int, tensor: Tensor) -> Tensor:
    while tensor.ndim < ndim:
        tensor = tensor.unsqueeze(2 if tensor.ndim == 2 else 0)
    return tensor


RULES["hstack"] = lambda tensors: cat([_at_least(1, each) for each in tensors], int(tensors[0].ndim > 1))
RULES["vstack"] = RULES["row_stack"] = lambda tensors: cat([_at_least(2, each) for each in tensors])
RULES["dstack"] = lambda tensors: cat([_at_least(3, each) for each in tensors], 2)


def _resized(
    name: str, input: Tensor, size: Any, depth: int, dense_dim: int, layout: Layout, keep: bool
) -> Tensor:
    old, shape = parts_of(name, input, layout).pattern, as_ints(name, size)
    if min(depth, dense_dim) < 0 or depth + dense_dim != len(shape):
        raise RuntimeError(
            f"{name}: expected {depth} sparse and {dense_dim} dense dimensions, got size {shape}"
        )
    if input.requires_grad:
        raise RuntimeError(f"{name}: cannot resize a tensor that requires grad; detach() it first")
    result = without_entries(input._ef_memory.spec.like(shape), layout, depth, old.block)
    if keep and old.count:
        if (len(shape), depth) != (input.ndim, len(old.shape)) or any(map(operator.lt, shape, input.shape)):
            raise RuntimeError(
                f"{name}: a tensor with entries can only grow, and keeps its kinds of dimensions; "
                f"got {shape} for {tuple(input.shape)}. Call sparse_resize_and_clear_()"
            )
        entries = input._values().new_zeros(old.count, *shape[depth:])
        entries[(slice(None), *map(slice, input.shape[depth:]))] = entries_of(input)
        grown = Pattern(COO, shape[:depth], [old.coordinates()], coalesced=old.coalesced)
        result = arranged(grown, entries, layout, old.block)
    _set_data(input, result)
    return input


RULES["sparse_resize_"] = lambda input, size, sparse_dim, dense_dim: _resized(
    "sparse_resize_", input, size, sparse_dim, dense_dim, COO, True
)
RULES["sparse_resize_and_clear_"] = lambda input, size, sparse_dim, dense_dim: _resized(
    "sparse_resize_and_clear_", input, size, sparse_dim, dense_dim, COO, False
)


@rule("resize_as_ resize_as_sparse_")
def _(input: Tensor, the_template: Tensor) -> Tensor:
    model = parts_of("resize_as_", the_template).pattern
    depth = len(model.shape)
    return _resized(
        "resize_as_", input, the_template.shape, depth, the_template.ndim - depth, model.layout, True
    )
