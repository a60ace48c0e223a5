"""Variances, covariances, norms and logsumexp."""

from __future__ import annotations

import math
from typing import Any

from eagerflow._core.dispatch.api import FUNCTIONS, public
from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.plan import OnComplex
from eagerflow._core.dispatch.precision import autocasting, widened
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.memory.counts import GONE, move
from eagerflow._core.memory.exchange import is_differentiated
from eagerflow._core.mode import InPlace, warn
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.spec import Ints, Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import all_samples, holds_anywhere, require_floating, require_tensor
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.pointwise.special import as_floating
from eagerflow._ops.reduce.folds import (
    _aligned,
    _count,
    _sum,
    extreme_gradient,
    reduced_count,
    reduced_dims,
    reduced_shape,
    require_elements,
    square_sum,
    square_sum_gradient,
)


def _power(input: Tensor, exponent: float) -> Tensor:
    """Of values that are not negative. Where the slope at zero is infinite, the gradient is zero."""
    if exponent >= 1 or not is_differentiated(input):
        return input.sqrt() if exponent == 0.5 else input.pow(exponent)
    zero = input == 0
    return select_where(zero, 0.0 if exponent > 0 else math.inf, select_where(zero, 1.0, input).pow(exponent))


def half_offsets(input: Tensor, dims: Ints) -> Tensor:
    """Half of `input - mean`, which cannot overflow. Less what rounding the mean left, so equals give 0."""
    rough = input.mean(dims, True).mul(-0.5).add(input, alpha=0.5)
    rest = rough.detach().mean(dims, True)
    return move(rough, rough := GONE).sub(rest)


@op(InPlace.NONE, Kind.REDUCTION, wide_gradients=True)
def _variance(input: Spec, dims: Ints, keepdim: bool, divisor: float, root: bool) -> Spec:
    """The sum of the squared deviations from the mean over `divisor`, or the root of that."""
    return input.like(reduced_shape(input.shape, dims, keepdim))


@_variance.composition
@rounds_once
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
    if input.dtype.is_complex:
        parts = (_spread(name, each, dims, None, keepdim, correction) for each in (input.real, input.imag))
        return Tensor.add(*parts) if name == "var" else FUNCTIONS["stack"](list(parts)).norm(2, 0)
    require_floating(name, input.dtype)
    count = reduced_count(input.shape, dims)
    if count <= correction:
        warn(f"{name}: degrees of freedom is <= 0 ({count} elements, correction {correction})")
    return _variance(input, dims, bool(keepdim), float(max(count - correction, 0)), name == "std")


@public(out=True)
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


def _with_mean(
    name: str, input: Tensor, dim: Any, unbiased: bool | None, keepdim: bool, correction: float | None
) -> tuple[Tensor, Tensor]:
    require_tensor(name, input)
    values = widened(input) if is_differentiated(input) else input  # two gradients meet, and are rounded once
    spread = _spread(name, values, dim, unbiased, keepdim, correction)
    mean = values.mean(None if isinstance(dim, bool) else dim, keepdim)
    return spread.to(input.dtype.to_real()), mean.to(input.dtype)


