"""Multi-head attention as a function."""

from __future__ import annotations

import math

import eagerflow as ef
from eagerflow._core.dispatch.registry import Cast
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor
from eagerflow._ops.linalg.matmul import linear
from eagerflow._ops.nn.attention import additive_mask, attention_weights, scaled_dot_product_attention
from eagerflow._ops.nn.dropout import dropout
from eagerflow._ops.shape.pad import pad

_NAME = "multi_head_attention_forward"


def _check_shapes(query: Tensor, key: Tensor, value: Tensor, width: int, heads: int, batch_dim: int) -> None:
    for parameter, tensor in (("query", query), ("key", key), ("value", value)):
        require_tensor(_NAME, tensor, parameter)
    q, k, v = tuple(query.shape), tuple(key.shape), tuple(value.shape)
    same_batch = len(q) == len(k) == 2 or (len(q) == len(k) == 3 and q[batch_dim] == k[batch_dim])
    if not same_batch or k[:-1] != v[:-1] or q[-1] != width:
        raise AssertionError(
            f"{_NAME}: expected a query with {width} features, and key and value of one length, all 2-d or "
            f"all 3-d with one size of dimension {batch_dim}, got {q}, {k} and {v}; check batch_first"
        )
    if width % heads:
        raise AssertionError(f"{_NAME}: embed_dim {width} is not divisible by num_heads {heads}")


def _additive(name: str, mask: Tensor, dtype: ef.dtype, *shapes: tuple[int, ...]) -> Tensor:
    require_tensor(_NAME, mask, name)
    if mask.shape not in shapes:
        error = RuntimeError if name == "attn_mask" else AssertionError
        expected = " or ".join(map(str, shapes))
        raise error(f"{_NAME}: expected {name} of shape {expected}, got {tuple(mask.shape)}")
    if mask.dtype is not ef.bool and not mask.is_floating_point():
        raise AssertionError(f"{_NAME}: expected a bool or floating-point {name}, got {mask.dtype}")
    return additive_mask(mask, dtype) if mask.dtype is ef.bool else mask.to(dtype)


def _static(name: str, given: Tensor, like: Tensor) -> Tensor:
    batch, heads, _, features = like.shape
    if given.ndim != 3 or (given.shape[0], given.shape[2]) != (batch * heads, features):
        raise AssertionError(
            f"{_NAME}: expected {name} of shape ({batch * heads}, S, {features}), got {tuple(given.shape)}"
        )
    return given.unflatten(0, (batch, heads))


@rounds_once(autocast=Cast.LOWER)
def _attend(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, p: float, average: bool
) -> tuple[Tensor, Tensor]:
    weights = dropout(attention_weights(query, key, bias, False, 1 / math.sqrt(query.shape[-1])), p)
    return weights.matmul(value), weights.mean(1) if average else weights


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
    *,
    _batch_first: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """What `nn.MultiheadAttention` computes, on (length, batch, features) or (length, features).

    A bool mask is true where attention is forbidden. `is_causal` promises that `attn_mask` is causal.
    """
    _check_shapes(query, key, value, embed_dim_to_check, num_heads, 0 if _batch_first else 1)
    if is_causal and attn_mask is None:
        raise RuntimeError(
            f"{_NAME}: is_causal is a hint about attn_mask, which is missing; make one with "
            "nn.Transformer.generate_square_subsequent_mask"
        )
    static = static_k is not None or static_v is not None
    if (bias_k is None) != (bias_v is None) or (bias_k is not None and static):
        raise AssertionError(f"{_NAME}: bias_k and bias_v go together, and not with static_k or static_v")
    batched, features = query.ndim == 3, embed_dim_to_check // num_heads
    batch_first = _batch_first or not batched

    def project(input: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        if weight is None:
            raise AssertionError(f"{_NAME}: a projection weight is None; check use_separate_proj_weight")
        rows = linear(input, weight, bias)
        return rows.unsqueeze(0) if not batched else rows if batch_first else rows.transpose(0, 1)

    def split_heads(tensor: Tensor) -> Tensor:
        return tensor.unflatten(2, (num_heads, features)).transpose(1, 2)

    if query is key is value and not use_separate_proj_weight:
        projected = list(project(query, in_proj_weight, in_proj_bias).chunk(3, 2))
    else:
        matrices: tuple[Tensor | None, ...] = q_proj_weight, k_proj_weight, v_proj_weight
        if in_proj_weight is not None and not use_separate_proj_weight:
            matrices = in_proj_weight.chunk(3)
        biases = (None,) * 3 if in_proj_bias is None else in_proj_bias.chunk(3)
        projected = list(map(project, (query, key, value), matrices, biases))
    q, k, v = map(split_heads, projected)
    k = k if static_k is None else _static("static_k", static_k, k)
    v = v if static_v is None else _static("static_v", static_v, v)
    batch, length, keys = q.shape[0], q.shape[2], k.shape[2]

    bias = None
    causal = bool(is_causal) and bias_k is None and not add_zero_attn and not need_weights
    if attn_mask is not None:
        bias = _additive("attn_mask", attn_mask, q.dtype, (length, keys), (batch * num_heads, length, keys))
        bias = None if causal else bias.unflatten(0, (batch, num_heads)) if bias.ndim == 3 else bias
    if key_padding_mask is not None:
        shape = (batch, keys) if batched else (keys,)
        padding = _additive("key_padding_mask", key_padding_mask, q.dtype, shape).reshape(batch, 1, 1, keys)
        bias = padding if bias is None else bias + padding
    if bias_k is not None and bias_v is not None:
        k = ef.cat([k, split_heads(bias_k.to(k.dtype).reshape(1, 1, -1)).expand(batch, -1, -1, -1)], 2)
        v = ef.cat([v, split_heads(bias_v.to(v.dtype).reshape(1, 1, -1)).expand(batch, -1, -1, -1)], 2)
    if add_zero_attn:
        k, v = pad(k, (0, 0, 0, 1)), pad(v, (0, 0, 0, 1))
    if bias is not None and k.shape[2] > keys:
        bias = pad(bias, (0, k.shape[2] - keys))

    weights, p = None, dropout_p if training else 0.0
    if need_weights:
        mixed, weights = _attend(q, k, v, bias, p, average_attn_weights)
        weights = weights if batched else weights.squeeze(0)
    else:
        mixed = scaled_dot_product_attention(q, k, v, bias, p, causal)
    joined = mixed.transpose(1, 2) if batch_first else mixed.permute(2, 0, 1, 3)
    output = linear(joined.flatten(2), out_proj_weight, out_proj_bias)
    return output if batched else output.squeeze(0), weights
