"""The base class of schedulers. Their attributes are their `state_dict`, so they have PyTorch's names."""

from __future__ import annotations

import copy
import types
from collections.abc import Iterable
from typing import Any

from eagerflow._core.tensor import Tensor
from eagerflow.optim.optimizer import Optimizer


def _snapshot(rate: Any) -> Any:
    return rate.clone() if isinstance(rate, Tensor) else rate


def set_rate(group: dict[str, Any], rate: Any) -> None:
    if isinstance(group["lr"], Tensor):
        group["lr"].fill_(float(rate))
    else:
        group["lr"] = rate


def function_state(function: Any) -> dict[str, Any] | None:
    """What a checkpoint keeps of a callable: an object's attributes, and nothing of a plain function."""
    if isinstance(function, types.FunctionType) or not hasattr(function, "__dict__"):
        return None
    return dict(vars(function))


def restore_function(function: Any, state: dict[str, Any] | None) -> None:
    if state:
        vars(function).update(state)


class LRScheduler:
    """Sets an optimizer's learning rates. A subclass defines `get_lr`; construction takes the first step.

    To resume, construct the scheduler and then load the `state_dict` of both the optimizer and the scheduler.
    """

    _is_initial = False
    _get_lr_called_within_step = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for index, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", _snapshot(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(
                    f"param 'initial_lr' is not specified in param_groups[{index}]; to resume with "
                    f"last_epoch={last_epoch}, load the optimizer's state_dict first"
                )
        self.base_lrs = [_snapshot(group["initial_lr"]) for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._initial_step()

    def get_lr(self) -> list[Any]:
        """Each group's rate for `last_epoch`, computed during a step. To read rates, use `get_last_lr`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr()")

    def get_last_lr(self) -> list[Any]:
        """The rates that the latest step set, one for each group."""
        return self._last_lr

    def step(self, epoch: Any = None) -> None:
        """Go on to the next epoch, or jump to `epoch`. Call it after the optimizer's step."""
        self._update_lr(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Every attribute but the optimizer."""
        return {key: value for key, value in vars(self).items() if key != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from a `state_dict`. The current rates belong to the optimizer's."""
        vars(self).update(
            {key: copy.copy(value) if type(value) is list else value for key, value in state_dict.items()}
        )

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(self).__name__}: expected an Optimizer, got {type(optimizer).__name__}")
        self.optimizer = optimizer

    def _per_group(self, name: str, value: Any) -> list[Any]:
        count = len(self.optimizer.param_groups)
        values = list(value) if isinstance(value, (list, tuple)) else [value] * count
        if len(values) != count:
            raise ValueError(
                f"{type(self).__name__}: expected {count} values of {name}, one a group, got {len(values)}"
            )
        return values

    def _rewind(self) -> None:
        """Undo the step that construction took."""
        self.last_epoch = max(self.last_epoch - 1, -1)

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        try:
            self.step()
        finally:
            self._is_initial = False

    def _update_lr(self, epoch: Any = None) -> None:
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        closed_form = None if epoch is None else getattr(self, "_get_closed_form_lr", None)
        self._set_rates(closed_form or self.get_lr)

    def _set_rates(self, compute: Any) -> None:
        self._get_lr_called_within_step = True
        try:
            rates: Iterable[Any] = compute()
        finally:
            self._get_lr_called_within_step = False
        for group, rate in zip(self.optimizer.param_groups, rates):
            set_rate(group, rate)
        self._remember_rates()

    def _rates(self) -> list[Any]:
        return [_snapshot(group["lr"]) for group in self.optimizer.param_groups]

    def _remember_rates(self) -> None:
        self._last_lr = self._rates()


class _LRScheduler(LRScheduler):
    """The older name under which programs subclass `LRScheduler`."""
