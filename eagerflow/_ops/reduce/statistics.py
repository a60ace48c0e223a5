"""Variances, covariances, norms and logsumexp, composed of elementwise ops and sums."""

from __future__ import annotations

import math
from typing import Any

from eagerflow._core.dispatch.api import FUNCTIONS, public
from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.precision import autocasting, widened
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.memory.counts import GONE, move
from eagerflow._core.mode import InPlace, warn
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.spec import Ints, Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import holds_anywhere, require_floating, require_tensor
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.pointwise.special import as_floating
from eagerflow._ops.reduce.folds import (
    reduced_count,
    reduced_dims,
    reduced_shape,
    square_sum,
    square_sum_gradient,
)


def _power(input: Tensor, exponent: float) -> Tensor:
    """Of values that are not negative. Where the slope at zero is infinite, the gradient is zero."""
    if exponent >= 1 or not input.requires_grad:
        return input.sqrt() if exponent == 0.5 else input.pow(exponent)
    zero = input == 0
    return select_where(zero, 0.0 if exponent > 0 else math.inf, select_where(zero, 1.0, input).pow(exponent))


def half_offsets(input: Tensor, dims: Ints) -> Tensor:
    """Half of `input - mean`, which cannot overflow. Less what rounding the mean left, so equals give 0."""
    rough = input.mean(dims, True).mul(-0.5).add(input, alpha=0.5)
    rest = rough.detach().mean(dims, True)
    return move(rough, rough := GONE).sub(rest)


@op(InPlace.NONE, Kind.REDUCTION)
def _variance(input: Spec, dims: Ints, keepdim: bool, divisor: float, root: bool) -> Spec:
    """The sum of the squared deviations from the mean over `divisor`, or the root of that."""
    return input.like(reduced_shape(input.shape, dims, keepdim))


@_variance.composition
def _(input: Tensor, dims: Ints, keepdim: bool, divisor: float, root: bool) -> Tensor:
    return square_sum(half_offsets(input, dims), dims, keepdim, divisor / 4, 0.0, root)


@_variance.gradient("input")
def _(grad: Tensor, input: Tensor, output: Tensor, dims: Ints, divisor: float, root: bool) -> Tensor:
    return square_sum_gradient(grad, half_offsets(input, dims), output, dims, divisor / 2, root)


def _spread(
    name: str, input: Tensor, dim: Any, unbiased: bool | None, keepdim: bool, correction: float | None
) -> Tensor:
    """The variance or, by the name "std", its root."""
    if isinstance(dim, bool) and unbiased is None:  # var(input, unbiased)
        dim, unbiased = None, dim
    if unbiased is not None and correction is not None:
        raise TypeError(f"{name}: pass unbiased or correction, not both")
    if correction is None:
        correction = 1 if unbiased is None or unbiased else 0
    dims = reduced_dims(name, input, dim)
    require_floating(name, input.dtype)
    count = reduced_count(input.shape, dims)
    if count <= correction:
        warn(f"{name}: degrees of freedom is <= 0 ({count} elements, correction {correction})")
    return _variance(input, dims, bool(keepdim), float(max(count - correction, 0)), name == "std")


