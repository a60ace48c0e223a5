"""Medians, quantiles and modes: elements picked by their rank."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.precision import autocasting, widened
from eagerflow._core.dispatch.registry import Cast
from eagerflow._core.memory.exchange import peek_to_compute
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import holds_anywhere, require_tensor
from eagerflow._ops.create.filled import arange
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.reduce.folds import reduced_dims, reduced_shape, require_elements
from eagerflow._ops.reduce.scan import cummax
from eagerflow._ops.reduce.sort import Ranked, _one_dim, _searched_dims, argsort, sort


class Extremes(NamedTuple):
    """The smallest and the largest elements."""

    min: Tensor
    max: Tensor


@public(out=True)
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Extremes:
    """`(amin, amax)` along `dim`, by default of everything."""
    dims = _searched_dims("aminmax", input, dim)
    return Extremes(input.amin(dims, keepdim), input.amax(dims, keepdim))


@public(out=True)
def msort(input: Tensor) -> Tensor:
    """The values sorted along the first dimension."""
    return sort(input, 0).values


def _rows(name: str, input: Tensor, dim: int) -> Tensor:
    """A view with `dim` last."""
    require_elements(name, input.shape, reduced_dims(name, input, _one_dim(name, input, dim)))
    return input.movedim(dim, -1) if input.ndim else input.unsqueeze(0)


def _picked(input: Tensor, dim: int, keepdim: bool, indices: Tensor) -> Ranked:
    """`indices` has one entry for each of the `_rows`, in a last dimension of size one."""
    if not input.ndim:
        return Ranked(input.clone(), indices.reshape(()))
    indices = indices.movedim(-1, dim)
    found = input.gather(dim, indices), indices
    return Ranked(*[(each if keepdim else each.squeeze(dim)).clone() for each in found])


@public(out=True)
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Ranked:
    """`(values, indices)` of the `k`-th smallest element along `dim`, counted from one."""
    rows = _rows("kthvalue", input, dim)
    if not 1 <= operator.index(k) <= rows.shape[-1]:
        raise RuntimeError(f"kthvalue: k out of range: expected 1 to {rows.shape[-1]}, got {k}")
    return _picked(input, dim, keepdim, argsort(rows).narrow(-1, k - 1, 1))


def _median_of_all(input: Tensor, skip_nan: bool) -> Tensor:
    if input.is_meta and input.numel():
        return input.amax()  # as good as any element
    missing = input.isnan()
    count = input.numel() - int(missing.sum())
    if not count or (count < input.numel() and not skip_nan):
        if input.numel():
            return input[missing].amax()
        if not input.dtype.is_floating_point:
            raise RuntimeError(f"median: an empty tensor of {input.dtype} has no median")
        return input.sum() * math.nan
    rank = (count - 1) // 2
    middle = np.partition(peek_to_compute("median", widened(input)), rank, None)[rank].item()
    return input[input == middle].amax()  # ties share the gradient


def _median(name: str, input: Tensor, dim: int | None, keepdim: bool) -> Any:
    require_tensor(name, input)
    if dim is None:
        if keepdim:
            raise TypeError(f"{name}: keepdim needs a dim")
        return _median_of_all(input, name == "nanmedian")
    rows = _rows(name, input, dim)
    count = (rows == rows).sum(-1, True)  # NaN sorts last, so this is also where the first one goes
    rank = (count - 1).clamp_min(0) // 2
    if name == "median":
        rank = select_where(count < rows.shape[-1], count, rank)
    return _picked(input, dim, keepdim, argsort(rows).gather(-1, rank))


@public(out=True)
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle element, the lower one of two; with `dim`, `(values, indices)` along it. NaN wins."""
    return _median("median", input, dim, keepdim)


@public(out=True)
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """`median` of the elements that are not NaN."""
    return _median("nanmedian", input, dim, keepdim)


@public(out=True)
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Ranked:
    """`(values, indices)` of the commonest element along `dim`: the smallest such, where it is last."""
    values, order = sort(_rows("mode", input, dim).detach())
    positions = arange(values.shape[-1], device=values.device)
    starts = cummax(select_where(values != values.roll(1, -1), positions, 0), -1).values
    return _picked(input, dim, keepdim, order.gather(-1, (positions - starts).argmax(-1, True)))


_INTERPOLATIONS = ("linear", "lower", "higher", "midpoint", "nearest")
_ROUNDINGS = {"lower": "floor", "higher": "ceil", "nearest": "round"}


def _quantile(name: str, input: Tensor, q: Any, dim: int | None, keepdim: bool, interpolation: str) -> Tensor:
    require_tensor(name, input)
    if input.dtype not in (dtypes.float32, dtypes.float64) or not input.numel():
        raise RuntimeError(
            f"{name}: expected a float32 or float64 tensor with elements, got {input.dtype} "
            f"of shape {tuple(input.shape)}"
        )
    if interpolation not in _INTERPOLATIONS:
        raise RuntimeError(f"{name}: interpolation must be one of {_INTERPOLATIONS}, got {interpolation!r}")
    q = q if isinstance(q, Tensor) else input.new_full((), q)
    if q.ndim > 1 or q.dtype is not input.dtype or holds_anywhere(~((q >= 0) & (q <= 1))):
        raise RuntimeError(f"{name}: q must be a number or a vector of {input.dtype} in [0, 1], got {q}")
    rows = sort(input.reshape(-1) if dim is None else _rows(name, input, dim)).values
    last = rows.shape[-1] - 1
    count = (rows == rows).sum(-1, True)
    levels = q.reshape(-1).double() if last >= 2**24 else q.reshape(-1)  # float32 counts no further
    ranks = levels * (count - 1).clamp_min(0)
    if name == "quantile":
        ranks = select_where(count <= last, last, ranks)
    if interpolation in _ROUNDINGS:
        result = rows.gather(-1, getattr(ranks, _ROUNDINGS[interpolation])().long())
    else:
        below, above = ranks.long(), ranks.ceil().long()
        weight = 0.5 if interpolation == "midpoint" else (ranks - below).to(input.dtype)
        result = rows.gather(-1, below).lerp(rows.gather(-1, above), weight)
    dims = reduced_dims(name, input, dim)
    return result.movedim(-1, 0).reshape((*q.shape, *reduced_shape(input.shape, dims, keepdim))).clone()


@public(out=True)
@autocasting(Cast.FLOAT32)
def quantile(
    input: Tensor, q: Any, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """The quantiles `q` along `dim`, by default of everything; a vector `q` adds a first dimension."""
    return _quantile("quantile", input, q, dim, keepdim, interpolation)


@public(out=True)
@autocasting(Cast.FLOAT32)
def nanquantile(
    input: Tensor, q: Any, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """`quantile` of the elements that are not NaN."""
    return _quantile("nanquantile", input, q, dim, keepdim, interpolation)
