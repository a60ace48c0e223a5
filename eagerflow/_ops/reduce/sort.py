"""Ranking: the ops find positions, and `gather` brings the values and carries the gradient.

NaN is both the `max` and the `min`, and sorts as the largest value. Of equal elements the first wins.
"""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.declaration import OpFunction, op
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.mode import InPlace
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import Ints, Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor, wrap_dim
from eagerflow._ops.pointwise.arithmetic import maximum, minimum
from eagerflow._ops.reduce.folds import _amax, _amin, reduced_dims, reduced_shape, require_elements


class Ranked(NamedTuple):
    """Chosen elements, and where they were along the dimension."""

    values: Tensor
    indices: Tensor


def _ranked(input: Tensor, dim: int, indices: Tensor) -> Ranked:
    return Ranked(input.gather(dim, indices) if input.ndim else input.clone(), indices)


def _one_dim(name: str, input: Tensor, dim: Any) -> int:
    require_tensor(name, input)
    if isinstance(dim, (tuple, list)):
        raise TypeError(f"{name}: dim must be one integer, got {dim}; amax and amin take several")
    return wrap_dim(name, dim, input.ndim)


def _position(input: Spec, dims: Ints, keepdim: bool) -> Spec:
    """`dims` is one dimension, or all of them for a position in the flattened input."""
    return input.like(reduced_shape(input.shape, dims, keepdim), dtypes.int64)


_argmax, _argmin = (op(InPlace.NONE, Kind.REDUCTION, name=name)(_position) for name in ("argmax", "argmin"))


def _searched_dims(name: str, input: Tensor, dim: Any) -> Ints:
    dims = reduced_dims(name, input, None if dim is None else _one_dim(name, input, dim))
    require_elements(name, input.shape, dims)
    return dims


@public(out=True)
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Where the first largest element is along `dim`, by default in the flattened input."""
    return _argmax(input, _searched_dims("argmax", input, dim), bool(keepdim))


@public(out=True)
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Where the first smallest element is along `dim`, by default in the flattened input."""
    return _argmin(input, _searched_dims("argmin", input, dim), bool(keepdim))


def _extreme(
    name: str, forms: tuple[OpFunction, ...], input: Tensor, dim: Any, keepdim: bool, other: Tensor | None
) -> Any:
    of_all, position, of_pairs = forms
    if isinstance(dim, Tensor) and other is None:
        dim, other = None, dim
    if other is not None:
        if dim is not None or keepdim:
            raise TypeError(f"{name}: pass another tensor, or dim and keepdim, not both")
        return of_pairs(input, other)
    dims = _searched_dims(name, input, dim)
    if dim is None:
        return of_all(input, dims, bool(keepdim))
    indices = position(input, dims, bool(keepdim))
    if keepdim or not dims:
        return _ranked(input, dim, indices)
    if not input.requires_grad:
        return Ranked(of_all(input, dims, False), indices)
    # A view of the gathered values would do, but a result that is a view surprises: detach_() refuses it.
    return Ranked(input.gather(dim, indices.unsqueeze(dim)).squeeze(dim).clone(), indices)


@public(out=True, flag=InPlace.NONE)
def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The largest element; with `dim`, `(values, indices)` along it; with a second tensor, `maximum`."""
    return _extreme("max", (_amax, _argmax, maximum), input, dim, keepdim, other)


@public(out=True, flag=InPlace.NONE)
def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The smallest element; with `dim`, `(values, indices)` along it; with a second tensor, `minimum`."""
    return _extreme("min", (_amin, _argmin, minimum), input, dim, keepdim, other)


@op(InPlace.NONE, Kind.OPAQUE)
def _argsort(input: Spec, dim: int, descending: bool, count: int | None) -> Spec:
    """The first `count` positions, or all, of the sorted order."""
    size = input.shape[dim] if input.ndim else 1
    if count is not None and not 0 <= count <= size:
        raise RuntimeError(f"topk: k out of range: expected 0 to {size} for dimension {dim}, got {count}")
    shape = [count if at == dim and count is not None else each for at, each in enumerate(input.shape)]
    return input.like(shape, dtypes.int64)


@public(axis=True)
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    """The positions that sort `input` along `dim`. Equal elements always keep their order."""
    return _argsort(input, _one_dim("argsort", input, dim), bool(descending), None)


@public(out=True, flag=InPlace.NONE)
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Ranked:
    """`(values, indices)`, sorted along `dim`. Equal elements always keep their order."""
    return _ranked(input, dim, _argsort(input, _one_dim("sort", input, dim), bool(descending), None))


@public(out=True, flag=InPlace.NONE)
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Ranked:
    """`(values, indices)` of the `k` largest, or smallest, elements along `dim`, always in order."""
    return _ranked(
        input, dim, _argsort(input, _one_dim("topk", input, dim), bool(largest), operator.index(k))
    )
