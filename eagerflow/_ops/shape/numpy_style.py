"""NumPy's ways to join, cut and turn tensors, and matrices made of blocks or diagonals."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from eagerflow._core.dispatch.api import public, tensor_attribute
from eagerflow._core.dispatch.precision import autocasting
from eagerflow._core.dispatch.registry import Cast
from eagerflow._core.memory.exchange import copy_of_array
from eagerflow._core.mode import InPlace
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import HostMemory
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import as_ints, require_tensor, wrap_dims
from eagerflow._ops.shape.basic_keys import pieces
from eagerflow._ops.shape.joins import cat, diag_embed, flip, meshgrid, stack
from eagerflow._ops.shape.slices import chunk, dim_and_size, split


def _require_dims(name: str, input: Tensor, least: int) -> None:
    require_tensor(name, input)
    if input.ndim < least:
        raise RuntimeError(f"{name}: expected at least {least} dimensions, got shape {tuple(input.shape)}")


def _raised(name: str, input: Tensor, ndim: int) -> Tensor:
    require_tensor(name, input)
    for dim in (0, 0, 2)[input.ndim : ndim]:
        input = input.unsqueeze(dim)
    return input


def _at_least(ndim: int, tensors: Sequence[Any]) -> Any:
    name = f"atleast_{ndim}d"
    if len(tensors) == 1 and not isinstance(tensors[0], (list, tuple)):
        return _raised(name, tensors[0], ndim)
    return tuple([_raised(name, each, ndim) for each in (tensors[0] if len(tensors) == 1 else tensors)])


@public(method=False, flag=InPlace.RESTRICTING)
def atleast_1d(*tensors: Any) -> Any:
    """Each tensor, or a view of it with one dimension."""
    return _at_least(1, tensors)


@public(method=False, flag=InPlace.RESTRICTING)
def atleast_2d(*tensors: Any) -> Any:
    """Each tensor, or a view of it with two dimensions; a vector becomes a row."""
    return _at_least(2, tensors)


@public(method=False, flag=InPlace.RESTRICTING)
def atleast_3d(*tensors: Any) -> Any:
    """Each tensor, or a view of it with three dimensions; a matrix gains the last."""
    return _at_least(3, tensors)


def _joinable(name: str, tensors: Sequence[Tensor], ndim: int) -> list[Tensor]:
    if not isinstance(tensors, (list, tuple)):
        raise TypeError(f"{name}: expected a list or tuple of tensors, got {type(tensors).__name__}")
    if not tensors:
        raise RuntimeError(f"{name}: expected a non-empty list of tensors")
    return [_raised(name, each, ndim) for each in tensors]


@public(method=False, out=True)
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors joined along their second dimension, or vectors end to end."""
    tensors = _joinable("hstack", tensors, 1)
    return cat(tensors, min(tensors[0].ndim - 1, 1))


@public("row_stack", method=False, out=True)
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors joined along their first dimension; vectors count as rows."""
    return cat(_joinable("vstack", tensors, 2), 0)


@public(method=False, out=True)
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors joined along their third dimension."""
    return cat(_joinable("dstack", tensors, 3), 2)


@public(method=False, out=True)
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """`hstack`, with vectors as columns."""
    return cat(
        [each[:, None] if each.ndim == 1 else each for each in _joinable("column_stack", tensors, 1)], 1
    )


def _lists_positions(value: Any) -> bool:
    return isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0


