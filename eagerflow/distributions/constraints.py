"""Sets of valid values, against which parameters and samples are checked."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions.utils import _sum_rightmost

__all__ = [
    "Constraint",
    "MixtureSameFamilyConstraint",
    "boolean",
    "cat",
    "corr_cholesky",
    "dependent",
    "dependent_property",
    "greater_than",
    "greater_than_eq",
    "half_open_interval",
    "independent",
    "integer_interval",
    "interval",
    "is_dependent",
    "less_than",
    "lower_cholesky",
    "lower_triangular",
    "multinomial",
    "nonnegative",
    "nonnegative_integer",
    "one_hot",
    "positive",
    "positive_definite",
    "positive_integer",
    "positive_semidefinite",
    "real",
    "real_vector",
    "simplex",
    "square",
    "stack",
    "symmetric",
    "unit_interval",
]


class Constraint:
    """A set of values. Each takes up the last `event_dim` dimensions of a tensor."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        """Whether each value is in the set."""
        raise NotImplementedError(f"{type(self).__name__} must define check()")

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__.lstrip('_').title().replace('_', '')}({shown})"


class _Dependent(Constraint):
    def check(self, value: Tensor) -> Tensor:
        raise ValueError("a dependent constraint cannot be checked without its distribution")


def is_dependent(constraint: object) -> bool:
    """Whether the set depends on other parameters, and so cannot be checked by itself."""
    return isinstance(constraint, _Dependent)


class dependent_property(property, _Dependent):
    """A property that gives an instance's constraint, and that the class shows as `dependent`."""

    def __init__(self, fn: Any = None, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        super().__init__(fn)
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, fn: Callable[[Any], Constraint]) -> dependent_property:
        return dependent_property(fn, is_discrete=self.is_discrete, event_dim=self.event_dim)


