"""Dropping whole residual branches."""

import eagerflow as ef
from eagerflow import fx, nn
from eagerflow._core.dispatch.precision import widened
from eagerflow._core.values.tensor import Tensor

__all__ = ["StochasticDepth", "stochastic_depth"]


@fx.wrap
def stochastic_depth(input: Tensor, p: float, mode: str, training: bool = True) -> Tensor:
    """Zero the whole "batch", or each "row" of it, with probability `p`, and scale up what is left."""
    if not 0 <= p <= 1 or mode not in ("batch", "row"):
        raise ValueError(f"stochastic_depth: expected p in [0, 1] and 'batch' or 'row', got {p} and {mode!r}")
    if not training or p == 0:
        return input
    shape = [len(input) if mode == "row" else 1] + [1] * (input.ndim - 1)
    kept = ef.empty(shape, dtype=input.dtype, device=input.device).bernoulli_(1 - p)
    return (input * (widened(kept) / (1 - p) if p < 1 else kept)).to(input.dtype)


class StochasticDepth(nn.Module):
    """`stochastic_depth` while training."""

    def __init__(self, p: float, mode: str) -> None:
        super().__init__()
        self.p, self.mode = p, mode

    def forward(self, input: Tensor) -> Tensor:
        return stochastic_depth(input, self.p, self.mode, self.training)

    def extra_repr(self) -> str:
        return f"p={self.p}, mode={self.mode}"
