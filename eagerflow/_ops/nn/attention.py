"""Scaled dot-product attention.

The fused ops take (batch, heads, length, features); consecutive query heads may share one head of keys
and values. `bias` is added to the scores. `kept` is a dropout mask over (batch, heads, keys, queries).
"""

from __future__ import annotations

import math
import operator
from functools import reduce
from typing import Any

from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.precision import autocasting, widened
from eagerflow._core.dispatch.registry import Cast, Kind
from eagerflow._core.memory.exchange import is_differentiated
from eagerflow._core.mode import InPlace, local
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import Ints, Spec, broadcast_shape, strides_in_order
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor
from eagerflow._ops.create.filled import arange
from eagerflow._ops.nn.dropout import _dropout, check_probability, draw_mask, dropout
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.shape.blocks import block_size, in_blocks

_NAME = "scaled_dot_product_attention"


def additive_mask(blocked: Tensor, dtype: dtypes.dtype) -> Tensor:
    """A bool mask as what is added to the scores: -inf where it is true."""
    return select_where(blocked, -math.inf, blocked.new_zeros((), dtype=dtype))


def attention_weights(query: Tensor, key: Tensor, bias: Tensor | None, causal: bool, scale: float) -> Tensor:
    """The softmax of the masked scores. A query that may see no key gets zeros."""
    scores = (query * scale).matmul(key.transpose(-2, -1))
    if causal:
        future = additive_mask(scores.new_ones(scores.shape[-2:], dtype=dtypes.bool_).triu(1), scores.dtype)
        if bias is None:
            return (scores + future).softmax(-1)
        bias = bias + future
    if bias is None:
        return scores.softmax(-1)
    blind = (bias == -math.inf).all(-1, keepdim=True)
    return (scores + bias.masked_fill(blind, 0)).softmax(-1).masked_fill(blind, 0)


def _attend(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, causal: bool, scale: float
) -> Tensor:
    """Attention by plain ops, for a block of queries at a time. The batches broadcast."""
    operands = [query, key, value, arange(query.shape[-2], device=query.device).unsqueeze(1)]
    operands += [] if bias is None else [bias.unsqueeze(0) if bias.ndim == 1 else bias]
    rows = math.prod(broadcast_shape(_NAME, *(each.shape[:-2] for each in operands))) * query.shape[-2]
    cuts = (-2, None, None, -2, -2)[: len(operands)]
    sizes = {"temporary": rows * key.shape[-2], "result": rows * value.shape[-1]}
    return in_blocks(_attend_block, operands, (causal, scale), cuts=cuts, dim=-2, **sizes)


def _attend_block(query: Tensor, key: Tensor, value: Tensor, places: Tensor, *rest: Any) -> Tensor:
    *biases, causal, scale = rest
    if causal:
        biases.append(additive_mask(arange(key.shape[-2], device=key.device) > places, query.dtype))
    bias = reduce(operator.add, biases) if biases else None
    return attention_weights(query, key, bias, False, scale).matmul(value)


def _attend_in_groups(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, causal: bool, scale: float
) -> Tensor:
    """`_attend`, where consecutive query heads share a head of keys and values."""
    groups = key.shape[-3]
    if bias is not None and bias.ndim > 2:
        bias = bias.unflatten(-3, (groups if bias.shape[-3] > 1 else 1, -1))
    grouped = query.unflatten(-3, (groups, -1)), key.unsqueeze(-3), value.unsqueeze(-3)
    return _attend(*grouped, bias, causal, scale).flatten(-4, -3)


def _order(source: Spec) -> Ints:
    return (*(dim for dim in source.plain.order if dim != 3), 3)


def _ordered_as(source: Spec, features: int) -> Spec:
    """Dense, with batch, heads and length in the order of `source`, so that joining heads copies nothing."""
    shape = (*source.shape[:3], features)
    if source.contiguous and source.strides == source.shown and features == source.shape[3]:
        return source
    return source.window(shape, strides_in_order(shape, _order(source)))


def _work(output: Spec, query: Spec, key: Spec, value: Spec, *rest: Any) -> int:
    return query.size[:-1].numel() * key.shape[2] * (query.shape[3] + value.shape[3])


