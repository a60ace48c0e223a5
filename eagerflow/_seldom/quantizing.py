"""Making quantized tensors, and the layers that take them."""

from __future__ import annotations

import math
from typing import Any

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow._interop.quantized import QuantizedType, Scaling, Scheme, levels_of, quantized, scaling_of
from eagerflow._ops.arguments import require_tensor, wrap_dim
from eagerflow.nn import functional as F

quint8, qint32 = QuantizedType
per_tensor_affine, per_channel_affine, per_tensor_symmetric, per_channel_symmetric = Scheme

_STORED = {ef.qint8: ef.int8, quint8: ef.uint8, qint32: ef.int32}
_LEAST_SCALE = 6.1e-5  # float16's least normal number


def _limits(name: str, input: Tensor, dtype: Any) -> tuple[int, int]:
    require_tensor(name, input)
    if input.dtype is not ef.float32 or dtype not in _STORED:
        raise RuntimeError(
            f"{name}: expected float32 values, and qint8, quint8 or qint32, got {input.dtype} and {dtype}"
        )
    return ef.iinfo(_STORED[dtype]).min, ef.iinfo(_STORED[dtype]).max


def _quantize(name: str, input: Tensor, scaling: Scaling, dtype: Any) -> Tensor:
    low, high = _limits(name, input, dtype)
    scale, zero_point = (ef.as_tensor(each, device=input.device) for each in scaling.aligned(input))
    if not ((scale > 0) & scale.isfinite() & (zero_point >= low) & (zero_point <= high)).all():
        raise RuntimeError(f"{name}: expected scales above 0, and zero points from {low} to {high}")
    if input.isnan().any():
        raise RuntimeError(f"{name}: no level stands for NaN; call nan_to_num() first")
    levels = (input.detach() * scale.float().reciprocal()).round_()
    levels = levels.double() if dtype is qint32 else levels  # whose ends float32 cannot hold
    return quantized(levels.add_(zero_point).clamp_(low, high).to(_STORED[dtype]), scaling)


def quantize_per_tensor(input: Any, scale: Any, zero_point: Any, dtype: Any) -> Any:
    """The nearest levels of `dtype`, each standing for `(level - zero_point) * scale`. It takes lists too."""
    if isinstance(input, (list, tuple)):
        return tuple(quantize_per_tensor(*each, dtype) for each in zip(input, scale, zero_point, strict=True))
    return _quantize("quantize_per_tensor", input, Scaling(float(scale), int(zero_point)), dtype)


def quantize_per_channel(input: Tensor, scales: Tensor, zero_points: Tensor, axis: int, dtype: Any) -> Tensor:
    """`quantize_per_tensor`, with a scale and an integer zero point for each position along `axis`."""
    name = "quantize_per_channel"
    for each in input, scales, zero_points:
        require_tensor(name, each)
    axis = wrap_dim(name, axis, input.ndim)
    if (
        not scales.shape == zero_points.shape == input.shape[axis : axis + 1]
        or zero_points.is_floating_point()
    ):
        raise RuntimeError(f"{name}: expected {input.size(axis)} scales, and as many integer zero points")
    scaling = Scaling(scales.detach().to(ef.float64, copy=True), zero_points.to(ef.int64, copy=True), axis)
    return _quantize(name, input, scaling, dtype)


def quantize_per_tensor_dynamic(input: Tensor, dtype: Any, reduce_range: bool) -> Tensor:
    """`quantize_per_tensor`, with levels that span the values and 0: half of them, with `reduce_range`."""
    name = "quantize_per_tensor_dynamic"
    low, high = (each // (1 + bool(reduce_range)) for each in _limits(name, input, dtype))
    least, most = min(input.detach().min().item(), 0.0), max(input.detach().max().item(), 0.0)
    if not math.isfinite(most - least):
        raise RuntimeError(f"{name}: expected finite values")
    scale = (most - least) / (high - low) or 0.1
    zero_point = round(low - least / scale) if least else low if most else high * (low < 0)
    return _quantize(name, input, Scaling(max(scale, _LEAST_SCALE), zero_point), dtype)


def _pooling(rank: int) -> Any:
    def pool(
        input: Tensor, kernel_size: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1,
        ceil_mode: bool = False,
    ) -> Tensor:  # fmt: skip
        """`nn.functional`'s max pooling, of a tensor that has one scale."""
        scaling, levels = scaling_of(pool.__name__, input, False), levels_of(input)
        settings = kernel_size, stride or None, padding, dilation, ceil_mode
        return quantized(getattr(F, f"max_pool{rank}d")(levels.double(), *settings).to(levels.dtype), scaling)

    pool.__name__ = pool.__qualname__ = f"quantized_max_pool{rank}d"
    return pool


quantized_max_pool1d, quantized_max_pool2d = _pooling(1), _pooling(2)


def quantized_batch_norm(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, var: Tensor, eps: float,
    output_scale: float, output_zero_point: int,
) -> Tensor:  # fmt: skip
    """Batch norm in evaluation of a quantized tensor, quantized again."""
    scaling_of("quantized_batch_norm", input)
    normalised = F.batch_norm(input.dequantize(), mean, var, weight, bias, eps=eps)
    return quantize_per_tensor(normalised, output_scale, output_zero_point, input.dtype)
