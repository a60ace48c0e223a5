"""Loads the library built from kernels/, on first use, and picks the instruction set."""

import contextlib
import ctypes
import functools
import operator
import os
import struct
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from eagerflow._backends.openmp import provide_runtime
from eagerflow._core.launch import Native
from eagerflow._core.loader import build_failure
from eagerflow._core.locks import new_lock
from eagerflow._core.memory.headroom import claim

PATH = Path(__file__).with_name("libkernels.so")
ISAS = ("baseline", "avx2", "avx512")
_LIBRARY_BYTES = 4 << 20
_OPENMP = ("GOMP_parallel", "GOMP_barrier", "omp_get_thread_num", "omp_get_num_threads")

_warned = new_lock(reentrant=False)


class _Entry(ctypes.Structure):
    """An `Entry` of kernels/cpu/entry.h."""

    _fields_ = (("call", ctypes.c_void_p), ("kinds", ctypes.c_char_p))


class _Declaration(ctypes.Structure):
    """A `Declaration` of the same header."""

    _fields_ = (("text", ctypes.c_char_p), ("size", ctypes.c_int64))


def _exported(kind: Any, library: ctypes.CDLL, symbol: str, isa: str) -> Any:
    """The copy for the instruction set, or the one copy of an `EF_BASELINE_ONLY` file."""
    for copy in (f"{symbol}_{isa}", f"{symbol}_{ISAS[0]}"):
        if hasattr(library, copy):
            return kind.in_dll(library, copy)
    raise RuntimeError(
        f"{PATH} lacks {symbol}, so it is older than its source; run `python setup.py build_ext --inplace`"
    )


def _function(library: ctypes.CDLL, name: str, isa: str) -> Native:
    entry = _exported(_Entry, library, f"ef_entry_{name}", isa)
    return Native(name, entry.call, entry.kinds)


@functools.cache
def _openmp() -> tuple[int, ...]:
    """The addresses of `_OPENMP` in the runtime that oneDNN gets, if there is one: two pools would fight."""
    if sys.platform != "linux" or os.environ.get("EAGERFLOW_OPENMP") == "0":
        return ()
    for path in (None, "libgomp.so.1"):  # one that the process shows to all comes first, as with the loader
        with contextlib.suppress(OSError, AttributeError):
            provide_runtime()
            runtime = ctypes.CDLL(path)
            return tuple(ctypes.cast(runtime[name], ctypes.c_void_p).value or 0 for name in _OPENMP)
    return ()


def _remedy() -> str:
    if (PATH.parents[3] / "setup.py").exists() and not (PATH.exists() or build_failure(PATH)):
        return (
            f"Python imported the source in {PATH.parents[3]}, which has no build. Run from another folder, "
            "or build it there with `pip install --editable .`."
        )
    return (
        "Install a C++ compiler (on Debian: apt install g++), then reinstall eagerflow; "
        "see `eagerflow docs install#a-failed-build`."
    )


@functools.cache
def _load() -> tuple[ctypes.CDLL, str] | None:
    cap = os.environ.get("EAGERFLOW_ISA", "").lower() or ISAS[-1]
    if cap not in ISAS:
        raise ValueError(f"EAGERFLOW_ISA must be one of {', '.join(ISAS)}, got {cap!r}")
    try:
        with claim("loading the native kernels", _LIBRARY_BYTES):
            library, openmp = ctypes.CDLL(str(PATH)), _openmp() or (0,) * len(_OPENMP)
    except OSError as error:
        if _warned.acquire(blocking=False):
            warnings.warn(
                f"eagerflow's native kernels are unavailable ({build_failure(PATH) or error}), so most ops "
                f"run on NumPy, several times slower. {_remedy()}",
                RuntimeWarning,
                stacklevel=2,
            )
        return None
    patient = os.environ.get("OMP_WAIT_POLICY", "").strip().lower() != "passive"
    _function(library, "choose_threads", ISAS[0])(*openmp, patient)
    return library, ISAS[min(_function(library, "best_isa", ISAS[0])(), ISAS.index(cap))]


def available() -> bool:
    """Whether the library loads. If not, the first call warns, and planners must decline."""
    return _load() is not None


def isa() -> str | None:
    """The instruction set in use: the processor's best, capped by `EAGERFLOW_ISA`."""
    loaded = _load()
    return loaded[1] if loaded else None


def has_openmp() -> bool:
    """Whether the kernels run on OpenMP's threads, and not on their own."""
    return available() and bool(_openmp())


def can(capability: str) -> bool:
    """Whether the kernels in use have a capability of kernels/cpu/library.cpp."""
    return available() and bool(constant(f"can_{capability}"))


def _loaded(name: str) -> tuple[ctypes.CDLL, str]:
    if (loaded := _load()) is None:
        raise RuntimeError(f"{name}: the native kernels are not built; install g++ and reinstall eagerflow")
    return loaded


@functools.cache
def function(name: str) -> Native:
    """The kernel `EF_KERNEL(name, ...)`."""
    library, isa = _loaded(name)
    return _function(library, name, isa)


@functools.cache
def _brief(name: str) -> Native:
    """A function that only works out numbers, and so keeps the GIL."""
    library, isa = _loaded(name)
    found = _function(library, name, isa)
    found.brief = True
    return found


def constant(name: str, *arguments: Any) -> int:
    """`EF_CONSTANT(name, ...)`, or a size that follows from the arguments."""
    value: int = _brief(name)(*arguments)
    return value


@functools.cache
def planner(name: str) -> Native:
    """`EF_PLANNER(name, ...)`, less its first parameter. It returns the plan, or no bytes to decline."""
    library, isa = _loaded(name)
    found = _function(library, f"plan_{name}", isa)
    found.brief, found.room = True, constant("PLAN_ROOM")
    return found


def _declaration(family: str, name: str) -> tuple[str, int]:
    library, isa = _loaded(family)
    found = _exported(_Declaration, library, f"ef_type_{family}_{name}", isa)
    return found.text.decode(), found.size


@functools.cache
def members(family: str, name: str) -> dict[str, int]:
    """The values of `EF_ENUM(family, name, ...)`."""
    names = _declaration(family, name)[0].split(",")
    return {each.strip().lower(): value for value, each in enumerate(names)}


class Record:
    """Packs a struct of kernels/ from all of its fields, by name. A struct within it is given packed."""

    def __init__(self, family: str, name: str) -> None:
        text, size = _declaration(family, name)
        self.name, self.codes = f"{family} {name}", {}
        for line in text.split(";")[:-1]:
            kind, *fields = line.replace(",", " ").split()
            self.codes.update(dict.fromkeys(fields, _code(family, kind)))
        self.layout = struct.Struct("".join(self.codes.values()))
        self.in_order = operator.itemgetter(*self.codes)
        if self.layout.size != size:
            raise TypeError(f"{self.name}: its fields take {self.layout.size} bytes, but it has {size}")

    def __call__(self, **fields: Any) -> bytes:
        if fields.keys() != self.codes.keys():
            raise TypeError(f"{self.name}: expected the fields {list(self.codes)}, got {list(fields)}")
        return self.layout.pack(*self.in_order(fields))

    def array(self, **columns: Any) -> bytes:
        """Many of a struct of integers, from an array for each field."""
        self(**dict.fromkeys(columns, 0))
        return np.stack(self.in_order(columns), 1, dtype=np.int64).tobytes()


def _code(family: str, kind: str) -> str:
    if kind in ("i64", "double"):
        return "q" if kind == "i64" else "d"
    text, size = _declaration(family, kind)
    return f"{size}s" if ";" in text else "q"


record = functools.cache(Record)
