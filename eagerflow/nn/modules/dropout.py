"""Dropout layers. In evaluation mode they return their input."""

from eagerflow._core.memory.counts import GONE, move
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.nn.dropout import check_probability
from eagerflow.nn import functional as F
from eagerflow.nn.modules.module import Module

__all__ = ["AlphaDropout", "Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "FeatureAlphaDropout"]


class _DropoutNd(Module):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        """Zero with probability `p`, and scale the rest by `1 / (1 - p)`; with `inplace`, in the input."""
        super().__init__()
        check_probability(self._get_name(), p)
        self.p = p
        self.inplace = inplace

    def extra_repr(self) -> str:
        return self._ef_settings("p", "inplace")


class Dropout(_DropoutNd):
    """In training, zeroes each element with probability `p`, and scales the others by `1 / (1 - p)`.

    After `eval()` it returns its input. It takes any shape, and with `inplace` overwrites the input.

    >>> nn.Dropout(0.5)(torch.ones(1000)).unique()
    tensor([0., 2.])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(move(input, input := GONE), self.p, self.training, self.inplace)


class Dropout1d(_DropoutNd):
    """Zeroes whole channels of (N, C, L) or (C, L)."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout1d(move(input, input := GONE), self.p, self.training, self.inplace)


class Dropout2d(_DropoutNd):
    """Zeroes whole channels of (N, C, H, W)."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout2d(move(input, input := GONE), self.p, self.training, self.inplace)


class Dropout3d(_DropoutNd):
    """Zeroes whole channels of (N, C, D, H, W) or (C, D, H, W)."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout3d(move(input, input := GONE), self.p, self.training, self.inplace)


class AlphaDropout(_DropoutNd):
    """Dropout for `SELU`, which keeps a mean of 0 and a variance of 1."""

    def forward(self, input: Tensor) -> Tensor:
        return F.alpha_dropout(input, self.p, self.training, self.inplace)


class FeatureAlphaDropout(_DropoutNd):
    """`AlphaDropout` of whole channels of (N, C, ...)."""

    def forward(self, input: Tensor) -> Tensor:
        return F.feature_alpha_dropout(input, self.p, self.training, self.inplace)
