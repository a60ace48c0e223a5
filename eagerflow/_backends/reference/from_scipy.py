"""Kernels that are SciPy's, which is an extra and is imported by their first call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from eagerflow._backends.linalg_errors import ZERO_PIVOT, check_info
from eagerflow._backends.reference.backend import ON_HOST, host_kernel
from eagerflow._core.memory.pool import Array


def _scipy(module: str, user: str) -> Any:
    from eagerflow.utils._extras import require

    return require(f"scipy.{module}", "scipy", user)


def _special(name: str, scipy_name: str, x: Array) -> Array:
    return getattr(_scipy("special", name), scipy_name)(np.asarray(x, np.float64))


def _airy(part: int, x: Array) -> Array:
    return np.where(x > 200, 0, _special("airy_ai", "airy", x)[part])  # SciPy gives NaN for a huge input


_SAME = {
    "bessel_j0": "j0", "bessel_j1": "j1", "bessel_y0": "y0", "bessel_y1": "y1", "modified_bessel_k0": "k0",
    "modified_bessel_k1": "k1", "scaled_modified_bessel_k0": "k0e", "scaled_modified_bessel_k1": "k1e",
}  # fmt: skip
FORMULAS: dict[str, Callable[..., Any]] = {
    "airy_ai": functools.partial(_airy, 0),
    "airy_ai_slope": functools.partial(_airy, 1),
    **{name: functools.partial(_special, name, scipy_name) for name, scipy_name in _SAME.items()},
}
ON_HOST.update(FORMULAS)


@host_kernel
def ldl_factor(input: Array, hermitian: bool, check: bool, packed: Array, pivots: Array, info: Array) -> None:
    routine = "hetrf" if hermitian and input.dtype.kind == "c" else "sytrf"
    factorize = _scipy("linalg", "ldl_factor").get_lapack_funcs(routine, dtype=input.dtype)
    info[...] = 0
    for at in np.ndindex(*input.shape[:-2]) if input.size else ():
        whole, pivots[at], info[at] = factorize(input[at], lower=1)
        packed[at] = np.tril(whole)
    if check:
        check_info("ldl_factor", info, ZERO_PIVOT)


def _solve_packed(packed: Array, pivots: list[int], values: Array, hermitian: bool) -> None:
    """Undo the factor's steps in turn, each a swap of rows and one or two columns; then their transposes."""
    steps, start, size = [], 0, len(pivots)
    mirrored = (lambda block: block.T.conj()) if hermitian else np.transpose
    while start < size:
        end, row = start + 1 + (pivots[start] < 0), abs(pivots[start]) - 1
        if not start <= row < size or end > size:
            raise RuntimeError(f"ldl_solve: pivot {start} is {pivots[start]}; expected those of ldl_factor")
        values[[end - 1, row]] = values[[row, end - 1]]
        values[end:] -= packed[end:, start:end] @ values[start:end]
        if end - start == 1:
            values[start] /= packed[start, start]
        else:
            (a, _), (c, d) = packed[start:end, start:end]
            b = np.conj(c) if hermitian else c
            values[start:end] = np.array([[d, -b], [-c, a]]) @ values[start:end] / (a * d - b * c)
        steps.append((start, end, row))
        start = end
    for start, end, row in reversed(steps):
        values[start:end] -= mirrored(packed[end:, start:end]) @ values[end:]
        values[[end - 1, row]] = values[[row, end - 1]]


@host_kernel
def ldl_solve(packed: Array, pivots: Array, values: Array, hermitian: bool, out: Array) -> None:
    out[...] = values
    packed = np.broadcast_to(packed, (*out.shape[:-2], *packed.shape[-2:]))
    pivots = np.broadcast_to(pivots, packed.shape[:-1])
    for at in np.ndindex(*out.shape[:-2]):
        _solve_packed(packed[at], pivots[at].tolist(), out[at], hermitian)
