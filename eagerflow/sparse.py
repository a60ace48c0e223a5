"""Values at coordinates: the little of sparse tensors that libraries use on their way to a dense one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import layout
from eagerflow._core.values.spec import Size
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.from_data import as_tensor
from eagerflow._ops.shape.joins import stack

__all__ = ["mm", "sparse_coo_tensor"]

_SUMS = {"add", "add_", "__add__", "__iadd__", "sub", "sub_", "__sub__", "__isub__"}
_PRODUCTS = {"mm", "matmul", "__matmul__"}


def _lacks(name: str) -> str:
    return f"eagerflow lacks {name} for sparse tensors; call to_dense() first"


class _Coordinates:
    """It is no `Tensor`, so that what it lacks raises. Values at one coordinate add up."""

    is_sparse, layout = True, layout.sparse_coo

    def __init__(self, indices: Tensor, values: Tensor, shape: Sequence[int], coalesced: bool) -> None:
        self._where, self._what, self.shape, self._coalesced = indices, values, Size(shape), coalesced
        self.dtype, self.device, self.ndim = values.dtype, values.device, len(shape)
        self.requires_grad = values.requires_grad

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(_lacks(name))

    def __repr__(self) -> str:
        return f"sparse_coo_tensor({self._where}, {self._what}, size={tuple(self.shape)})"

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return self.ndim

    def _nnz(self) -> int:
        return len(self._what)

    def _indices(self) -> Tensor:
        return self._where

    def _values(self) -> Tensor:
        return self._what.detach()

    def is_coalesced(self) -> bool:
        return self._coalesced

    def indices(self) -> Tensor:
        if not self._coalesced:
            raise RuntimeError("indices, values: expected a coalesced tensor; call coalesce() first")
        return self._where

    def values(self) -> Tensor:
        self.indices()
        return self._what

    def _places(self) -> Tensor:
        sizes = self.shape[: len(self._where)]
        steps = [math.prod(sizes[dim + 1 :]) for dim in range(len(sizes))]
        return (self._where * self._where.new_tensor(steps).unsqueeze(1)).sum(0)

    def _summed(self, places: Tensor, count: int) -> Tensor:
        return self._what.new_zeros(count, *self._what.shape[1:]).index_add_(0, places, self._what)

    def coalesce(self) -> _Coordinates:
        """With each coordinate once, in order."""
        distinct, places = self._places().unique(return_inverse=True)
        indices = self._where.new_empty(len(self._where), len(distinct))
        indices[:, places] = self._where
        return _Coordinates(indices, self._summed(places, len(distinct)), self.shape, True)

    def to_dense(self) -> Tensor:
        return self._summed(self._places(), math.prod(self.shape[: len(self._where)])).view(self.shape)

    def to(self, *args: Any, **kwargs: Any) -> _Coordinates:
        values = self._what.to(*args, **kwargs)
        return _Coordinates(self._where.to(values.device), values, self.shape, self._coalesced)

    def t(self) -> _Coordinates:
        rows, columns = _rows_and_columns("t", self)
        return _Coordinates(stack((columns, rows)), self._what, self.shape[::-1], False)

    def __matmul__(self, other: Tensor) -> Tensor:
        return mm(self, other)

    @classmethod
    def __torch_function__(cls, func: Callable[..., Any], types: Any, args: Any, kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", repr(func))
        if name in _SUMS and isinstance(args[0], Tensor) and isinstance(args[1], cls):
            return func(args[0], args[1].to_dense(), **(kwargs or {}))
        if name in _PRODUCTS and isinstance(args[0], cls) and not kwargs:
            return mm(*args)
        raise NotImplementedError(_lacks(name))


def _rows_and_columns(name: str, matrix: Any) -> tuple[Tensor, ...]:
    if not isinstance(matrix, _Coordinates) or (matrix.ndim, len(matrix._where)) != (2, 2):
        raise RuntimeError(
            f"{name}: expected a sparse matrix, got {type(matrix).__name__} {tuple(matrix.shape)}"
        )
    return matrix._where.unbind()


def mm(sparse: Any, dense: Tensor) -> Tensor:
    """The product of a sparse matrix and a dense one."""
    rows, columns = _rows_and_columns("sparse.mm", sparse)
    if not isinstance(dense, Tensor) or (dense.shape[:-1], dense.dtype) != (sparse.shape[1:], sparse.dtype):
        raise RuntimeError(f"sparse.mm: expected a dense {sparse.dtype} matrix of {sparse.shape[1]} rows")
    terms = dense.index_select(0, columns) * sparse._what.unsqueeze(1)
    return terms.new_zeros(sparse.shape[0], dense.shape[1]).index_add_(0, rows, terms)


def sparse_coo_tensor(
    indices: Any, values: Any, size: Sequence[int] | None = None, *, dtype: Any = None, device: Any = None
) -> Any:
    """`values[i]` at the coordinates `indices[:, i]`, and zero elsewhere. Gradients reach `values`."""
    values = as_tensor(values, dtype=dtype, device=device)
    indices = as_tensor(indices, dtype=dtypes.int64, device=values.device)
    if indices.ndim != 2 or indices.shape[1:] != values.shape[:1]:
        raise RuntimeError(
            f"sparse_coo_tensor: expected indices (dimensions, n) and n values, got shapes "
            f"{tuple(indices.shape)} and {tuple(values.shape)}"
        )
    reach = (indices.amax(1) + 1).tolist() if len(values) else [0] * len(indices)
    shape = (*reach, *values.shape[1:]) if size is None else tuple(size)
    fits = len(shape) >= len(reach) and shape[len(reach) :] == values.shape[1:]
    if not fits or any(map(int.__gt__, reach, shape)) or (indices < 0).any() or math.prod(shape) >> 63:
        raise RuntimeError(f"sparse_coo_tensor: the indices and values do not fit the size {shape}")
    return _Coordinates(indices, values, shape, False)
