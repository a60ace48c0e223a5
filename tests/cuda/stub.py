"""Real CuPy over a CUDA runtime whose calls only count. It shows every exception, launch and wait.

No value is computed: device addresses have no memory behind them, and the host reads zeros from them.
CuPy's compiled modules find the runtime through capsules when they are imported, so `install` must come
first, and lasts for the process.
"""

import contextlib
import ctypes
import functools
import importlib
import inspect
import itertools
import os
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

from tests.cuda import double, libraries

CACHE = Path(__file__).parents[2] / "build" / "cuda-stub"
CAPABILITY = 80
counts = Counter()  # of "launches", "waits" and "bytes read"

_DEVICE, _MEMORY = 1 << 56, 1 << 36  # the first is no host address
_RESULTS = {"int ": ctypes.c_int, "void ": None}
_PARAMETERS = {"PyObject *": ctypes.py_object, "int": ctypes.c_int, "unsigned int": ctypes.c_uint}
_capsule, _capsule_name = ctypes.pythonapi.PyCapsule_New, ctypes.pythonapi.PyCapsule_GetName
_capsule.restype, _capsule.argtypes = ctypes.py_object, [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p]
_capsule_name.restype, _capsule_name.argtypes = ctypes.c_char_p, [ctypes.py_object]
_handles, _pinned = itertools.count(1), {}


def _counted(kind, *ignored, **keywords):
    counts[kind] += 1


_launch, _wait = functools.partial(_counted, "launches"), functools.partial(_counted, "waits")


def _nothing(*ignored):
    pass


def _handle(*ignored):
    return next(_handles)


def _host_alloc(nbytes, *ignored):
    block = ctypes.create_string_buffer(nbytes)
    _pinned[ctypes.addressof(block)] = block
    return ctypes.addressof(block)


def _copy(target, source, nbytes, *ignored):
    if target < _DEVICE:
        counts["bytes read"] += nbytes
        ctypes.memset(target, 0, nbytes)
    else:
        _launch()


def _blocking_copy(*arguments):
    _copy(*arguments)
    _wait()


def _memory_type(address, *ignored):
    pinned = any(0 <= address - start < len(block) for start, block in _pinned.items())
    return 2 if address >= _DEVICE else int(pinned)


def _runtime_calls(runtime):
    major, minor = divmod(CAPABILITY, 10)
    attributes = {10: 32, 75: major, 76: minor}  # cudaDevAttrWarpSize, and the compute capability
    properties = {"name": b"stub", "major": major, "minor": minor, "totalGlobalMem": _MEMORY}
    idle = "_ensure_context setDevice free eventDestroy eventRecord streamDestroy streamWaitEvent"
    return {
        **dict.fromkeys(idle.split(), _nothing),
        **dict.fromkeys(("deviceSynchronize", "streamSynchronize", "eventSynchronize"), _wait),
        **dict.fromkeys(("memset", "memsetAsync"), _launch),
        **dict.fromkeys(
            ("eventCreateWithFlags", "streamCreateWithFlags", "streamCreateWithPriority"), _handle
        ),
        **dict.fromkeys(("getDevice", "eventQuery", "streamQuery", "streamIsCapturing"), lambda *_: 0),
        **dict.fromkeys(("runtimeGetVersion", "driverGetVersion"), lambda *_: _release() * 1000 + 90),
        "_getCUDAMajorVersion": lambda *_: _release(),
        "getDeviceCount": lambda *_: 1,
        "getDeviceProperties": lambda *_: {**properties, "multiProcessorCount": 108, "warpSize": 32},
        "deviceGetAttribute": lambda attribute, *_: attributes.get(attribute, 1024),
        "memGetInfo": lambda *_: (_MEMORY, _MEMORY),
        "malloc": lambda *_: _DEVICE + next(_handles) * _MEMORY,
        "hostAlloc": _host_alloc,
        "freeHost": lambda address, *_: _pinned.pop(address) and None,
        "memcpy": _blocking_copy,
        "memcpyAsync": _copy,
        "pointerGetMemoryType": _memory_type,
        "pointerGetAttributes": lambda at, *_: runtime.PointerAttributes(0, at, at, _memory_type(at)),
    }


def _release():
    return importlib.import_module("cupy_backends.cuda.api.driver").get_build_version() // 1000


_DRIVER_CALLS = {
    **dict.fromkeys(("ctxGetCurrent", "streamGetCtx"), lambda *_: 1),
    **dict.fromkeys(("moduleLoad", "moduleLoadData", "moduleGetFunction"), _handle),
    **dict.fromkeys(("moduleUnload", "funcSetAttribute"), _nothing),
    "ctxGetDevice": lambda *_: 0,
    "funcGetAttribute": lambda *_: 1024,
    "launchKernel": _launch,
}


