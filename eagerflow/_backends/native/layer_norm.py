"""Layer normalisation of float32. Rows whose variance strains that dtype are left to the reference."""

from __future__ import annotations

import math
from typing import Any

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._backends.native.normalization import optional_address, redo_unwritten
from eagerflow._backends.reference import normalization as reference
from eagerflow._core.dispatch.backends import Kernel, row_major
from eagerflow._core.memory.pool import Array, address, allocator
from eagerflow._core.threads import team_size
from eagerflow._core.values.dtype import float32
from eagerflow._core.values.spec import Ints, Spec


@native.planner("layer_norm")
def _plan_forward(
    input: Spec, weight: Spec | None, bias: Spec | None, shape: Ints, eps: float, *outputs: Spec
) -> Kernel | None:
    if input.dtype is not float32:
        return None
    normalise, width = library.function("layer_norm"), math.prod(shape)
    rows, dims = input.numel // width, tuple(range(-len(shape), 0))

    def run(input: Array, weight: Any, bias: Any, shape: Ints, eps: float, *outputs: Array) -> None:
        if normalise(*map(optional_address, (*outputs, input, weight, bias)), rows, width, eps, team_size()):
            redo_unwritten(input, weight, bias, dims, eps, *outputs)

    return Kernel(run, row_major(input=input, weight=weight, bias=bias))


def _block(rows: int) -> int:
    """How many rows add up their parameters' gradients in float32. It must not depend on the threads."""
    return max(min(rows // 64, 128), min(rows // 8, 4), 1)


@native.planner("layer_norm_backward")
def _plan_backward(
    grad_output: Spec, input: Spec, weight: Spec | None, mean: Spec, *rest: Any
) -> Kernel | None:
    if input.dtype is not float32:
        return None
    differentiate = library.function("layer_norm_backward")
    rows, width, eps = mean.numel, input.numel // mean.numel, rest[2]
    block = _block(rows)
    blocks = -(-rows // block)
    allocate, add_up = allocator(input.like((blocks, width))), library.function("colwise_sum")

    def run(*arguments: Any) -> None:
        (grad_input, *parameters), threads = arguments[-3:], team_size()
        parts = [None if each is None else allocate() for each in parameters]
        pointers = map(optional_address, (grad_input, *parts, *arguments[:5]))
        if differentiate(*pointers, rows, width, block, eps, threads):
            return reference.layer_norm_backward(*arguments)
        for total, part in zip(parameters, parts):
            if part is not None:
                add_up(address(total), address(part), blocks, width, threads)

    return Kernel(run, row_major(grad_output=grad_output, input=input, weight=weight))
