"""Batch normalisation by running statistics.

oneDNN's own statistics are not used, here or in layer normalisation: it adds them up in float32, so the
output for a constant row, or for a mean 10,000 times the spread, is off by whole standard deviations.
"""

from __future__ import annotations

import math

from eagerflow._core.dispatch.backends import Kernel, row_major
from eagerflow._core.values.spec import Spec

from .api import Arg, Normalization, Prop
from .backend import accepts, onednn
from .memory import channels_last, plain
from .primitive import Primitive

# The generated code uses 32-bit byte offsets.
_MAX_ELEMENTS = 2**29


def _flags(scale: object, shift: object) -> int:
    return (Normalization.use_scale if scale else 0) | (Normalization.use_shift if shift else 0)


@onednn.planner("batch_norm")
def _batch_norm(
    input: Spec,
    weight: Spec | None,
    bias: Spec | None,
    running_mean: Spec | None,
    running_var: Spec | None,
    eps: float,
    output: Spec,
    *statistics: Spec | None,
) -> Kernel | None:
    if running_mean is None or input.numel >= _MAX_ELEMENTS or not accepts(input):
        return None
    last = not output.contiguous
    data = (channels_last if last else plain)((*input.shape[:2], math.prod(input.shape[2:]), 1))
    vector, flags = plain(input.shape[1:2]), _flags(weight, bias) | Normalization.use_global_stats
    primitive = Primitive(
        "batch_normalization_forward", Prop.forward_inference, data, data, eps, flags,
        inputs={
            Arg.SRC: data, Arg.SCALE: vector if weight else None, Arg.SHIFT: vector if bias else None,
            Arg.MEAN: vector, Arg.VARIANCE: vector,
        },
        outputs={Arg.DST: data},
    )  # fmt: skip
    if not primitive.is_optimized():
        return None
    vectors = row_major(weight=weight, bias=bias, running_mean=running_mean, running_var=running_var)
    return Kernel(lambda *arguments: primitive(*arguments[:5], arguments[6]), {"input": output, **vectors})