class independent(Constraint):
    """A constraint whose last `reinterpreted_batch_ndims` dimensions are checked together."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint, self.reinterpreted_batch_ndims = base_constraint, reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        if value.ndim < self.event_dim:
            raise ValueError(f"expected a value of at least {self.event_dim} dimensions, got {value.ndim}")
        return _sum_rightmost(~self.base_constraint.check(value), self.reinterpreted_batch_ndims) == 0


class _LowerBounded(Constraint):
    def __init__(self, lower_bound: Any) -> None:
        self.lower_bound = lower_bound


class greater_than(_LowerBounded):
    """The numbers above `lower_bound`."""

    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


class greater_than_eq(_LowerBounded):
    """The numbers from `lower_bound` on."""

    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


class less_than(Constraint):
    """The numbers below `upper_bound`."""

    def __init__(self, upper_bound: Any) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


class interval(Constraint):
    """The numbers between the bounds, both included."""

    def __init__(self, lower_bound: Any, upper_bound: Any) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class half_open_interval(interval):
    """The numbers between the bounds, without the upper."""

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


class integer_interval(interval):
    """The integers between the bounds, both included."""

    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        inside = super().check(value)
        return inside & (value % 1 == 0) if value.is_floating_point() else inside


class multinomial(Constraint):
    """Vectors of counts that sum to at most `upper_bound`."""

    is_discrete, event_dim = True, 1

    def __init__(self, upper_bound: int) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


class _Real(Constraint):
    def check(self, value: Tensor) -> Tensor:
        return value == value


class _Simplex(Constraint):
    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        slack = max(1e-6, 2 * ef.finfo(value.dtype).eps) if value.is_floating_point() else 0
        return (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() <= slack)


class _OneHot(Constraint):
    is_discrete, event_dim = True, 1

    def check(self, value: Tensor) -> Tensor:
        return boolean.check(value).all(-1) & (value.sum(-1) == 1)


def _throughout(matrices: Tensor) -> Tensor:
    return matrices.flatten(-2).all(-1)


class _Square(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        if value.shape[-1] != value.shape[-2]:
            return value.new_zeros(value.shape[:-2], dtype=ef.bool)
        return self._ef_check_square(value.detach())

    def _ef_check_square(self, value: Tensor) -> Tensor:
        return value.new_ones(value.shape[:-2], dtype=ef.bool)


class _Symmetric(_Square):
    def _ef_check_square(self, value: Tensor) -> Tensor:
        return _throughout(value.isclose(value.mT, atol=1e-6))


class _PositiveSemidefinite(_Symmetric):
    def _ef_check_square(self, value: Tensor) -> Tensor:
        usable = super()._ef_check_square(value) & _throughout(value.isfinite())
        return usable & (ef.linalg.eigvalsh(value.where(usable[..., None, None], 0)) >= 0).all(-1)


class _PositiveDefinite(_Symmetric):
    def _ef_check_square(self, value: Tensor) -> Tensor:
        return super()._ef_check_square(value) & (ef.linalg.cholesky_ex(value)[1] == 0)


class _LowerTriangular(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return _throughout(value.tril() == value)


class _LowerCholesky(_LowerTriangular):
    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & (value.diagonal(0, -2, -1) > 0).all(-1)


class _CorrCholesky(_LowerCholesky):
    def check(self, value: Tensor) -> Tensor:
        slack = 10 * value.shape[-1] * ef.finfo(value.dtype).eps
        return super().check(value) & ((value.detach().norm(dim=-1) - 1).abs() <= slack).all(-1)


class _Joined(Constraint):
    def __init__(self, cseq: Iterable[Constraint], dim: int = 0) -> None:
        self.cseq, self.dim = list(cseq), dim
        if not self.cseq or not all(isinstance(each, Constraint) for each in self.cseq):
            raise AssertionError(f"{type(self).__name__}: expected constraints, got {self.cseq}")
        self.is_discrete = any(each.is_discrete for each in self.cseq)
        self.event_dim = max(each.event_dim for each in self.cseq)


class cat(_Joined):
    """A constraint for each piece along `dim`. The pieces have the `lengths`, by default 1."""

    def __init__(
        self, cseq: Iterable[Constraint], dim: int = 0, lengths: Iterable[int] | None = None
    ) -> None:
        super().__init__(cseq, dim)
        self.lengths = [1] * len(self.cseq) if lengths is None else list(lengths)
        if len(self.lengths) != len(self.cseq):
            raise AssertionError(f"cat: expected {len(self.cseq)} lengths, got {self.lengths}")

    def check(self, value: Tensor) -> Tensor:
        pieces = zip(self.cseq, value.split(self.lengths, self.dim))
        return ef.cat([each.check(piece) for each, piece in pieces], self.dim)


class stack(_Joined):
    """A constraint for each slice along `dim`."""

    def __init__(self, cseq: Iterable[Constraint], dim: int = 0) -> None:
        super().__init__(cseq, dim)
        self.event_dim += -self.event_dim <= dim < 0

    def check(self, value: Tensor) -> Tensor:
        slices = zip(self.cseq, value.unbind(self.dim), strict=True)
        return ef.stack([each.check(piece) for each, piece in slices], self.dim)


class MixtureSameFamilyConstraint(Constraint):
    """The values that meet `base_constraint` for any component, along its last batch dimension."""

    def __init__(self, base_constraint: Constraint) -> None:
        self.base_constraint = base_constraint
        self.is_discrete, self.event_dim = base_constraint.is_discrete, base_constraint.event_dim

    def check(self, value: Tensor) -> Tensor:
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).any(-1)


dependent: Constraint = _Dependent()
real: Constraint = _Real()
real_vector: Constraint = independent(real, 1)
positive: Constraint = greater_than(0.0)
nonnegative: Constraint = greater_than_eq(0.0)
unit_interval: Constraint = interval(0.0, 1.0)
boolean: Constraint = integer_interval(0, 1)
nonnegative_integer: Constraint = integer_interval(0, math.inf)
positive_integer: Constraint = integer_interval(1, math.inf)
simplex: Constraint = _Simplex()
one_hot: Constraint = _OneHot()
lower_cholesky: Constraint = _LowerCholesky()
positive_definite: Constraint = _PositiveDefinite()
positive_semidefinite: Constraint = _PositiveSemidefinite()
lower_triangular: Constraint = _LowerTriangular()
corr_cholesky: Constraint = _CorrCholesky()
square: Constraint = _Square()
symmetric: Constraint = _Symmetric()
