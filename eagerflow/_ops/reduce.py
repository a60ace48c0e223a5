"""Reductions."""

from __future__ import annotations

from typing import Any

from eagerflow._core import dtype as dtypes
from eagerflow._core.declare import op, public
from eagerflow._core.dtype import dtype as DType
from eagerflow._core.mode import InPlace
from eagerflow._core.spec import Ints, Spec
from eagerflow._core.tensor import Tensor
from eagerflow._ops.arguments import require_tensor, wrap_dims


def reduced_dims(name: str, input: Tensor, dim: Any) -> Ints:
    """Sorted dimensions; None and () mean all."""
    require_tensor(name, input)
    ndim = input._memory.spec.ndim
    dims = () if dim is None else wrap_dims(name, dim, ndim)
    return tuple(sorted(dims)) if dims and ndim else tuple(range(ndim))


def reduced_shape(shape: Ints, dims: Ints, keepdim: bool) -> Ints:
    return tuple(1 if dim in dims else size for dim, size in enumerate(shape) if keepdim or dim not in dims)


@op(InPlace.NONE)
def _sum(input: Spec, dims: Ints, keepdim: bool) -> Spec:
    dtype = input.dtype if input.dtype.is_floating_point else dtypes.int64
    return input.like(reduced_shape(input.shape, dims, keepdim), dtype)


@_sum.gradient("input")
def _(grad: Tensor, input_spec: Spec, dims: Ints, keepdim: bool) -> Tensor:
    if grad.ndim and not keepdim:
        grad = grad.reshape(reduced_shape(input_spec.shape, dims, True))
    return grad.expand(input_spec.shape)


@public(out=True)
def sum(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The sum over `dim`, by default over everything. Integers and bool sum to int64."""
    dims = reduced_dims("sum", input, dim)
    if dtype is None:
        return _sum(input, dims, bool(keepdim))
    return _sum(input.to(dtype), dims, bool(keepdim)).to(dtype)
