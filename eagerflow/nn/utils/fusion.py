"""Folding a batch norm's running statistics into the layer before it."""

from __future__ import annotations

import copy
from typing import Any, TypeVar

from eagerflow._core.dispatch.precision import widened
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn.parameter import Parameter

__all__ = ["fuse_conv_bn_eval", "fuse_conv_bn_weights", "fuse_linear_bn_eval", "fuse_linear_bn_weights"]

_Layer = TypeVar("_Layer")


def _folded(
    weight: Tensor,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    eps: float,
    gain: Tensor | None,
    shift: Tensor | None,
    dim: int,
) -> tuple[Parameter, Parameter]:
    """The outputs lie along `dim` of the weight. If that is 1, their groups lie along dimension 0."""
    outputs = weight.size(dim)
    groups = len(mean) // outputs if dim and outputs else 1
    if (len(mean) != outputs * groups and len(mean) != 1) or len(weight) % max(groups, 1):
        raise ValueError(
            f"fusion: the batch norm has {len(mean)} features, which do not fit a weight of shape "
            f"{tuple(weight.shape)}"
        )
    scale = (widened(variance) + eps).rsqrt() * (1 if gain is None else gain)
    offset = ((0 if bias is None else bias) - widened(mean)) * scale + (0 if shift is None else shift)
    factors = scale.view(max(groups, 1), *[1] * dim, -1, *[1] * (weight.ndim - dim - 1))
    scaled = (weight.unflatten(0, (len(factors), -1)) * factors).flatten(0, 1)
    like = weight if bias is None else bias
    return (
        Parameter(scaled.to(weight.dtype), weight.requires_grad),
        Parameter(
            offset.expand(max(outputs, len(mean))).to(like.dtype).contiguous(),
            bias is not None and bias.requires_grad,
        ),
    )


def fuse_conv_bn_weights(
    conv_w: Tensor,
    conv_b: Tensor | None,
    bn_rm: Tensor,
    bn_rv: Tensor,
    bn_eps: float,
    bn_w: Tensor | None,
    bn_b: Tensor | None,
    transpose: bool = False,
) -> tuple[Parameter, Parameter]:
    """The weight and bias of one convolution that does the work of these and of the batch norm after them."""
    return _folded(conv_w, conv_b, bn_rm, bn_rv, bn_eps, bn_w, bn_b, int(transpose))


def fuse_linear_bn_weights(
    linear_w: Tensor,
    linear_b: Tensor | None,
    bn_rm: Tensor,
    bn_rv: Tensor,
    bn_eps: float,
    bn_w: Tensor | None,
    bn_b: Tensor | None,
) -> tuple[Parameter, Parameter]:
    """`fuse_conv_bn_weights` for a linear layer."""
    return _folded(linear_w, linear_b, bn_rm, bn_rv, bn_eps, bn_w, bn_b, 0)


def _fused(name: str, layer: Any, bn: Any, dim: int) -> Any:
    if layer.training or bn.training:
        raise AssertionError(f"{name}: fusion is only for evaluation; call eval() on both modules")
    if bn.running_mean is None or bn.running_var is None:
        raise AssertionError(f"{name}: the batch norm needs running statistics; set track_running_stats=True")
    fused = copy.deepcopy(layer)
    statistics = bn.running_mean, bn.running_var, bn.eps
    fused.weight, fused.bias = _folded(layer.weight, layer.bias, *statistics, bn.weight, bn.bias, dim)
    return fused


def fuse_conv_bn_eval(conv: _Layer, bn: Any, transpose: bool = False) -> _Layer:
    """A copy of `conv` that gives `bn(conv(x))`. Both must be in eval mode."""
    return _fused("fuse_conv_bn_eval", conv, bn, int(transpose or getattr(conv, "transposed", False)))


def fuse_linear_bn_eval(linear: _Layer, bn: Any) -> _Layer:
    """A copy of `linear` that gives `bn(linear(x))`. Both must be in eval mode."""
    return _fused("fuse_linear_bn_eval", linear, bn, 0)
