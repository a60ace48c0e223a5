"""Fourier transforms, by NumPy's."""

from __future__ import annotations

from typing import Any

import numpy as np

from eagerflow._backends.reference.backend import kernel
from eagerflow._core.memory.pool import Array


@kernel
def fft(input: Array, dim: int, norm: Any, inverse: bool, out: Array) -> None:
    out[...] = (np.fft.ifft if inverse else np.fft.fft)(input, None, dim, norm)


def _adjust(spectrum: Array, dim: int, size: int, conjugate: bool, inner: float) -> None:
    if conjugate:
        np.conjugate(spectrum, spectrum)
    if inner != 1:
        spectrum.swapaxes(0, dim)[1 : (size + 1) // 2] *= inner


@kernel
def rfft(input: Array, dim: int, norm: Any, conjugate: bool, inner: float, out: Array) -> None:
    out[...] = np.fft.rfft(input, None, dim, norm)
    _adjust(out, dim, input.shape[dim], conjugate, inner)


@kernel
def irfft(input: Array, dim: int, norm: Any, size: int, conjugate: bool, inner: float, out: Array) -> None:
    _adjust(input := input.copy(), dim, size, conjugate, inner)
    # A real signal has no imaginary part at these frequencies. NumPy ignores one, but cuFFT need not.
    input.swapaxes(0, dim)[:: size // 2 if size % 2 == 0 else size].imag = 0
    out[...] = np.fft.irfft(input, size, dim, norm)


@kernel
def overlap_add(frames: Array, hop: int, length: int, out: Array) -> None:
    count, size = frames.shape[-2:]
    sums = np.zeros(out.shape, np.promote_types(out.dtype, np.float64), like=out)
    for at in range(min(count, size)):
        if count < size:
            sums[..., at * hop : at * hop + size] += frames[..., at, :]
        else:
            sums[..., at : at + (count - 1) * hop + 1 : hop] += frames[..., at]
    out[...] = sums
