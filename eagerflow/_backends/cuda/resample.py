"""Interpolation, `unfold` and their gradients, of real floating-point images, in one launch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from eagerflow._backends.cuda.compiler import (
    FLOATS,
    THREADS,
    blocks_for,
    flat,
    index_type,
    kernels,
    launcher,
    merged,
)
from eagerflow._backends.cuda.elementwise import TYPES
from eagerflow._backends.cuda.runtime import Table, pointer
from eagerflow._core.dispatch.backends import Run
from eagerflow._core.values.dtype import float64
from eagerflow._core.values.spec import Spec
from eagerflow._geometry.taps import Patches, taps_of

_MOST_FLOAT_TAPS = 256
# The (size, stride) of each dimension in a group, outermost first. The first group is not resampled.
Groups: TypeAlias = Sequence[Sequence[tuple[int, int]]]


def _of_images(spec: Spec, axes: int) -> Groups:
    dims = list(zip(spec.shape, spec.strides))
    return [dims[:-axes], *([dim] for dim in dims[-axes:])]


def _of_patches(spec: Spec, down: Patches, across: Patches) -> Groups:
    *batch, (rows, row), (_, column) = zip(spec.shape, spec.strides)
    area = down.kernel * across.kernel
    return [
        [*batch, (rows // area, row * area)],
        [(down.kernel, row * across.kernel), (down.windows, column * across.windows)],
        [(across.kernel, row), (across.windows, column)],
    ]


def _plan(axes: Sequence[Any], transposed: bool, source: Groups, target: Groups, out: Spec) -> Run | None:
    if out.dtype not in FLOATS and out.dtype is not float64:
        return None
    taps = [taps_of(axis, transposed, np.float64 if out.dtype is float64 else np.float32) for axis in axes]
    wide = out.dtype is float64 or max(np.diff(each.starts).max() for each in taps) > _MOST_FLOAT_TAPS

    def unit(axis: int, step: int) -> list[int]:
        return [step * (at == axis) for at in range(len(axes))]

    dims = [(size, *unit(0, 0), read, stride) for (_, read), (size, stride) in zip(source[0], target[0])]
    columns = []
    for axis, (own, read, written) in enumerate(zip(taps, source[1:], target[1:])):
        places = np.unravel_index(own.sources, [size for size, _ in read])
        offsets = sum(each * stride for each, (_, stride) in zip(places, read))
        columns += [own.starts, offsets, own.weights.astype(np.float64 if wide else np.float32)]
        steps = (written[-1][0], 1)[-len(written) :]
        dims += [(size, *unit(axis, step), 0, stride) for (size, stride), step in zip(written, steps)]
    table, dims = Table(columns), merged(dims, len(axes) + 2)
    real = "double" if wide else "float"
    kernel = f"Resample<{TYPES[out.dtype]}, {real}, {index_type(out.numel)}, {len(dims)}, {len(axes)}>"
    launch = launcher("resample", kernel, f"{2 + len(columns)}Q", [out.numel, *flat(dims)])
    blocks = blocks_for(out.numel)
    return lambda input, *rest: launch(blocks, THREADS, pointer(rest[-1]), pointer(input), *table.pointers())


@kernels.planner("resample")
def _(input: Spec, axes: Sequence[Any], transposed: bool, out: Spec) -> Run | None:
    return _plan(axes, transposed, _of_images(input, len(axes)), _of_images(out, len(axes)), out)


@kernels.planner("unfold_patches")
def _(input: Spec, axes: Sequence[Patches], out: Spec) -> Run | None:
    return _plan(axes, False, _of_images(input, 2), _of_patches(out, *axes), out)


@kernels.planner("fold_patches")
def _(input: Spec, axes: Sequence[Patches], out: Spec) -> Run | None:
    return _plan(axes, True, _of_patches(input, *axes), _of_images(out, 2), out)
