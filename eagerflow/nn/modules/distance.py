"""Layers that compare two sets of vectors."""

from eagerflow._core.values.tensor import Tensor
from eagerflow.nn import functional as F
from eagerflow.nn.modules._function import FunctionLayer

__all__ = ["CosineSimilarity", "PairwiseDistance"]


class CosineSimilarity(FunctionLayer):
    """The cosine of the angle between vectors along `dim`."""

    _ef_function = F.cosine_similarity
    _ef_arguments = ("dim", "eps")

    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        super().__init__()
        self.dim = dim
        self.eps = eps

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:  # type: ignore[override]
        return self._ef_call(x1, x2)


class PairwiseDistance(FunctionLayer):
    """The p-norm of `x1 - x2 + eps` along the last dimension."""

    _ef_function = F.pairwise_distance
    _ef_arguments = ("norm", "eps", "keepdim")

    def __init__(self, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> None:
        super().__init__()
        self.norm = p
        self.eps = eps
        self.keepdim = keepdim

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:  # type: ignore[override]
        return self._ef_call(x1, x2)
