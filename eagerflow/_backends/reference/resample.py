"""Resampling, one dimension after another."""

from __future__ import annotations

import numpy as np

from eagerflow._backends.reference.backend import kernel
from eagerflow._core.pool import Array
from eagerflow._core.taps import AxisMaps, Taps, taps_of


def _along(values: Array, dim: int, taps: Taps) -> Array:
    values = np.moveaxis(values, dim, 0)
    result = np.zeros((taps.length, *values.shape[1:]), values.dtype, like=values)
    turns = np.arange(len(taps.targets)) - taps.starts[taps.targets]
    for turn in range(turns.max(initial=-1) + 1):  # no target occurs twice in one turn
        chosen = turns == turn
        terms, weights = values[taps.sources[chosen]], taps.weights[chosen]
        if (weights != 1).any():
            terms *= np.asarray(weights, like=terms).reshape(-1, *[1] * (values.ndim - 1))
        result[taps.targets[chosen]] += terms
    return np.moveaxis(result, 0, dim)


@kernel
def resample(input: Array, axes: AxisMaps, transposed: bool, out: Array) -> None:
    real = np.float64 if input.dtype in (np.float64, np.complex128) else np.float32
    exact = input.dtype.kind in "bic" or input.dtype == real
    values: Array = input if exact else input.astype(real)
    for dim, axis in reversed(list(enumerate(axes, 2))):
        values = _along(values, dim, taps_of(axis, transposed, real))
        if out.dtype == np.uint8:
            values = np.clip(np.floor(values + 0.5), 0, 255)
    out[...] = values
