"""Invertible functions, with the logarithms of their Jacobians' determinants."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.from_data import as_tensor, tensor
from eagerflow.distributions import constraints
from eagerflow.distributions._precision import Parametrized, on_twins
from eagerflow.distributions.utils import (
    _sum_rightmost,
    _triangle_side,
    broadcast_all,
    tril_matrix_to_vec,
    vec_to_tril_matrix,
)
from eagerflow.nn import functional as F

__all__ = [
    "AbsTransform",
    "AffineTransform",
    "CatTransform",
    "ComposeTransform",
    "CorrCholeskyTransform",
    "CumulativeDistributionTransform",
    "ExpTransform",
    "IndependentTransform",
    "LowerCholeskyTransform",
    "PositiveDefiniteTransform",
    "PowerTransform",
    "ReshapeTransform",
    "SigmoidTransform",
    "SoftmaxTransform",
    "SoftplusTransform",
    "StackTransform",
    "StickBreakingTransform",
    "TanhTransform",
    "Transform",
    "identity_transform",
]


def _with_event_dim(constraint: constraints.Constraint, event_dim: int) -> constraints.Constraint:
    missing = event_dim - constraint.event_dim
    return constraints.independent(constraint, missing) if missing > 0 else constraint


class Transform(Parametrized):
    """A subclass defines `_call`, `_inverse`, `log_abs_det_jacobian`, `domain` and `codomain`.

    With `cache_size=1` the latest result maps back to its argument exactly, however the inverse would round.
    """

    bijective = False
    domain: Any
    codomain: Any

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"{type(self).__name__}: expected a cache_size of 0 or 1, got {cache_size}")
        self._cache_size = cache_size
        self._cached_x_y: tuple[Any, Any] = None, None

    @property
    def event_dim(self) -> int:
        """How many of the last dimensions are transformed together."""
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError("this transform changes event_dim; read that of its domain or codomain")
        return self.domain.event_dim

    @property
    def inv(self) -> Transform:
        """The inverse transform."""
        return _Inverse(self)

    @property
    def sign(self) -> Any:
        """1 for a rising function of one variable, and -1 for a falling one."""
        raise NotImplementedError(f"{type(self).__name__} has no sign")

    def with_cache(self, cache_size: int = 1) -> Transform:
        """The same transform with this `cache_size`."""
        other = copy.copy(self)
        Transform.__init__(other, cache_size)
        return other

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """`log |det dy/dx|` at `y = self(x)`."""
        raise NotImplementedError(f"{type(self).__name__} has no log_abs_det_jacobian")

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        """The shape of the result for an argument of `shape`."""
        return shape

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        """The shape of the inverse's result for an argument of `shape`."""
        return shape

    def __call__(self, x: Tensor) -> Tensor:
        y = self._cached_x_y[1] if x is self._cached_x_y[0] else self._call(x)
        return self._ef_remember(x, y)[1]

    def _inv_call(self, y: Tensor) -> Tensor:
        x = self._cached_x_y[0] if y is self._cached_x_y[1] else self._inverse(y)
        return self._ef_remember(x, y)[0]

    def _ef_remember(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        if self._cache_size:
            self._cached_x_y = x, y
        return x, y

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define _call()")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no inverse")

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _Inverse(Transform):
    def __init__(self, forward: Transform) -> None:
        super().__init__()
        self._forward, self.bijective = forward, forward.bijective
        self.domain, self.codomain = forward.codomain, forward.domain

    @property
    def inv(self) -> Transform:
        return self._forward

    @property
    def sign(self) -> Any:
        return self._forward.sign

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self._forward.with_cache(cache_size).inv

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._forward.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self._forward.inverse_shape(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self._forward.forward_shape(shape)

    def _call(self, x: Tensor) -> Tensor:
        return self._forward._inv_call(x)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Inverse) and self._forward == other._forward

    def __repr__(self) -> str:
        return f"{self._forward!r}.inv"


