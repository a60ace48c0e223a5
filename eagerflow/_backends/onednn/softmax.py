"""Softmax, for when the native kernels are not built.

oneDNN has fast code only along the innermost dimension. It leaves NaN at a NaN or +inf score alone, where
the whole row is undefined, and the exponential in its log-softmax gradient swallows NaN, so that is left out.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from eagerflow._backends.sums import LONGEST_FLOAT_SUM
from eagerflow._core.dispatch.backends import Kernel
from eagerflow._core.memory.pool import Array
from eagerflow._core.values.spec import Spec

from .api import Alg, Arg, Prop
from .backend import accepts, onednn
from .memory import Layout, plain
from .primitive import Primitive


def _rows(spec: Spec, dim: int) -> Layout | None:
    """A dense layout as a matrix, if `dim` is its innermost dimension."""
    if not spec.ndim or spec.strides[dim] != 1 or not accepts(spec):
        return None
    if spec.shape[dim] > LONGEST_FLOAT_SUM:
        return None
    return plain((spec.numel // spec.shape[dim], spec.shape[dim]))


def _forward(algorithm: Alg, rows: Layout) -> Primitive:
    parameters = Prop.forward_training, algorithm, rows, rows, 1
    return Primitive("softmax_forward", *parameters, inputs={Arg.SRC: rows}, outputs={Arg.DST: rows})


def _plan_forward(algorithm: Alg, input: Spec, dim: int, out: Spec) -> Kernel | None:
    if (rows := _rows(out, dim)) is None or not (forward := _forward(algorithm, rows)).is_optimized():
        return None

    def run(input: Array, dim: int, out: Array) -> None:
        forward(input, out)
        if np.isnan(out.max()):
            np.copyto(out, np.nan, where=np.isnan(out).any(dim, keepdims=True))

    return Kernel(run, {"input": out})


onednn.planner("softmax")(partial(_plan_forward, Alg.softmax_accurate))
onednn.planner("log_softmax")(partial(_plan_forward, Alg.softmax_log))


@onednn.planner("softmax_backward")
def _(grad: Spec, result: Spec, dim: int, out: Spec) -> Kernel | None:
    if (rows := _rows(out, dim)) is None:
        return None
    backward = Primitive(
        "softmax_backward",
        *(Alg.softmax_accurate, rows, rows, rows, 1, _forward(Alg.softmax_accurate, rows)),
        inputs={Arg.DIFF_DST: rows, Arg.DST: rows},
        outputs={Arg.DIFF_SRC: rows},
    )
    if not backward.is_optimized():
        return None
    return Kernel(lambda grad, result, dim, out: backward(grad, result, out), {"grad": out, "result": out})
