"""Convolutions that are done before oneDNN would have started."""

from __future__ import annotations

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._core.dispatch.backends import Kernel, row_major
from eagerflow._core.launch import GIVEN, Scratch
from eagerflow._core.values.dtype import float32
from eagerflow._core.values.spec import Ints, Spec

_LONGEST_STEP = 1 << 10


@native.planner("conv1d", "conv2d")
def _(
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
    if output.dtype is not float32 or groups != 1 or max(*stride, *before, *dilation) > _LONGEST_STEP:
        return None
    if not input.contiguous and input.strides[1] == 1:
        output = output.channels_last()
    if not (plan := library.planner("small_convolution")(output, input, weight, stride, before, dilation)):
        return None
    scratch = Scratch(4 * library.constant("small_convolution_scratch_size", plan))
    run = library.function("small_convolution").bound(plan, scratch, GIVEN[7], *GIVEN[:3])
    return Kernel(run, row_major(weight=weight, bias=bias), [output])
