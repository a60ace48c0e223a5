"""Schedules that rise and fall."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

from eagerflow.optim.lr_scheduler._base import LRScheduler, function_state, restore_function
from eagerflow.optim.lr_scheduler._construction import set_rate
from eagerflow.optim.optimizer import Optimizer


def cosine(start: Any, end: Any, progress: float) -> Any:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def linear(start: Any, end: Any, progress: float) -> Any:
    return start + (end - start) * progress


CURVES = {"cos": cosine, "linear": linear}


def check_curve(name: str, strategy: str) -> str:
    if strategy not in CURVES:
        raise ValueError(f"{name}: expected anneal_strategy 'cos' or 'linear', got {strategy!r}")
    return strategy


class CosineAnnealingLR(LRScheduler):
    """Takes the rate down to `eta_min` along half a cosine, over `T_max` epochs.

    An epoch is one call of `step`, made after the `optimizer`'s; if that is every batch, `T_max` counts
    batches. Beyond `T_max` the rate rises again. To resume, leave `last_epoch` alone and load the
    scheduler's `state_dict`.

    >>> optimizer = torch.optim.SGD(nn.Linear(4, 1).parameters(), lr=1.0)
    >>> scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=10)
    >>> for epoch in range(5):
    ...     optimizer.step()
    ...     scheduler.step()
    >>> round(scheduler.get_last_lr()[0], 6)
    0.5
    """

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        if self._is_initial:
            return self._ef_rates()
        before, now = (cosine(1, 0, epoch / self.T_max) for epoch in (self.last_epoch - 1, self.last_epoch))
        if (self.last_epoch - 1) % (2 * self.T_max) == self.T_max:  # at the bottom there is nothing to scale
            return [rate + (base - self.eta_min) * now for rate, base in zip(self._ef_rates(), self.base_lrs)]
        return [self.eta_min + (rate - self.eta_min) * now / before for rate in self._ef_rates()]

    def _get_closed_form_lr(self) -> list[Any]:
        return [cosine(base, self.eta_min, self.last_epoch / self.T_max) for base in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Cosine annealing that restarts after `T_0` epochs, each period `T_mult` times as long as the last."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        if not all(isinstance(each, int) and each >= 1 for each in (T_0, T_mult)):
            raise ValueError(
                f"CosineAnnealingWarmRestarts: expected integers T_0, T_mult >= 1, got {T_0}, {T_mult}"
            )
        self.T_0, self.T_i, self.T_mult, self.eta_min = T_0, T_0, T_mult, eta_min
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        return [cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Go on to the next epoch, or jump to `epoch`, which may be fractional."""
        if epoch is None and self.last_epoch >= 0:
            epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
        else:
            epoch = epoch or 0
            if not 0 <= epoch < math.inf:
                raise ValueError(f"CosineAnnealingWarmRestarts: expected a finite epoch >= 0, got {epoch}")
            self.T_cur, self.T_i = epoch, self.T_0
        if self.T_mult == 1:
            self.T_cur %= self.T_i
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self.last_epoch = math.floor(epoch)
        self._ef_set_rates(self.get_lr)

    def _update_lr(self, epoch: Any = None) -> None:
        self.step(epoch)


class _WithMomentum(LRScheduler):
    """Moves the momentum, or Adam's first beta, against the rate."""

    def _ef_start_momentum(self, cycle: bool, base: Any, peak: Any, last_epoch: int) -> None:
        self.cycle_momentum = cycle
        if not cycle:
            return
        self.use_beta1 = "betas" in self.optimizer.defaults
        if not self.use_beta1 and "momentum" not in self.optimizer.defaults:
            raise ValueError(
                f"{type(self).__name__}: {type(self.optimizer).__name__} has no momentum or betas to cycle; "
                "pass cycle_momentum=False"
            )
        bounds = zip(self._ef_per_group("base_momentum", base), self._ef_per_group("max_momentum", peak))
        for group, (low, high) in zip(self.optimizer.param_groups, bounds) if last_epoch == -1 else ():
            group.update(max_momentum=high, base_momentum=low)

    def _ef_repeat_last_step(self) -> None:
        self.get_lr()  # which sets the momentum
        super()._ef_repeat_last_step()

    def _ef_set_momentum(self, group: dict[str, Any], momentum: float) -> None:
        if self.use_beta1:
            group["betas"] = (momentum, *group["betas"][1:])
        else:
            group["momentum"] = momentum


