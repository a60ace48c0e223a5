"""The older spellings, `cpu.amp` and `cuda.amp`, in which the module names the device."""

from __future__ import annotations

from typing import Any

from eagerflow._core.values.dtype import dtype as DType
from eagerflow.amp._scaler import GradScaler
from eagerflow.autograd._autocast import autocast


class DeviceAutocast(autocast):
    _device_type: str

    def __init__(self, enabled: bool = True, dtype: DType | None = None, cache_enabled: bool = True) -> None:
        super().__init__(self._device_type, dtype, enabled, cache_enabled)


class DeviceGradScaler(GradScaler):
    _device_type: str

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(self._device_type, *arguments, **keywords)
