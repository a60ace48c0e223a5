"""`eagerflow.amp`, for the device type "cuda"."""

from functools import partial

from eagerflow import amp
from eagerflow.amp._per_device import DeviceAutocast, DeviceGradScaler

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]


class autocast(DeviceAutocast):
    """`amp.autocast("cuda", ...)`."""

    _device_type = "cuda"


class GradScaler(DeviceGradScaler):
    """`amp.GradScaler("cuda", ...)`."""

    _device_type = "cuda"


custom_fwd = partial(amp.custom_fwd, device_type="cuda")
custom_bwd = partial(amp.custom_bwd, device_type="cuda")
