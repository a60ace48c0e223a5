"""Loss scaling, which keeps small float16 gradients from rounding to zero."""

from __future__ import annotations

import math
import warnings
from typing import Any

from eagerflow._core.values.device import device as Device
from eagerflow._core.values.device import is_present
from eagerflow._core.values.dtype import finfo, float16, float32
from eagerflow._core.values.tensor import Tensor
from eagerflow._former_names import with_prefixes
from eagerflow._ops.reduce.joint import by_device, confine_each, norm_of_each
from eagerflow.autograd import no_grad

_STATE = ("scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker")


class GradScaler:
    """Scales the loss, skips each step whose gradients overflowed, and adapts the scale.

    Disabled, which it is for a device that is not available, it scales nothing and takes every step.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = enabled and is_present(Device(device).type)
        if enabled and not self._enabled:
            warnings.warn(f"GradScaler: device '{device}' is not available, so it is off", stacklevel=2)
        if self._enabled and not 0 < backoff_factor < 1 < growth_factor:
            raise AssertionError(
                "GradScaler: expected 0 < backoff_factor < 1 < growth_factor, "
                f"got {backoff_factor} and {growth_factor}"
            )
        self._scale, self._growth_factor = float(init_scale), growth_factor
        self._backoff_factor, self._growth_interval = backoff_factor, growth_interval
        self._growth_tracker = 0  # updates since the scale last changed
        # By the id of each optimizer, since the last update.
        self._ef_overflowed: dict[int, bool] = {}
        self._ef_stepped: set[int] = set()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(with_prefixes(state, "_overflowed", "_stepped"))

    def scale(self, outputs: Any) -> Any:
        """A tensor, or each in a sequence, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):  # float16 cannot hold the usual scale
            return (
                outputs.float() if outputs.dtype is float16 and not outputs.ndim else outputs
            ) * self._scale
        if type(outputs) not in (list, tuple):
            raise ValueError(f"scale: expected a Tensor, or a list or tuple, got {type(outputs).__name__}")
        return type(outputs)(map(self.scale, outputs))

    @no_grad()
    def unscale_(self, optimizer: Any) -> None:
        """Divide the optimizer's gradients by the scale, to read or clip them before `step`."""
        if not self._enabled:
            return
        if id(optimizer) in self._ef_overflowed:
            raise RuntimeError(
                "unscale_() or step() was already called on this optimizer; call update() first"
            )
        params = [param for group in optimizer.param_groups for param in group["params"]]
        grads = list({id(each.grad): each.grad for each in params if each.grad is not None}.values())
        if any(grad.dtype is float16 for grad in grads):
            raise ValueError("unscale_: cannot unscale float16 gradients; keep parameters in float32")
        grads, peaks = [each._values() if each.sparse_dim() else each for each in grads], []
        for together in by_device(grad for grad in grads if grad.numel()):
            confine_each(1 / self._scale if self._scale else math.inf, -math.inf, math.inf, *together)
            peaks.append(norm_of_each(math.inf, *together))
        self._ef_overflowed[id(optimizer)] = not all(all(map(math.isfinite, each.tolist())) for each in peaks)

    def step(self, optimizer: Any, *arguments: Any, **keywords: Any) -> Any:
        """Unscale the gradients, unless that is done, and take the optimizer's step if all are finite."""
        if not self._enabled:
            return optimizer.step(*arguments, **keywords)
        if "closure" in keywords or any(map(callable, arguments)):
            raise RuntimeError("step: a closure is not supported while the GradScaler is enabled")
        if id(optimizer) in self._ef_stepped:
            raise RuntimeError("step() has already been called on this optimizer; call update() first")
        if id(optimizer) not in self._ef_overflowed:
            self.unscale_(optimizer)
        self._ef_stepped.add(id(optimizer))
        return None if self._ef_overflowed[id(optimizer)] else optimizer.step(*arguments, **keywords)

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """End an iteration: lower the scale after an overflow, raise it after a long run without one."""
        if not self._enabled:
            return
        if new_scale is not None:
            self._scale = float(new_scale)
        elif not self._ef_overflowed:
            raise AssertionError("update: no gradients were checked; call step() or unscale_() first")
        elif any(self._ef_overflowed.values()):
            self._scale, self._growth_tracker = self._scale * self._backoff_factor, 0
        else:
            self._growth_tracker += 1
            if self._growth_tracker >= self._growth_interval:
                self._growth_tracker = 0
                if self._scale * self._growth_factor <= finfo(float32).max:
                    self._scale *= self._growth_factor
        self._ef_overflowed, self._ef_stepped = {}, set()

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return self._scale if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        self._growth_interval = new_interval

    def state_dict(self) -> dict[str, Any]:
        """The scale and its schedule; empty when disabled."""
        return {key: getattr(self, "_" + key.lstrip("_")) for key in _STATE if self._enabled}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go back to a state from `state_dict`. A disabled scaler has none to restore."""
        if not self._enabled:
            return
        if missing := [key for key in _STATE if key not in state_dict]:
            raise RuntimeError(
                f"load_state_dict: {missing} are missing; was it saved by a disabled GradScaler?"
            )
        for key in _STATE:
            setattr(self, "_" + key.lstrip("_"), state_dict[key])
