"""Any convolution, its gradients and the int8 layers as gathered products."""

from __future__ import annotations

from typing import Any

from eagerflow._backends import int8
from eagerflow._backends.native import library
from eagerflow._backends.native.backend import fallback
from eagerflow._backends.native.epilogues import aligned_floats
from eagerflow._backends.native.paneled import filters_in_order, kernel_of
from eagerflow._core.dispatch.backends import Kernel, row_major
from eagerflow._core.launch import GIVEN, THREADS, WHOLE, Native, Scratch
from eagerflow._core.memory.derived import Prepared
from eagerflow._core.memory.pool import Array
from eagerflow._core.threads import team_size
from eagerflow._core.values.dtype import bfloat16, float32, uint8
from eagerflow._core.values.spec import Ints, Spec

_RANKS = (1, 2, 3)
_MOST_PLANES = 15  # channels of an image that is read in any layout
_FEWEST_PAIRED = 8  # channels that a group makes; fewer are quicker in float32, by the direct method
_LONGEST_STEP = 1 << 20


def _window(stride: Ints, padding: tuple[Ints, ...], dilation: Ints, groups: int) -> tuple[Ints, ...] | None:
    before = tuple([pair[0] for pair in padding])
    return (stride, before, dilation) if max(*stride, *before, *dilation) <= _LONGEST_STEP else None


def _multiplies(factor: Spec, columns: int) -> bool:
    return factor.dtype is float32 or (factor.dtype is bfloat16 and columns >= _FEWEST_PAIRED)


def _readable(image: Spec) -> Spec:
    return image if image.shape[1] <= _MOST_PLANES else image.channels_last()


def _convolver(
    transposed: bool, image: Spec, weight: Spec, result: Spec, geometry: Any, operands: tuple[Any, ...]
) -> Prepared | None:
    """It is given the image and then the weight. `operands` stand for the result, scale, bias and zero."""
    input, output = (result, image) if transposed else (image, result)
    window = _window(*geometry)
    if not window or not (plan := library.planner("gathered")(transposed, input, weight, output, *window)):
        return None

    def scratch(packs: bool) -> Scratch:
        return Scratch(library.constant("gathered_bytes", plan, packs))

    def pack(array: Array) -> Array:
        packed = aligned_floats(library.constant("gathered_weight_words", plan))
        library.function("pack_gathered")(plan, scratch(False), packed, array, team_size())
        return packed

    def bound(packs: bool) -> Native:
        arrays = scratch(packs), operands[0], *GIVEN[:2]
        return library.function("gathered").bound(plan, *arrays, packs, *operands[1:], THREADS)

    form = "gathered", geometry[-1], transposed and window
    return Prepared(bound(False), bound(True), 1, form, pack, cheap=weight.dtype.is_floating_point)


def _convolution(
    transposed: bool, input: Spec, weight: Spec, bias: Spec | None, geometry: Any, output: Spec
) -> Kernel | None:
    if not _multiplies(input, output.shape[1] // geometry[-1]):
        return None
    input, filters, output = _readable(input), filters_in_order(weight), output.channels_last()
    run = _convolver(transposed, input, filters, output, geometry, (GIVEN[7], None, bias and GIVEN[2], 0))
    if run is None:
        return None
    kernel = kernel_of(run, weight, {"input": input, "weight": filters, **row_major(bias=bias)})
    kernel.outputs = [output]
    return kernel


@fallback.planner(*(f"conv{rank}d" for rank in _RANKS))
def _forward(input: Spec, weight: Spec, bias: Spec | None, *rest: Any) -> Kernel | None:
    return _convolution(False, input, weight, bias, rest[:-1], rest[-1])


@fallback.planner(
    *(f"conv{rank}d_backward_input" for rank in _RANKS),
    *(f"conv_transpose{rank}d{suffix}" for rank in _RANKS for suffix in ("", "_unrounded")),
)
def _backward_input(input: Spec, weight: Spec, size: Ints, *rest: Any) -> Kernel | None:
    return _convolution(True, input, weight, None, rest[:-1], rest[-1])


@fallback.planner(*(f"conv{rank}d_backward_weight" for rank in _RANKS))
def _backward_weight(grad: Spec, input: Spec, like: Spec, *rest: Any) -> Kernel | None:
    *geometry, output = rest
    if not _multiplies(grad, grad.shape[1] // geometry[-1]) or filters_in_order(output) is not output:
        return None
    grad, input, window = grad.channels_last(), _readable(input), _window(*geometry)
    if not window or not (plan := library.planner("gathered_gradient")(input, output, grad, *window)):
        return None
    parts = "bytes", "worker_bytes", "stagers"
    scratch = Scratch(*[library.constant(f"gathered_gradient_{part}", plan) for part in parts])
    run = library.function("gathered_gradient").bound(plan, scratch, GIVEN[7], GIVEN[1], GIVEN[0], THREADS)
    return Kernel(run, {"grad_output": grad, "input": input})


def _int8_product(input: Spec, weight: Spec, output: Spec, biased: bool, *geometry: Any) -> Prepared | None:
    if filters_in_order(weight) is not weight:
        return None
    levels = input.like(dtype=uint8).channels_last()
    operands = GIVEN[4], GIVEN[2], *((GIVEN[3], WHOLE[5]) if biased else (None, 0))
    return _convolver(False, levels, weight, output.channels_last(), geometry, operands)


@fallback.planner("int8_linear")
def _int8_linear(*specs: Any) -> Kernel | None:
    return int8.linear(_int8_product, *specs)


@fallback.planner("int8_conv")
def _int8_conv(input: Spec, weight: Spec, scale: Spec, offset: Spec, grid: Spec, *rest: Any) -> Kernel | None:
    *geometry, output = rest
    product = _int8_product(input, weight, output, True, *geometry)
    return None if product is None else int8.convolution(product, input, scale, offset, output)
