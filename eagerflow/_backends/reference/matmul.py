"""Matrix products in NumPy."""

from __future__ import annotations

import math

import numpy as np

from eagerflow._backends.reference.backend import reference
from eagerflow._core.pool import Array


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


reference.planner("matmul")(lambda *specs: np.matmul)
reference.planner("linear")(lambda *specs: _linear)
reference.planner("linear_backward_weight")(lambda *specs: _linear_backward_weight)
