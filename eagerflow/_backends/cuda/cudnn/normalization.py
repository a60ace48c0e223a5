"""Batch normalisation. Its vectors are float32 for half-precision images."""

from __future__ import annotations

import math
from typing import Any

from eagerflow._backends.cuda import vendor
from eagerflow._backends.cuda.runtime import pointer
from eagerflow._backends.cuda.statistics import inverse_deviation
from eagerflow._core.dispatch.backends import Kernel
from eagerflow._core.memory.pool import allocate
from eagerflow._core.values.spec import Spec

from .api import Constant
from .library import (
    arranged,
    computing_dtype,
    is_channels_last,
    library,
    planner,
    readable,
    tensor,
    tried,
)  # fmt: skip


class _Batch:
    """A tensor as (batch, channels, positions, 1), and its vectors of one value for each channel."""

    def __init__(self, input: Spec) -> None:
        (batch, channels), positions = input.shape[:2], math.prod(input.shape[2:])
        self.last, self.count = is_channels_last(input), batch * positions
        self.mode = Constant.BATCHNORM_SPATIAL if positions > 1 else Constant.BATCHNORM_PER_ACTIVATION
        self.images = tensor((batch, channels, positions, 1), input.dtype, self.last)
        self.vector = input.like((channels,), computing_dtype(input.dtype))
        self.vectors = tensor((1, channels, 1, 1), self.vector.dtype)
        self.zero, self.one = vendor.zero_and_one(input.dtype)

    def layouts(self, **specs: Spec | None) -> dict[str, Spec]:
        return {
            name: arranged(spec, self.last) if spec.ndim > 1 else self.vector
            for name, spec in specs.items()
            if spec is not None
        }

    def given_or(self, vector: Any, value: int) -> Any:
        if vector is None:
            vector = allocate(self.vector)
            vector[...] = value
        return readable(vector)


@planner("batch_norm")
def _forward(
    input: Spec,
    weight: Spec | None,
    bias: Spec | None,
    running_mean: Spec | None,
    running_var: Spec | None,
    eps: float,
    output: Spec,
    *statistics: Spec | None,
) -> Kernel:
    batch, cudnn = _Batch(input), library()

    def run(input: Any, weight: Any, bias: Any, mean: Any, variance: Any, eps: float, *outputs: Any) -> None:
        output, batch_mean, batch_variance = outputs
        input, weight, bias = readable(input, output), batch.given_or(weight, 1), batch.given_or(bias, 0)
        common = (
            cudnn.handle(), batch.mode, batch.one, batch.zero, batch.images, pointer(input),
            batch.images, pointer(output), batch.vectors, pointer(weight), pointer(bias),
        )  # fmt: skip
        if mean is not None:
            mean, variance = readable(mean), readable(variance)
            cudnn.BatchNormalizationForwardInference(*common, pointer(mean), pointer(variance), eps)
            return
        # cuDNN saves 1 / sqrt(variance + eps), in which a small variance is lost. A running average
        # with a factor of 1 is the variance itself, but for being unbiased.
        batch_variance[...] = 0
        unread = allocate(batch.vector), allocate(batch.vector)
        running, saved = map(pointer, (unread[0], batch_variance)), map(pointer, (batch_mean, unread[1]))
        cudnn.BatchNormalizationForwardTraining(*common, 1.0, *running, eps, *saved)
        batch_variance *= (batch.count - 1) / batch.count

    vectors = {"weight": weight, "bias": bias, "running_mean": running_mean, "running_var": running_var}
    inputs, outputs = batch.layouts(input=input, **vectors), (arranged(output, batch.last), *statistics)
    return tried(Kernel(run, inputs, outputs), *map(inputs.get, ("input", *vectors)), eps, *outputs)


@planner("batch_norm_backward")
def _backward(
    grad_output: Spec,
    input: Spec,
    weight: Spec | None,
    mean: Spec,
    variance: Spec,
    eps: float,
    training: bool,
    wanted: tuple[bool, ...],
    *outputs: Spec | None,
) -> Kernel | None:
    if not training:  # cuDNN always differentiates through the statistics
        return None
    batch, cudnn = _Batch(input), library()
    specs = arranged(input.like(), batch.last), batch.vector, batch.vector
    invert = inverse_deviation(batch.vector, eps)

    def run(grad: Any, input: Any, weight: Any, mean: Any, variance: Any, eps: float, *rest: Any) -> None:
        results = [allocate(spec) if each is None else each for each, spec in zip(rest[-3:], specs)]
        grad, input, weight, mean = readable(grad), readable(input), batch.given_or(weight, 1), readable(mean)
        invstd = invert(variance)
        cudnn.BatchNormalizationBackward(
            cudnn.handle(), batch.mode, batch.one, batch.zero, batch.one, batch.zero,
            batch.images, pointer(input), batch.images, pointer(grad), batch.images, pointer(results[0]),
            batch.vectors, pointer(weight), *map(pointer, results[1:]), eps, pointer(mean), pointer(invstd),
        )  # fmt: skip

    given = {"grad_output": grad_output, "input": input, "weight": weight, "mean": mean, "variance": variance}
    inputs, outputs = batch.layouts(**given), (outputs[0] and arranged(outputs[0], batch.last), *outputs[1:])
    return tried(Kernel(run, inputs, outputs), *map(inputs.get, given), eps, *outputs)
