"""Schedulers made of others."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import Any

from eagerflow.optim.lr_scheduler._base import LRScheduler, set_rate
from eagerflow.optim.lr_scheduler._plateau import ReduceLROnPlateau
from eagerflow.optim.optimizer import Optimizer


class _Combined(LRScheduler):
    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None) -> None:
        name, self._schedulers = type(self).__name__, list(schedulers)
        if not self._schedulers:
            raise ValueError(f"{name}: expected at least one scheduler")
        for each in self._schedulers:
            if not hasattr(each, "optimizer"):
                raise TypeError(f"{name}: expected schedulers, got {type(each).__name__}")
            optimizer = optimizer or each.optimizer
            if isinstance(each, ReduceLROnPlateau):
                raise ValueError(f"{name}: ReduceLROnPlateau needs a metric, so step it separately")
            if each.optimizer is not optimizer:
                raise ValueError(f"{name}: all the schedulers must belong to the same optimizer")
            self._attach(optimizer)
        self._remember_rates()

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "_schedulers": [each.state_dict() for each in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict({**state_dict, "_schedulers": self._schedulers})
        for scheduler, state in zip(self._schedulers, state_dict["_schedulers"]):
            scheduler.load_state_dict(state)

    def _rewind(self) -> None:
        for each in self._schedulers:
            each._rewind()

    def _update_lr(self, epoch: Any = None) -> None:
        """Start from the initial rates, as a part of a `SequentialLR` does."""
        for group in self.optimizer.param_groups:
            set_rate(group, group["initial_lr"])
        self._initial_step()


class ChainedScheduler(_Combined):
    """Steps all the `schedulers`, one after the other, at each step."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        super().__init__(schedulers, optimizer)

    def step(self) -> None:  # type: ignore[override]
        for each in self._schedulers:
            each.step()
        self._remember_rates()

    def _initial_step(self) -> None:
        for each in self._schedulers:
            each._initial_step()
        self._remember_rates()


class SequentialLR(_Combined):
    """Follows one of the `schedulers` at a time, and starts the next at each of the `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: list[int],
        last_epoch: int = -1,
    ) -> None:
        super().__init__(schedulers, optimizer)
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(
                f"SequentialLR: {len(schedulers)} schedulers need {len(schedulers) - 1} milestones, "
                f"got {len(milestones)}"
            )
        self._milestones, self.last_epoch = milestones, last_epoch + 1
        self._rewind()
        self._update_lr()

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        current = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in self._milestones:
            current._update_lr(0)
        else:
            current.step()
        self._remember_rates()

    def _initial_step(self) -> None:
        self._schedulers[0]._initial_step()
        self._remember_rates()
