"""Fused optimizer steps in float32 and half precision. The counters are on the device, so none waits."""

from __future__ import annotations

import functools
import itertools
from typing import Any

from eagerflow._backends.cuda.compiler import FLOATS, THREADS, TYPE_CODES, WARP, blocks_for, kernels, launcher
from eagerflow._backends.cuda.runtime import pointer, workspace
from eagerflow._core.dispatch.backends import Run
from eagerflow._core.values.dtype import float32
from eagerflow._core.values.spec import Spec

RULES = ("sgd", "adam", "nadam", "radam", "adamax", "rmsprop", "adagrad", "adadelta", "asgd", "rprop")
_ROWS, _FUNCTOR_BYTES, _SHARE = 48, 64, 8 * THREADS  # as in kernels/cuda/optimizer.cuh


def _padded(values: list[int], count: int) -> list[int]:
    return values + [0] * (count - len(values))


def _plan_update(functor: str, options: int, counters: int, width: int, *operands: Spec) -> Run | None:
    specs, table = operands[options:], _ROWS * width
    if not all(each.is_number for each in operands[:options]):
        return None
    for start in range(0, len(specs), width):
        param, *others = specs[start : start + width]
        if not param.dense or any(each.dtype not in FLOATS for each in (param, *others)):
            return None
        if any(each.dtype is not float32 for each in others[:counters]):
            return None
        if not all(each.laid_out_as(param) for each in others[counters:]):
            return None
    prepare = launcher("optimizer", f"PrepareUpdates<{functor}, {width}>", f"Qq{table}Q{options}d")
    apply = launcher("optimizer", f"ApplyUpdates<{functor}, {width}>", f"Q{table}Q{3 * _ROWS}q")
    all_sizes = [each.numel for each in specs[::width]]
    codes = [TYPE_CODES[each.dtype] << 2 * (at % width) for at, each in enumerate(specs)]
    all_types = [sum(codes[start : start + width]) for start in range(0, len(codes), width)]

    def run(options: int, counters: int, width: int, *values: Any) -> None:
        pointers, functors = list(map(pointer, values[options:])), workspace(_ROWS * _FUNCTOR_BYTES)
        # A parameter that is listed twice is updated twice, which must not happen at once.
        batch = _ROWS if len(set(pointers[::width])) == len(all_sizes) else 1
        for first in range(0, len(all_sizes), batch):
            sizes = all_sizes[first : first + batch]
            rows = _padded(pointers[first * width : (first + batch) * width], table)
            ends = list(itertools.accumulate(blocks_for(size, _SHARE) for size in sizes))
            prepare(
                blocks_for(len(sizes), WARP), WARP, pointer(functors), len(sizes), *rows, *values[:options]
            )
            columns = (_padded(each, _ROWS) for each in (sizes, ends, all_types[first : first + batch]))
            apply(ends[-1], THREADS, pointer(functors), *rows, *itertools.chain(*columns))

    return run


for _rule in RULES:
    kernels.planner(f"{_rule}_update")(functools.partial(_plan_update, f"{_rule.title()}Update"))
