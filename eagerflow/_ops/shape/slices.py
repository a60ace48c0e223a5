"""Views of a part of a tensor: basic indexing, and the functions that cut along a dimension."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from eagerflow._core.dispatch.declaration import public, tensor_attribute
from eagerflow._core.dispatch.views import Window, declare_no_op, make_view, view_op
from eagerflow._core.mode import InPlace
from eagerflow._core.values.spec import CACHE_SIZE, Ints, Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import as_ints, require_tensor, wrap_dim, wrap_dims

# Positions change from call to call, so these geometries cache nothing that is keyed by one.
for _name in ("select", "slice"):
    declare_no_op(_name)

_FAR = 2**20  # a step this far past the end is never taken, and is capped so that its stride cannot overflow


def out_of_bounds(index: int, dim: int, size: int) -> str:
    return f"index {index} is out of bounds for dimension {dim} with size {size}"


@lru_cache(CACHE_SIZE)
def _without_dim(frame: Spec, dim: int) -> Spec:
    if not frame.ndim:
        raise IndexError("invalid index of a 0-dim tensor; use item() to get its number")
    shape, strides = frame.shape, frame.strides
    return frame.window(shape[:dim] + shape[dim + 1 :], strides[:dim] + strides[dim + 1 :])


def selected(frame: Spec, dim: int, index: int) -> Window:
    row, size = _without_dim(frame, dim), frame.shape[dim]
    if not -size <= index < size:
        raise IndexError(out_of_bounds(index, dim, size))
    return row, index % size * frame.strides[dim]


def _narrowed(frame: Spec, dim: int, start: int, length: int) -> Window:
    shape = frame.shape
    return frame.window((*shape[:dim], length, *shape[dim + 1 :]), frame.strides), start * frame.strides[dim]


def sliced(frame: Spec, key: Sequence[int | slice | None]) -> Window:
    """The window of a key that has no Ellipsis and no more indices than dimensions."""
    sizes, steps = frame.shape, frame.strides
    shape, strides, offset, dim = [], [], 0, 0
    for part in key:
        if part is None:
            shape.append(1)
            strides.append(sizes[dim] * steps[dim] if dim < frame.ndim else 1)
            continue
        size = sizes[dim]
        if isinstance(part, slice):
            start, stop, step = part.indices(size)
            if step < 0:
                raise ValueError(f"a slice's step must be greater than zero, got {step}; use flip()")
            shape.append((stop - start + step - 1) // step if stop > start else 0)
            strides.append(steps[dim] * min(step, size + _FAR))
            offset += start * steps[dim]
        elif -size <= part < size:
            offset += part % size * steps[dim]
        else:
            raise IndexError(out_of_bounds(part, dim, size))
        dim += 1
    return frame.window((*shape, *sizes[dim:]), (*strides, *steps[dim:])), offset


def dim_and_size(
    name: str, input: Tensor, dim: int, error: type[Exception] = RuntimeError
) -> tuple[int, int]:
    require_tensor(name, input)
    shape = input._memory.spec.shape
    if not shape:
        raise error(f"{name}: expected a tensor with at least one dimension, got a 0-d tensor")
    dim = wrap_dim(name, dim, len(shape))
    return dim, shape[dim]


@public()
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """A view of one position along `dim`, without that dimension."""
    dim, _ = dim_and_size("select", input, dim, IndexError)
    return make_view(input, "select", selected, dim, operator.index(index))


@public(flag=InPlace.RESTRICTING)
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A view of `length` positions along `dim`, from `start`."""
    dim, size = dim_and_size("narrow", input, dim)
    start, length = operator.index(start), operator.index(length)
    if not -size <= start <= size:
        raise IndexError(f"narrow: start {out_of_bounds(start, dim, size)}")
    start += size * (start < 0)
    if not 0 <= length <= size - start:
        raise RuntimeError(
            f"narrow: length {length} from {start} does not fit dimension {dim} with size {size}"
        )
    return make_view(input, "slice", _narrowed, dim, start, length)


