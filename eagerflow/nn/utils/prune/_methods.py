"""Ways to choose what is pruned. An `amount` is a count if it is an integer, and else a share."""

from __future__ import annotations

import numbers
from typing import Any

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn.utils.prune._base import BasePruningMethod, channel_dim


class Identity(BasePruningMethod):
    """Prunes nothing, but adds the mask."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask


class CustomFromMask(BasePruningMethod):
    """Prunes where `mask` is zero."""

    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        if self.mask.shape != default_mask.shape:
            raise AssertionError(
                f"prune: expected a mask of shape {tuple(default_mask.shape)}, got {tuple(self.mask.shape)}"
            )
        return default_mask * self.mask.to(default_mask)


class _ByAmount(BasePruningMethod):
    def __init__(self, amount: float) -> None:
        if not isinstance(amount, numbers.Real):
            raise TypeError(f"prune: amount should be an int or a float, got {type(amount).__name__}")
        if not (amount >= 0 and (isinstance(amount, numbers.Integral) or amount <= 1)):
            raise ValueError(
                f"prune: amount should be a non-negative int, or a float from 0 to 1, got {amount}"
            )
        self.amount: Any = amount

    def _ef_lowest(self, scores: Tensor) -> Tensor:
        """True at the `amount` lowest scores."""
        size = scores.numel()
        count = int(self.amount) if isinstance(self.amount, numbers.Integral) else round(self.amount * size)
        if count > size:
            raise ValueError(
                f"prune: amount={count} should be at most {size}, which is what is left to prune"
            )
        lowest = scores.flatten().topk(count, largest=False, sorted=False).indices
        return scores.new_zeros(size, dtype=ef.bool).index_fill_(0, lowest, True).view(scores.shape)


class RandomUnstructured(_ByAmount):
    """Prunes random entries."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask.masked_fill(self._ef_lowest(ef.rand_like(t, dtype=ef.float64)), 0)


class L1Unstructured(_ByAmount):
    """Prunes the entries of least magnitude."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask.masked_fill(self._ef_lowest(t.abs()), 0)


class RandomStructured(_ByAmount):
    """Prunes random channels along `dim`."""

    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, dim: int = -1) -> None:
        super().__init__(amount)
        self.dim = dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        dim = channel_dim(t, self.dim)
        shape = [size if each == dim else 1 for each, size in enumerate(t.shape)]
        return default_mask.masked_fill(self._ef_lowest(ef.rand(shape, dtype=ef.float64, device=t.device)), 0)


class LnStructured(_ByAmount):
    """Prunes the channels along `dim` whose `n`-norm is least."""

    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, n: Any, dim: int = -1) -> None:
        super().__init__(amount)
        self.n, self.dim = n, dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        dim = channel_dim(t, self.dim)
        norms = t.norm(self.n, [each for each in range(t.ndim) if each != dim], keepdim=True)
        return default_mask.masked_fill(self._ef_lowest(norms), 0)