@public(flag=InPlace.RESTRICTING)
def tensor_split(
    input: Tensor, indices_or_sections: Any = None, dim: int = 0, *, sections: Any = None, indices: Any = None
) -> tuple[Tensor, ...]:
    """Views along `dim`: so many pieces, the first ones longer by one, or those between listed positions."""
    dim, size = dim_and_size("tensor_split", input, dim)
    given = [each for each in (indices_or_sections, sections, indices) if each is not None]
    if len(given) != 1:
        raise TypeError("tensor_split: expected either a number of sections or a list of indices")
    if _lists_positions(given[0]):
        bounds = itertools.pairwise((0, *as_ints("tensor_split", given[0]), size))
        return tuple([input[(*(slice(None),) * dim, slice(*each))] for each in bounds])
    count = operator.index(given[0])
    if count < 1:
        raise RuntimeError(f"tensor_split: expected at least one section, got {count}")
    return pieces(input, dim, [size // count + (at < size % count) for at in range(count)])


def _split_evenly(name: str, input: Tensor, cuts: Any, dim: int, ndim: int) -> tuple[Tensor, ...]:
    _require_dims(name, input, ndim)
    dim = min(dim, input.ndim - 1)
    if not _lists_positions(cuts) and (cuts < 1 or input.shape[dim] % cuts):
        raise RuntimeError(
            f"{name}: size {input.shape[dim]} does not divide into {cuts} sections; use tensor_split()"
        )
    return tensor_split(input, cuts, dim)


@public(flag=InPlace.RESTRICTING)
def hsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """`tensor_split` along the second dimension, or a vector's only one. Sections must be equal."""
    return _split_evenly("hsplit", input, indices_or_sections, 1, 1)


@public(flag=InPlace.RESTRICTING)
def vsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """`tensor_split` along the first dimension. Sections must be equal."""
    return _split_evenly("vsplit", input, indices_or_sections, 0, 2)


@public(flag=InPlace.RESTRICTING)
def dsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """`tensor_split` along the third dimension. Sections must be equal."""
    return _split_evenly("dsplit", input, indices_or_sections, 2, 3)


@public(flag=InPlace.RESTRICTING)
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """`split` into pieces of the listed lengths."""
    return split(input, as_ints("split_with_sizes", split_sizes), dim)


public("unsafe_split", method=False)(split)
public("unsafe_chunk")(chunk)


@public(flag=InPlace.RESTRICTING)
def ravel(input: Tensor) -> Tensor:
    """The elements as a contiguous vector: a view where strides allow."""
    require_tensor("ravel", input)
    return input.contiguous().view(-1)


@public()
def fliplr(input: Tensor) -> Tensor:
    """A copy with the columns reversed."""
    _require_dims("fliplr", input, 2)
    return flip(input, 1)


@public()
def flipud(input: Tensor) -> Tensor:
    """A copy with the rows reversed."""
    _require_dims("flipud", input, 1)
    return flip(input, 0)


@public()
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy turned `k` quarters, from the first of `dims` towards the second."""
    _require_dims("rot90", input, 2)
    if len(dims) != 2:
        raise RuntimeError(f"rot90: expected two dimensions, got {dims}")
    first, second = wrap_dims("rot90", dims, input.ndim)
    flipped = flip(input, dims=((), (second,), (first, second), (first,))[k % 4])
    return flipped.transpose(first, second) if k % 2 else flipped


@public(flag=InPlace.RESTRICTING)
def adjoint(input: Tensor) -> Tensor:
    """The last two dimensions swapped, and complex elements conjugated."""
    require_tensor("adjoint", input)
    return input.mT.conj()


def _matrix_adjoint(input: Tensor) -> Tensor:
    if input.ndim not in (0, 2):
        raise RuntimeError(f"H: expected a matrix, got shape {tuple(input.shape)}; use mH for a batch")
    return adjoint(input)


tensor_attribute("mH", property(adjoint, doc=adjoint.__doc__))
tensor_attribute("H", property(_matrix_adjoint, doc="A matrix's conjugate transpose."))


@public()
@autocasting(Cast.FLOAT32)
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    require_tensor("trace", input)
    if input.ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, got shape {tuple(input.shape)}")
    return input.diagonal().sum()


@public()
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """A matrix with all the input's elements on a diagonal."""
    return diag_embed(ravel(input), offset)


@public(method=False)
def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix with these matrices along its diagonal; vectors count as rows."""
    if not tensors:
        return copy_of_array(np.empty((1, 0)), dtypes.get_default_dtype())
    for each in tensors:
        require_tensor("block_diag", each)
    if any(each.ndim > 2 for each in tensors):
        raise RuntimeError(
            f"block_diag: expected at most 2 dimensions, got {[each.ndim for each in tensors]}"
        )
    sizes = [(1, 1, *each.shape)[-2:] for each in tensors]
    shape = [sum(lengths) for lengths in zip(*sizes)]
    result: Tensor = tensors[0].new_zeros(
        shape, dtype=reduce(dtypes.promote_types, [b.dtype for b in tensors])
    )
    top = left = 0
    for (rows, columns), block in zip(sizes, tensors):
        result[top : top + rows, left : left + columns] = block
        top, left = top + rows, left + columns
    return result


def _require_vector(name: str, input: Tensor) -> None:
    require_tensor(name, input)
    if input.ndim != 1:
        raise RuntimeError(f"{name}: expected a vector, got shape {tuple(input.shape)}")


@public(method=False)
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to take one element from each vector; a single vector as it is."""
    for each in tensors:
        _require_vector("cartesian_prod", each)
    return tensors[0] if len(tensors) == 1 else stack(meshgrid(*tensors), -1).flatten(0, -2)


@public(method=False)
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each choice of `r` elements of a vector, in the order of `itertools`."""
    _require_vector("combinations", input)
    if r < 0:
        raise RuntimeError(f"combinations: r must not be negative, got {r}")
    if r == 0:
        return input.new_empty(0)
    size, gap = len(input), int(not with_replacement)
    with HostMemory("combinations"):
        chosen = np.arange(size - gap * (r - 1))[None]
        for left in reversed(
            range(r - 1)
        ):  # each choice so far goes on in every way that leaves room for the rest
            counts = size - gap * (left + 1) - chosen[-1]
            starts, chosen = counts.cumsum() - counts, chosen.repeat(counts, 1)
            chosen = np.vstack(
                [chosen, chosen[-1] + gap + np.arange(chosen.shape[1]) - starts.repeat(counts)]
            )
        return input[copy_of_array(np.ascontiguousarray(chosen.T))]


@public(function=False)
def sum_to_size(input: Tensor, *size: Any) -> Tensor:
    """The sum over the dimensions along which `size` broadcasts to this tensor's shape."""
    shape = as_ints("sum_to_size", size)
    padded = (1,) * (input.ndim - len(shape)) + shape
    if len(shape) > input.ndim or any(want not in (1, has) for want, has in zip(padded, input.shape)):
        raise RuntimeError(f"sum_to_size: size {shape} is not expandable to size {tuple(input.shape)}")
    dims = [
        dim for dim, want in enumerate(padded) if want != input.shape[dim] or dim < input.ndim - len(shape)
    ]
    return input.sum(dims).view(shape) if dims else input
