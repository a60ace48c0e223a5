"""Layer normalisation, and batch normalisation by running statistics.

oneDNN's own batch statistics are not used in any layout: it adds them up in float32, and where the mean
is 10,000 times the spread its output is off by several standard deviations.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from eagerflow._backends.sums import LONGEST_FLOAT_DOT, LONGEST_FLOAT_SUM
from eagerflow._core.dispatch import Kernel, Run, row_major
from eagerflow._core.pool import Array, allocate
from eagerflow._core.spec import Ints, Spec

from .api import Arg, Normalization, Prop
from .backend import accepts, onednn
from .memory import OPAQUE, channels_last, plain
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


def _layer_norm_primitive(input: Spec, shape: Ints, eps: float, scale: bool, shift: bool) -> Primitive | None:
    length = math.prod(shape)
    if length > LONGEST_FLOAT_DOT or not accepts(input):
        return None
    rows, statistic, vector = (
        plain((input.numel // length, length)),
        plain((input.numel // length,)),
        plain((length,)),
    )
    primitive = Primitive(
        "layer_normalization_forward", Prop.forward_training,
        rows, rows, statistic, eps, _flags(scale, shift),
        inputs={Arg.SRC: rows, Arg.SCALE: vector if scale else None, Arg.SHIFT: vector if shift else None},
        outputs={Arg.DST: rows, Arg.MEAN: statistic, Arg.VARIANCE: statistic},
    )  # fmt: skip
    return primitive if primitive.is_optimized() else None


@onednn.planner("layer_norm")
def _layer_norm(
    input: Spec, weight: Spec | None, bias: Spec | None, shape: Ints, eps: float, *outputs: Spec
) -> Kernel | None:
    if math.prod(shape) > LONGEST_FLOAT_SUM:
        return None
    primitive = _layer_norm_primitive(input, shape, eps, weight is not None, bias is not None)
    if primitive is None:
        return None
    inputs = row_major(input=input, weight=weight, bias=bias)
    return Kernel(lambda *arguments: primitive(*arguments[:3], *arguments[5:]), inputs)


def _gradients(input: Spec, shape: Ints, eps: float, scale: bool, shift: bool) -> Run | None:
    """What takes the gradient, the input, the weight, the two statistics and the three results."""
    forward = _layer_norm_primitive(input, shape, eps, scale, shift)
    if forward is None:
        return None
    rows, statistic = forward.inputs[Arg.SRC], forward.outputs[Arg.MEAN]
    scales, shifts = forward.inputs[Arg.SCALE], forward.inputs[Arg.SHIFT]
    primitive = Primitive(
        "layer_normalization_backward", Prop.backward,
        rows, rows, rows, statistic, eps, _flags(scale, shift), forward,
        inputs={
            Arg.DIFF_DST: rows, Arg.SRC: rows, Arg.SCALE: scales, Arg.MEAN: statistic,
            Arg.VARIANCE: statistic, Arg.SHIFT: OPAQUE if shift else None,
        },
        outputs={Arg.DIFF_SRC: rows, Arg.DIFF_SCALE: scales, Arg.DIFF_SHIFT: shifts},
    )  # fmt: skip
    if not primitive.is_optimized():
        return None

    def run(*arguments: Any) -> None:
        grad_input, grad_weight, grad_bias = arguments[-3:]
        # The primitive writes these two whether or not they are wanted.
        if grad_input is None:
            grad_input = allocate(input.like())
        if grad_weight is None and scale:
            grad_weight = np.empty(shape, np.float32)
        unread_bias = grad_bias  # oneDNN 3.2 insists on a bias, though no gradient depends on it
        primitive(*arguments[:5], unread_bias, grad_input, grad_weight, grad_bias)

    return run


def _in_pieces(whole: Run, last: Run, length: int) -> Run:
    """The primitive adds the rows up in float32, so it gets a limited number at a time."""

    def run(grad: Array, input: Array, weight: Any, mean: Array, variance: Array, *rest: Any) -> None:
        grad_input, *parameters = rest[-3:]
        totals = [None if each is None else np.zeros(each.shape) for each in parameters]
        for start in range(0, mean.size, LONGEST_FLOAT_SUM):
            rows = slice(start, start + LONGEST_FLOAT_SUM)
            given = [each.reshape(-1, length)[rows] for each in (grad, input)]
            statistics = [each.reshape(-1)[rows] for each in (mean, variance)]
            result = None if grad_input is None else grad_input.reshape(-1, length)[rows]
            (whole if rows.stop < mean.size else last)(*given, weight, *statistics, result, *parameters)
            for total, part in zip(totals, parameters):
                if total is not None:
                    total += part
        for total, part in zip(totals, parameters):
            if total is not None:
                part[...] = total

    return run


@onednn.planner("layer_norm_backward")
def _layer_norm_backward(
    grad_output: Spec,
    input: Spec,
    weight: Spec | None,
    mean: Spec,
    variance: Spec,
    shape: Ints,
    eps: float,
    wanted: tuple[bool, ...],
    *outputs: Spec | None,
) -> Kernel | None:
    def for_rows(count: int) -> Run | None:
        return _gradients(input.like((count, *shape)), shape, eps, weight is not None, wanted[2])

    if mean.numel <= LONGEST_FLOAT_SUM:
        run = for_rows(mean.numel)
    else:
        whole, last = for_rows(LONGEST_FLOAT_SUM), for_rows((mean.numel - 1) % LONGEST_FLOAT_SUM + 1)
        run = whole and last and _in_pieces(whole, last, math.prod(shape))
    return run and Kernel(run, row_major(grad_output=grad_output, input=input, weight=weight))
