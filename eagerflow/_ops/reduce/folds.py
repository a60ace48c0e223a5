"""Reductions that fold elements into one: sums, products, extremes and truth."""

from __future__ import annotations

import math
from typing import Any

from eagerflow._core.dispatch.api import FUNCTIONS, public
from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.plan import OnComplex
from eagerflow._core.dispatch.precision import autocasting
from eagerflow._core.dispatch.registry import Cast, Kind
from eagerflow._core.mode import InPlace, local
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.dtype import finfo
from eagerflow._core.values.spec import Ints, Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_floating, require_tensor, wrap_dim, wrap_dims
from eagerflow._ops.pointwise.compare import select_where


def reduced_dims(name: str, input: Tensor, dim: Any) -> Ints:
    """Sorted dimensions; None and () mean all."""
    require_tensor(name, input)
    ndim = input._ef_memory.spec.ndim
    dims = () if dim is None else wrap_dims(name, dim, ndim)
    return tuple(sorted(dims)) if dims and ndim else tuple(range(ndim))


def reduced_shape(shape: Ints, dims: Ints, keepdim: bool) -> Ints:
    return tuple(1 if dim in dims else size for dim, size in enumerate(shape) if keepdim or dim not in dims)


def reduced_count(shape: Ints, dims: Ints) -> int:
    return math.prod([shape[dim] for dim in dims])


def require_elements(name: str, shape: Ints, dims: Ints) -> None:
    """Refuse a reduction that has no answer for zero elements."""
    if not reduced_count(shape, dims):
        raise _NothingToReduce(
            f"{name}: cannot reduce over zero elements (shape {tuple(shape)}, dimensions {dims}); "
            "name a dim that is not empty"
        )


class _NothingToReduce(IndexError, RuntimeError):
    """PyTorch raises the one or the other, depending on the function and on whether `dim` was given."""


def _accumulated(input: Spec) -> DType:
    return input.dtype if input.dtype._inexact else dtypes.int64


def _aligned(reduced: Tensor, shape: Ints, dims: Ints) -> Tensor:
    """A reduction's result, or its gradient, in a shape that broadcasts against the input's."""
    return reduced if reduced.ndim in (0, len(shape)) else reduced.reshape(reduced_shape(shape, dims, True))


@op(InPlace.NONE, Kind.REDUCTION, on_complex=OnComplex.AS_WRITTEN)
def _sum(input: Spec, dims: Ints, keepdim: bool) -> Spec:
    return input.like(reduced_shape(input.shape, dims, keepdim), _accumulated(input))


@_sum.gradient("input")
def _spread(grad: Tensor, input_spec: Spec, dims: Ints) -> Tensor:
    return _aligned(grad, input_spec.shape, dims).expand(input_spec.shape)


@op(InPlace.NONE, Kind.REDUCTION, kernel="sum", unrounded=True)
def _wide_sum(input: Spec, dims: Ints, keepdim: bool) -> Spec:
    """Of half precision, in float32."""
    return input.like(reduced_shape(input.shape, dims, keepdim), dtypes.float32)


_wide_sum.gradients(input=lambda grad, input_spec, dims: _spread(grad.to(input_spec.dtype), input_spec, dims))


