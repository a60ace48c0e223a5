"""Matrix products in NumPy."""

from __future__ import annotations

import math

import numpy as np

from eagerflow._backends.reference.backend import reference
from eagerflow._core.dispatch import Run
from eagerflow._core.dtype import float16
from eagerflow._core.pool import Array
from eagerflow._core.spec import Spec


def widened(run: Run, output: Spec) -> Run:
    """A kernel that computes float16 in float32, which is more exact and has BLAS."""

    def run_in_float32(*arguments: object) -> None:
        *wide, result = (a.astype(np.float32) if isinstance(a, np.ndarray) else a for a in arguments)
        run(*wide, result)
        np.copyto(arguments[-1], result)  # type: ignore[arg-type]

    return run_in_float32 if output.dtype is float16 else run


def _rows(array: Array) -> Array:
    return array if array.ndim == 2 else array.reshape(math.prod(array.shape[:-1]), array.shape[-1])


def _linear(input: Array, weight: Array, bias: Array | None, output: Array) -> None:
    if input.ndim > 2 and weight.ndim == 2:
        np.matmul(_rows(input), weight.T, _rows(output))
    else:
        np.matmul(input, weight.T, output)
    if bias is not None:
        output += bias


def _linear_backward_weight(left: Array, right: Array, output: Array) -> None:
    np.matmul(_rows(left).T, _rows(right), output)


reference.planner("matmul")(lambda *specs: widened(np.matmul, specs[-1]))
reference.planner("linear")(lambda *specs: widened(_linear, specs[-1]))
reference.planner("linear_backward_weight")(lambda *specs: widened(_linear_backward_weight, specs[-1]))
