"""NumPy's BLAS under a limit on memory. It ends the process when it cannot allocate."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from eagerflow._core.locks import new_lock
from eagerflow._core.memory import headroom
from eagerflow._core.threads import stack_bytes

# How the names of the ops begin whose kernels call it.
_CALLERS = (
    "matmul", "scaled_matmul", "linear", "conv", "int8_",
    "solve", "cholesky", "lu", "slogdet", "qr", "geqrf", "eig", "svd", "invert",
    "least_squares", "matrix_exp",
)  # fmt: skip
_BUFFER_BYTES = 32 << 20  # OpenBLAS maps one at its first call, and one more for each call beside it
_STACK_BYTES = 8 << 20  # its parallel LU recurses with large frames

_untaken = _BUFFER_BYTES + _STACK_BYTES
_one_at_a_time = new_lock()


@functools.cache
def openblas() -> ctypes.CDLL | None:
    """The BLAS and LAPACK of NumPy's wheels, whose integers have 64 bits; None where NumPy has another."""
    library = ctypes.CDLL(sys.modules["numpy.linalg._umath_linalg"].__file__)
    return library if hasattr(library, "scipy_openblas_set_num_threads64_") else None


@contextmanager
def _one_thread() -> Iterator[None]:
    """On several, each product allocates, after the kernel's temporaries have had their pick."""
    if (library := openblas()) is None:
        yield
        return
    before = library.scipy_openblas_get_num_threads64_()
    try:
        library.scipy_openblas_set_num_threads64_(1)
        yield
    finally:
        library.scipy_openblas_set_num_threads64_(before)


def with_room(name: str, kernel: Callable[[], Any]) -> Any:
    """Run the reference kernel of this op."""
    global _untaken
    if not name.startswith(_CALLERS):
        return kernel()
    with _one_at_a_time:
        if _untaken:  # taken now, since the kernel's temporaries may leave none when it multiplies
            with headroom.claim(name, _untaken):
                np.linalg.slogdet(np.eye(512))
            _untaken = 0
        with headroom.claim(name, 0), _one_thread() if headroom.room() < headroom.TIGHT else nullcontext():
            return kernel()


def _note_fork() -> None:
    """A fork ends its threads on both sides, and the next call starts them again."""
    global _untaken
    _untaken = max(_untaken, (os.cpu_count() or 1) * stack_bytes())


def _in_child() -> None:
    global _one_at_a_time
    _one_at_a_time = new_lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_note_fork, after_in_child=_in_child)
