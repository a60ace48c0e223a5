"""Mixed precision: `autocast`, and the loss scaling that float16 needs."""

from eagerflow.amp._custom import custom_bwd, custom_fwd
from eagerflow.amp._scaler import GradScaler
from eagerflow.autograd._autocast import autocast

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]


def is_autocast_available(device_type: str) -> bool:
    """Whether autocast has an effect on the device type."""
    return device_type in ("cpu", "cuda")
