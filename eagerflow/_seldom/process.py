"""Facts about the build, and settings of the process or the thread."""

from __future__ import annotations

from typing import Any

from eagerflow._core.mode import local
from eagerflow._core.values import dtype as dtypes
from eagerflow._interop.storages import STORAGE_TYPES, TypedStorage, UntypedStorage
from eagerflow.amp import GradScaler as GradScaler
from eagerflow.autograd._anomaly import set_detect_anomaly
from eagerflow.autograd._autocast import autocast
from eagerflow.backends import openmp
from eagerflow.random import thread_safe_generator as thread_safe_generator
from eagerflow.utils.dlpack import to_dlpack as to_dlpack

newaxis = None
has_lapack, has_mkl, has_spectral = True, False, True
has_openmp = openmp.is_available()
_warns_always = False

BFloat16Storage, HalfStorage, FloatStorage, DoubleStorage = (
    STORAGE_TYPES[each] for each in (dtypes.bfloat16, dtypes.float16, dtypes.float32, dtypes.float64)
)
BoolStorage, ByteStorage, CharStorage, ShortStorage, IntStorage, LongStorage = (
    STORAGE_TYPES[each]
    for each in (dtypes.bool_, dtypes.uint8, dtypes.int8, dtypes.int16, dtypes.int32, dtypes.int64)
)


def is_storage(obj: Any, /) -> bool:
    """Whether `obj` is a storage, typed or not."""
    return isinstance(obj, (TypedStorage, UntypedStorage))


def set_flush_denormal(mode: bool) -> bool:
    """Whether the mode could be set. Subnormal numbers are always kept, so only False can."""
    return not mode


def set_anomaly_enabled(mode: bool, check_nan: bool = True) -> None:
    """`autograd.set_detect_anomaly`, at once."""
    set_detect_anomaly(mode, check_nan)


def set_autocast_enabled(device_type: Any, enabled: bool | None = None) -> None:
    """Turn this thread's autocast on or off at once. A lone argument is `enabled`, for "cuda"."""
    if enabled is None:
        device_type, enabled = "cuda", device_type
    local.mode.update(**autocast(device_type, enabled=bool(enabled))._changes)


def set_warn_always(b: bool, /) -> None:
    """Ask that no warning be given only once. None is: Python's filters alone decide which are shown."""
    global _warns_always
    _warns_always = bool(b)


def is_warn_always_enabled() -> bool:
    """What `set_warn_always` was last given."""
    return _warns_always