class ComposeTransform(Transform):
    """The `parts`, applied first to last."""

    def __init__(self, parts: list[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [each.with_cache() for each in parts] if cache_size else parts
        self.bijective = all(each.bijective for each in parts)
        needed = growth = 0
        for each in parts:
            needed = max(needed, each.domain.event_dim - growth)
            growth += each.codomain.event_dim - each.domain.event_dim
        self.domain = _with_event_dim(parts[0].domain, needed) if parts else constraints.real
        self.codomain = _with_event_dim(parts[-1].codomain, needed + growth) if parts else constraints.real

    @property
    def inv(self) -> Transform:
        return ComposeTransform([each.inv for each in reversed(self.parts)])

    @property
    def sign(self) -> Any:
        return math.prod(each.sign for each in self.parts)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return ComposeTransform([each.with_cache(cache_size) for each in self.parts])

    @on_twins
    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        depth = self.domain.event_dim
        total = x.new_zeros(x.shape[: x.ndim - depth])
        for left, each in zip(reversed(range(len(self.parts))), self.parts):
            result, beyond = each(x) if left else y, depth - each.domain.event_dim
            total = total + _sum_rightmost(each.log_abs_det_jacobian(x, result), beyond)
            x, depth = result, beyond + each.codomain.event_dim
        return total

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return functools.reduce(lambda shape, each: each.forward_shape(shape), self.parts, shape)

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self.inv.forward_shape(shape)

    @on_twins
    def __call__(self, x: Tensor) -> Tensor:
        return functools.reduce(lambda x, each: each(x), self.parts, x)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ComposeTransform) and self.parts == other.parts

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.parts})"


identity_transform = ComposeTransform([])


class AffineTransform(Transform):
    """`loc + scale * x`. The Jacobian is summed over the last `event_dim` dimensions."""

    bijective = True

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, event_dim: int = 0, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = _with_event_dim(constraints.real, event_dim)

    @property
    def sign(self) -> Any:
        return self.scale.sign() if isinstance(self.scale, Tensor) else math.copysign(1, self.scale)

    @on_twins
    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        scale = self.scale if isinstance(self.scale, Tensor) else tensor(self.scale, dtype=y.dtype)
        return _sum_rightmost(scale.abs().log().expand(self.forward_shape(x.shape)), self.event_dim)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return ef.broadcast_shapes(shape, *(getattr(each, "shape", ()) for each in (self.loc, self.scale)))

    inverse_shape = forward_shape

    @on_twins
    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    @on_twins
    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, AffineTransform):
            return False
        return all(as_tensor(same).all() for same in (self.loc == other.loc, self.scale == other.scale))


class _Fixed(Transform):
    """A function without parameters."""

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other)

    def __hash__(self) -> int:
        return hash(type(self))


class _Rising(_Fixed):
    """A rising function of a real number."""

    domain = constraints.real
    bijective = True
    sign = 1


class ExpTransform(_Rising):
    """`exp(x)`."""

    codomain = constraints.positive

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


class SigmoidTransform(_Rising):
    """`sigmoid(x)`, kept just away from 0 and 1."""

    codomain = constraints.unit_interval

    @on_twins
    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return F.logsigmoid(x) + F.logsigmoid(-x)

    def _call(self, x: Tensor) -> Tensor:
        return self._ef_inside(x.sigmoid())

    @on_twins
    def _inverse(self, y: Tensor) -> Tensor:
        return self._ef_inside(y).logit()

    def _ef_inside(self, y: Tensor) -> Tensor:
        return y.clamp(ef.finfo(y.dtype).tiny, 1 - ef.finfo(y.dtype).eps)


class TanhTransform(_Rising):
    """`tanh(x)`. It rounds to 1 early, so give it `cache_size=1`."""

    codomain = constraints.interval(-1.0, 1.0)

    @on_twins
    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return 2 * _log_sech(x)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()


class SoftplusTransform(_Rising):
    """`log(1 + exp(x))`."""

    codomain = constraints.positive

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return F.logsigmoid(x)

    def _call(self, x: Tensor) -> Tensor:
        return F.softplus(x)

    @on_twins
    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()