@public(method=False, out=True)
def var_mean(
    input: Tensor,
    dim: Any = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`(var, mean)` over `dim`."""
    return _with_mean("var", input, dim, unbiased, keepdim, correction)


@public(method=False, out=True)
def std_mean(
    input: Tensor,
    dim: Any = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`(std, mean)` over `dim`."""
    return _with_mean("std", input, dim, unbiased, keepdim, correction)


def _same_dtype(input: Spec, dims: Ints, keepdim: bool) -> Spec:
    return input.like(reduced_shape(input.shape, dims, keepdim))


_nansum, _nanmean = (
    op(InPlace.NONE, Kind.REDUCTION, name=name, on_complex=OnComplex.AS_WRITTEN, wide_gradients=wide)(
        _same_dtype
    )
    for name, wide in (("nansum", False), ("nanmean", True))
)


def _without_nan(input: Tensor) -> Tensor:
    return select_where(input.isnan(), False, input)


@_nansum.composition
def _(input: Tensor, dims: Ints, keepdim: bool) -> Tensor:
    return _sum(_without_nan(input), dims, keepdim)


@_nansum.gradient("input")
def _(grad: Tensor, input: Tensor, dims: Ints) -> Tensor:
    return select_where(input.isnan(), 0.0, _aligned(grad, input.shape, dims))


@_nanmean.composition
@rounds_once
def _(input: Tensor, dims: Ints, keepdim: bool) -> Tensor:
    return _nansum(input, dims, keepdim) / _sum(input == input, dims, keepdim)


@_nanmean.gradient("input")
def _(grad: Tensor, input: Tensor, dims: Ints) -> Tensor:
    counted = input == input
    return select_where(counted, _aligned(grad, input.shape, dims) / _sum(counted, dims, True), 0.0)


@public(out=True)
def nansum(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The sum over `dim` of the elements that are not NaN."""
    dims = reduced_dims("nansum", input, dim)
    if input.dtype._inexact and dtype in (None, input.dtype):
        return _nansum(input, dims, bool(keepdim))
    return (_without_nan(input) if input.dtype._inexact else input).sum(dims, keepdim, dtype=dtype)


@public(out=True)
def nanmean(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The mean over `dim` of the elements that are not NaN."""
    dims = reduced_dims("nanmean", input, dim)
    input = input if dtype is None else input.to(dtype)
    require_floating("nanmean", input.dtype.to_real())
    return _nanmean(input, dims, bool(keepdim))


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
    if fweights is None and aweights is None and count > max(correction, 0):
        for _ in range(2):  # the second time, less what rounding the mean left over
            rows = rows - rows.mean(1, True)
        return (rows @ rows.conj().T / (count - correction)).squeeze().to(input.dtype)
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
    for _ in range(2):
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
        total = FUNCTIONS["svd"](widened(matrices)).S.sum(-1).to(matrices.dtype.to_real())
        return total.reshape(reduced_shape(input.shape, dims, keepdim))
    if isinstance(p, str) and p != "fro":
        raise RuntimeError(f"norm: p must be a number or 'fro', got {p!r}")
    p = 2 if p is None or p == "fro" else float(p)
    if dtype is not None:
        input = input.to(dtype)
    if input.dtype.is_complex:
        input = input.abs()
    require_floating("norm", input.dtype)
    if p == 2:
        return square_sum(input, dims, bool(keepdim), 1.0, 0.0, True)
    if p == 0 and is_differentiated(input):  # the count, with a slope of zero
        sizes = input.abs()
        return sizes.sign().masked_fill(sizes != 0, 1).sum(dims, bool(keepdim))
    if p == 0:
        return _count(input, dims, bool(keepdim)).to(input.dtype)
    if math.isinf(p):
        require_elements("norm", input.shape, dims)
    # Below an order of 1 the slope is unbounded, and the composition's steps are in float64.
    composed = p == -math.inf or math.isnan(p) or (p < 1 and is_differentiated(input))
    return (_composed_norm if composed else _norm)(input, dims, bool(keepdim), p)


@op(InPlace.NONE, Kind.REDUCTION, wide_gradients=True)
def _norm(input: Spec, dims: Ints, keepdim: bool, p: float) -> Spec:
    return _same_dtype(input, dims, keepdim)


@_norm.composition
@rounds_once
def _composed_norm(input: Tensor, dims: Ints, keepdim: bool, p: float) -> Tensor:
    if p == 1:
        return input.abs().sum(dims, keepdim)
    if math.isinf(p):
        return input.abs().amax(dims, keepdim) if p > 0 else input.abs().amin(dims, keepdim)
    return _general_norm(input.abs().double(), p, dims, keepdim).to(input.dtype)


@_norm.gradient("input")
def _(grad: Tensor, input: Tensor, output: Tensor, dims: Ints, p: float) -> Tensor:
    if p == math.inf:
        return input.sign() * extreme_gradient(grad, input.abs(), output, dims)
    slopes = input.sign() * _aligned(grad, input.shape, dims)
    if p == 1:
        return slopes
    length = select_where(output == 0, math.inf, output)
    return slopes * _power(input.abs() / _aligned(length, input.shape, dims), p - 1)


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
        peak = max(float(all_samples(each.detach()).abs().max()) for each in inputs)
        if peak and abs(math.log2(peak) * power) > 80:
            return [each.double() for each in inputs]
    return list(inputs)


def shrunk_length(input: Tensor, dim: Any, addend: float = 0.0) -> tuple[Tensor, float]:
    """`sqrt(sum(input ** 2) + addend)` times a power of two that keeps it finite, and that power."""
    dims = reduced_dims("norm", input, dim)
    require_floating("norm", input.dtype)
    factor = 0.5 ** (reduced_count(input.shape, dims).bit_length() + 1 >> 1)
    return square_sum(input, dims, True, factor**-2, addend * factor**2, True), factor


_logsumexp = op(InPlace.NONE, Kind.REDUCTION, name="logsumexp", wide_gradients=True)(_same_dtype)


@_logsumexp.composition
@rounds_once
def _(input: Tensor, dims: Ints, keepdim: bool) -> Tensor:
    if not input.numel():
        return input.sum(dims, keepdim).log()
    peak = input.detach().amax(dims, True)
    peak = select_where(peak.isinf(), 0.0, peak)
    total = (input - peak).exp().sum(dims, keepdim)
    return total.log().add(peak.reshape(total.shape))


@_logsumexp.gradient("input")
def _(grad: Tensor, input: Tensor, output: Tensor, dims: Ints) -> Tensor:
    shares = (input - _aligned(output, input.shape, dims)).exp()
    # They add up to 1, but for what rounding a large output lost. Beside an infinity they are 0.
    total = _nansum(shares, dims, True).clamp_min(1e-20)
    return shares * (_aligned(grad, input.shape, dims) / total)


@public(out=True)
def logsumexp(input: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))` over `dim`, without overflow."""
    dims = reduced_dims("logsumexp", input, dim)
    return _logsumexp(as_floating("logsumexp", input), dims, bool(keepdim))
