"""Fourier transforms, by NumPy's."""

from __future__ import annotations

from typing import Any

import numpy as np

from eagerflow._backends.reference.backend import kernel
from eagerflow._core.memory.pool import Array


@kernel
def fft(input: Array, dim: int, norm: Any, inverse: bool, out: Array) -> None:
    (np.fft.ifft if inverse else np.fft.fft)(input, None, dim, norm, out)


@kernel
def rfft(input: Array, dim: int, norm: Any, out: Array) -> None:
    np.fft.rfft(input, None, dim, norm, out)


@kernel
def irfft(input: Array, dim: int, norm: Any, size: int, out: Array) -> None:
    np.fft.irfft(input, size, dim, norm, out)
