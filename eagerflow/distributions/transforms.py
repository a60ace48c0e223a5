"""Invertible functions, with the logarithms of their Jacobians' determinants."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Sequence
from typing import Any

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.from_data import as_tensor, tensor
from eagerflow.distributions import constraints
from eagerflow.distributions._precision import Parametrized, on_twins
from eagerflow.distributions.utils import _sum_rightmost
from eagerflow.nn import functional as F

__all__ = [
    "AffineTransform",
    "ComposeTransform",
    "ExpTransform",
    "SigmoidTransform",
    "SoftplusTransform",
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


class _Rising(Transform):
    """A rising function of a real number, without parameters."""

    domain = constraints.real
    bijective = True
    sign = 1

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other)

    def __hash__(self) -> int:
        return hash(type(self))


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
        return 2 * (F.logsigmoid(2 * x) - x + math.log(2))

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
