"""The transforms that carry unconstrained numbers into each constraint's set."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions import constraints, transforms
from eagerflow.distributions.constraints import Constraint
from eagerflow.distributions.transforms import Transform

__all__ = ["ConstraintRegistry", "biject_to", "transform_to"]

_Factory = Callable[[Any], Transform]


class ConstraintRegistry:
    """Called with a constraint, it gives the transform that is registered for its class."""

    def __init__(self) -> None:
        self._registry: dict[type, _Factory] = {}

    def register(self, constraint: Any, factory: _Factory | None = None) -> Any:
        """Use `factory(constraint)` for this class of constraints. Without `factory`, a decorator."""
        if factory is None:
            return lambda factory: self.register(constraint, factory)
        kind = type(constraint) if isinstance(constraint, Constraint) else constraint
        if not isinstance(kind, type) or not issubclass(kind, Constraint):
            raise TypeError(f"register: expected a Constraint or a subclass, got {constraint!r}")
        self._registry[kind] = factory
        return factory

    def __call__(self, constraint: Constraint) -> Transform:
        if type(constraint) not in self._registry:
            raise NotImplementedError(f"no transform is registered for {constraint}; add one with register")
        return self._registry[type(constraint)](constraint)


def _beyond(bound: Any, direction: int) -> Transform:
    return transforms.ComposeTransform(
        [transforms.ExpTransform(), transforms.AffineTransform(bound, direction)]
    )


def _between(constraint: constraints.interval) -> Transform:
    low, high, squash = constraint.lower_bound, constraint.upper_bound, transforms.SigmoidTransform()
    if not isinstance(low, Tensor) and not isinstance(high, Tensor) and (low, high) == (0, 1):
        return squash
    return transforms.ComposeTransform([squash, transforms.AffineTransform(low, high - low)])


def _with_shared_rules() -> ConstraintRegistry:
    registry = ConstraintRegistry()
    rules: dict[Any, _Factory] = {
        constraints.real: lambda _: transforms.identity_transform,
        constraints.greater_than: lambda given: _beyond(given.lower_bound, 1),
        constraints.greater_than_eq: lambda given: _beyond(given.lower_bound, 1),
        constraints.less_than: lambda given: _beyond(given.upper_bound, -1),
        constraints.interval: _between,
        constraints.half_open_interval: _between,
        constraints.corr_cholesky: lambda _: transforms.CorrCholeskyTransform(),
        constraints.independent: lambda given: transforms.IndependentTransform(
            registry(given.base_constraint), given.reinterpreted_batch_ndims
        ),
        constraints.cat: lambda given: transforms.CatTransform(
            map(registry, given.cseq), given.dim, given.lengths
        ),
        constraints.stack: lambda given: transforms.StackTransform(map(registry, given.cseq), given.dim),
    }
    for constraint, factory in rules.items():
        registry.register(constraint, factory)
    return registry


biject_to = _with_shared_rules()  # one to one, with a Jacobian: for samplers
biject_to.register(constraints.simplex, lambda _: transforms.StickBreakingTransform())

transform_to = _with_shared_rules()  # cheaper, and maybe many to one: for optimizers
transform_to.register(constraints.simplex, lambda _: transforms.SoftmaxTransform())
transform_to.register(constraints.lower_cholesky, lambda _: transforms.LowerCholeskyTransform())
transform_to.register(constraints.positive_definite, lambda _: transforms.PositiveDefiniteTransform())
transform_to.register(constraints.positive_semidefinite, lambda _: transforms.PositiveDefiniteTransform())
