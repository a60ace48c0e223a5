"""The CPU, under the names that other devices have."""

from typing import Any

from eagerflow._core.values.device import device as _Device
from eagerflow.cpu import amp
from eagerflow.cpu._capabilities import get_capabilities
from eagerflow.cpu._streams import Event, Stream, StreamContext, current_stream, stream

__all__ = [
    "Event", "Stream", "StreamContext", "amp", "current_device", "current_stream", "device_count",
    "get_capabilities", "is_available", "is_initialized", "set_device", "stream", "synchronize",
]  # fmt: skip


def is_available() -> bool:
    """True."""
    return True


def is_initialized() -> bool:
    """True: the CPU needs no setting up."""
    return True


def device_count() -> int:
    """1, however many cores there are."""
    return 1


def current_device() -> str:
    """The name of the only CPU device."""
    return "cpu"


def set_device(device: Any) -> None:
    """Choose the only CPU device, which every index means."""
    if not isinstance(device, int) and _Device(device).type != "cpu":
        raise ValueError(f"cpu.set_device: expected a CPU device or an index, got {device!r}")


def synchronize(device: Any = None) -> None:
    """Return at once: an op on the CPU is complete when its call returns."""