class AbsTransform(_Fixed):
    """`abs(x)`. Its inverse picks the positive argument."""

    domain, codomain = constraints.real, constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class PowerTransform(Transform):
    """`x ** exponent`, for a positive `x`."""

    domain = codomain = constraints.positive
    bijective = True

    def __init__(self, exponent: Tensor | float, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    @property
    def sign(self) -> Any:
        return self.exponent.sign()

    @on_twins
    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        exponent = self._ef_exponent_for(x)
        return exponent.abs().log() + (exponent - 1).xlogy(x)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return ef.broadcast_shapes(shape, self.exponent.shape)

    inverse_shape = forward_shape

    def _call(self, x: Tensor) -> Tensor:
        return x.pow(self.exponent)

    @on_twins
    def _inverse(self, y: Tensor) -> Tensor:
        return y.pow(1 / self._ef_exponent_for(y))

    def _ef_exponent_for(self, value: Tensor) -> Tensor:
        return self.exponent.to(ef.result_type(value, self.exponent))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PowerTransform) and bool((self.exponent == other.exponent).all())


class CumulativeDistributionTransform(Transform):
    """`distribution.cdf(x)`, as a copula needs."""

    codomain = constraints.unit_interval
    bijective = True
    sign = 1

    def __init__(self, distribution: Any, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution, self.domain = distribution, distribution.support

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return ef.broadcast_shapes(shape, self.distribution.batch_shape)

    inverse_shape = forward_shape

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)


