"""The Transformer, its two stacks and their layers."""

import copy
import math
from collections.abc import Callable
from typing import Any

import eagerflow as ef
from eagerflow._core.mode import current_mode
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn import functional as F
from eagerflow.nn import init
from eagerflow.nn.modules._attention import MultiheadAttention
from eagerflow.nn.modules.container import ModuleList
from eagerflow.nn.modules.dropout import Dropout
from eagerflow.nn.modules.linear import Linear
from eagerflow.nn.modules.module import Module
from eagerflow.nn.modules.normalization import LayerNorm

__all__ = [
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
]

_Activation = str | Callable[[Tensor], Tensor]


def _get_activation_fn(activation: str) -> Callable[[Tensor], Tensor]:
    if activation not in ("relu", "gelu"):
        raise RuntimeError(f"activation must be 'relu', 'gelu' or a function, got {activation!r}")
    return getattr(F, activation)


def _get_clones(module: Module, N: int) -> ModuleList:
    return ModuleList([copy.deepcopy(module) for _ in range(N)])


def _is_causal(mask: Tensor | None, hint: bool | None) -> bool:
    """The hint, or without one whether `mask` hides exactly the future, which attention can then skip."""
    if hint is not None or not isinstance(mask, Tensor) or mask.ndim != 2 or mask.requires_grad:
        return bool(hint)
    if "jit" in current_mode().entered:  # a trace must serve any mask
        return False
    future = mask.new_full(mask.shape, -math.inf if mask.is_floating_point() else 1).triu(1)
    return not mask.is_meta and bool(mask.equal(future))


class _Layer(Module):
    """Attention blocks and then a feed-forward one, each with a residual connection and a norm."""

    _ef_attentions: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: _Activation = F.relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        shared = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._ef_attentions:
            setattr(
                self, name, MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **shared)
            )
        self.linear1 = Linear(d_model, dim_feedforward, **shared)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **shared)
        self.norm_first = norm_first
        blocks = range(1, len(self._ef_attentions) + 2)
        for number in blocks:
            setattr(self, f"norm{number}", LayerNorm(d_model, layer_norm_eps, **shared))
        for number in blocks:
            setattr(self, f"dropout{number}", Dropout(dropout))
        self.activation = _get_activation_fn(activation) if isinstance(activation, str) else activation

    def _ef_residual(self, x: Tensor, norm: Module, block: Callable[..., Tensor], *arguments: Any) -> Tensor:
        return x + block(norm(x), *arguments) if self.norm_first else norm(x + block(x, *arguments))

    def _sa_block(
        self, x: Tensor, attn_mask: Tensor | None, key_padding_mask: Tensor | None, is_causal: bool = False
    ) -> Tensor:
        masks = {"attn_mask": attn_mask, "key_padding_mask": key_padding_mask}
        return self.dropout1(self.self_attn(x, x, x, **masks, need_weights=False, is_causal=is_causal)[0])

    def _ff_block(self, x: Tensor) -> Tensor:
        last_dropout = getattr(self, f"dropout{len(self._ef_attentions) + 1}")
        return last_dropout(self.linear2(self.dropout(self.activation(self.linear1(x)))))


class TransformerEncoderLayer(_Layer):
    """Self-attention and a feed-forward block. With `norm_first`, each norm comes before its block.

    A call takes (L, N, d_model) and gives the same shape. A bool `src_mask` (L, L) or `src_key_padding_mask`
    (N, L) is true where a position is hidden. It adds no encoding of positions.

    Args:
        d_model, nhead: The features, and the number of heads, which must divide them.
        dim_feedforward, activation: The feed-forward block's width, and "relu", "gelu" or a function.
        dropout: Its probability, within and after each block.
        layer_norm_eps: Added to the norms' variances.
        batch_first: The input and the output begin (N, L).
        bias: Whether the linear layers and the norms have biases.

    >>> layer = nn.TransformerEncoderLayer(64, 4, dim_feedforward=128, batch_first=True)
    >>> layer(torch.randn(8, 20, 64)).shape
    torch.Size([8, 20, 64])
    """

    _ef_attentions = ("self_attn",)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        x = self._ef_residual(src, self.norm1, self._sa_block, src_mask, src_key_padding_mask, is_causal)
        return self._ef_residual(x, self.norm2, self._ff_block)


