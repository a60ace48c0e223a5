"""The batching rules of layers and losses. `batch_rules.py` says what a rule gets and gives."""

from __future__ import annotations

import math
from typing import Any

from eagerflow._core.dispatch.precision import widened
from eagerflow._core.memory.exchange import is_differentiated
from eagerflow._core.values.dtype import uint8
from eagerflow._core.values.spec import Ints, Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._interpreters.batch_rules import Batch, Mapped, aligned, is_batch, rule
from eagerflow._ops.create.filled import arange
from eagerflow._ops.linalg.matmul import matmul
from eagerflow._ops.nn.classification import _nll_loss
from eagerflow._ops.nn.conv import Padding
from eagerflow._ops.nn.resample import unfold
from eagerflow._ops.pointwise.arithmetic import scaled_product
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.shape.take import check_bounds


def _of_each_rank(names: str) -> str:
    return " ".join(names.replace("#", rank) for rank in "123")


@rule(_of_each_rank("max_pool#d adaptive_max_pool#d avg_pool#d adaptive_avg_pool#d"))
@rule(_of_each_rank("avg_pool#d_backward adaptive_avg_pool#d_backward"))
@rule("max_pool_select max_pool_backward max_pool_indices resample grid_sample grid_sample_backward")
@rule("attention", when=lambda query, key, value, bias, kept, *rest: bias is None and kept is None)
@rule(
    "attention_backward",
    when=lambda grad, query, key, value, bias, kept, *rest: bias is None and kept is None,
)
@rule("group_norm", when=lambda input, weight, bias, *rest: not is_batch(weight) and not is_batch(bias))
def _in_one_batch(call: Mapped, *arguments: Any) -> Any:
    """The op has a batch of its own, which the samples join."""
    if call.op.name == "group_norm":
        return call(call.folded(arguments[0]), *arguments[1:])
    return call(*map(call.folded, arguments))


@rule("affine_grid")
def _affine_grid(call: Mapped, input: Batch, *options: Any) -> Any:
    return call(call.folded(input), *options)


@rule("unfold_patches fold_patches")
def _patches(call: Mapped, input: Batch, axes: Any) -> Any:
    has_batch = input.ndim == (4 if call.op.name == "unfold_patches" else 3)
    return call(call.folded(input) if has_batch else input.whole, axes)


# Convolutions


def _in_channels(call: Mapped, images: Any) -> Tensor:
    """Images with the samples' channels side by side."""
    batch, channels, *size = images.shape
    return call.whole(images).transpose(0, 1).reshape(batch, call.size * channels, *size)


def _from_channels(call: Mapped, images: Tensor) -> Tensor:
    batch, *rest = call.plan.spec.shape
    return images if batch == 1 else images.view(batch, call.size, *rest).transpose(0, 1)


def _has_samples(*arguments: Any) -> bool:
    """No kernel takes zero groups."""
    return all(each.size for each in arguments if is_batch(each))


@rule(_of_each_rank("conv#d"), when=_has_samples)
def _convolution(call: Mapped, input: Any, weight: Any, bias: Any, *options: Any) -> Any:
    *geometry, groups = options
    if is_batch(weight):
        if is_batch(input) or groups > 1:
            input, groups = _in_channels(call, input), groups * call.size
        return _from_channels(call, call(input, call.folded(weight), call.folded(bias), *geometry, groups))
    if not is_batch(bias):
        return call(call.folded(input), weight, bias, *options)
    shape = call.plan.spec.shape
    product = call(call.folded(input) if is_batch(input) else input, weight, None, *options)
    product = product.view(call.size, *shape) if is_batch(input) else product
    return product.add(bias.shaped((call.size, 1, shape[1], *(1,) * (len(shape) - 2))))


@rule(_of_each_rank("conv#d_backward_input conv_transpose#d conv_transpose#d_unrounded"), when=_has_samples)
def _transposed_convolution(call: Mapped, input: Any, weight: Any, *options: Any) -> Any:
    if not is_batch(weight):
        return call(call.folded(input), weight, *options)
    *geometry, groups = options
    return _from_channels(
        call, call(_in_channels(call, input), call.folded(weight), *geometry, groups * call.size)
    )