@op(InPlace.NONE, Kind.OPAQUE, outputs=("output", "statistics"), multiply_adds=_work)
def _attention(
    query: Spec,
    key: Spec,
    value: Spec,
    bias: Spec | None,
    kept: Spec | None,
    causal: bool,
    scale: float,
    gain: float,
    recorded: bool,
) -> tuple[Spec, Spec | None]:
    """Weights that dropout keeps are multiplied by `gain`.

    The statistics are each query's largest score and the reciprocal of its sum of exponentials. One
    log-sum-exp would lose the sum wherever a mask of -1e9 covers a whole row. The gradient
    subtracts nearly equal terms that come from the output, so one that is `recorded` is not yet rounded.
    """
    output = _ordered_as(query, value.shape[3])
    if not recorded:
        return output, None
    wide = dtypes.float32 if query.dtype in dtypes.HALVES else query.dtype
    return output.compact(wide), query.like((*query.shape[:2], 2, query.shape[2]), wide)


@op(
    InPlace.NONE,
    Kind.OPAQUE,
    outputs=("grad_query", "grad_key", "grad_value"),
    multiply_adds=lambda grad_query, *arguments: 2 * _work(*arguments),
)
def _attention_backward(
    grad: Spec,
    query: Spec,
    key: Spec,
    value: Spec,
    bias: Spec | None,
    kept: Spec | None,
    output: Spec,
    statistics: Spec,
    causal: bool,
    scale: float,
    gain: float,
) -> tuple[Spec, ...]:
    return tuple(_ordered_as(each, each.shape[3]) for each in (query, key, value))


@_attention.gradient("query", "key", "value")
def _(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    kept: Tensor | None,
    output: Tensor,
    statistics: Tensor,
    causal: bool,
    scale: float,
    gain: float,
) -> tuple[Tensor, ...]:
    return _attention_backward(grad, query, key, value, bias, kept, output, statistics, causal, scale, gain)


