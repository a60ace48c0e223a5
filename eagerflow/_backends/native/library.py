"""Loads the library built from kernels/, on first use, and picks the instruction set."""

import ctypes
import functools
import os
import threading
import warnings
from pathlib import Path

from eagerflow._core.launch import Native
from eagerflow._core.memory.headroom import claim

PATH = Path(__file__).with_name("libkernels.so")
ISAS = ("baseline", "avx2", "avx512")
_LIBRARY_BYTES = 4 << 20

_warned = threading.Lock()


class _Entry(ctypes.Structure):
    """An `Entry` of kernels/cpu/entry.h."""

    _fields_ = (("call", ctypes.c_void_p), ("kinds", ctypes.c_char_p))


def _function(library: ctypes.CDLL, name: str, isa: str) -> Native:
    try:
        entry = _Entry.in_dll(library, f"ef_entry_{name}_{isa}")
    except ValueError:
        raise RuntimeError(
            f"{name}: {PATH} is older than its source; run `python setup.py build_ext --inplace`"
        ) from None
    return Native(name, entry.call, entry.kinds)


@functools.cache
def _load() -> tuple[ctypes.CDLL, str] | None:
    cap = os.environ.get("EAGERFLOW_ISA", "").lower() or ISAS[-1]
    if cap not in ISAS:
        raise ValueError(f"EAGERFLOW_ISA must be one of {', '.join(ISAS)}, got {cap!r}")
    try:
        with claim("loading the native kernels", _LIBRARY_BYTES):
            library = ctypes.CDLL(str(PATH))
    except OSError as error:
        if _warned.acquire(blocking=False):
            warnings.warn(
                f"eagerflow's native kernels are unavailable ({error}), so elementwise ops, reductions, "
                "random numbers, optimizer steps and some layers run on NumPy, several times slower. "
                "Install a C++ compiler with OpenMP (on Debian: apt install g++), then reinstall eagerflow.",
                RuntimeWarning,
                stacklevel=2,
            )
        return None
    return library, ISAS[min(_function(library, "best_isa", ISAS[0])(), ISAS.index(cap))]


def available() -> bool:
    """Whether the library loads. If not, the first call warns, and planners must decline."""
    return _load() is not None


def isa() -> str | None:
    """The instruction set in use: the processor's best, capped by `EAGERFLOW_ISA`."""
    loaded = _load()
    return loaded[1] if loaded else None


@functools.cache
def function(name: str) -> Native:
    """The kernel `EF_KERNEL(name, ...)`."""
    loaded = _load()
    if loaded is None:
        raise RuntimeError(f"{name}: the native kernels are not built; install g++ and reinstall eagerflow")
    return _function(loaded[0], name, loaded[1])
