"""RMS normalisation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.precision import widened
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.memory.counts import GONE, move
from eagerflow._core.mode import InPlace
from eagerflow._core.values.dtype import finfo
from eagerflow._core.values.spec import Ints, Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import as_ints
from eagerflow._ops.nn.activation_composed import require_floats
from eagerflow._ops.nn.normalization import Gradients, Specs, statistics_dtype
from eagerflow._ops.reduce.folds import square_sum


@op(InPlace.NON_RESTRICTING, Kind.OPAQUE, outputs=("output", "roots"))
def _rms_norm(input: Spec, weight: Spec | None, shape: Ints, eps: float) -> Specs:
    """`roots` has what each row was divided by."""
    if not shape or input.shape[-len(shape) :] != shape or (weight is not None and weight.shape != shape):
        raise RuntimeError(
            f"rms_norm: expected an input whose shape ends in normalized_shape {shape}, and a weight of that "
            f"shape, got {input.shape} and {weight and weight.shape}"
        )
    return input.like(), input.like(input.shape[: -len(shape)], statistics_dtype(input.dtype))


@op(InPlace.NONE, Kind.OPAQUE, outputs=("grad_input", "grad_weight"))
def _rms_norm_backward(
    grad: Spec,
    input: Spec,
    weight: Spec | None,
    roots: Spec,
    shape: Ints,
    eps: float,
    wanted: tuple[bool, bool],
) -> Specs:
    return input.like() if wanted[0] else None, roots.like(shape) if wanted[1] else None


@_rms_norm.gradient("input", "weight")
def _(
    grad: Tensor, input: Tensor, weight: Any, roots: Tensor, shape: Ints, eps: float, wanted: Any
) -> Gradients:
    return _rms_norm_backward(grad, input, weight, roots, shape, eps, wanted)


def _normalised(input: Tensor, shape: Ints, eps: float) -> tuple[Tensor, Tensor, Ints]:
    values, dims = widened(input), tuple(range(input.ndim - len(shape), input.ndim))
    roots = square_sum(values, dims, True, float(math.prod(shape)), eps, True)
    return values / roots, roots, dims


@_rms_norm.composition
def _(input: Tensor, weight: Tensor | None, shape: Ints, eps: float) -> tuple[Tensor, None]:
    normal = _normalised(input, shape, eps)[0]
    return (normal if weight is None else normal * weight).to(input.dtype).contiguous(), None


@_rms_norm_backward.composition
def _(
    grad: Tensor,
    input: Tensor,
    weight: Tensor | None,
    roots: Tensor,
    shape: Ints,
    eps: float,
    wanted: tuple[bool, bool],
) -> Gradients:
    grad, (normal, roots, dims) = widened(grad), _normalised(input, shape, eps)
    scaled = grad if weight is None else grad * weight
    grad_input = (scaled - normal * (scaled * normal).mean(dims, True)) / roots if wanted[0] else None
    return grad_input, (grad * normal).sum_to_size(shape) if wanted[1] else None


@public(method=False)
def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divide by the root mean square over the last dimensions, which have `normalized_shape`, then scale."""
    require_floats("rms_norm", input)
    eps = finfo(statistics_dtype(input.dtype)).eps if eps is None else float(eps)
    return _rms_norm(move(input, input := GONE), weight, as_ints("rms_norm", normalized_shape), eps)[0]
