"""`eagerflow.amp`, for the device type "cpu"."""

from functools import partial

from eagerflow import amp
from eagerflow.amp._per_device import DeviceAutocast, DeviceGradScaler

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]


class autocast(DeviceAutocast):
    """`amp.autocast("cpu", ...)`."""

    _device_type = "cpu"


class GradScaler(DeviceGradScaler):
    """`amp.GradScaler("cpu", ...)`."""

    _device_type = "cpu"


custom_fwd = partial(amp.custom_fwd, device_type="cpu")
custom_bwd = partial(amp.custom_bwd, device_type="cpu")
