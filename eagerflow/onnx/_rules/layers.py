"""Products, norms, attention, recurrences and losses."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from eagerflow._core.values.dtype import bool_, int64
from eagerflow._core.values.spec import Ints
from eagerflow.onnx._nodes import Graph, Untranslatable, Value
from eagerflow.onnx._rules.moves import dropped
from eagerflow.onnx._rules.table import rule

rule("matmul")(lambda graph, x, y: x @ y if x.dtype.is_floating_point else x.to(int64) @ y.to(int64))
rule("scaled_matmul")(lambda graph, x, y, alpha: (x @ y) * alpha)


@rule()
def _linear(graph: Graph, x: Value, weight: Value, bias: Value | None) -> Value:
    if x.ndim == weight.ndim == 2 and x.dtype.is_floating_point:
        return x.op("Gemm", weight, bias, transB=1)
    product = x @ weight.permute(reversed(range(weight.ndim)))
    return product if bias is None else product + bias


@rule()
def _cross(graph: Graph, x: Value, y: Value, dim: int) -> Value:
    ahead, behind = [1, 2, 0], [2, 0, 1]
    return x.take(ahead, dim) * y.take(behind, dim) - x.take(behind, dim) * y.take(ahead, dim)


def _softmax(kind: str, graph: Graph, x: Value, dim: int) -> Value:
    if not x.ndim:
        return x.unsqueeze(0).op(kind, axis=0).squeeze(0)
    if graph.opset >= 13:
        return x.op(kind, axis=dim)
    order = list(range(x.ndim))  # older ones take all the dimensions from `axis` on
    order[dim], order[-1] = order[-1], order[dim]
    return x.permute(order).op(kind, axis=x.ndim - 1).permute(order)


rule("softmax")(partial(_softmax, "Softmax"))
rule("log_softmax")(partial(_softmax, "LogSoftmax"))


def _standardised(x: Value, dims: Any, keep: bool, eps: float) -> tuple[Value, Value, Value]:
    """And the mean and the variance."""
    mean = x.reduce("Mean", dims, True)
    centred = x - mean
    variance = (centred * centred).reduce("Mean", dims, True)
    result = centred / (variance + eps).op("Sqrt")
    return (result, mean, variance) if keep else (result, mean.squeeze(*dims), variance.squeeze(*dims))


def _affine(x: Value, weight: Value | None, bias: Value | None, trailing: int = 0) -> Value:
    spread = range(1, trailing + 1)
    x = x if weight is None else x * weight.to(x.dtype).unsqueeze(*spread)
    return x if bias is None else x + bias.to(x.dtype).unsqueeze(*spread)


@rule()
def _layer_norm(graph: Graph, x: Value, weight: Any, bias: Any, shape: Ints, eps: float) -> tuple[Value, ...]:
    result, *statistics = _standardised(x, range(x.ndim - len(shape), x.ndim), True, eps)
    if graph.opset < 17:
        return _affine(result, weight, bias), *statistics
    scale = graph.numbers(1, x.dtype).expand(shape) if weight is None else weight.to(x.dtype)
    shift = bias and bias.to(x.dtype)
    return x.op("LayerNormalization", scale, shift, axis=-len(shape), epsilon=eps), *statistics


@rule()
def _rms_norm(graph: Graph, x: Value, weight: Value | None, shape: Ints, eps: float) -> Value:
    squares = (x * x).reduce("Mean", range(x.ndim - len(shape), x.ndim), True)
    return _affine(x / (squares + eps).op("Sqrt"), weight, None)


@rule()
def _group_norm(graph: Graph, x: Value, weight: Any, bias: Any, groups: int, eps: float) -> Value:
    grouped = x.reshape([x.shape[0], groups, math.prod(x.shape[1:]) // groups])
    return _affine(_standardised(grouped, [2], True, eps)[0].reshape(x.shape), weight, bias, x.ndim - 2)


@rule()
def _batch_norm(graph: Graph, x: Value, weight: Any, bias: Any, mean: Any, variance: Any, eps: float) -> Any:
    if mean is None:
        result, *statistics = _standardised(x, [0, *range(2, x.ndim)], False, eps)
        return _affine(result, weight, bias, x.ndim - 2), *statistics
    weight = weight or graph.numbers([1] * x.shape[1], x.dtype)
    bias = bias or graph.numbers([0] * x.shape[1], x.dtype)
    return x.op(
        "BatchNormalization", *(each.to(x.dtype) for each in (weight, bias, mean, variance)), epsilon=eps
    )


@rule()
def _local_response_norm(graph: Graph, settings: tuple[int, float, float, float], x: Value) -> Value:
    size, alpha, beta, k = settings
    squares = (x * x).reshape([x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])])
    window = {"kernel_shape": (size, 1), "pads": (size // 2, 0, (size - 1) // 2, 0)}
    means = squares.op("AveragePool", count_include_pad=1, **window).reshape(x.shape)
    return x / (means * alpha + k).op("Pow", beta)


def _for_each_head(x: Value, heads: int) -> Value:
    batch, own, *rest = x.shape
    if own == heads:
        return x
    return x.unsqueeze(2).expand([batch, own, heads // own, *rest]).reshape([batch, heads, *rest])


@rule()
def _attention(
    graph: Graph, query: Value, key: Value, value: Value, bias: Value | None, kept: Value | None,
    causal: bool, scale: float, gain: float, recorded: bool,
) -> Value:  # fmt: skip
    heads, bias = query.shape[1], bias and bias.to(query.dtype)
    scores = (query * scale) @ _for_each_head(key, heads).permute([0, 1, 3, 2])
    added = bias
    if causal:
        future = graph.count_to(key.shape[2]) > graph.count_to(query.shape[2]).unsqueeze(1)
        added = future.where(-math.inf, bias or graph.numbers(0, query.dtype))
    weights = (scores if added is None else scores + added).op("Softmax", axis=3)
    weights = weights if kept is None else dropped(graph, weights, kept, gain)
    result = weights @ _for_each_head(value, heads)
    if bias is None or added is None:
        return result
    return added.reduce("Max", [-1], True).equals(-math.inf).where(0, result)


def _recurrence(
    kind: str, gates: Ints, attributes: dict[str, Any], graph: Graph, terms: Value, weight_hh: Value,
    bias_hh: Value | None, h0: Value, c0: Value | None, x: Value, weight_ih: Value, bias_ih: Value | None,
    batch_sizes: Value | None, reverse: bool, training: bool,
) -> tuple[Value | None, ...]:  # fmt: skip
    """`gates` are our gates in ONNX's order."""
    if batch_sizes is not None:
        raise Untranslatable("takes no packed sequence; pass the padded tensor")
    hidden = h0.shape[1]
    rows = [gate * hidden + unit for gate in gates for unit in range(hidden)]
    biases = [(each or graph.numbers([0] * len(rows), x.dtype)).take(rows, 0) for each in (bias_ih, bias_hh)]
    weights = [weight_ih.take(rows, 0), weight_hh.take(rows, 0), graph.join(biases, 0)]
    state = [each.unsqueeze(0) for each in (h0, c0) if each is not None]
    output, *last = graph.several(
        kind,
        [x if x.ndim == 3 else x.unsqueeze(0), *(each.unsqueeze(0) for each in weights), None, *state],
        [x.dtype] * (1 + len(state)),
        hidden_size=hidden,
        direction="reverse" if reverse else "forward",
        **attributes,
    )
    return output.squeeze(1) if x.ndim == 3 else output.squeeze(0, 1), *(each.squeeze(0) for each in last)


