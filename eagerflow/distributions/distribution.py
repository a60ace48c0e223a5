"""The base class."""

from __future__ import annotations

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

import eagerflow as ef
from eagerflow._core.homes import is_built_in
from eagerflow._core.mode import warn
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import all_samples
from eagerflow._ops.create.from_data import as_tensor
from eagerflow.distributions import constraints
from eagerflow.distributions._precision import Parametrized, on_twins
from eagerflow.distributions.utils import lazy_property

__all__ = ["Distribution"]


_FORMULAS = ("mean", "mode", "variance", "stddev", "log_prob", "cdf", "icdf", "entropy")


class Distribution(Parametrized):
    """A batch of distributions. A sample has the shape `sample_shape + batch_shape + event_shape`.

    With `validate_args`, on by default, parameters must meet `arg_constraints` and values be in `support`.
    """

    has_rsample = False
    has_enumerate_support = False
    arg_constraints: Any = MappingProxyType({})
    support: Any = None
    _validate_args = __debug__

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        self._batch_shape, self._event_shape = ef.Size(batch_shape), ef.Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if not self._validate_args:
            return
        for name, constraint in self.arg_constraints.items():
            unread = name not in vars(self) and isinstance(getattr(type(self), name, None), lazy_property)
            if not unread and not constraints.is_dependent(constraint):
                self._ef_require(f"parameter {name}", constraint, as_tensor(getattr(self, name)))

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        for name in vars(cls).keys() & _FORMULAS if is_built_in(cls) else ():
            member = vars(cls)[name]
            is_property = isinstance(member, property)
            setattr(cls, name, member.getter(on_twins(member.fget)) if is_property else on_twins(member))

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Turn validation on or off, for distributions that are not given `validate_args`."""
        if value not in (True, False):
            raise ValueError(f"set_default_validate_args: expected True or False, got {value!r}")
        Distribution._validate_args = value

    @property
    def batch_shape(self) -> ef.Size:
        """The shape over which the parameters vary."""
        return self._batch_shape

    @property
    def event_shape(self) -> ef.Size:
        """The shape of one draw from one distribution."""
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        raise self._ef_lacks("mean")

    @property
    def mode(self) -> Tensor:
        raise self._ef_lacks("mode")

    @property
    def variance(self) -> Tensor:
        raise self._ef_lacks("variance")

    @property
    @on_twins
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws through which no gradient flows."""
        with ef.no_grad():
            return self.rsample(sample_shape)

    def sample_n(self, n: int) -> Tensor:
        """The older spelling of `sample((n,))`."""
        warn("sample_n(n) is deprecated; use sample((n,))", FutureWarning)
        return self.sample((n,))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws that are differentiable in the parameters."""
        raise self._ef_lacks("rsample")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density, or of the probability, at `value`."""
        raise self._ef_lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of at most `value`."""
        raise self._ef_lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The quantile function: the inverse of `cdf`."""
        raise self._ef_lacks("icdf")

    def entropy(self) -> Tensor:
        """The entropy of each distribution, in nats."""
        raise self._ef_lacks("entropy")

    @on_twins
    def perplexity(self) -> Tensor:
        """The exponential of the entropy."""
        return self.entropy().exp()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along the first dimension; with `expand`, repeated over the batch."""
        raise self._ef_lacks("enumerate_support")

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Any:
        """The same distributions over a larger batch, with no copy of the parameters."""
        shape, depth = ef.Size(batch_shape), len(self._batch_shape)
        if ef.broadcast_shapes(self._batch_shape, shape) != shape:
            raise RuntimeError(f"expand: a batch of shape {self._batch_shape} does not expand to {shape}")
        new = self._get_checked_instance(type(self), _instance)
        for name, value in vars(self).items():
            if isinstance(value, Distribution):
                value = value.expand(shape + value.batch_shape[depth:])
            elif isinstance(value, Tensor) and name in self.arg_constraints:
                value = value.expand(shape + value.shape[depth:])
            vars(new).setdefault(name, value)
        new._batch_shape = shape
        return new

    def _get_checked_instance(self, cls: type, _instance: Any = None) -> Any:
        return object.__new__(type(self)) if _instance is None else _instance

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> ef.Size:
        return ef.Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _ef_enumerated(self, values: Tensor, expand: bool) -> Tensor:
        values = values.view(len(values), *(1 for _ in self._batch_shape), *self._event_shape)
        return values.expand(self._extended_shape((len(values),))) if expand else values

    def _ef_lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {name}")

    def _ef_require(self, what: str, constraint: constraints.Constraint, value: Tensor) -> None:
        if not value.is_meta and not all_samples(constraint.check(value)).all():
            raise ValueError(f"{type(self).__name__}: expected {what} to be in {constraint}, got\n{value}")

    def _validate_sample(self, value: Tensor) -> None:
        name, expected = type(self).__name__, self._extended_shape()
        if not isinstance(value, Tensor):
            raise ValueError(f"{name}: expected a tensor as the value, got {type(value).__name__}")
        event = value.shape[max(0, value.ndim - len(self._event_shape)) :]
        sizes = zip(reversed(value.shape), reversed(expected))
        if event != self._event_shape or any(a != b and 1 not in (a, b) for a, b in sizes):
            raise ValueError(
                f"{name}: a value of shape {tuple(value.shape)} does not fit the batch shape "
                f"{tuple(self._batch_shape)} and the event shape {tuple(self._event_shape)}"
            )
        if (support := self.support) is not None:
            self._ef_require("the value", support, value)

    def _ef_checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value.to(self._ef_sample_dtype) if self._ef_sample_dtype else value)
        return value

    def __repr__(self) -> str:
        given = {name: as_tensor(value) for name, value in vars(self).items() if name in self.arg_constraints}
        shown = (
            f"{name}: {value.item() if value.numel() == 1 else value.shape}" for name, value in given.items()
        )
        parts = (repr(each) for each in vars(self).values() if isinstance(each, Distribution))
        return f"{type(self).__name__}({', '.join((*shown, *parts))})"
