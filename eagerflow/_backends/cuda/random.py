"""Fills and dropout from the Philox stream."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from eagerflow._backends.cuda import compiler
from eagerflow._backends.cuda.compiler import FLOATS, THREADS, blocks_for, kernels, launcher
from eagerflow._backends.cuda.runtime import pointer
from eagerflow._core.dispatch.backends import Run
from eagerflow._core.values.spec import Spec


def _plan_fill(distribution: str, *specs: Spec) -> Run:
    launch, words = launcher("random", f"RandomFill<{distribution}>", "QqQQ3d"), specs[-1].nbytes // 4
    blocks = blocks_for(words, 4 * THREADS)

    def run(seed: int, offset: int, *rest: Any) -> None:
        first, second = rest[:-2] or (0, 0)
        top = np.nextafter(np.float32(second), np.float32(first))  # of a uniform distribution
        launch(blocks, THREADS, pointer(rest[-1]), words, seed, offset, first, second, top)

    return run


for _name in ("words", "uniform", "normal", "exponential"):
    kernels.planner(f"random_{_name}")(partial(_plan_fill, f"Random{_name.title()}"))


@kernels.planner("dropout_mask")
def _plan_mask(*specs: Spec) -> Run:
    launch, count = launcher("random", "DropoutMask", "Qq3Q"), specs[-1].nbytes // 8

    def run(seed: int, offset: int, threshold: int, layout: Spec, out: Any) -> None:
        launch(blocks_for(count), THREADS, pointer(out), count, seed, offset, threshold)

    return run


@kernels.planner("dropout", "dropout_backward")
def _plan_dropout(input: Spec, mask: Spec, scale: Spec, out: Spec) -> Run | None:
    if out.dtype not in FLOATS or input.dtype is not out.dtype:
        return None
    dims = compiler.merged(zip(out.shape, input.strides, out.like().strides, out.strides), 3)
    kernel = f"Dropout<{FLOATS[out.dtype]}, {compiler.index_type(out.numel)}, {len(dims)}>"
    launch, blocks = (
        launcher("random", kernel, "3Qd", [out.numel, *compiler.flat(dims)]),
        blocks_for(out.numel),
    )
    return lambda input, mask, scale, out: launch(
        blocks, THREADS, pointer(out), pointer(input), pointer(mask), scale
    )
