"""Loads the library built from kernels/, on first use, and picks the instruction set."""

import ctypes
import functools
import os
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from eagerflow._core.memory.headroom import claim

PATH = Path(__file__).with_name("libkernels.so")
ISAS = ("baseline", "avx2", "avx512")
_LIBRARY_BYTES = 4 << 20

_C_TYPES: dict[str, Any] = {
    "p": ctypes.c_void_p,
    "i": ctypes.c_int,
    "l": ctypes.c_int64,
    "u": ctypes.c_uint64,
    "f": ctypes.c_float,
    "d": ctypes.c_double,
}
_warned = threading.Lock()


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
    return library, ISAS[min(library.ef_best_isa_baseline(), ISAS.index(cap))]


def available() -> bool:
    """Whether the library loads. If not, the first call warns, and planners must decline."""
    return _load() is not None


def isa() -> str | None:
    """The instruction set in use: the processor's best, capped by `EAGERFLOW_ISA`."""
    loaded = _load()
    return loaded[1] if loaded else None


@functools.cache
def function(name: str, arguments: str, result: str = "") -> Callable[..., Any]:
    """The entry point `EF_KERNEL(name)`, which runs without the GIL.

    Types are one letter each: `p` pointer (an address, bytes or None), `i` int, `l` i64, `u` u64,
    `f` float, `d` double.
    """
    loaded = _load()
    if loaded is None:
        raise RuntimeError(f"{name}: the native kernels are not built; install g++ and reinstall eagerflow")
    library, suffix = loaded
    try:
        entry = library[f"ef_{name}_{suffix}"]
    except AttributeError:
        raise RuntimeError(
            f"{name}: {PATH} is older than its source; run `python setup.py build_ext --inplace`"
        ) from None
    if arguments:
        entry.argtypes = [_C_TYPES[letter] for letter in arguments]
    entry.restype = _C_TYPES[result] if result else None
    return entry
