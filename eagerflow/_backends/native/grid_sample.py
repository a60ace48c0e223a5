"""Sampling images at arbitrary coordinates, and affine grids of those."""

from __future__ import annotations

import math

import numpy as np

from eagerflow._backends.native import library, separable
from eagerflow._backends.native.backend import native
from eagerflow._backends.native.separable import is_channels_last, planes_of_sums, with_tables
from eagerflow._backends.sums import LONGEST_FLOAT_SUM
from eagerflow._core.dispatch.backends import Kernel, Run, row_major
from eagerflow._core.launch import GIVEN, THREADS
from eagerflow._core.values.dtype import float64
from eagerflow._core.values.spec import Ints, Spec
from eagerflow._geometry.taps import centres

_FEW_CHANNELS = 3  # more of them repay a channels-last copy, unless most pixels go unread


def _sampling(input: Spec, grid: Spec, how: tuple[str, str, bool]) -> tuple[bytes, bool] | None:
    """The kernel's `Sampling`, and whether it runs channels-last."""
    reach = max(math.prod(input.shape[1:]), input.span - (input.shape[0] - 1) * input.strides[0])
    if input.dtype not in separable.FLOATS or reach >= 2**31 or max(input.shape[2:]) >= 2**24:
        return None
    points, channels = math.prod(grid.shape[1:-1]), input.shape[1]
    repays = channels > _FEW_CHANNELS and 8 * points * grid.shape[0] * channels >= input.numel
    last, (mode, padding, aligned) = repays or (channels > 2 and is_channels_last(input)), how
    return library.record("grid_sample", "Sampling")(
        mode=library.members("grid_sample", "Mode")[mode],
        padding=library.members("grid_sample", "Padding")[padding],
        aligned=aligned, last=last, images=grid.shape[0], points=points,
    ), last  # fmt: skip


@native.planner("grid_sample")
def _(input: Spec, grid: Spec, how: tuple[str, str, bool], out: Spec) -> Kernel | None:
    if (found := _sampling(input, grid, how)) is None:
        return None
    sampling, last = found
    image = input.channels_last() if last else input
    run = library.function("grid_sample").bound(sampling, image, GIVEN[3], *GIVEN[:2], THREADS)
    return Kernel(run, {"input": image, "grid": grid.row_major()}, [out.channels_last() if last else out])


@native.planner("grid_sample_backward")
def _(
    grad: Spec,
    input: Spec,
    grid: Spec,
    how: tuple[str, str, bool],
    wanted: tuple[bool, bool],
    *outputs: Spec | None,
) -> Kernel | None:
    area, points = math.prod(input.shape[2:]), math.prod(grid.shape[1:-1])
    long = wanted[0] and input.dtype is not float64 and points > area * LONGEST_FLOAT_SUM
    if long or (found := _sampling(input, grid, how)) is None:
        return None
    sampling, last = found
    arrange = Spec.channels_last if last else Spec.row_major
    image, image_grad = arrange(input), outputs[0] and arrange(outputs[0])
    sums = image_grad and planes_of_sums(image_grad, area * input.shape[1])
    run = library.function("grid_sample_backward").bound(
        sampling, image, *GIVEN[5:7], *GIVEN[:3], sums, THREADS
    )
    inputs = {"grad_output": arrange(grad), "input": image, "grid": grid.row_major()}
    return Kernel(run, inputs, [image_grad, outputs[1]])


@native.planner("affine_grid")
def _(input: Spec, size: Ints, aligned: bool, transposed: bool, out: Spec) -> Kernel | None:
    def bind() -> Run:
        real, (deep, high, wide) = np.float64 if input.dtype is float64 else np.float32, (1, *size)[-3:]
        *outer, last = (centres(length, aligned, real) for length in (deep, high, wide))
        padding = bytes(library.constant("VECTOR_BYTES"))
        lattice = library.record("affine_grid", "Lattice")(
            images=input.shape[0], rank=len(size), deep=deep, high=high, wide=wide
        )
        lattice += np.concatenate([*outer, last.repeat(len(size))]).tobytes() + padding
        return library.function("affine_grid").bound(lattice, input, GIVEN[4], GIVEN[0], transposed, THREADS)

    if input.dtype not in separable.FLOATS:
        return None
    return Kernel(with_tables(bind, sum(size)), row_major(input=input))
