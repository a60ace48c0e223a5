"""Medians, quantiles and modes: elements picked by their rank."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.precision import autocasting
from eagerflow._core.dispatch.registry import Cast, Kind
from eagerflow._core.memory.exchange import is_differentiated
from eagerflow._core.mode import InPlace
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import holds_anywhere, require_tensor
from eagerflow._ops.create.filled import arange
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.reduce.folds import reduced_dims, reduced_shape, require_elements
from eagerflow._ops.reduce.scan import cummax
from eagerflow._ops.reduce.sort import Ranked, _one_dim, _searched_dims, argsort, put_back, ranked, sort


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


def _filled_dim(name: str, input: Tensor, dim: int) -> int:
    dim = _one_dim(name, input, dim)
    require_elements(name, input.shape, reduced_dims(name, input, dim))
    return dim


def _rows(input: Tensor, dim: int) -> Tensor:
    """A view with `dim` last."""
    return input.movedim(dim, -1) if input.ndim else input.unsqueeze(0)


@op(InPlace.NONE, Kind.OPAQUE, outputs=("values", "indices"))
def _pick(input: Spec, dim: int, keepdim: bool, choice: str, rank: int) -> tuple[Spec, Spec]:
    """Along `dim`, the "median", "nanmedian" or "mode", or the "kth" element, which has that `rank`."""
    shape = reduced_shape(input.shape, (dim,), keepdim)
    return input.like(shape), input.like(shape, dtypes.int64)


def _chosen_positions(rows: Tensor, choice: str, rank: int) -> Tensor:
    if choice == "kth":
        return argsort(rows).narrow(-1, rank, 1)
    if choice == "mode":
        values, order = sort(rows)
        positions = arange(values.shape[-1], device=values.device)
        starts = cummax(select_where(values != values.roll(1, -1), positions, 0), -1).values
        return order.gather(-1, (positions - starts).argmax(-1, True))
    count = (rows == rows).sum(-1, True)  # NaN sorts last, so this is also where the first one goes
    ranks = (count - 1).clamp_min(0) // 2
    if choice == "median":
        ranks = select_where(count < rows.shape[-1], count, ranks)
    return argsort(rows).gather(-1, ranks)


@_pick.composition
def _(input: Tensor, dim: int, keepdim: bool, choice: str, rank: int) -> tuple[Tensor, ...]:
    indices = _chosen_positions(_rows(input.detach(), dim), choice, rank)
    if not input.ndim:
        return input.clone(), indices.reshape(())
    indices = indices.movedim(-1, dim)
    found = input.gather(dim, indices), indices
    return tuple([(each if keepdim else each.squeeze(dim)).clone() for each in found])


@_pick.gradient("input")
def _(grad: Tensor, input_spec: Spec, dim: int, indices: Tensor) -> Tensor:
    if grad.ndim < input_spec.ndim:
        grad, indices = grad.unsqueeze(dim), indices.unsqueeze(dim)
    return put_back(grad, input_spec, dim, indices)


@public(out=True)
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Ranked:
    """`(values, indices)` of the `k`-th smallest element along `dim`, counted from one."""
    dim, k = _filled_dim("kthvalue", input, dim), operator.index(k)
    if not 1 <= k <= (size := (input.shape or (1,))[dim]):
        raise RuntimeError(f"kthvalue: k out of range: expected 1 to {size}, got {k}")
    return ranked("kthvalue", _pick(input, dim, bool(keepdim), "kth", k - 1))


@op(InPlace.NONE, Kind.OPAQUE)
def _median_of_all(input: Spec, choice: str) -> Spec:
    return input.like(())


def _equals(input: Tensor, value: Tensor) -> Tensor:
    return (input == value) | (input.isnan() & value.isnan())


@_median_of_all.composition
def _(input: Tensor, choice: str) -> Tensor:
    middle = _pick(input.detach().flatten(), 0, False, choice, 0)[0]
    if not is_differentiated(input):
        return middle
    return select_where(_equals(input, middle), input, -math.inf).amax()


@_median_of_all.gradient("input")
def _(grad: Tensor, input: Tensor, output: Tensor) -> Tensor:
    ties = _equals(input, output)
    return select_where(ties, grad / ties.sum(), 0.0)


def _median(name: str, input: Tensor, dim: int | None, keepdim: bool) -> Any:
    require_tensor(name, input)
    if dim is not None:
        return ranked(name, _pick(input, _filled_dim(name, input, dim), bool(keepdim), name, 0))
    if keepdim:
        raise TypeError(f"{name}: keepdim needs a dim")
    if input.numel():
        return _median_of_all(input, name)
    if not input.dtype.is_floating_point:
        raise RuntimeError(f"median: an empty tensor of {input.dtype} has no median")
    return input.sum() * math.nan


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
    return ranked("mode", _pick(input, _filled_dim("mode", input, dim), bool(keepdim), "mode", 0))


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
    if isinstance(q, Tensor):
        valid = q.ndim <= 1 and q.dtype is input.dtype and not holds_anywhere(~((q >= 0) & (q <= 1)))
    else:
        q, valid = input.new_full((), q), 0 <= q <= 1
    if not valid:
        raise RuntimeError(f"{name}: q must be a number or a vector of {input.dtype} in [0, 1], got {q}")
    rows = sort(input.reshape(-1) if dim is None else _rows(input, _filled_dim(name, input, dim))).values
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