def _split(transform: Transform, shape: Sequence[int], depth: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The batch's shape, and the event's."""
    if len(shape) < depth:
        name = type(transform).__name__
        raise ValueError(f"{name}: expected at least {depth} dimensions, got shape {tuple(shape)}")
    return tuple(shape[: len(shape) - depth]), tuple(shape[len(shape) - depth :])


class SoftmaxTransform(_Fixed):
    """`softmax(x, -1)`. It is not one to one; `StickBreakingTransform` is."""

    domain, codomain = constraints.real_vector, constraints.simplex

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        _split(self, shape, 1)
        return shape

    inverse_shape = forward_shape

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


def _sums_after(values: Tensor) -> Tensor:
    """For each element of the last dimension, the sum of the later ones."""
    return F.pad(values, (-1, 1)).flip(-1).cumsum(-1).flip(-1)


class StickBreakingTransform(_Fixed):
    """From n numbers to n + 1 probabilities: each number takes a share of what is left. Zeros share alike."""

    domain, codomain = constraints.real_vector, constraints.simplex
    bijective = True

    @on_twins
    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self._ef_logarithms(x).sum(-1)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        batch, (size,) = _split(self, shape, 1)
        return ef.Size((*batch, size + 1))

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        batch, (size,) = _split(self, shape, 1)
        return ef.Size((*batch, size - 1))

    @on_twins
    def _call(self, x: Tensor) -> Tensor:
        return self._ef_logarithms(x).softmax(-1).clamp(min=ef.finfo(x.dtype).tiny)

    @on_twins
    def _inverse(self, y: Tensor) -> Tensor:
        taken, left = y[..., :-1], _sums_after(y)[..., :-1].clamp(min=ef.finfo(y.dtype).tiny)
        return taken.log() - left.log() + self._ef_even_odds(taken)

    def _ef_even_odds(self, x: Tensor) -> Tensor:
        return ef.arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()

    def _ef_logarithms(self, x: Tensor) -> Tensor:
        odds = x - self._ef_even_odds(x)
        return F.pad(F.logsigmoid(odds), (0, 1)) + F.pad(F.logsigmoid(-odds).cumsum(-1), (1, 0))


def _log_sech(x: Tensor) -> Tensor:
    return F.logsigmoid(2 * x) - x + math.log(2)


def _correlation_factor(partial: Tensor, log_rest: Tensor) -> Tensor:
    """The Cholesky factor with these partial correlations below its diagonal.

    `log_rest` is `log(1 - partial ** 2) / 2`, which callers know more exactly.
    """
    left = F.pad(log_rest.tril(-1), (1, -1)).cumsum(-1).exp().clamp(min=ef.finfo(partial.dtype).tiny)
    return (partial.tril(-1) + ef.eye(partial.shape[-1], dtype=partial.dtype, device=partial.device)) * left


class CorrCholeskyTransform(_Fixed):
    """From n (n - 1) / 2 numbers to the Cholesky factor of a correlation matrix of size n."""

    domain, codomain = constraints.real_vector, constraints.corr_cholesky
    bijective = True

    @on_twins
    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        log_rest = vec_to_tril_matrix(_log_sech(x), -1)
        places = ef.arange(log_rest.shape[-1], device=x.device)
        # Each number counts twice in the slope of its own tanh, and once for each later one in its row.
        return (log_rest * (places[:, None] - places + 1)).sum((-2, -1))

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        batch, (count,) = _split(self, shape, 1)
        return ef.Size((*batch, *[_triangle_side(count, -1)] * 2))

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        batch, (rows, columns) = _split(self, shape, 2)
        if rows != columns:
            raise ValueError(f"CorrCholeskyTransform: expected square matrices, got shape {tuple(shape)}")
        return ef.Size((*batch, rows * (rows - 1) // 2))

    @on_twins
    def _call(self, x: Tensor) -> Tensor:
        x = vec_to_tril_matrix(x, -1)
        return _correlation_factor(x.tanh(), _log_sech(x))

    @on_twins
    def _inverse(self, y: Tensor) -> Tensor:
        return (tril_matrix_to_vec(y, -1) * tril_matrix_to_vec(_sums_after(y.square()), -1).rsqrt()).asinh()


class LowerCholeskyTransform(_Fixed):
    """The lower triangle of a matrix, with the exponential of its diagonal."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + x.diagonal(0, -2, -1).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + y.diagonal(0, -2, -1).log().diag_embed()


class PositiveDefiniteTransform(_Fixed):
    """The matrix whose Cholesky factor `LowerCholeskyTransform` gives."""

    domain, codomain = LowerCholeskyTransform.domain, constraints.positive_definite

    @on_twins
    def _call(self, x: Tensor) -> Tensor:
        factor = LowerCholeskyTransform()(x)
        return factor @ factor.mT

    @on_twins
    def _inverse(self, y: Tensor) -> Tensor:
        return LowerCholeskyTransform().inv(ef.linalg.cholesky(y))


class ReshapeTransform(Transform):
    """Gives the last dimensions, of `in_shape`, the shape `out_shape`."""

    bijective = True

    def __init__(self, in_shape: Sequence[int], out_shape: Sequence[int], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.in_shape, self.out_shape = ef.Size(in_shape), ef.Size(out_shape)
        if self.in_shape.numel() != self.out_shape.numel():
            raise ValueError(
                f"ReshapeTransform: {in_shape} and {out_shape} hold different numbers of elements"
            )
        self.domain = constraints.independent(constraints.real, len(in_shape))
        self.codomain = constraints.independent(constraints.real, len(out_shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(_split(self, x.shape, len(self.in_shape))[0])

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self._ef_swapped(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self._ef_swapped(shape, self.out_shape, self.in_shape)

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def _ef_swapped(self, shape: Sequence[int], old: ef.Size, new: ef.Size) -> ef.Size:
        batch, event = _split(self, shape, len(old))
        if event != old:
            raise ValueError(
                f"ReshapeTransform: expected a shape that ends in {tuple(old)}, got {tuple(shape)}"
            )
        return ef.Size((*batch, *new))


class IndependentTransform(Transform):
    """`base_transform`, with its Jacobian summed over `reinterpreted_batch_ndims` more dimensions."""

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.base_transform, self.reinterpreted_batch_ndims = base_transform, reinterpreted_batch_ndims
        self.bijective = base_transform.bijective
        self.domain = constraints.independent(base_transform.domain, reinterpreted_batch_ndims)
        self.codomain = constraints.independent(base_transform.codomain, reinterpreted_batch_ndims)

    @property
    def sign(self) -> Any:
        return self.base_transform.sign

    @on_twins
    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _sum_rightmost(self.base_transform.log_abs_det_jacobian(x, y), self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self.base_transform.inverse_shape(shape)

    def _call(self, x: Tensor) -> Tensor:
        _split(self, x.shape, self.domain.event_dim)
        return self.base_transform(x)

    def _inverse(self, y: Tensor) -> Tensor:
        _split(self, y.shape, self.codomain.event_dim)
        return self.base_transform.inv(y)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_transform!r}, {self.reinterpreted_batch_ndims})"


class _Joined(Transform):
    """A transform for each piece along `dim`."""

    def __init__(self, tseq: Iterable[Transform], dim: int, cache_size: int) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim = list(tseq), dim
        if not self.transforms or not all(isinstance(each, Transform) for each in self.transforms):
            raise AssertionError(f"{type(self).__name__}: expected transforms, got {self.transforms}")
        self.bijective = all(each.bijective for each in self.transforms)

    @on_twins
    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        depth, pieces = self.domain.event_dim, zip(self.transforms, self._ef_pieces(x), self._ef_pieces(y))
        parts = [each.log_abs_det_jacobian(a, b) for each, a, b in pieces]
        kept, dim = x.ndim - depth, self.dim % x.ndim
        if dim >= kept:
            return ef.stack([_sum_rightmost(each, each.ndim - kept) for each in parts]).sum(0)
        rank = min(each.ndim for each in parts)
        return self._ef_join([_sum_rightmost(each, each.ndim - rank) for each in parts], dim)

    def _call(self, x: Tensor) -> Tensor:
        return self._ef_join([each(a) for each, a in zip(self.transforms, self._ef_pieces(x))], self.dim)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._ef_join([each.inv(b) for each, b in zip(self.transforms, self._ef_pieces(y))], self.dim)

    def _ef_require_size(self, value: Tensor, size: int) -> None:
        if value.size(self.dim) != size:
            raise AssertionError(
                f"{type(self).__name__}: expected size {size} in dim {self.dim}, got {tuple(value.shape)}"
            )

    def _ef_pieces(self, value: Tensor) -> Sequence[Tensor]:
        raise NotImplementedError

    def _ef_join(self, pieces: list[Tensor], dim: int) -> Tensor:
        raise NotImplementedError


class CatTransform(_Joined):
    """A transform for each piece along `dim`. The pieces have the `lengths`, by default 1."""

    def __init__(
        self,
        tseq: Iterable[Transform],
        dim: int = 0,
        lengths: Iterable[int] | None = None,
        cache_size: int = 0,
    ) -> None:
        super().__init__(tseq, dim, cache_size)
        self.domain = constraints.cat([each.domain for each in self.transforms], dim, lengths)
        self.lengths, self.length = self.domain.lengths, sum(self.domain.lengths)
        self.codomain = constraints.cat([each.codomain for each in self.transforms], dim, self.lengths)

    def _ef_pieces(self, value: Tensor) -> Sequence[Tensor]:
        self._ef_require_size(value, self.length)
        return value.split(self.lengths, self.dim)

    def _ef_join(self, pieces: list[Tensor], dim: int) -> Tensor:
        return ef.cat(pieces, dim)


class StackTransform(_Joined):
    """A transform for each slice along `dim`."""

    def __init__(self, tseq: Iterable[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(tseq, dim, cache_size)
        self.domain = constraints.stack([each.domain for each in self.transforms], dim)
        self.codomain = constraints.stack([each.codomain for each in self.transforms], dim)

    def _ef_pieces(self, value: Tensor) -> Sequence[Tensor]:
        self._ef_require_size(value, len(self.transforms))
        return value.unbind(self.dim)

    def _ef_join(self, pieces: list[Tensor], dim: int) -> Tensor:
        return ef.stack(pieces, dim)
