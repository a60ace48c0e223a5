"""The arithmetic on a batch norm's vectors that cuDNN leaves over, in a launch each."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from eagerflow._backends.cuda.compiler import REALS, THREADS, blocks_for, kernels, launcher
from eagerflow._backends.cuda.elementwise import TYPES
from eagerflow._backends.cuda.runtime import pointer
from eagerflow._core.dispatch.backends import Kernel
from eagerflow._core.memory.pool import allocate
from eagerflow._core.values.spec import Spec


@kernels.planner("update_running")
def _(running_mean: Spec, running_var: Spec, mean: Spec, variance: Spec, *shares: Spec) -> Kernel | None:
    if running_mean.dtype is not running_var.dtype or not all(each.is_number for each in shares):
        return None
    kernel, blocks = (
        f"UpdateRunning<{TYPES[running_mean.dtype]}, {REALS[mean.dtype]}>",
        blocks_for(mean.numel),
    )
    launch = launcher("statistics", kernel, "4Q3d", [mean.numel, *running_mean.strides, *running_var.strides])
    return Kernel(
        lambda *values: launch(blocks, THREADS, *map(pointer, values[:4]), *values[4:]),
        {"mean": mean.like(), "variance": mean.like()},
    )


def inverse_deviation(variance: Spec, eps: float) -> Callable[[Any], Any]:
    """What gives `1 / sqrt(variance + eps)` of a contiguous vector."""
    launch = launcher(
        "statistics", f"InverseDeviation<{REALS[variance.dtype]}>", "2Q", [variance.numel, float(eps)]
    )

    def invert(array: Any) -> Any:
        launch(blocks_for(variance.numel), THREADS, pointer(out := allocate(variance)), pointer(array))
        return out

    return invert
