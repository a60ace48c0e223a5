"""Schedulers made of others."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import Any

from eagerflow.optim.lr_scheduler._base import LRScheduler
from eagerflow.optim.lr_scheduler._construction import same_rates, set_rate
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
            self._ef_attach(optimizer)
        self._ef_remember_rates()

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "_schedulers": [each.state_dict() for each in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        parts = state_dict["_schedulers"]
        if len(parts) != len(self._schedulers):
            raise ValueError(
                f"{type(self).__name__}: expected the state of {len(self._schedulers)} schedulers, got "
                f"{len(parts)}; build it as it was when it was saved"
            )
        for scheduler, state in zip(self._schedulers, parts):
            scheduler.load_state_dict(state)
        super().load_state_dict({**state_dict, "_schedulers": self._schedulers})

    def _ef_rewind(self, wholly: bool) -> None:
        for each in self._schedulers:
            each._ef_rewind(wholly)

    def _update_lr(self, epoch: Any = None) -> None:
        """Start again, as a part of a `SequentialLR` does."""
        self._ef_start(wholly=True)

    def _ef_start(self, wholly: bool) -> None:
        self._ef_rewind(wholly)
        for group in self.optimizer.param_groups:
            set_rate(group, group["initial_lr"])
        self._initial_step()

    def _ef_resume_at(self, epoch: int) -> None:
        """Walk there from the start, since only that puts every kind of part in its place."""
        record = self._ef_construction_record() if self.optimizer._ef_options_loaded else None
        if record is not None:
            record.undo()
        loaded = self._ef_rates()
        self._ef_start(wholly=True)
        for _ in range(epoch - 1):
            self.step()
        saved_before_step = same_rates(loaded, self._ef_rates())
        self.step()
        if record is not None and not saved_before_step:  # something else may have had a part in the rates
            for group, rate in zip(self.optimizer.param_groups, loaded):
                set_rate(group, rate)
            self._ef_remember_rates()


class ChainedScheduler(_Combined):
    """Steps all the `schedulers`, one after the other, at each step."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        super().__init__(schedulers, optimizer)
        if (
            self._ef_epoch_reached()
            and self.optimizer._ef_options_loaded
            and self._ef_construction_record() is not None
        ):
            self._ef_resume_at(self._ef_epoch_reached())

    def step(self) -> None:  # type: ignore[override]
        for each in self._schedulers:
            each.step()
        self._ef_remember_rates()

    def _ef_epoch_reached(self) -> Any:
        epochs = {
            each._ef_epoch_reached() if isinstance(each, LRScheduler) else None for each in self._schedulers
        }
        return epochs.pop() if len(epochs) == 1 else None

    def _initial_step(self) -> None:
        for each in self._schedulers:
            each._initial_step()
        self._ef_remember_rates()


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
        self._milestones = milestones
        if last_epoch < 0:
            self._ef_start(wholly=False)
        else:
            self._ef_resume_at(last_epoch + 1)

    def _ef_part_at(self, epoch: int) -> int:
        return bisect.bisect_right(self._milestones, epoch)

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        part = self._ef_part_at(self.last_epoch)
        if part != self._ef_part_at(self.last_epoch - 1):
            self._schedulers[part]._update_lr(0)
        else:
            self._schedulers[part].step()
        self._ef_remember_rates()

    def _initial_step(self) -> None:
        self.last_epoch = 0
        self._schedulers[self._ef_part_at(0)]._initial_step()
        self._ef_remember_rates()