def _replace(module, calls):
    for name, function in calls.items():
        setattr(module, name, function)
        if name in module.__pyx_capi__:
            signature = _capsule_name(module.__pyx_capi__[name])
            result, _, parameters = signature.decode().removesuffix(")").partition("(")
            kinds = [_PARAMETERS.get(each, ctypes.c_ssize_t) for each in parameters.split(", ")]
            callback = ctypes.PYFUNCTYPE(
                _RESULTS.get(result, ctypes.py_object if "*" in result else ctypes.c_ssize_t), *kinds
            )(function)
            ctypes.pythonapi.Py_IncRef(ctypes.py_object((callback, signature)))  # CuPy frees until the end
            module.__pyx_capi__[name] = _capsule(ctypes.cast(callback, ctypes.c_void_p), signature, None)


class _Transform:
    """A plan of cuFFT's, of which CuPy asks for the output."""

    def __init__(self, length, kind, batch, devices):
        self.length, self.kind = length, kind

    def get_output_array(self, input):
        cupy = sys.modules["cupy"]
        shape, dtype = input.shape, input.dtype
        if input.dtype.kind == "f":
            shape, dtype = (*shape[:-1], shape[-1] // 2 + 1), input.dtype.char.upper()
        elif self.kind in (cupy.cuda.cufft.CUFFT_C2R, cupy.cuda.cufft.CUFFT_Z2D):
            shape, dtype = (*shape[:-1], self.length), input.dtype.char.lower()
        return cupy.empty(shape, dtype)

    fft = _launch


def _one_by_one(function, batch, *arguments):
    results, stack = [function(each, *arguments) for each in batch], sys.modules["cupy"].stack
    return tuple(map(stack, zip(*results))) if isinstance(results[0], tuple) else stack(results)


def _library_call(name):
    def call(*arguments, **keywords):
        if name.endswith("getrsBatched"):  # its status is on the host
            ctypes.c_int.from_address(arguments[-2]).value = 0
        if "Version" in name:
            return 99999
        if "buffer" in name:
            return (1, 1) if name.startswith("x") else 1  # on the device and on the host
        counts["launches"] += not name.startswith(("create", "destroy", "set", "getPointer"))
        return 1

    call.__name__ = name
    return call


def _replace_libraries(cupy):
    """These have a runtime of their own linked in, which would look for a driver."""
    for library in ("cublas", "cusolver"):
        module = importlib.import_module(f"cupy_backends.cuda.libs.{library}")
        names = [name for name, value in vars(module).items() if inspect.isroutine(value)]
        _replace(module, {name: _library_call(name) for name in names})
    solvers, linalg = importlib.import_module("cupyx.cusolver"), cupy.linalg
    solvers._geqrf_orgqr_batched = functools.partial(_one_by_one, linalg.qr)
    solvers._gesvd_batched = lambda batch, dtype, *options: _one_by_one(linalg.svd, batch, *options[:2])
    cupy.cuda.thrust.sort = cupy.cuda.thrust.argsort = cupy.cuda.thrust.lexsort = _launch
    cupy.cuda.cufft.Plan1d = SimpleNamespace(_create=_Transform)
    importlib.import_module("cupy.fft._fft").get_plan_cache = dict


@functools.cache
def install():
    """Gives CuPy."""
    assert "cupy" not in sys.modules, "CuPy was imported before its runtime could be replaced"
    os.environ["CUPY_ACCELERATORS"] = ""  # CUB, too, has its own runtime
    os.environ.setdefault("CUPY_CACHE_DIR", str(CACHE))
    runtime = importlib.import_module("cupy_backends.cuda.api.runtime")
    _replace(runtime, _runtime_calls(runtime))
    _replace(importlib.import_module("cupy_backends.cuda.api.driver"), _DRIVER_CALLS)
    cupy = importlib.import_module("cupy")
    _replace_libraries(cupy)
    return cupy


@contextlib.contextmanager
def installed():
    """Make "cuda" real CuPy for a block. cuDNN and cuBLAS are the double's, less their arithmetic."""
    install()
    double.forget()
    try:
        with libraries.installed(instead=_launch):
            yield counts
    finally:
        double.forget()


def cost(action):
    """The launches and waits of a call, once it has its plans."""
    for _ in range(2):
        action()
    counts.clear()
    action()
    return counts["launches"], counts["waits"]
