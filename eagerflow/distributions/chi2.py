"""The chi-squared distribution."""

from __future__ import annotations

from eagerflow._core.values.tensor import Tensor
from eagerflow.distributions.gamma import Gamma

__all__ = ["Chi2"]


class Chi2(Gamma):
    """The sum of `df` squares of standard normal variables."""

    def __init__(self, df: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        return self.concentration * 2
