"""The base class of schedulers. Their attributes are their `state_dict`, so they have PyTorch's names."""

from __future__ import annotations

import copy
import functools
import types
from collections.abc import Callable, Iterable
from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow.optim.lr_scheduler._construction import Construction, set_rate
from eagerflow.optim.optimizer import Optimizer


def _snapshot(rate: Any) -> Any:
    return rate.clone() if isinstance(rate, Tensor) else rate


def function_state(function: Any) -> dict[str, Any] | None:
    """What a checkpoint keeps of a callable: an object's attributes, and nothing of a plain function."""
    if isinstance(function, types.FunctionType) or not hasattr(function, "__dict__"):
        return None
    return dict(vars(function))


def restore_function(function: Any, state: dict[str, Any] | None) -> None:
    if state:
        vars(function).update(state)


def _recorded(construct: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(construct)
    def recorded(self: LRScheduler, /, *args: Any, **kwargs: Any) -> None:
        for each in (*args, *kwargs.values()):
            if isinstance(each, Optimizer):
                Construction.begin(each)
        construct(self, *args, **kwargs)
        if (record := self._ef_construction_record()) is not None:
            record.finish()

    return recorded


def _resuming(load: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(load)
    def resuming(self: LRScheduler, /, *args: Any, **kwargs: Any) -> Any:
        result = load(self, *args, **kwargs)
        if (record := self._ef_construction_record()) is not None:
            if self.optimizer._ef_options_loaded:
                record.undo()
            elif record.is_current() and (self._ef_epoch_reached() or 0) > 0:  # a waiting part is at -1
                self._ef_repeat_last_step()
                record.finish()
        return result

    return resuming


class LRScheduler:
    """Sets an optimizer's learning rates. A subclass defines `get_lr`; construction takes the first step.

    To resume, load the `state_dict` of both the optimizer and the scheduler, in any order. Or load the
    optimizer's, and then construct the scheduler with `last_epoch` one less than the steps that it had taken.
    """

    _is_initial = False
    _get_lr_called_within_step = False

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        for name, wrap in (("__init__", _recorded), ("load_state_dict", _resuming)):
            # An override may change the groups itself, or not call ours.
            if isinstance(vars(cls).get(name), types.FunctionType):
                setattr(cls, name, wrap(vars(cls)[name]))

    @_recorded
    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._ef_attach(optimizer)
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

    @_resuming
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from a `state_dict`, at the optimizer's rates if that was loaded and else at its own."""
        vars(self).update(
            {key: copy.copy(value) if type(value) is list else value for key, value in state_dict.items()}
        )

    def _ef_attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(self).__name__}: expected an Optimizer, got {type(optimizer).__name__}")
        self.optimizer = optimizer

    def _ef_per_group(self, name: str, value: Any) -> list[Any]:
        count = len(self.optimizer.param_groups)
        values = list(value) if isinstance(value, (list, tuple)) else [value] * count
        if len(values) != count:
            raise ValueError(
                f"{type(self).__name__}: expected {count} values of {name}, one a group, got {len(values)}"
            )
        return values

    def _ef_construction_record(self) -> Construction | None:
        return getattr(getattr(self, "optimizer", None), "_ef_construction", None)

    def _ef_epoch_reached(self) -> Any:
        return getattr(self, "last_epoch", None)

    def _ef_repeat_last_step(self) -> None:
        """Give an optimizer that was not loaded what the latest step set."""
        for group, rate in zip(self.optimizer.param_groups, getattr(self, "_last_lr", ())):
            set_rate(group, rate)

    def _ef_rewind(self, wholly: bool) -> None:
        """Undo the step that construction took, or all of them."""
        self.last_epoch = -1 if wholly else max(self.last_epoch - 1, -1)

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
        self._ef_set_rates(closed_form or self.get_lr)

    def _ef_set_rates(self, compute: Any) -> None:
        self._get_lr_called_within_step = True
        try:
            rates: Iterable[Any] = compute()
        finally:
            self._get_lr_called_within_step = False
        for group, rate in zip(self.optimizer.param_groups, rates):
            set_rate(group, rate)
        self._ef_remember_rates()

    def _ef_rates(self) -> list[Any]:
        return [_snapshot(group["lr"]) for group in self.optimizer.param_groups]

    def _ef_remember_rates(self) -> None:
        self._last_lr = self._ef_rates()


class _LRScheduler(LRScheduler):
    """The older name under which programs subclass `LRScheduler`."""
