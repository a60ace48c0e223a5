"""Batch and layer normalisation, which differ only in their dimensions. Sums are taken in float64."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from eagerflow._backends.reference.backend import kernel
from eagerflow._core.pool import Array
from eagerflow._core.spec import Ints


def _mean(values: Array, dims: Ints) -> Array:
    total = values.sum(dims, np.float64, keepdims=True)
    return (total / math.prod(values.shape[dim] for dim in dims)).astype(values.dtype)


def _centred(input: Array, mean: Array, measured: Ints | None) -> Array:
    centred = input - mean
    if measured is not None:
        centred -= _mean(centred, measured)  # what rounding the mean left over
    return centred


def _measure(input: Array, dims: Ints, mean: Array, variance: Array) -> Array:
    """Write the statistics, and return the centred input."""
    mean[...] = _mean(input, dims)
    centred = _centred(input, mean, dims)
    variance[...] = _mean(centred * centred, dims)
    return centred


def _finish(centred: Array, variance: Array, eps: float, weight: Any, bias: Any, out: Array) -> None:
    centred /= np.sqrt(variance + eps)
    if weight is not None:
        centred *= weight
    if bias is not None:
        centred += bias
    out[...] = centred


def _gradients(
    grad: Array,
    input: Array,
    weight: Array | None,
    mean: Array,
    variance: Array,
    eps: float,
    measured: Ints | None,
    shared: Ints,
    outputs: tuple[Array | None, ...],
) -> None:
    """The statistics were taken over `measured`, or given; the parameters repeat over `shared`."""
    grad_input, grad_weight, grad_bias = outputs
    grad, invstd = grad, 1 / np.sqrt(variance + eps)
    normal = _centred(input, mean, measured) * invstd
    if grad_weight is not None:
        grad_weight[...] = (grad * normal).sum(shared, np.float64)
    if grad_bias is not None:
        grad_bias[...] = grad.sum(shared, np.float64)
    if grad_input is not None:
        scaled = grad if weight is None else grad * weight
        if measured is not None:
            scaled = scaled - _mean(scaled, measured) - normal * _mean(scaled * normal, measured)
        grad_input[...] = scaled * invstd


def _per_channel(input: Array, *vectors: Array | None) -> list[Any]:
    index = (None, slice(None), *(None,) * (input.ndim - 2))
    return [None if vector is None else vector[index] for vector in vectors]


@kernel
def _batch_norm(
    input: Array,
    weight: Array | None,
    bias: Array | None,
    running_mean: Array | None,
    running_var: Array | None,
    eps: float,
    out: Array,
    batch_mean: Array | None,
    batch_variance: Array | None,
) -> None:
    if running_mean is None:
        mean, variance = _per_channel(input, batch_mean, batch_variance)
        centred = _measure(input, (0, *range(2, input.ndim)), mean, variance)
    else:
        mean, variance = _per_channel(input, running_mean, running_var)
        centred = _centred(input, mean, None)
    scale, shift = _per_channel(input, weight, bias)
    _finish(centred, variance, eps, scale, shift, out)


@kernel
def _batch_norm_backward(
    grad: Array,
    input: Array,
    weight: Array | None,
    mean: Array,
    variance: Array,
    eps: float,
    training: bool,
    wanted: tuple[bool, ...],
    *outputs: Array | None,
) -> None:
    dims = (0, *range(2, input.ndim))
    weight, mean, variance = _per_channel(input, weight, mean, variance)
    _gradients(grad, input, weight, mean, variance, eps, dims if training else None, dims, outputs)


@kernel
def _running_average(input: Array, other: Array, kept: float, added: float, out: Array) -> None:
    np.add(input * kept, other * added, out=out)


@kernel
def _layer_norm(
    input: Array,
    weight: Array | None,
    bias: Array | None,
    shape: Ints,
    eps: float,
    out: Array,
    mean: Array,
    variance: Array,
) -> None:
    centred = _measure(input, tuple(range(-len(shape), 0)), mean, variance)
    _finish(centred, variance, eps, weight, bias, out)


@kernel
def _layer_norm_backward(
    grad: Array,
    input: Array,
    weight: Array | None,
    mean: Array,
    variance: Array,
    shape: Ints,
    eps: float,
    wanted: tuple[bool, ...],
    *outputs: Array | None,
) -> None:
    dims, split = tuple(range(input.ndim)), input.ndim - len(shape)
    _gradients(grad, input, weight, mean, variance, eps, dims[split:], dims[:split], outputs)
