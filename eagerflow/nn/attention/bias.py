"""Causal masks for `scaled_dot_product_attention`, for any lengths of queries and keys."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn.functional import scaled_dot_product_attention

__all__ = ["CausalBias", "CausalVariant", "causal_lower_right", "causal_upper_left"]


class CausalVariant(enum.IntEnum):
    """The corner in which the mask's diagonal lies: the first query sees one key, or the last sees all."""

    UPPER_LEFT = 1
    LOWER_RIGHT = 2


@dataclass(frozen=True)
class CausalBias:
    """An `attn_mask` that takes no memory where `is_causal` says the same."""

    variant: CausalVariant
    seq_len_q: int
    seq_len_kv: int

    @property
    def _ef_shift(self) -> int:
        return self.seq_len_kv - self.seq_len_q if self.variant == CausalVariant.LOWER_RIGHT else 0

    def _materialize(self, device: Any = None) -> Tensor:
        return ef.ones(self.seq_len_q, self.seq_len_kv, dtype=ef.bool, device=device).tril(self._ef_shift)

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Sequence[type], args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is not scaled_dot_product_attention:
            return NotImplemented
        given = dict(
            zip(("query", "key", "value", "attn_mask", "dropout_p", "is_causal"), args), **kwargs or {}
        )
        bias, lengths = given.pop("attn_mask"), (given["query"].shape[-2], given["key"].shape[-2])
        if given.pop("is_causal", False) or lengths != (bias.seq_len_q, bias.seq_len_kv):
            raise ValueError(f"{bias} takes no is_causal, and only its own lengths; got {lengths}")
        if bias._ef_shift:
            return func(**given, attn_mask=bias._materialize(given["query"].device))
        return func(**given, is_causal=True)


def causal_upper_left(*size: int) -> CausalBias:
    """For so many queries and keys, of which query i sees the keys up to i."""
    return CausalBias(CausalVariant.UPPER_LEFT, *size)


def causal_lower_right(*size: int) -> CausalBias:
    """For so many queries and keys, of which the last query sees every key, as in decoding with a cache."""
    return CausalBias(CausalVariant.LOWER_RIGHT, *size)
