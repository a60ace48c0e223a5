"""int8 products in NumPy. Sums are taken in float64, which holds them exactly."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from eagerflow._backends.reference.backend import reference
from eagerflow._backends.taps import Padding, forward
from eagerflow._core.memory.pool import Array
from eagerflow._core.values.spec import Ints


def _quantize(input: Array, step: Any, zero: Any, levels: Array) -> bool:
    """Returns whether every value was finite."""
    levels[...] = np.clip(
        np.rint(input * (np.float32(1) / np.asarray(step, np.float32, like=input))) + zero, 0, 255
    )
    return bool(np.isfinite(input).all())


def _quantize_rows(input: Array, levels: Array, grids: Array) -> None:
    """Each row gets its own (step, zero) in `grids`. The step of a row that is not finite is NaN."""
    rows = input.reshape(levels.shape)
    some = rows if rows.shape[1] else np.zeros((len(rows), 1), rows.dtype, like=rows)
    low, high = np.minimum(some.min(1, keepdims=True), 0), np.maximum(some.max(1, keepdims=True), 0)
    step = np.maximum(high / 255 - low / 255, np.finfo(np.float32).tiny)
    grids[:, :1], grids[:, 1:] = np.where(np.isfinite(step), step, np.nan), np.rint(-low / step)
    _quantize(rows, step, grids[:, 1:], levels)


def _dequantize_rows(grids: Array, sums: Array, bias: Array | None, output: Array) -> None:
    """In place: from products with the levels of `_quantize_rows` to products with the rows themselves."""
    rows = output.reshape(len(grids), len(sums))
    rows -= grids[:, 1:] * sums
    rows *= grids[:, :1]
    if bias is not None:
        rows += bias


def _linear(input: Array, weight: Array, scale: Array, sums: Array, bias: Array | None, out: Array) -> None:
    count = math.prod(input.shape[:-1])
    levels, grids = (
        np.empty((count, input.shape[-1]), np.uint8, like=out),
        np.empty((count, 2), np.float32, like=out),
    )
    _quantize_rows(input, levels, grids)
    out[...] = (levels.astype(np.float64) @ weight.T * scale).reshape(out.shape)
    _dequantize_rows(grids, sums, bias, out)


def _conv(
    input: Array,
    weight: Array,
    scale: Array,
    offset: Array,
    grid: Array,
    stride: Ints,
    padding: Padding,
    dilation: Ints,
    groups: int,
    output: Array,
) -> None:
    levels, sums, ones = (
        np.empty(input.shape, like=input),
        np.empty(output.shape, like=input),
        (1,) * len(stride),
    )
    _quantize(input, grid[0], grid[1], levels)
    padded = np.pad(levels, ((0, 0), (0, 0), *padding), constant_values=float(grid[1]))
    forward(operator.matmul, padded, weight, None, stride, ((0, 0),) * len(stride), dilation, groups, sums)
    output[...] = sums * scale.reshape(-1, *ones) + offset.reshape(-1, *ones)
    output[~np.isfinite(input).all(tuple(range(1, input.ndim)))] = np.nan


reference.planner("quantize_levels")(lambda *specs: _quantize)
reference.planner("quantize_rows")(lambda *specs: _quantize_rows)
reference.planner("dequantize_rows")(lambda *specs: _dequantize_rows)
reference.planner("int8_linear")(lambda *specs: _linear)
reference.planner("int8_conv")(lambda *specs: _conv)