def _widened(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """For attention by plain ops, which would round half precision at each step."""
    return widened(query), widened(key), widened(value), widened(bias)


def _repeat_heads(tensor: Tensor, heads: int) -> Tensor:
    *batch, own, length, features = tensor.shape
    if own == heads:
        return tensor
    repeated = tensor.unsqueeze(-3).expand(*batch, own, heads // own, length, features)
    return repeated.reshape(*batch, heads, length, features)


def _dropped(weights: Tensor, kept: Tensor | None, gain: float) -> Tensor:
    if kept is None:
        return weights
    return _dropout(weights.transpose(2, 3).contiguous(), kept, gain).transpose(2, 3)


@_attention.composition
def _(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    kept: Tensor | None,
    causal: bool,
    scale: float,
    gain: float,
    recorded: bool,
) -> tuple[Tensor, None]:
    heads, order, dtype = query.shape[1], _order(query._ef_memory.spec), query.dtype
    query, key, value, bias = _widened(query, key, value, bias)
    if kept is None:
        output = _attend_in_groups(query, key, value, bias, causal, scale)
    else:
        weights = attention_weights(query, _repeat_heads(key, heads), bias, causal, scale)
        output = _dropped(weights, kept, gain).matmul(_repeat_heads(value, heads))
    output = output if recorded else output.to(dtype)
    return output.permute(order).contiguous().permute([order.index(dim) for dim in range(4)]), None


@_attention_backward.composition
def _(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    kept: Tensor | None,
    output: Tensor,
    statistics: Tensor,
    causal: bool,
    scale: float,
    gain: float,
) -> tuple[Tensor, ...]:
    def per_key_head(factors: Tensor, rows: Tensor) -> Tensor:
        return factors.transpose(2, 3).matmul(rows).unflatten(1, (key.shape[1], -1)).sum(2)

    dtype = query.dtype
    query, key, value, bias = _widened(query, key, value, bias)
    keys, values = _repeat_heads(key, query.shape[1]), _repeat_heads(value, query.shape[1])
    weights = attention_weights(query, keys, bias, causal, scale)
    grad_weights = _dropped(grad.matmul(values.transpose(2, 3)), kept, gain)
    grad_scores = (grad_weights - (grad_weights * weights).sum(3, True)) * weights * scale
    grad_value = per_key_head(_dropped(weights, kept, gain), grad)
    return (
        grad_scores.matmul(keys).to(dtype),
        per_key_head(grad_scores, query).to(dtype),
        grad_value.to(dtype),
    )


def _check_operands(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> None:
    for parameter, tensor in (("query", query), ("key", key), ("value", value)):
        require_tensor(_NAME, tensor, parameter)
    if not (query.dtype is key.dtype is value.dtype and query.dtype.is_floating_point):
        raise RuntimeError(
            f"{_NAME}: expected query, key and value of one floating-point dtype, got {query.dtype}, "
            f"{key.dtype} and {value.dtype}; convert them with .to()"
        )
    q, k, v = query._ef_memory.spec.shape, key._ef_memory.spec.shape, value._ef_memory.spec.shape
    if min(len(q), len(k), len(v)) < 2 + enable_gqa or q[-1] != k[-1] or k[-2] != v[-2]:
        batch = "..., heads" if enable_gqa else "..."
        raise RuntimeError(
            f"{_NAME}: expected query ({batch}, L, E), key ({batch}, S, E) and value ({batch}, S, Ev), "
            f"got {q}, {k} and {v}"
        )
    if enable_gqa and any(heads != q[-3] and (not heads or q[-3] % heads) for heads in (k[-3], v[-3])):
        raise RuntimeError(
            f"{_NAME}: the heads of key and value must divide those of query, got {k[-3]} and {v[-3]} "
            f"for {q[-3]}"
        )


def _bias(mask: Tensor, query: Tensor, scores: Ints) -> Tensor:
    require_tensor(_NAME, mask, "attn_mask")
    if mask.dtype not in (dtypes.bool_, dtypes.float32, query.dtype):
        raise RuntimeError(
            f"{_NAME}: expected attn_mask of dtype bool, float32 or the query's {query.dtype}, got "
            f"{mask.dtype}; convert it with .bool() or .to()"
        )
    if broadcast_shape(_NAME, mask.shape, scores) != scores:
        raise RuntimeError(
            f"{_NAME}: expected an attn_mask that broadcasts to the scores' shape {scores}, "
            f"got {tuple(mask.shape)}"
        )
    if not is_differentiated(mask) and (repeated := mask._ef_memory.spec.expanded_dims):
        mask = mask[tuple(slice(1 if dim in repeated else None) for dim in range(mask.ndim))]
    bias = select_where(mask, 0.0, -math.inf) if mask.dtype is dtypes.bool_ else mask
    return bias if bias.ndim else bias.view(1)


def _fused_bias(bias: Tensor, scores: Ints) -> Tensor:
    """In four dimensions, with adjacent keys. What is copied for that is not yet broadcast any further."""
    bias = bias.expand(*bias.shape[:-1], scores[-1])
    bias = bias if bias.stride(-1) == 1 else bias.contiguous()
    if len(scores) <= 4:
        return _four_dims(bias.expand(scores), scores[:-2])
    own = (1, 1, *bias.shape)[-3:]
    return bias.expand(*scores[:-3], *own).reshape(-1, *own).expand(-1, *scores[-3:])


def _fusing_wastes(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, batch: Ints) -> bool:
    """Whether the fused op would need a broadcast written out: the keys' gradient, or a mask of queries."""
    spread = math.prod(batch) * key.shape[-2] * (key.shape[-1] + value.shape[-1])
    spread *= is_differentiated(key) or is_differentiated(value)
    if bias is not None and bias.shape[-1] == 1:
        spread += bias.numel() * key.shape[-2]
    return spread > 4 * block_size((query, key, value), 0)


def _four_dims(tensor: Tensor, batch: Ints) -> Tensor:
    """`tensor` broadcast over `batch`, whose dimensions are then merged or padded to two."""
    shape = (*batch, *tensor._ef_memory.spec.shape[-2:])
    if tensor._ef_memory.spec.shape != shape:
        tensor = tensor.expand(shape)
    return tensor if len(batch) == 2 else tensor.reshape(-1, *(1, *shape)[-3:])


@autocasting(Cast.LOWER)
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT * scale + mask) @ value`; `scale` defaults to 1 / sqrt(features).

    A bool `attn_mask` is true where a query may see a key, and a float one is added to the scores. With
    `is_causal`, query i sees keys 0 to i. A query that sees no key gives zeros. With `enable_gqa`, key
    and value may have fewer heads (dimension -3) than query.

    `query` is (..., L, E), `key` (..., S, E) and `value` (..., S, V), and the result is (..., L, V). A mask
    broadcasts to (..., L, S). `dropout_p` applies to the weights in any mode, so pass 0 in evaluation.

    >>> query = key = value = torch.randn(8, 4, 20, 16)  # batch, heads, length, features
    >>> F.scaled_dot_product_attention(query, key, value, is_causal=True).shape
    torch.Size([8, 4, 20, 16])
    """
    _check_operands(query, key, value, bool(enable_gqa))
    check_probability(_NAME, dropout_p)
    if query.dtype.itemsize == 1:
        given = query.float(), key.float(), value.float(), attn_mask, dropout_p, is_causal
        return scaled_dot_product_attention(*given, scale=scale, enable_gqa=enable_gqa).to(query.dtype)
    dtype, causal, (length, features) = query.dtype, bool(is_causal), query._ef_memory.spec.shape[-2:]
    scale = 1 / math.sqrt(features or 1) if scale is None else float(scale)
    if enable_gqa and key.shape[-3] != value.shape[-3]:
        key, value = _repeat_heads(key, query.shape[-3]), _repeat_heads(value, query.shape[-3])
    batches = [each._ef_memory.spec.shape[:-2] for each in (query, key, value)]
    if enable_gqa:
        batches = [(*each[:-1], batches[0][-1]) for each in batches]
    batch = batches[0] if batches[0] == batches[1] == batches[2] else broadcast_shape(_NAME, *batches)
    scores = (*batch, length, key.shape[-2])
    bias = None if attn_mask is None else _bias(attn_mask, query, scores)
    if bias is not None and (dtype not in dtypes.HALVES or bias.dtype not in (dtype, dtypes.float32)):
        bias = bias.to(dtype)
    learns_mask = bias is not None and is_differentiated(bias)
    key_batch = (*batch[:-1], key.shape[-3]) if enable_gqa else batch
    empty = 0 in (*scores, features, value.shape[-1])
    unfused = learns_mask or empty or "composed_attention" in local.mode.entered
    if (dropout_p or empty) and unfused:
        query, key, value, bias = _widened(query, key, value, bias)
        if enable_gqa:
            key, value = _repeat_heads(key, batch[-1]), _repeat_heads(value, batch[-1])
        weights = attention_weights(query, key, bias, causal, scale).expand(scores)
        return dropout(weights, dropout_p).matmul(value).to(dtype)
    broadcasts = bias is not None or batches[1] != batch
    if unfused or (broadcasts and not dropout_p and _fusing_wastes(query, key, value, bias, key_batch)):
        attend = _attend_in_groups if enable_gqa else _attend
        return attend(*_widened(query, key, value, bias), causal, scale).to(dtype)
    recorded = any(map(is_differentiated, (query, key, value)))
    if recorded and batches.count(batch) < 3:  # the gradients of what is broadcast are added before rounding
        query, key, value, bias = _widened(query, key, value, bias)
    operands = _four_dims(query, batch), _four_dims(key, key_batch), _four_dims(value, key_batch)
    bias = None if bias is None else _fused_bias(bias, scores)
    kept, gain = draw_mask(math.prod(scores), dropout_p, query.device) if dropout_p else (None, 1.0)
    output: Tensor = _attention(*operands, bias, kept, causal, scale, gain, recorded)[0]
    if len(batch) != 2:
        output = output.reshape(*batch, length, value.shape[-1])
    return output if output.dtype is dtype else output.to(dtype)
