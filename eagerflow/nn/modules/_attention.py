"""Multi-head attention."""

from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow.nn import functional as F
from eagerflow.nn import init
from eagerflow.nn.modules.linear import NonDynamicallyQuantizableLinear
from eagerflow.nn.modules.module import Module

__all__ = ["MultiheadAttention"]


class MultiheadAttention(Module):
    """Project query, key and value, attend in `num_heads` parts, and project the joined results.

    A call takes a query (L, N, embed_dim), a key (S, N, kdim) and a value (S, N, vdim). It gives an output
    in the query's shape, and the heads' mean weights (N, L, S), which `need_weights=False` saves computing.
    A bool `key_padding_mask` (N, S) or `attn_mask` (L, S) is true where a key is hidden; floats are added.

    Args:
        embed_dim, num_heads: The features, and the number of heads, which must divide them.
        dropout: Its probability, on the attention weights.
        bias: Whether the projections have biases.
        add_bias_kv, add_zero_attn: Append a learned key and value, and a pair of zeros.
        kdim, vdim: The features of keys and values; by default `embed_dim`.
        batch_first: The three inputs and the output begin with N.

    >>> x = torch.randn(8, 20, 64)
    >>> output, weights = nn.MultiheadAttention(64, 4, batch_first=True)(x, x, x)
    >>> output.shape, weights.shape
    (torch.Size([8, 20, 64]), torch.Size([8, 20, 20]))
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if embed_dim <= 0 or num_heads <= 0:
            raise ValueError(
                f"MultiheadAttention: embed_dim and num_heads must be greater than 0, got {embed_dim} "
                f"and {num_heads}"
            )
        if embed_dim % num_heads:
            raise AssertionError(
                f"MultiheadAttention: embed_dim must be divisible by num_heads, got {embed_dim} "
                f"and {num_heads}"
            )
        super().__init__()
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim = embed_dim if kdim is None else kdim
        self.vdim = embed_dim if vdim is None else vdim
        self.dropout, self.batch_first, self.add_zero_attn = dropout, batch_first, add_zero_attn
        packed = self._qkv_same_embed_dim = self.kdim == self.vdim == embed_dim
        where = {"device": device, "dtype": dtype}
        self._ef_create("in_proj_weight", (3 * embed_dim, embed_dim) if packed else None, **where)
        for letter, features in zip("qkv", (embed_dim, self.kdim, self.vdim)):
            self._ef_create(f"{letter}_proj_weight", None if packed else (embed_dim, features), **where)
        self._ef_create("in_proj_bias", (3 * embed_dim,) if bias else None, **where)
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, **where)
        for name in ("bias_k", "bias_v"):
            self._ef_create(name, (1, 1, embed_dim) if add_bias_kv else None, **where)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for fill, tensors in (
            (
                init.xavier_uniform_,
                (self.in_proj_weight, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight),
            ),
            (init.zeros_, (self.in_proj_bias, self.out_proj.bias)),
            (init.xavier_normal_, (self.bias_k, self.bias_v)),
        ):
            for tensor in tensors:
                if tensor is not None:
                    fill(tensor)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output and the attention weights; `need_weights=False` is faster and gives None for them."""
        return F.multi_head_attention_forward(
            query, key, value, self.embed_dim, self.num_heads, self.in_proj_weight, self.in_proj_bias,
            self.bias_k, self.bias_v, self.add_zero_attn, self.dropout, self.out_proj.weight,
            self.out_proj.bias, self.training, key_padding_mask, need_weights, attn_mask,
            not self._qkv_same_embed_dim, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight,
            average_attn_weights=average_attn_weights, is_causal=is_causal, _batch_first=self.batch_first,
        )  # fmt: skip

    def merge_masks(
        self, attn_mask: Tensor | None, key_padding_mask: Tensor | None, query: Tensor
    ) -> tuple[Tensor | None, int | None]:
        """One mask and its kind: 1 for padding alone, or 2 for (batch, heads, length, length)."""
        if attn_mask is None:
            return key_padding_mask, None if key_padding_mask is None else 1
        batch, length, _ = query.shape
        merged = attn_mask.view(batch if attn_mask.ndim == 3 else 1, -1, length, length)
        merged = merged.expand(batch, self.num_heads, -1, -1)
        return merged if key_padding_mask is None else merged + key_padding_mask.view(batch, 1, 1, length), 2
