"""Variances, norms and logsumexp, composed of elementwise ops and sums."""

from __future__ import annotations

import math
import warnings
from typing import Any

from eagerflow._core import dtype as dtypes
from eagerflow._core.declare import public
from eagerflow._core.dtype import dtype as DType
from eagerflow._core.tensor import Tensor
from eagerflow._ops.compare import select_where
from eagerflow._ops.reduce import reduced_count, reduced_dims, require_floating


def widened(input: Tensor) -> Tensor:
    """float16 overflows in squares and sums, so compositions work on it in float32."""
    return input.float() if input.dtype is dtypes.float16 else input


def _power(input: Tensor, exponent: float) -> Tensor:
    """Of values that are not negative. Where the slope at zero is infinite, the gradient is zero."""
    if exponent >= 1 or not input.requires_grad:
        return input.sqrt() if exponent == 0.5 else input.pow(exponent)
    zero = input == 0
    return select_where(zero, 0.0 if exponent > 0 else math.inf, select_where(zero, 1.0, input).pow(exponent))


def _variance(
    name: str, input: Tensor, dim: Any, unbiased: bool | None, keepdim: bool, correction: float | None
) -> Tensor:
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
        warnings.warn(
            f"{name}: degrees of freedom is <= 0 ({count} elements, correction {correction})", stacklevel=4
        )
    input = widened(input)
    return (input - input.mean(dims, True)).square().sum(dims, keepdim).div(max(count - correction, 0))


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
    return _variance("var", input, dim, unbiased, keepdim, correction).to(input.dtype)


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
    return _power(_variance("std", input, dim, unbiased, keepdim, correction), 0.5).to(input.dtype)


@public(out=True)
def norm(
    input: Tensor, p: Any = "fro", dim: Any = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The vector p-norm over `dim`, by default the 2-norm of all elements. `p` may be 0 or infinite."""
    dims = reduced_dims("norm", input, dim)
    if p == "nuc":
        raise NotImplementedError("norm: the nuclear norm is not supported")
    if isinstance(p, str) and p != "fro":
        raise RuntimeError(f"norm: p must be a number or 'fro', got {p!r}")
    p = 2 if p is None or p == "fro" else float(p)
    if dtype is not None:
        input = input.to(dtype)
    require_floating("norm", input.dtype)
    values = widened(input)
    if p == 2:
        result = _power(values.square().sum(dims, keepdim), 0.5)
    elif p == 0:
        result = (values != 0).sum(dims, keepdim)
    elif p == 1:
        result = values.abs().sum(dims, keepdim)
    elif math.isinf(p):
        result = values.abs().amax(dims, keepdim) if p > 0 else values.abs().amin(dims, keepdim)
    else:
        result = _power(_power(values.abs(), p).sum(dims, keepdim), 1 / p)
    return result.to(input.dtype)


def normalize(
    input: Tensor, p: float = 2.0, dim: Any = 1, eps: float = 1e-12, out: Tensor | None = None
) -> Tensor:
    """`input` over its p-norm along `dim`, or over `eps` where that is larger."""
    return input.div(norm(input, p, dim, True).clamp_min(eps), out=out)


@public(out=True)
def logsumexp(input: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))` over `dim`, without overflow."""
    dims = reduced_dims("logsumexp", input, dim)
    dtype = input.dtype if input.dtype.is_floating_point else dtypes.get_default_dtype()
    values = widened(input.to(dtype))
    if not values.numel():
        return values.sum(dims, keepdim).log().to(dtype)
    peak = values.detach().amax(dims, True)
    peak = select_where(peak.isinf(), 0.0, peak)
    total = (values - peak).exp().sum(dims, keepdim)
    return total.log().add(peak.reshape(total.shape)).to(dtype)