@public(out=True)
def sum(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The sum over `dim`, by default over everything. Integers and bool sum to int64.

    Args:
        dim: A dimension, or a tuple of them.
        keepdim: Whether they stay, with size 1, so that the result broadcasts against the input.
        dtype: What the input is converted to first.

    >>> x = torch.tensor([[1, 2], [3, 4]])
    >>> x.sum(), x.sum(dim=1)
    (tensor(10), tensor([3, 7]))
    """
    dims = reduced_dims("sum", input, dim)
    if dtype is None:
        return _sum(input, dims, bool(keepdim))
    if dtype is dtypes.float32 and input.dtype in dtypes.HALVES:
        return _wide_sum(input, dims, bool(keepdim))
    return _sum(input.to(dtype), dims, bool(keepdim)).to(dtype)


@op(InPlace.NONE, Kind.REDUCTION, on_complex=OnComplex.AS_WRITTEN)
def _mean(input: Spec, dims: Ints, keepdim: bool) -> Spec:
    require_floating("mean", input.dtype.to_real())
    return input.like(reduced_shape(input.shape, dims, keepdim))


@_mean.gradient("input")
def _(grad: Tensor, input_spec: Spec, dims: Ints) -> Tensor:
    return _spread(grad / reduced_count(input_spec.shape, dims), input_spec, dims)


@public(out=True)
def mean(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The mean over `dim`, by default over everything. The mean of nothing is NaN.

    Args:
        dim: A dimension, or a tuple of them.
        keepdim: Whether they stay, with size 1, so that the result broadcasts against the input.
        dtype: What the input is converted to first. Integers and bool need it, or `.float()`.

    >>> torch.tensor([[1.0, 3.0], [5.0, 7.0]]).mean(dim=0, keepdim=True)
    tensor([[3., 5.]])
    """
    dims = reduced_dims("mean", input, dim)
    return _mean(input if dtype is None else input.to(dtype), dims, bool(keepdim))


@op(InPlace.NONE, Kind.REDUCTION, wide_gradients=True)
def square_sum(input: Spec, dims: Ints, keepdim: bool, divisor: float, addend: float, root: bool) -> Spec:
    """`sum(input ** 2) / divisor + addend`, or its root, with no overflow or underflow on the way."""
    return input.like(reduced_shape(input.shape, dims, keepdim))


@square_sum.gradient("input")
def square_sum_gradient(
    grad: Tensor, input: Tensor, output: Tensor, dims: Ints, divisor: float, root: bool
) -> Tensor:
    share = _aligned(grad / divisor if root else grad / (divisor / 2), input.shape, dims)
    if not root:
        return input * share
    length = select_where(output == 0, math.inf, output)  # where there is no slope, the gradient is zero
    return input.div(_aligned(length, input.shape, dims)).mul(share)


@op(
    InPlace.NONE, Kind.REDUCTION, on_complex=OnComplex.HOLOMORPHIC, wide_gradients=True, autocast=Cast.FLOAT32
)
def _prod(input: Spec, dims: Ints, keepdim: bool) -> Spec:
    return input.like(reduced_shape(input.shape, dims, keepdim), _accumulated(input))


def _product_of_others(row: Tensor) -> Tensor:
    """For each element, the product of the rest of its row. It divides by nothing, so zeros are safe."""
    size, cat = row.shape[-1], FUNCTIONS["cat"]
    if size <= 1:
        return row.new_ones(row.shape)
    if size % 2:
        return _product_of_others(cat([row, row.new_ones((*row.shape[:-1], 1))], -1))[..., :size]
    left, right = row[..., : size // 2], row[..., size // 2 :]
    other_pairs = _product_of_others(left * right)
    return cat([other_pairs * right, other_pairs * left], -1)


def can_divide_out(factors: Tensor, products: Tensor) -> bool:
    """Whether each product over a factor is that of the others: none is 0, and underflow lost nothing."""
    if factors.is_meta or not factors.numel():
        return True
    if "transform" in local.mode.entered:  # the answer may differ between samples
        return False
    sizes, limits = products.detach().abs(), finfo(products.dtype)
    if not float(sizes.amax()) < math.inf:
        return False
    return float(sizes.amin()) >= limits.tiny or float(factors.detach().abs().amin()) >= limits.eps


@_prod.gradient("input")
def _(grad: Tensor, input: Tensor, output: Tensor, dims: Ints) -> Tensor:
    if not local.mode.grad_enabled and can_divide_out(input, output):
        others = _aligned(output, input.shape, dims) / input
    elif len(dims) == 1:
        others = _product_of_others(input.transpose(dims[0], -1)).transpose(dims[0], -1)
    else:
        others = _product_of_others(input.reshape(-1)).reshape(input.shape)
    return others * _aligned(grad, input.shape, dims)


@public(out=True)
@autocasting(Cast.FLOAT32)
def prod(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The product over one dimension, by default over everything. Integers and bool give int64."""
    dims = reduced_dims("prod", input, dim)
    if 1 < len(dims) < input.ndim:
        raise TypeError(f"prod: dim must be one integer, got {dim}; flatten those dimensions first")
    if dtype is None:
        return _prod(input, dims, bool(keepdim))
    return _prod(input.to(dtype), dims, bool(keepdim)).to(dtype)


@op(InPlace.NONE, Kind.REDUCTION)
def _amax(input: Spec, dims: Ints, keepdim: bool) -> Spec:
    require_elements("amax", input.shape, dims)
    return input.like(reduced_shape(input.shape, dims, keepdim))


@op(InPlace.NONE, Kind.REDUCTION)
def _amin(input: Spec, dims: Ints, keepdim: bool) -> Spec:
    require_elements("amin", input.shape, dims)
    return input.like(reduced_shape(input.shape, dims, keepdim))


@_amax.gradient("input")
@_amin.gradient("input")
def extreme_gradient(grad: Tensor, input: Tensor, output: Tensor, dims: Ints) -> Tensor:
    winners = (input == _aligned(output, input.shape, dims)) | input.isnan()
    return select_where(winners, _aligned(grad, input.shape, dims) / _sum(winners, dims, True), 0.0)


@public(out=True)
def amax(input: Tensor, dim: Any = (), keepdim: bool = False) -> Tensor:
    """The largest element over `dim`; NaN wins. Ties share the gradient evenly."""
    return _amax(input, reduced_dims("amax", input, dim), bool(keepdim))


@public(out=True)
def amin(input: Tensor, dim: Any = (), keepdim: bool = False) -> Tensor:
    """The smallest element over `dim`; NaN wins. Ties share the gradient evenly."""
    return _amin(input, reduced_dims("amin", input, dim), bool(keepdim))


def _truth(input: Spec, dims: Ints, keepdim: bool) -> Spec:
    dtype = dtypes.uint8 if input.dtype is dtypes.uint8 else dtypes.bool_
    return input.like(reduced_shape(input.shape, dims, keepdim), dtype)


_any, _all = (
    op(InPlace.NONE, Kind.REDUCTION, name=name, on_complex=OnComplex.AS_WRITTEN)(_truth)
    for name in ("any", "all")
)


def _truth_dims(name: str, input: Tensor, dim: Any) -> Ints:
    """Unlike the other reductions, `any` and `all` take an empty `dim` to mean none."""
    return () if isinstance(dim, (tuple, list)) and not dim else reduced_dims(name, input, dim)


@public(out=True)
def any(input: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    """Whether some element over `dim` is nonzero."""
    return _any(input, _truth_dims("any", input, dim), bool(keepdim))


@public(out=True)
def all(input: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    """Whether every element over `dim` is nonzero."""
    return _all(input, _truth_dims("all", input, dim), bool(keepdim))


@op(InPlace.NONE, Kind.REDUCTION, on_complex=OnComplex.AS_WRITTEN)
def _count(input: Spec, dims: Ints, keepdim: bool) -> Spec:
    """How many elements are not zero."""
    return input.like(reduced_shape(input.shape, dims, keepdim), dtypes.int64)


@public()
def count_nonzero(input: Tensor, dim: Any = None) -> Tensor:
    """How many elements over `dim` are not zero."""
    return _count(input, reduced_dims("count_nonzero", input, dim), False)


@op(InPlace.NONE, Kind.LINEAR, on_complex=OnComplex.AS_WRITTEN)
def _cumsum(input: Spec, dim: int, backwards: bool) -> Spec:
    return input.like(dtype=_accumulated(input))


_cumsum.gradients(input=lambda grad, dim, backwards: _cumsum(grad, dim, not backwards))


@public(inplace=True, out=True)
def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running sum along `dim`. Integers and bool sum to int64."""
    require_tensor("cumsum", input)
    dim = wrap_dim("cumsum", dim, input.ndim)
    return _cumsum(input, dim, False) if dtype is None else _cumsum(input.to(dtype), dim, False).to(dtype)