class TransformerDecoderLayer(_Layer):
    """Self-attention, attention to the encoder's `memory`, and a feed-forward block."""

    _ef_attentions = ("self_attn", "multihead_attn")

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        x = self._ef_residual(tgt, self.norm1, self._sa_block, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        masks = memory_mask, memory_key_padding_mask, memory_is_causal
        x = self._ef_residual(x, self.norm2, self._mha_block, memory, *masks)
        return self._ef_residual(x, self.norm3, self._ff_block)

    def _mha_block(
        self,
        x: Tensor,
        mem: Tensor,
        attn_mask: Tensor | None,
        key_padding_mask: Tensor | None,
        is_causal: bool = False,
    ) -> Tensor:
        masks = {"attn_mask": attn_mask, "key_padding_mask": key_padding_mask}
        mixed, _ = self.multihead_attn(x, mem, mem, **masks, need_weights=False, is_causal=is_causal)
        return self.dropout2(mixed)


class TransformerEncoder(Module):
    """`num_layers` copies of a layer, and then `norm`.

    `enable_nested_tensor` and `mask_check` permit a shortcut for padded batches that is never taken here.
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__()
        self.layers = _get_clones(encoder_layer, num_layers)
        self.num_layers, self.norm = num_layers, norm
        self.enable_nested_tensor, self.mask_check = enable_nested_tensor, mask_check

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        is_causal = _is_causal(mask, is_causal)
        for layer in self.layers:
            src = layer(src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=is_causal)
        return src if self.norm is None else self.norm(src)


class TransformerDecoder(Module):
    """`num_layers` copies of a decoder layer, and then `norm`."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__()
        self.layers = _get_clones(decoder_layer, num_layers)
        self.num_layers, self.norm = num_layers, norm

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        tgt_is_causal = _is_causal(tgt_mask, tgt_is_causal)
        for layer in self.layers:
            tgt = layer(
                tgt, memory, tgt_mask=tgt_mask, memory_mask=memory_mask,
                tgt_key_padding_mask=tgt_key_padding_mask, memory_key_padding_mask=memory_key_padding_mask,
                tgt_is_causal=tgt_is_causal, memory_is_causal=memory_is_causal,
            )  # fmt: skip
        return tgt if self.norm is None else self.norm(tgt)


class Transformer(Module):
    """An encoder and a decoder, each ending in a layer norm."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: _Activation = F.relu,
        custom_encoder: Any = None,
        custom_decoder: Any = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        shared = {"bias": bias, "device": device, "dtype": dtype}

        def stack(kind: Any, layer: Any, count: int) -> Module:
            settings = dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first
            return kind(
                layer(d_model, nhead, *settings, **shared),
                count,
                LayerNorm(d_model, layer_norm_eps, **shared),
            )

        if custom_encoder is None:
            custom_encoder = stack(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        if custom_decoder is None:
            custom_decoder = stack(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        self.encoder, self.decoder = custom_encoder, custom_decoder
        self._reset_parameters()
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first

    def _reset_parameters(self) -> None:
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        batch = 0 if self.batch_first else 1
        same_batch = src.ndim != 3 or src.size(batch) == tgt.size(batch)
        if not (same_batch and src.size(-1) == tgt.size(-1) == self.d_model):
            raise RuntimeError(
                f"Transformer: expected src and tgt with {self.d_model} features and one batch size "
                f"(dimension {batch}), got {tuple(src.shape)} and {tuple(tgt.shape)}; check batch_first"
            )
        memory = self.encoder(
            src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal
        )
        return self.decoder(
            tgt, memory, tgt_mask=tgt_mask, memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask, memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal, memory_is_causal=memory_is_causal,
        )  # fmt: skip

    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: Any = None, dtype: Any = None) -> Tensor:
        """A causal mask: -inf above the diagonal, and zeros elsewhere."""
        return ef.full((sz, sz), -math.inf, dtype=dtype, device=device).triu(1)
