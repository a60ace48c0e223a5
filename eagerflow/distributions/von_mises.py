"""The von Mises distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import MappingProxyType

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import holds_anywhere
from eagerflow.distributions import constraints
from eagerflow.distributions.distribution import Distribution
from eagerflow.distributions.utils import (
    _float_if_integer,
    broadcast_all,
)

__all__ = ["VonMises"]


class VonMises(Distribution):
    """An angle about `loc`, which a larger `concentration` holds closer. Samples lie from -pi to pi."""

    arg_constraints = MappingProxyType({"loc": constraints.real, "concentration": constraints.positive})
    support = constraints.real

    def __init__(
        self, loc: Tensor | float, concentration: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.loc, self.concentration = map(_float_if_integer, broadcast_all(loc, concentration))
        super().__init__(self.loc.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        """The circular mean."""
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        """The circular variance."""
        wide = self.concentration.double()
        return (1 - ef.special.i1e(wide) / ef.special.i0e(wide)).to(self.concentration.dtype)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """By Best and Fisher's rejection from a wrapped Cauchy variable, in a form where nothing cancels."""
        kappa = self.concentration.detach().double()
        root = 1 + (2 * kappa).hypot(kappa.new_ones(()))
        pull = 2 * kappa / root
        turns = kappa.new_zeros(self._extended_shape(sample_shape))
        pending = ef.ones_like(turns, dtype=ef.bool)
        while holds_anywhere(pending):
            turns = ef.empty_like(turns).uniform_(-math.pi, math.pi).where(pending, turns)
            c = 1 / (1 + pull * turns.cos())
            pending = pending & (ef.rand_like(turns) > c * (1 - c).exp())
        angle = self.loc.detach() + 2 * ((turns / 2).tan() * (2 / root).sqrt() / (1 + pull)).atan()
        return ((angle + math.pi) % math.tau - math.pi).to(self.loc.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        half_chord = ((self._ef_checked(value) - self.loc) / 2).sin()
        return (
            -2 * self.concentration * half_chord.square()
            - (math.tau * ef.special.i0e(self.concentration)).log()
        )
