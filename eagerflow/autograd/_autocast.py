"""The switch for mixed precision. Each op's declaration says what that does to it."""

from __future__ import annotations

import warnings
from typing import Any

from eagerflow._core.mode import local
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import device as Device
from eagerflow._core.values.device import is_present
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._interpreters.autocast import Autocast
from eagerflow.autograd._modes import _Switch


def _halves() -> dict[str, DType]:
    return {} if local.mode.autocast is None else local.mode.autocast.halves


def _checked(device_type: str) -> str:
    if not isinstance(device_type, str):
        raise ValueError(f"autocast: expected a device type such as 'cpu', got {type(device_type).__name__}")
    return Device(device_type).type


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this thread is inside an enabled `autocast` for the device type."""
    return _checked(device_type) in _halves()


def get_autocast_dtype(device_type: str) -> DType:
    """The lower precision that autocast uses on the device type, now or by default."""
    kind = _checked(device_type)
    return _halves().get(kind, dtypes.bfloat16 if kind == "cpu" else dtypes.float16)


class autocast(_Switch):
    """On this thread, run products and convolutions in a lower precision, and losses in float32.

    `cache_enabled` permits keeping cast weights between calls, which is never done.

    Wrap the forward pass and the loss in it, and call `backward` outside. Parameters keep their dtype.

    Args:
        device_type: "cpu" or "cuda".
        dtype: The lower precision; by default bfloat16 on a CPU, and float16 on a GPU.
        enabled: False switches it off, inside another such block too.

    >>> with torch.autocast("cpu", dtype=torch.bfloat16):
    ...     nn.Linear(4, 2)(torch.ones(3, 4)).dtype
    torch.bfloat16
    """

    def __init__(
        self,
        device_type: str,
        dtype: DType | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        self._kind = _checked(device_type)
        present = enabled and is_present(self._kind)
        self.device = device_type
        self.fast_dtype = get_autocast_dtype(device_type) if dtype is None else dtypes.as_dtype(dtype)
        if enabled and not present:
            warnings.warn(f"autocast: device '{device_type}' is not available, so it is off", stacklevel=2)
        elif enabled and self.fast_dtype not in dtypes.HALVES:
            warnings.warn(f"autocast: expected bfloat16 or float16, got {dtype}, so it is off", stacklevel=2)
        self._own = {self._kind: self.fast_dtype} if present and self.fast_dtype in dtypes.HALVES else {}
        self._undo = {}

    @property
    def _changes(self) -> dict[str, Any]:  # type: ignore[override]
        halves = {kind: half for kind, half in _halves().items() if kind != self._kind} | self._own
        return {"autocast": Autocast(halves) if halves else None}
