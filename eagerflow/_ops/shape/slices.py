"""Views of a part of a tensor: basic indexing, and the functions that cut along a dimension."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

from eagerflow._core.dispatch.api import public, tensor_attribute
from eagerflow._core.dispatch.declaration import view_op
from eagerflow._core.dispatch.views import Window
from eagerflow._core.mode import InPlace
from eagerflow._core.values.spec import Ints, Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import as_ints, require_tensor, wrap_dim, wrap_dims
from eagerflow._ops.shape.basic_keys import FAR, out_of_bounds, pieces, selected, sliced


def _narrowed(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    return sliced(input, (*(slice(None),) * dim, slice(start, start + length)))


def dim_and_size(
    name: str, input: Tensor, dim: int, error: type[Exception] = RuntimeError
) -> tuple[int, int]:
    require_tensor(name, input)
    shape = input._ef_memory.spec.shape
    if not shape:
        raise error(f"{name}: expected a tensor with at least one dimension, got a 0-d tensor")
    dim = wrap_dim(name, dim, len(shape))
    return dim, shape[dim]


@public()
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """A view of one position along `dim`, without that dimension."""
    dim, _ = dim_and_size("select", input, dim, IndexError)
    return selected(input, dim, operator.index(index))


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
    return _narrowed(input, dim, start, length)


@public(flag=InPlace.RESTRICTING)
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of every position along `dim`."""
    dim, size = dim_and_size("unbind", input, dim, IndexError)
    return tuple([selected(input, dim, index) for index in range(size)])


@public(method=False, flag=InPlace.RESTRICTING)
def split(tensor: Tensor, split_size_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of consecutive pieces along `dim`, of the listed lengths or of one; the last may be shorter.

    Args:
        tensor: What is cut. A write to a piece changes it.
        split_size_or_sections: Each piece's length, or a list of lengths that add up to the size.
            For a number of pieces, use `chunk`.

    >>> torch.arange(5).split(2)
    (tensor([0, 1]), tensor([2, 3]), tensor([4]))
    """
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
    whole, rest = divmod(size, length or 1)
    return pieces(tensor, dim, [length] * whole + [rest] * bool(rest or not size))


@public("unsafe_split", function=False)
def _split(input: Tensor, split_size: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of consecutive pieces along `dim`, of the listed lengths or of one; the last may be shorter."""
    return split(input, split_size, dim)  # PyTorch's method names the lengths differently


@public(flag=InPlace.RESTRICTING)
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of at most `chunks` pieces of one length along `dim`; the last may be shorter."""
    dim, size = dim_and_size("chunk", input, dim)
    if operator.index(chunks) < 1:
        raise RuntimeError(f"chunk: expected at least one chunk, got {chunks}")
    return split(input, -(-size // chunks) if size else [0] * chunks, dim)


def diagonal_window(input: Spec, offset: int, dim1: int, dim2: int) -> Window:
    first, second = wrap_dims("diagonal", (dim1, dim2), input.ndim)
    row, column = max(-offset, 0), max(offset, 0)
    length = max(min(input.shape[first] - row, input.shape[second] - column), 0)
    others = [dim for dim in range(input.ndim) if dim not in (first, second)]
    shape = (*(input.shape[dim] for dim in others), length)
    strides = (*(input.strides[dim] for dim in others), input.strides[first] + input.strides[second])
    start = row * input.strides[first] + column * input.strides[second]
    return input.window(shape, strides), start if length else 0


@view_op
def _diagonal(input: Spec, offset: int, dim1: int, dim2: int) -> Window:
    return diagonal_window(input, offset, dim1, dim2)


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
        shape[dim], strides[dim] = (length - size) // step + 1, stride * min(step, length + FAR)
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
    return (selected(input, 0, index) for index in range(len(input)))


tensor_attribute("__iter__", _rows)