@rule(_of_each_rank("conv#d_backward_weight"), when=_has_samples)
def _filter_gradient(
    call: Mapped,
    grad: Any,
    input: Any,
    like: Spec,
    stride: Ints,
    padding: Padding,
    dilation: Ints,
    groups: int,
) -> Any:
    if not is_batch(input) and groups == 1:
        return call(_in_channels(call, grad), input, call.folded(like), stride, padding, dilation, 1)
    if like.ndim == 4 and input.shape[0] == 1 and like.numel and all(a == b for a, b in padding):
        # One image a sample: a product of its patches.
        patches = unfold(call.folded(input), like.shape[2:], dilation, [each for each, _ in padding], stride)
        places = patches.shape[-1]
        grad = call.folded(grad).reshape(call.size * groups, like.shape[0] // groups, places)
        return matmul(grad, patches.view(call.size * groups, math.prod(like.shape[1:]), places).mT)
    operands = _in_channels(call, grad), _in_channels(call, input), call.folded(like)
    return call(*operands, stride, padding, dilation, groups * call.size)


# Norms


@rule("layer_norm")
def _layer_norm(call: Mapped, input: Any, weight: Any, bias: Any, *options: Any) -> Any:
    if not is_batch(weight) and not is_batch(bias):
        return call(input.whole, weight, bias, *options)
    output, *statistics = call(widened(call.whole(input)), None, None, *options)
    output = output if weight is None else output * aligned(weight, input.ndim)
    return output if bias is None else output + aligned(bias, input.ndim), *statistics


@rule("rms_norm", when=lambda input, weight, *options: not is_batch(weight))
def _rms_norm(call: Mapped, input: Batch, *rest: Any) -> Any:
    return call(input.whole, *rest)


@rule("batch_norm", when=_has_samples)
def _batch_norm(call: Mapped, input: Any, *rest: Any) -> Any:
    if rest[2] is not None and not any(map(is_batch, rest)):  # each image by itself
        return call(call.folded(input), *rest)
    output, *statistics = call(_in_channels(call, input), *map(call.folded, rest))
    return _from_channels(call, output), *statistics


@rule("update_running")
def _update_running(call: Mapped, *arguments: Any) -> Any:
    targets = [each.whole for each in arguments[:2]]
    flat = [each.reshape(each.numel()) for each in targets]
    call(*flat, *[call.folded(each).contiguous() for each in arguments[2:4]], *arguments[4:])
    for target, updated in zip(targets, flat):
        if not target.is_contiguous():
            target.copy_(updated.view(target.shape))


# Dropout, embeddings and losses


@rule("dropout dropout_backward", when=lambda input, mask, scale: not is_batch(scale))
def _dropout(call: Mapped, input: Any, mask: Any, scale: float) -> Any:
    count, bytes_ = math.prod(input.shape), aligned(mask, 1)
    bits = (bytes_.unsqueeze(-1) >> arange(8, dtype=uint8, device=bytes_.device)) & 1
    kept = bits.flatten(-2)[..., :count].reshape((*bytes_.shape[:-1], *input.shape))
    return scaled_product(aligned(input, input.ndim), kept, scale)


def _is_plain_lookup(input: Any, weight: Any, padding_idx: int | None, by_frequency: bool) -> bool:
    """Whether the gradient for one table of all samples is also that of each."""
    if not is_batch(weight):
        return not by_frequency or not is_differentiated(weight)
    return (padding_idx is None and not by_frequency) or not is_differentiated(weight.values)


def _in_one_table(call: Mapped, index: Any, rows: int) -> Tensor:
    whole = call.whole(index)
    check_bounds("embedding", whole, 0, rows, 0)
    return whole + call.numbers(index.ndim, whole.device) * rows


@rule("embedding", when=_is_plain_lookup)
def _embedding(call: Mapped, input: Any, weight: Any, *options: Any) -> Any:
    if not is_batch(weight):
        return call(input.whole, weight, *options)
    return call(_in_one_table(call, input, weight.shape[0]), call.folded(weight), None, False)


@rule("embedding_backward")
def _embedding_backward(call: Mapped, rows: Any, input: Any, count: int, padding_idx: int | None) -> Any:
    rows = call.whole(rows)
    if padding_idx is not None:
        rows = select_where((call.whole(input) == padding_idx).unsqueeze(-1), 0.0, rows)
    return call(rows, _in_one_table(call, input, count), call.size * count, None)


def _labels(call: Mapped, target: Any, scores: Ints) -> tuple[Tensor, Ints]:
    """The labels of all samples as one batch, and the shape of its scores."""
    if len(scores) == 1:
        return call.whole(target).reshape(call.size), (call.size, *scores)
    return call.folded(target), (call.size * scores[0], *scores[1:])


def _per_sample(call: Mapped, losses: Tensor, target: Any) -> Tensor:
    return widened(losses).view(call.size, math.prod(target.shape)).sum(1)


def _total_weights(call: Mapped, like: Tensor, target: Any, scores: Ints, *options: Any) -> Tensor:
    labels, shape = _labels(call, target, scores)
    ones = like.new_full((), -1.0).expand(shape)
    return _per_sample(call, _nll_loss(ones, labels, *options, "none"), target)


@rule("nll_loss", when=lambda input, target, weight, *options: not is_batch(weight))
def _nll(call: Mapped, input: Any, target: Any, weight: Any, ignore_index: int, reduction: str) -> Any:
    labels, shape = _labels(call, target, input.shape)
    losses = call(call.whole(input).reshape(shape), labels, weight, ignore_index, "none")
    if reduction == "none":
        return losses
    total = _per_sample(call, losses, target)
    if reduction == "sum":
        return total
    return total / _total_weights(call, losses, target, input.shape, weight, ignore_index)


@rule("nll_loss_backward", when=lambda grad, target, weight, *options: not is_batch(weight))
def _nll_backward(
    call: Mapped, grad: Any, target: Any, weight: Any, ignore_index: int, reduction: str, scores: Ints
) -> Any:
    (labels, shape), grad = _labels(call, target, scores), call.whole(grad)
    if reduction == "mean":
        grad = (grad / _total_weights(call, grad, target, scores, weight, ignore_index)).to(grad.dtype)
    if reduction != "none":
        grad = grad.unsqueeze(1).expand(call.size, math.prod(target.shape))
    return call(grad.reshape(labels.shape), labels, weight, ignore_index, "none", shape)