@public(axis=True, flag=InPlace.RESTRICTING)
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of every position along `dim`."""
    dim, size = dim_and_size("unbind", input, dim, IndexError)
    return tuple([make_view(input, "select", selected, dim, index) for index in range(size)])


def pieces(input: Tensor, dim: int, lengths: Sequence[int]) -> tuple[Tensor, ...]:
    starts = itertools.accumulate(lengths, initial=0)
    return tuple([make_view(input, "slice", _narrowed, dim, *each) for each in zip(starts, lengths)])


@public(method=False, axis=True, flag=InPlace.RESTRICTING)
def split(tensor: Tensor, split_size_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of consecutive pieces along `dim`, of the listed lengths or of one; the last may be shorter."""
    dim, size = dim_and_size("split", tensor, dim)
    lengths = as_ints("split", split_size_or_sections)
    if isinstance(split_size_or_sections, Sequence) or getattr(split_size_or_sections, "shape", None):
        if sum(lengths) != size or min(lengths, default=0) < 0:
            raise RuntimeError(
                f"split: expected lengths that sum to {size}, the size of dimension {dim}, got {lengths}"
            )
        return pieces(tensor, dim, lengths)
    (length,) = lengths
    if length < bool(size):
        raise RuntimeError(f"split: expected a positive length for a dimension of size {size}, got {length}")
    return pieces(tensor, dim, [min(length, size - start) for start in range(0, size or 1, length or 1)])


@public("unsafe_split", function=False, axis=True)
def _split(input: Tensor, split_size: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of consecutive pieces along `dim`, of the listed lengths or of one; the last may be shorter."""
    return split(input, split_size, dim)  # PyTorch's method names the lengths differently


@public(axis=True, flag=InPlace.RESTRICTING)
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of at most `chunks` pieces of one length along `dim`; the last may be shorter."""
    dim, size = dim_and_size("chunk", input, dim)
    if operator.index(chunks) < 1:
        raise RuntimeError(f"chunk: expected at least one chunk, got {chunks}")
    return split(input, -(-size // chunks) if size else [0] * chunks, dim)


@view_op
def _diagonal(input: Spec, offset: int, dim1: int, dim2: int) -> Window:
    first, second = wrap_dims("diagonal", (dim1, dim2), input.ndim)
    row, column = max(-offset, 0), max(offset, 0)
    length = max(min(input.shape[first] - row, input.shape[second] - column), 0)
    others = [dim for dim in range(input.ndim) if dim not in (first, second)]
    shape = (*(input.shape[dim] for dim in others), length)
    strides = (*(input.strides[dim] for dim in others), input.strides[first] + input.strides[second])
    start = row * input.strides[first] + column * input.strides[second]
    return input.window(shape, strides), start if length else 0


@public()
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of a diagonal of two dimensions, as the last dimension; `offset` counts upwards."""
    return _diagonal(input, *as_ints("diagonal", (offset, dim1, dim2)))


@view_op
def _unfold(input: Spec, dimension: int, size: int, step: int) -> Window:
    dim = wrap_dim("unfold", dimension, input.ndim)
    shape, strides = list(input.shape), list(input.strides)
    length, stride = (shape[dim], strides[dim]) if input.ndim else (1, 1)
    if not 0 <= size <= length or step < 1:
        raise RuntimeError(
            f"unfold: expected a size from 0 to {length} and a positive step, got size {size} and step {step}"
        )
    if input.ndim:
        shape[dim], strides[dim] = (length - size) // step + 1, stride * min(step, length + _FAR)
    return input.window((*shape, size), (*strides, stride)), 0


@public(function=False)
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A view of every `step`-th window of `size` positions along a dimension, in a new last one."""
    return _unfold(input, *as_ints("unfold", (dimension, size, step)))


@public("moveaxis", flag=InPlace.RESTRICTING)
def movedim(input: Tensor, source: int | Ints, destination: int | Ints) -> Tensor:
    """A view with some dimensions in other places; the rest keep their order."""
    require_tensor("movedim", input)
    sources, places = (wrap_dims("movedim", each, input.ndim) for each in (source, destination))
    if len(sources) != len(places):
        raise RuntimeError(f"movedim: expected one destination per source, got {source} and {destination}")
    moved, rest = dict(zip(places, sources)), (dim for dim in range(input.ndim) if dim not in sources)
    return input.permute([moved[place] if place in moved else next(rest) for place in range(input.ndim)])


def _rows(input: Tensor) -> Iterator[Tensor]:
    if not input.ndim:
        raise TypeError("iteration over a 0-d tensor")
    return (make_view(input, "select", selected, 0, index) for index in range(len(input)))


tensor_attribute("__iter__", _rows)