rule("lstm")(partial(_recurrence, "LSTM", (0, 3, 1, 2), {}))
rule("gru")(partial(_recurrence, "GRU", (1, 0, 2), {"linear_before_reset": 1}))
rule("rnn_tanh")(partial(_recurrence, "RNN", (0,), {"activations": ("Tanh",)}))
rule("rnn_relu")(partial(_recurrence, "RNN", (0,), {"activations": ("Relu",)}))


@rule()
def _nll_loss(graph: Graph, x: Value, target: Value, weight: Any, ignored: int, reduction: str) -> Value:
    axis, labels = min(x.ndim - 1, 1), target.to(int64).reshape(target.shape if x.ndim > 1 else ())
    counted = ~labels.equals(ignored)
    classes = counted.where(labels, 0)
    shares = counted.to(x.dtype) if weight is None else counted.where(weight.take(classes, 0), 0)
    picked = x.op("GatherElements", classes.unsqueeze(axis), axis=axis).squeeze(axis)
    losses = counted.where(-picked * shares, 0)
    if reduction == "none":
        return losses
    total, count = (each.reduce("Sum", range(x.ndim - 1), False) for each in (losses, shares))
    return total / count if reduction == "mean" else total


@rule()
def _embedding_bag(
    graph: Graph, weight: Value, index: Value, offsets: Value | None, scales: Value | None, count: int,
    mode: str, padding: int | None, with_winners: bool,
) -> Value:  # fmt: skip
    graph.require(18 if mode == "max" else 16)
    flat = index.to(int64).reshape([-1])
    places = graph.count_to(math.prod(index.shape))
    if offsets is None:
        bags = places / index.shape[1]
    else:
        bags = (places.unsqueeze(1) >= offsets.to(int64)).to(int64).reduce("Sum", [1], False) - 1
    bags = (bags if padding is None else flat.equals(padding).where(count, bags)).unsqueeze(1)
    rows = weight.take(flat, 0)
    rows = rows if scales is None else rows * scales.reshape([-1, 1])

    def folded(start: float, values: Value, width: int, fold: str) -> Value:
        """A bag beyond the last takes what belongs to none."""
        begun = graph.numbers(start, weight.dtype).expand([count + 1, width])
        return begun.op("ScatterND", bags, values, reduction=fold).cut([0], [0], [-1], [1])

    sizes = folded(0, (bags >= 0).to(weight.dtype), 1, "add")
    if mode == "max":
        return sizes.to(bool_).where(folded(-math.inf, rows, weight.shape[1], "max"), 0)
    total = folded(0, rows, weight.shape[1], "add")
    return total if mode == "sum" else total / sizes.op("Max", 1)
