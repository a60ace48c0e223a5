"""Tables of learned vectors."""

from __future__ import annotations

from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor
from eagerflow._ops.nn.embedding import padding_row
from eagerflow.nn import functional as F
from eagerflow.nn import init
from eagerflow.nn.modules.module import Module
from eagerflow.nn.parameter import Parameter

__all__ = ["Embedding", "EmbeddingBag"]


class _Table(Module):
    weight: Parameter

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.num_embeddings = num_embeddings
        self.embedding_dim = embedding_dim
        self.padding_idx = None if padding_idx is None else padding_row(padding_idx, num_embeddings)
        self.max_norm = max_norm
        self.norm_type = norm_type
        self.scale_grad_by_freq = scale_grad_by_freq
        self.sparse = sparse
        shape = (num_embeddings, embedding_dim)
        if _weight is None:
            self._ef_create("weight", shape, device=device, dtype=dtype)
            self.reset_parameters()
            if _freeze:
                self.weight.requires_grad = False
        elif _weight.shape == shape:
            self.weight = Parameter(_weight.to(device=device, dtype=dtype), requires_grad=not _freeze)
        else:
            raise ValueError(f"Embedding: expected a weight of shape {shape}, got {tuple(_weight.shape)}")

    def reset_parameters(self) -> None:
        """Draw the table from a standard normal, and zero the padding row."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx].zero_()

    def extra_repr(self) -> str:
        defaults = {"padding_idx": None, "max_norm": None, "norm_type": 2, "scale_grad_by_freq": False}
        changed = [
            self._ef_settings(name) for name, value in defaults.items() if getattr(self, name) != value
        ]
        return ", ".join([str(self.num_embeddings), str(self.embedding_dim), *changed])


def _table_shape(embeddings: Tensor) -> tuple[int, int]:
    require_tensor("from_pretrained", embeddings, "embeddings")
    if embeddings.ndim != 2:
        raise ValueError(f"from_pretrained: expected a 2-D table, got shape {tuple(embeddings.shape)}")
    return embeddings.shape[0], embeddings.shape[1]


class Embedding(_Table):
    """Looks integer indices up in `weight`: an input of shape (...) gives (..., embedding_dim).

    Args:
        num_embeddings, embedding_dim: The shape of `weight`, which starts standard normal.
        padding_idx: A row that starts as zeros and gets no gradient.
        max_norm, norm_type: A row that is looked up is first scaled down, in place, to at most this norm.
        scale_grad_by_freq: Divides a row's gradient by how often the input has its index.
        sparse: Gives `weight` a sparse gradient, which only some optimizers take.

    >>> tokens = torch.tensor([[5, 2, 0], [7, 7, 1]])
    >>> nn.Embedding(1000, 64, padding_idx=0)(tokens).shape
    torch.Size([2, 3, 64])
    """

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Embedding:
        """A layer whose weight shares the memory of `embeddings`. With `freeze` it is not trained."""
        rows, width = _table_shape(embeddings)
        return cls(
            rows, width, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse, embeddings, freeze
        )

    def extra_repr(self) -> str:
        return super().extra_repr() + ", sparse=True" * bool(self.sparse)

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(
            input,
            self.weight,
            self.padding_idx,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.sparse,
        )


class EmbeddingBag(_Table):
    """The "sum", "mean" or "max" of each bag's embeddings. See `nn.functional.embedding_bag`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        super().__init__(num_embeddings, embedding_dim, *options, _weight, False, device, dtype)
        self.mode = mode
        self.include_last_offset = include_last_offset

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> EmbeddingBag:
        """A layer whose weight shares the memory of `embeddings`. With `freeze` it is not trained."""
        options = max_norm, norm_type, scale_grad_by_freq, mode, sparse
        rows, width = _table_shape(embeddings)
        layer = cls(rows, width, *options, embeddings, include_last_offset, padding_idx)
        return layer.requires_grad_(not freeze)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        return F.embedding_bag(
            input,
            self.weight,
            offsets,
            *options,
            per_sample_weights,
            self.include_last_offset,
            self.padding_idx,
        )

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, {self._ef_settings('mode')}"
