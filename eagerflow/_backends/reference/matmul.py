"""Matrix products in NumPy."""

from __future__ import annotations

import math

import numpy as np

from eagerflow._backends.reference.backend import reference
from eagerflow._backends.scaling import scaled
from eagerflow._backends.sums import LONGEST_FLOAT_SUM, is_long_dot
from eagerflow._core.dispatch.backends import Kernel, Run
from eagerflow._core.memory.pool import Array
from eagerflow._core.values.device import CPU
from eagerflow._core.values.dtype import float32
from eagerflow._core.values.spec import Spec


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


def _long_dot(left: Array, right: Array, output: Array) -> None:
    """In pieces, whose results are added in float64."""
    left, right, piece = left.reshape(-1), right.reshape(-1), LONGEST_FLOAT_SUM // 2
    whole = len(left) - len(left) % piece
    pieces = np.matmul(left[:whole].reshape(-1, 1, piece), right[:whole].reshape(-1, piece, 1))
    output[...] = pieces.sum(dtype=np.float64) + left[whole:] @ right[whole:]


@reference.planner("matmul")
def _matmul(input: Spec, other: Spec, output: Spec) -> Run:
    on_host = output.device is CPU
    return _long_dot if on_host and output.dtype is float32 and is_long_dot(input, output) else np.matmul


reference.planner("scaled_matmul")(
    lambda input, other, alpha, output: scaled(Kernel(_matmul(input, other, output)))
)
reference.planner("linear")(lambda *specs: _linear)
reference.planner("linear_backward_weight")(lambda *specs: _linear_backward_weight)
