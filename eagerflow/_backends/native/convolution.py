"""Convolutions as matrix products, which read the weight where it lies."""

from __future__ import annotations

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._backends.native.matmul import product
from eagerflow._core.dispatch.backends import Kernel, row_major
from eagerflow._core.launch import GIVEN, Scratch
from eagerflow._core.values.dtype import float32
from eagerflow._core.values.spec import Ints, Spec

_FEWEST_CHANNELS = 16
_LONGEST_STEP = 1 << 10
_MOST_PIXELS = 1 << 30


@native.planner("conv1d", "conv2d")
def _small(
    input: Spec,
    weight: Spec,
    bias: Spec | None,
    stride: Ints,
    padding: tuple[Ints, ...],
    dilation: Ints,
    groups: int,
    output: Spec,
) -> Kernel | None:
    """One that is done before a product would have started."""
    before = tuple([pair[0] for pair in padding])
    if output.dtype is not float32 or groups != 1 or max(*stride, *before, *dilation) > _LONGEST_STEP:
        return None
    if not input.contiguous and input.strides[1] == 1:
        output = output.channels_last()
    if not (plan := library.planner("small_convolution")(output, input, weight, stride, before, dilation)):
        return None
    scratch = Scratch(4 * library.constant("small_convolution_scratch_size", plan))
    run = library.function("small_convolution").bound(plan, scratch, GIVEN[7], *GIVEN[:3])
    return Kernel(run, row_major(weight=weight, bias=bias), [output])


@native.planner("conv1d", "conv2d")
def _by_product(
    input: Spec,
    weight: Spec,
    bias: Spec | None,
    stride: Ints,
    padding: tuple[Ints, ...],
    dilation: Ints,
    groups: int,
    output: Spec,
) -> Kernel | None:
    before = tuple([pair[0] for pair in padding])
    if groups != 1 or min(input.shape[1], output.shape[1]) < _FEWEST_CHANNELS:
        return None
    if (
        max(*stride, *map(abs, before), *dilation) > _LONGEST_STEP
        or output.numel > _MOST_PIXELS * output.shape[1]
    ):
        return None
    if not weight.laid_out_as(weight.channels_last()):
        weight = weight.row_major()
    input, output = input.channels_last(), output.channels_last()
    plan = library.planner("convolution")(output, input, weight, stride, before, dilation)
    run = product(plan, 7, *GIVEN[:3])
    return run and Kernel(run, {"input": input, "weight": weight, **row_major(bias=bias)}, [output])
