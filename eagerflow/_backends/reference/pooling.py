"""Pooling. A window is a box, so it is reduced along one axis after another."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from eagerflow._backends.reference.backend import kernel, reference
from eagerflow._backends.reference.resample import growing_last
from eagerflow._backends.sums import accumulator
from eagerflow._core.memory.pool import Array
from eagerflow._core.values.spec import Spec
from eagerflow._geometry.pooling import Windows, pooling_names

_FEW_TERMS = 64


def _along(values: Array, dim: int) -> Array:
    """A vector, shaped to broadcast along `dim`, which counts from the end."""
    return values.reshape(-1, *(1,) * (-1 - dim))


def _taps(first: Array, count: Array, dilation: int, dim: int) -> Iterator[tuple[Array, Array]]:
    """For each offset into the windows, the positions there, and which windows reach that far."""
    for offset in range(max(count.max(), 1)):
        inside = offset < count
        yield np.where(inside, first + offset * dilation, 0), _along(inside, dim)


def _lowest(dtype: np.dtype[Any]) -> Any:
    return -np.inf if dtype.kind == "f" else np.iinfo(dtype).min


def _max_pool(input: Array, windows: Windows, keep_choices: bool, out: Array, choices: Array | None) -> None:
    places = None if choices is None else np.zeros(input.shape, choices.dtype)
    innermost_first = range(-1, -len(windows) - 1, -1)  # so that ties go to the first in memory
    order = growing_last(innermost_first, input, out)
    for dim in order:
        axis, unit = windows[dim], math.prod(each.widest for each in windows[len(windows) + dim + 1 :])
        shape = (*input.shape[:dim], axis.windows, *input.shape[input.ndim + dim + 1 :])
        best = np.full(shape, _lowest(input.dtype), input.dtype)
        chosen: Any = None if places is None else np.zeros(shape, places.dtype)
        for offset, (positions, inside) in enumerate(_taps(*axis.spans(), axis.dilation, dim)):
            values = input.take(positions, dim)
            if places is None:
                np.maximum(best, values, out=best, where=True if inside.all() else inside)
                continue
            found = places.take(positions, dim) + offset * unit
            better = (values > best) | (values != values)
            if order != list(innermost_first):  # the first of equals wins, and the last NaN
                better = np.where(
                    best != best, better & (found > chosen), better | (values == best) & (found < chosen)
                )
            best, chosen = np.where(better & inside, values, best), np.where(better & inside, found, chosen)
        input, places = best, chosen
    out[...] = input
    if choices is not None:
        choices[...] = places


def _locate(choices: Array, windows: Windows) -> tuple[Array, Array]:
    """Each choice's position in its flattened image, and whether its window held anything."""
    places = choices.astype(np.int64, order="C")
    positions, filled, unit = np.zeros_like(places), np.array(True), 1
    for dim in range(-1, -len(windows) - 1, -1):
        axis = windows[dim]
        first, count = axis.spans()
        places, offsets = np.divmod(places, axis.widest)
        positions += (_along(np.where(count > 0, first, 0), dim) + offsets * axis.dilation) * unit
        filled, unit = filled & _along(count > 0, dim), unit * axis.size
    return positions, filled


def _locate_in_batch(choices: Array, windows: Windows) -> tuple[Array, Array]:
    positions, filled = _locate(choices, windows)
    images = np.arange(math.prod(choices.shape[:2])).reshape(choices.shape[:2] + (1,) * len(windows))
    return positions + images * math.prod(axis.size for axis in windows), filled


@kernel
def _max_pool_indices(choices: Array, windows: Windows, out: Array) -> None:
    out[...] = _locate(choices, windows)[0]


@kernel
def _max_pool_select(input: Array, choices: Array, windows: Windows, out: Array) -> None:
    positions, filled = _locate_in_batch(choices, windows)
    out[...] = np.where(filled, input.take(positions), 0)


@kernel
def _max_pool_backward(grad_output: Array, choices: Array, like: Spec, windows: Windows, out: Array) -> None:
    if not grad_output.size:
        out[...] = 0
        return
    positions, filled = _locate_in_batch(choices, windows)
    shares = np.where(filled, grad_output, 0)
    out[...] = np.bincount(positions.ravel(), shares.ravel(), out.size).reshape(out.shape)


def _window_sums(values: Array, first: Array, count: Array, dim: int) -> Array:
    """The loop is over the windows or over the offsets into them, whichever are fewer."""
    wide = accumulator(values.dtype)
    if len(first) < count.max():
        parts = (values.swapaxes(0, dim)[start : start + length] for start, length in zip(first, count))
        return np.stack([part.sum(0, wide) for part in parts]).swapaxes(0, dim)
    taps = _taps(first, count, 1, dim)
    terms = (np.where(inside, values.take(positions, dim), 0) for positions, inside in taps)
    return reduce(
        np.add, terms, next(terms).astype(wide if count.max() > _FEW_TERMS else values.dtype, copy=False)
    )


def _divisors(windows: Windows, dtype: np.dtype[Any]) -> Array:
    return reduce(np.multiply.outer, (axis.divisors() for axis in windows)).astype(dtype)


def _avg_pool(input: Array, windows: Windows, out: Array) -> None:
    sums = input
    for dim in growing_last(range(-len(windows), 0), input, out):
        sums = _window_sums(sums, *windows[dim].spans(), dim)
    out[...] = sums / _divisors(windows, sums.dtype)


def _avg_pool_backward(grad_output: Array, like: Spec, windows: Windows, out: Array) -> None:
    if not grad_output.size:
        out[...] = 0
        return
    shares = grad_output
    shares = shares / _divisors(windows, shares.dtype)
    for dim in growing_last(range(-len(windows), 0), grad_output, out):
        if (axis := windows[dim]).kernel or axis.windows > 1:  # one adaptive window is a broadcast
            shares = _window_sums(shares, *axis.readers(), dim)
    out[...] = shares


reference.planner(*pooling_names("max_pool{}d", "adaptive_max_pool{}d"))(lambda *specs: _max_pool)
reference.planner(*pooling_names("avg_pool{}d", "adaptive_avg_pool{}d"))(lambda *specs: _avg_pool)
reference.planner(*pooling_names("avg_pool{}d_backward", "adaptive_avg_pool{}d_backward"))(
    lambda *specs: _avg_pool_backward
)
