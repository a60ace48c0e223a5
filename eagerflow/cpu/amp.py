"""`eagerflow.amp`, for the device type "cpu"."""

from eagerflow.amp._per_device import DeviceAutocast, DeviceGradScaler

__all__ = ["GradScaler", "autocast"]


class autocast(DeviceAutocast):
    """`amp.autocast("cpu", ...)`."""

    _device_type = "cpu"


class GradScaler(DeviceGradScaler):
    """`amp.GradScaler("cpu", ...)`."""

    _device_type = "cpu"
