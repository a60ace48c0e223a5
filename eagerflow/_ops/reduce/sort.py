"""Sorting, and keeping the first few of that order.

NaN sorts as the largest value. Of equal elements the first wins.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.dispatch.writes import copy
from eagerflow._core.mode import InPlace
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import Ints, Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._geometry.indexing import indexing
from eagerflow._ops.arguments import require_tensor, wrap_dim
from eagerflow._ops.reduce.folds import reduced_dims, require_elements
from eagerflow._ops.shape.along import scatter_into

_OWN = indexing("sort", IndexError, checked=True)


class Ranked(NamedTuple):
    """Chosen elements, and where they were along the dimension."""

    values: Tensor
    indices: Tensor


class _Shown(Ranked):
    """One function's, which prints and is pickled as PyTorch's is."""

    __slots__ = ()

    def __new__(cls, values: Any, indices: Any = None) -> Any:
        return super().__new__(cls, *(values if isinstance(values, tuple | list) else (values, indices)))

    def __reduce__(self) -> Any:
        return type(self), (tuple(self), {})

    def __repr__(self) -> str:
        kind = f"{dtypes.package_name()}.return_types.{type(self).__name__}"
        return f"{kind}(\nvalues={self.values!r},\nindices={self.indices!r})"


RANKED: dict[str, Any] = {
    name: type(name, (_Shown,), {"__slots__": (), "__module__": "eagerflow.return_types"})
    for name in ["cummax", "cummin", "kthvalue", "max", "median", "min", "mode", "nanmedian", "sort", "topk"]
}


def ranked(name: str, pair: Iterable[Tensor]) -> Ranked:
    return tuple.__new__(RANKED[name], pair)


def _ranked(input: Tensor, dim: int, indices: Tensor) -> Ranked:
    return Ranked(input.gather(dim, indices) if input.ndim else input.clone(), indices)


def _one_dim(name: str, input: Tensor, dim: Any) -> int:
    require_tensor(name, input)
    if isinstance(dim, (tuple, list)):
        raise TypeError(f"{name}: dim must be one integer, got {dim}; amax and amin take several")
    return wrap_dim(name, dim, input.ndim)


def _searched_dims(name: str, input: Tensor, dim: Any) -> Ints:
    dims = reduced_dims(name, input, None if dim is None else _one_dim(name, input, dim))
    require_elements(name, input.shape, dims)
    return dims


@op(InPlace.NONE, Kind.OPAQUE)
def _argsort(input: Spec, dim: int, descending: bool, count: int | None) -> Spec:
    """The first `count` positions, or all, of the sorted order."""
    size = input.shape[dim] if input.ndim else 1
    if count is not None and not 0 <= count <= size:
        raise RuntimeError(f"topk: k out of range: expected 0 to {size} for dimension {dim}, got {count}")
    shape = [count if at == dim and count is not None else each for at, each in enumerate(input.shape)]
    return input.like(shape, dtypes.int64)


@op(InPlace.NONE, Kind.OPAQUE, outputs=("values", "indices"))
def _sort(input: Spec, dim: int, descending: bool, count: int | None) -> tuple[Spec, Spec]:
    indices = _argsort.op.declaration(input, dim, descending, count)
    return input.like(indices.shape), indices


@_sort.composition
def _(input: Tensor, dim: int, descending: bool, count: int | None) -> tuple[Tensor, ...]:
    return tuple(_ranked(input, dim, _argsort(input, dim, descending, count)))


@_sort.gradient("input")
def put_back(grad: Tensor, input_spec: Spec, dim: int, indices: Tensor) -> Tensor:
    """The gradient of elements that were each taken at most once along `dim`."""
    return (
        scatter_into(copy(0, input_spec.like()), dim, indices, grad, "put", _OWN) if input_spec.ndim else grad
    )


@public()
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    """The positions that sort `input` along `dim`. Equal elements always keep their order."""
    return _argsort(input, _one_dim("argsort", input, dim), bool(descending), None)


@public(out=True, flag=InPlace.NONE)
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Ranked:
    """`(values, indices)`, sorted along `dim`. Equal elements always keep their order.

    Both have the input's shape, and `indices` says where each value was. The order rises unless it is
    `descending`, and NaN counts as the largest. Either value of `stable` is satisfied.

    >>> values, indices = torch.tensor([30, 10, 20]).sort()
    >>> values, indices
    (tensor([10, 20, 30]), tensor([1, 2, 0]))
    """
    return ranked("sort", _sort(input, _one_dim("sort", input, dim), bool(descending), None))


@public(out=True, flag=InPlace.NONE)
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Ranked:
    """`(values, indices)` of the `k` largest, or smallest, elements along `dim`, always in order.

    Both have the input's shape, but with `k` along `dim`. `largest=False` picks the smallest. Either value
    of `sorted` is satisfied.

    >>> values, indices = torch.tensor([3, 9, 1, 7]).topk(2)
    >>> values, indices
    (tensor([9, 7]), tensor([1, 3]))
    """
    return ranked("topk", _sort(input, _one_dim("topk", input, dim), bool(largest), operator.index(k)))
