"""An eager tensor library with autograd and PyTorch's API: `import eagerflow as torch`."""

import importlib as _importlib
from math import e, inf, nan, pi

from eagerflow import _backends, _interop, _ops, _ranks, _settings, _sparse_names, _subclass, autograd
from eagerflow._core.dispatch.api import FUNCTIONS as _FUNCTIONS
from eagerflow._core.memory.pool import empty_cache, memory_stats, reset_peak_memory_stats
from eagerflow._core.mode import InPlace
from eagerflow._core.threads import (
    get_num_interop_threads,
    get_num_threads,
    set_num_interop_threads,
    set_num_threads,
)
from eagerflow._core.values import dtype as _dtypes
from eagerflow._core.values.device import (
    OutOfMemoryError,
    device,
    get_default_device,
    layout,
    set_default_device,
)
from eagerflow._core.values.dtype import (
    bfloat16,
    can_cast,
    complex64,
    complex128,
    dtype,
    finfo,
    float8_e4m3fn,
    float8_e4m3fnuz,
    float8_e5m2,
    float8_e5m2fnuz,
    float8_e8m0fnu,
    float16,
    float32,
    float64,
    get_default_dtype,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    promote_types,
    set_default_dtype,
    uint8,
    uint16,
    uint32,
    uint64,
)
from eagerflow._core.values.spec import Size
from eagerflow._core.values.tensor import Tensor
from eagerflow._interop.pickling import _rebuild_tensor as _rebuild_tensor
from eagerflow._interop.storages import UntypedStorage
from eagerflow._interop.tensor_types import CPU_TYPES as _CPU_TYPES
from eagerflow._ops.create.generator import Generator, default_generator
from eagerflow._ops.pointwise.casts import memory_format
from eagerflow._sparse_names import _rebuild_sparse_tensor as _rebuild_sparse_tensor
from eagerflow.autograd._anomaly import is_anomaly_check_nan_enabled, is_anomaly_enabled
from eagerflow.autograd._autocast import autocast, get_autocast_dtype, is_autocast_enabled
from eagerflow.autograd._modes import (
    enable_grad,
    inference_mode,
    inplace_mode,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)

__version__ = "0.1.0"

bool, short, int, long = _dtypes.bool_, int16, int32, int64
half, float, double = float16, float32, float64
qint8 = int8  # as `quantize_dynamic` is told its dtype
cfloat, cdouble = complex64, complex128
contiguous_format, preserve_format, channels_last, channels_last_3d = memory_format

strided, sparse_coo, sparse_csr, sparse_csc, sparse_bsr, sparse_bsc = layout

globals().update(_FUNCTIONS, **_CPU_TYPES)
__all__ = [name for name in globals() if not name.startswith("_")]

# Loaded on first use, to keep `import eagerflow` quick.
_LAZY = {
    "accelerator", "amp", "ao", "backends", "compat", "compiler", "cpu", "cuda", "distributed",
    "distributions", "export", "fft", "func", "functional",
    "futures", "fx", "hub", "jit", "library", "linalg", "masked", "mps", "multiprocessing", "nested",
    "nn",
    "onnx", "ops", "optim", "overrides", "profiler", "quantization", "quasirandom", "random",
    "return_types", "serialization", "signal",
    "sparse", "special", "testing", "types", "utils", "version", "vision", "xpu",
}  # fmt: skip


def __getattr__(name: str) -> object:
    if name in ("load", "save"):
        return getattr(_importlib.import_module(f"{__name__}.serialization"), name)
    if name == "compile":
        return _importlib.import_module(f"{__name__}.compiler").compile
    if name in ("graph", "summary"):
        return getattr(_importlib.import_module(f"{__name__}.profiler"), name)
    if name == "load_ipython_extension":
        return getattr(_importlib.import_module(f"{__name__}.compat._view"), name)
    if name == "vmap":
        return _importlib.import_module(f"{__name__}.func").vmap
    if name in _LAZY:
        return _importlib.import_module(f"{__name__}.{name}")
    if name in (seldom := _importlib.import_module(f"{__name__}._seldom")).HOMES:
        return globals().setdefault(name, seldom.load(name))
    raise AttributeError(_importlib.import_module(f"{__name__}._absences").lacks(f"torch.{name}"))


def __dir__() -> list[str]:
    seldom = _importlib.import_module(f"{__name__}._seldom").HOMES
    return sorted({*globals(), "compile", "graph", "load", "save", "summary", "vmap", *_LAZY, *seldom})