@public(out=True)
@rounds_once
def var(
    input: Tensor,
    dim: Any = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The variance over `dim`: squared deviations over `count - correction`, by default `count - 1`."""
    return _spread("var", input, dim, unbiased, keepdim, correction)


@public(out=True)
@rounds_once
def std(
    input: Tensor,
    dim: Any = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`."""
    return _spread("std", input, dim, unbiased, keepdim, correction)


def _with_mean(spread: Tensor, input: Tensor, dim: Any, keepdim: bool) -> tuple[Tensor, Tensor]:
    return spread, input.mean(None if isinstance(dim, bool) else dim, keepdim)


@public(method=False, out=True)
@rounds_once
def var_mean(
    input: Tensor,
    dim: Any = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`(var, mean)` over `dim`."""
    return _with_mean(var(input, dim, unbiased, keepdim, correction=correction), input, dim, keepdim)


@public(method=False, out=True)
@rounds_once
def std_mean(
    input: Tensor,
    dim: Any = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`(std, mean)` over `dim`."""
    return _with_mean(std(input, dim, unbiased, keepdim, correction=correction), input, dim, keepdim)


@public(out=True)
def nansum(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The sum over `dim` of the elements that are not NaN."""
    dims = reduced_dims("nansum", input, dim)
    return select_where(input.isnan(), False, input).sum(dims, keepdim, dtype=dtype)


@public(out=True)
def nanmean(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The mean over `dim` of the elements that are not NaN."""
    dims = reduced_dims("nanmean", input, dim)
    input = input if dtype is None else input.to(dtype)
    require_floating("nanmean", input.dtype.to_real())
    return (nansum(widened(input), dims, keepdim) / (input == input).sum(dims, keepdim)).to(input.dtype)


def _observation_weights(name: str, weights: Tensor, count: int, integral: bool) -> Tensor:
    require_tensor("cov", weights, name)
    if (
        weights.ndim > 1
        or weights.numel() != count
        or weights.dtype._inexact == integral
        or holds_anywhere(weights < 0)
    ):
        raise RuntimeError(
            f"cov: {name} must be {count} {'integers' if integral else 'floats'}, none negative, "
            f"got {weights.dtype} of shape {tuple(weights.shape)}"
        )
    return weights


@public()
@autocasting()
def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """The covariances of the rows. A column is an observation, with a frequency and an importance."""
    require_tensor("cov", input)
    if input.ndim > 2 or input.dtype is dtypes.bool_:
        raise RuntimeError(
            f"cov: expected a matrix of numbers, got {input.dtype} of shape {tuple(input.shape)}"
        )
    input = as_floating("cov", input)
    rows = widened(input if input.ndim == 2 else input.reshape(1, input.numel()))
    if aweights is not None:  # the degrees of freedom are then a difference of nearly equal sums
        rows, aweights = rows.to(dtypes.promote_types(rows.dtype, dtypes.float64)), widened(aweights)
    count = rows.shape[1]
    weights = rows.new_ones(count, dtype=rows.dtype.to_real())
    if fweights is not None:
        weights = weights * _observation_weights("fweights", fweights, count, True)
    if aweights is not None:
        weights = weights * _observation_weights("aweights", aweights, count, False).to(weights.dtype)
    total = weights.sum()
    if count and total == 0:
        raise RuntimeError("cov: the weights sum to zero")
    freedom = total - correction * (1 if aweights is None else (weights * aweights).sum() / total)
    if freedom <= 0:
        warn(f"cov: degrees of freedom is <= 0 ({count} observations)")
    for _ in range(2):  # the second time, less what rounding the mean left over
        rows = rows - (rows * weights).sum(1, True) / total
    return (rows @ (rows * weights).conj().T / freedom.clamp_min(0)).squeeze().to(input.dtype)


@public()
@rounds_once
def corrcoef(input: Tensor) -> Tensor:
    """Pearson's correlation coefficients of the rows."""
    covariance = cov(input)
    if not covariance.ndim:
        return covariance / covariance
    deviation = covariance.diagonal().sqrt()
    result = covariance / deviation.unsqueeze(1) / deviation
    return result if result.dtype.is_complex else result.clamp(-1, 1)


@public()
@rounds_once
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The p-norm of `input - other`."""
    return norm(input - other, p)


@public(out=True)
def norm(
    input: Tensor, p: Any = "fro", dim: Any = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The vector p-norm over `dim`, by default the 2-norm of all elements. `p` may be 0 or infinite."""
    dims = reduced_dims("norm", input, dim)
    if p == "nuc":
        if len(dims) != 2:
            raise RuntimeError(f"norm: the nuclear norm needs two dimensions, got {dims}")
        matrices = (input if dtype is None else input.to(dtype)).movedim(dims, (-2, -1))
        total = FUNCTIONS["svd"](widened(matrices)).S.sum(-1).to(matrices.dtype)
        return total.reshape(reduced_shape(input.shape, dims, keepdim))
    if isinstance(p, str) and p != "fro":
        raise RuntimeError(f"norm: p must be a number or 'fro', got {p!r}")
    p = 2 if p is None or p == "fro" else float(p)
    if dtype is not None:
        input = input.to(dtype)
    require_floating("norm", input.dtype)
    values = widened(input)
    if p == 2:
        result = square_sum(values, dims, bool(keepdim), 1.0, 0.0, True)
    elif p == 0:
        result = (values != 0).sum(dims, keepdim)
    elif p == 1:
        result = values.abs().sum(dims, keepdim)
    elif math.isinf(p):
        result = values.abs().amax(dims, keepdim) if p > 0 else values.abs().amin(dims, keepdim)
    else:
        result = _general_norm(values.abs().double(), p, dims, keepdim)
    return result.to(input.dtype)


def _general_norm(sizes: Tensor, p: float, dims: Ints, keepdim: bool) -> Tensor:
    """In units of the element whose power is the largest, so that no power overflows and not all vanish."""
    if not sizes.numel():
        return _power(sizes.sum(dims, keepdim), 1 / p)
    unit = sizes.detach().amax(dims, True) if p > 0 else sizes.detach().amin(dims, True)
    unit = select_where((unit > 0) & (unit < math.inf), unit, 1.0)
    result = _power(_power(sizes / unit, p).sum(dims, keepdim), 1 / p)
    return result * unit.reshape(result.shape)


def ready_for_power(power: float, *inputs: Tensor) -> list[Tensor]:
    """The inputs, in float64 if that power of their largest element would strain float32."""
    if all(each.dtype is dtypes.float32 and each.numel() and not each.is_meta for each in inputs):
        peak = max(float(each.detach().abs().max()) for each in inputs)
        if peak and abs(math.log2(peak) * power) > 80:
            return [each.double() for each in inputs]
    return list(inputs)


def shrunk_length(input: Tensor, dim: Any, addend: float = 0.0) -> tuple[Tensor, float]:
    """`sqrt(sum(input ** 2) + addend)` times a power of two that keeps it finite, and that power."""
    dims = reduced_dims("norm", input, dim)
    require_floating("norm", input.dtype)
    factor = 0.5 ** (reduced_count(input.shape, dims).bit_length() + 1 >> 1)
    return square_sum(input, dims, True, factor**-2, addend * factor**2, True), factor


def normalize(
    input: Tensor, p: float = 2.0, dim: Any = 1, eps: float = 1e-12, out: Tensor | None = None
) -> Tensor:
    """`input` over its p-norm along `dim`, or over `eps` where that is larger."""
    return _normalize(input, p, dim, eps, out=out)


@rounds_once
def _normalize(input: Tensor, p: float, dim: Any, eps: float, *, out: Tensor | None = None) -> Tensor:
    if p != 2:
        return input.div(norm(input, p, dim, True).clamp_min(eps), out=out)
    length, factor = shrunk_length(input, dim)
    return input.mul(factor).div(length.clamp_min(eps * factor), out=out)


@public(out=True)
@rounds_once
def logsumexp(input: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))` over `dim`, without overflow."""
    dims = reduced_dims("logsumexp", input, dim)
    values = as_floating("logsumexp", input)
    if not values.numel():
        return values.sum(dims, keepdim).log()
    peak = values.detach().amax(dims, True)
    peak = select_where(peak.isinf(), 0.0, peak)
    total = (values - peak).exp().sum(dims, keepdim)
    return total.log().add(peak.reshape(total.shape))
