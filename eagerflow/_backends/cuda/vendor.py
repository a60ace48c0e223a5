"""What the cuDNN and cuBLAS bindings share: loading, statuses, handles and planning.

A signature has a letter for each parameter, as in `C_TYPES`. Every function returns a status.
"""

from __future__ import annotations

import ctypes
import functools
import sys
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from eagerflow._core import switches
from eagerflow._core.dispatch.backends import Backend, Kernel, forget_plans
from eagerflow._core.values import dtype as dtypes

from . import runtime

C_TYPES: dict[str, Any] = {
    "p": ctypes.c_void_p,
    "i": ctypes.c_int,
    "u": ctypes.c_uint,
    "l": ctypes.c_longlong,
    "z": ctypes.c_size_t,
    "f": ctypes.c_float,
    "d": ctypes.c_double,
}
INT_MAX = 2**31 - 1
_SINGLE = ctypes.pointer(ctypes.c_float(0)), ctypes.pointer(ctypes.c_float(1))
_DOUBLE = ctypes.pointer(ctypes.c_double(0)), ctypes.pointer(ctypes.c_double(1))

Planner = Callable[..., Kernel | None]


class Unsupported(RuntimeError):
    """The library cannot do what was described. In a planner, this passes the call to the next backend."""


def zero_and_one(dtype: dtypes.dtype) -> tuple[Any, Any]:
    """Pointers to the scaling factors that both libraries take: doubles for float64, or else floats."""
    return _DOUBLE if dtype is dtypes.float64 else _SINGLE


def multiplies(dtype: dtypes.dtype) -> bool:
    """Both libraries need compute capability 8.0 for bfloat16. Below it, such ops run in float32."""
    return dtype is not dtypes.bfloat16 or runtime.capability() >= 80


def cuda_major() -> int:
    """The CUDA release that CuPy was built for, such as 12."""
    return int(runtime.cupy().cuda.runtime.runtimeGetVersion()) // 1000


def open_library(soname: str, remedy: str) -> Any:
    """A shared library from NVIDIA's wheels, or else from the system."""
    wheels = [path for root in sys.path for path in sorted(Path(root, "nvidia").glob(f"*/lib/{soname}"))]
    reasons = []
    for candidate in (*wheels, soname):
        try:
            return ctypes.CDLL(str(candidate))
        except OSError as error:
            reasons.append(str(error))
    raise RuntimeError(f"{soname} cannot be loaded ({'; '.join(reasons)}); {remedy}")


class Owned:
    """A library's object, destroyed with its last reference. ctypes takes it as a pointer."""

    def __init__(self, create: Callable[..., None], destroy: Callable[..., int]) -> None:
        self._as_parameter_, self._destroy = ctypes.c_void_p(), destroy
        create(ctypes.byref(self._as_parameter_))

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if self._as_parameter_ and not exiting():  # by then the CUDA context may be gone
            self._destroy(self._as_parameter_)


class Library:
    """A loaded library. Each function is an attribute, less its prefix, and raises if it fails."""

    prefix: ClassVar[str]
    signatures: ClassVar[Mapping[str, str]]
    handle_suffix: ClassVar[str] = ""

    def __init__(self, shared: Any) -> None:
        self._shared, self._threads = shared, threading.local()
        for name, signature in self.signatures.items():
            function = getattr(shared, self.prefix + name)
            function.restype = ctypes.c_int
            function.argtypes = [C_TYPES[letter] for letter in signature.replace(" ", "")]
            setattr(self, name, functools.partial(self._call, name, function))
        if forget_plans not in switches.on_change:
            switches.on_change.append(forget_plans)

    def _call(self, name: str, function: Any, *arguments: Any) -> None:
        if status := function(*arguments):
            raise self.error(self.prefix + name, status)

    def error(self, function: str, status: int) -> Exception:
        raise NotImplementedError

    def create(self, kind: str) -> Owned:
        return Owned(getattr(self, f"Create{kind}"), getattr(self._shared, f"{self.prefix}Destroy{kind}"))

    def handle(self) -> Owned:
        """This thread's handle for the current device, set to the current stream."""
        handles: dict[Any, Any] = self._threads.__dict__
        device, stream = runtime.current_device(), runtime.current_stream()
        handle, last_stream = handles.get(device) or (self._new_handle(), None)
        if stream != last_stream:
            getattr(self, f"SetStream{self.handle_suffix}")(handle, stream)
            handles[device] = handle, stream
        return handle

    def _new_handle(self) -> Owned:
        try:
            return self.create(self.handle_suffix)
        except RuntimeError:  # a handle takes its memory from the driver, and the pool may hold it all
            runtime.cupy().get_default_memory_pool().free_all_blocks()
            return self.create(self.handle_suffix)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def planner(backend: Backend, *op_names: str) -> Callable[[Planner], Planner]:
    """Register a planner that may decline by raising `Unsupported`."""

    def register(plan: Planner) -> Planner:
        @backend.planner(*op_names)
        def ask(*arguments: Any) -> Kernel | None:
            try:
                return plan(*arguments)
            except Unsupported:
                return None

        return plan

    return register
