"""Softmax and its logarithm."""

from __future__ import annotations

import numpy as np

from eagerflow._backends.reference.backend import kernel
from eagerflow._core.memory.pool import Array


def _shifted(input: Array, dim: int) -> Array:
    wide = np.atleast_1d(input)
    return wide - wide.max(dim, keepdims=True)


def _total(array: Array, dim: int) -> Array:
    return array.sum(dim, np.float64, keepdims=True).astype(array.dtype)


@kernel
def _softmax(input: Array, dim: int, out: Array) -> None:
    powers = np.exp(_shifted(input, dim))
    np.divide(powers, _total(powers, dim), out=np.atleast_1d(out))


@kernel
def _log_softmax(input: Array, dim: int, out: Array) -> None:
    shifted = _shifted(input, dim)
    np.subtract(shifted, np.log(_total(np.exp(shifted), dim)), out=np.atleast_1d(out))


@kernel
def _softmax_backward(grad: Array, result: Array, dim: int, out: Array) -> None:
    grad = np.atleast_1d(grad)
    np.multiply(grad - _total(grad * result, dim), result, out=np.atleast_1d(out))


@kernel
def _log_softmax_backward(grad: Array, result: Array, dim: int, out: Array) -> None:
    grad = np.atleast_1d(grad)
    np.subtract(grad, np.exp(np.atleast_1d(result)) * _total(grad, dim), out=np.atleast_1d(out))