class CyclicLR(_WithMomentum):
    """Takes the rate from `base_lr` to `max_lr` and back in triangles, scaled by `mode` or `scale_fn`."""

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | list[float],
        max_lr: float | list[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float | list[float] = 0.8,
        max_momentum: float | list[float] = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self._ef_attach(optimizer)
        if scale_fn is None and mode not in ("triangular", "triangular2", "exp_range"):
            raise ValueError(
                f"CyclicLR: expected mode 'triangular', 'triangular2' or 'exp_range', got {mode!r}"
            )
        base_lrs, self.max_lrs = self._ef_per_group("base_lr", base_lr), self._ef_per_group("max_lr", max_lr)
        self.total_size = float(step_size_up + (step_size_up if step_size_down is None else step_size_down))
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self._scale_fn_custom = mode, gamma, scale_fn
        self.scale_mode = scale_mode if scale_fn else "iterations" if mode == "exp_range" else "cycle"
        self._ef_start_momentum(cycle_momentum, base_momentum, max_momentum, last_epoch)
        if cycle_momentum:
            self.base_momentums = self._ef_per_group("base_momentum", base_momentum)
            self.max_momentums = self._ef_per_group("max_momentum", max_momentum)
        for group, rate in zip(optimizer.param_groups, base_lrs) if last_epoch == -1 else ():
            set_rate(group, rate)
        super().__init__(optimizer, last_epoch)
        if self.base_lrs != base_lrs:  # an earlier schedule left its `initial_lr`
            self.base_lrs = base_lrs
            self._ef_set_rates(self.get_lr)

    def scale_fn(self, x: float) -> float:
        """The triangle's height, from 0 to 1, in cycle or at iteration `x`."""
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        if self.mode == "exp_range":
            return self.gamma**x
        return 0.5 ** (x - 1) if self.mode == "triangular2" else 1.0

    def get_lr(self) -> list[Any]:
        done, position = divmod(self.last_epoch / self.total_size, 1)
        rising = position < self.step_ratio
        height = position / self.step_ratio if rising else (1 - position) / (1 - self.step_ratio)
        height *= self.scale_fn(int(done) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.cycle_momentum:
            for group, low, high in zip(self.optimizer.param_groups, self.base_momentums, self.max_momentums):
                self._ef_set_momentum(group, linear(high, low, height))
        return [linear(low, high, height) for low, high in zip(self.base_lrs, self.max_lrs)]

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "_scale_fn_custom": function_state(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict({**state_dict, "_scale_fn_custom": self._scale_fn_custom})
        restore_function(self._scale_fn_custom, state_dict.get("_scale_fn_custom"))


class OneCycleLR(_WithMomentum):
    """Takes the rate up to `max_lr` and then far below where it began, in `total_steps` batches."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | list[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | list[float] = 0.85,
        max_momentum: float | list[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._ef_attach(optimizer)
        counts: list[Any] = [epochs, steps_per_epoch] if total_steps is None else [total_steps]
        if not all(isinstance(each, int) and each > 0 for each in counts):
            raise ValueError(
                "OneCycleLR: expected positive integers as total_steps, or as epochs and steps_per_epoch, "
                f"got {counts}"
            )
        if not 0 <= pct_start <= 1:
            raise ValueError(f"OneCycleLR: expected pct_start in [0, 1], got {pct_start}")
        self.total_steps = math.prod(counts)
        rise = float(pct_start * self.total_steps)
        corners: list[tuple[Any, str, str]] = [
            (0, "initial_lr", "max_momentum"),
            (rise - 1, "max_lr", "base_momentum"),
        ]
        corners += [(2 * rise - 2, "initial_lr", "max_momentum")] if three_phase else []
        corners += [(self.total_steps - 1, "min_lr", "max_momentum")]
        keys = ("start_lr", "start_momentum", "end_step", "end_lr", "end_momentum")
        self._schedule_phases: list[dict[str, Any]] = [
            dict(zip(keys, start[1:] + end)) for start, end in itertools.pairwise(corners)
        ]
        self._anneal_func_type = check_curve("OneCycleLR", anneal_strategy)
        peaks = self._ef_per_group("max_lr", max_lr)
        self._ef_start_momentum(cycle_momentum, base_momentum, max_momentum, last_epoch)
        for group, peak in zip(optimizer.param_groups, peaks) if last_epoch == -1 else ():
            group.update(
                initial_lr=peak / div_factor, max_lr=peak, min_lr=peak / div_factor / final_div_factor
            )
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        if self.last_epoch > self.total_steps:
            raise ValueError(
                f"OneCycleLR: stepped {self.last_epoch} times, but total_steps is {self.total_steps}"
            )
        start = 0.0
        for phase in self._schedule_phases:
            if self.last_epoch <= phase["end_step"] or phase is self._schedule_phases[-1]:
                break
            start = phase["end_step"]
        length, curve = phase["end_step"] - start, CURVES[self._anneal_func_type]
        progress = (self.last_epoch - start) / length if length else 1
        groups = self.optimizer.param_groups
        for group in groups if self.cycle_momentum else ():
            self._ef_set_momentum(
                group, curve(group[phase["start_momentum"]], group[phase["end_momentum"]], progress)
            )
        return [curve(group[phase["start_lr"]], group[phase["end_lr"]], progress) for group in groups]
