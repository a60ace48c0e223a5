"""What building schedulers overwrites in an optimizer's groups, which loading their state takes back.

A constructor cannot tell a fresh schedule from one whose state is about to be loaded.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow.optim.optimizer import Optimizer

Options = list[dict[str, Any]]


def set_rate(group: dict[str, Any], rate: Any) -> None:
    if isinstance(group["lr"], Tensor):
        group["lr"].fill_(float(rate))
    else:
        group["lr"] = rate


def same_rates(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Equal but for the rounding of a long schedule, which may run in a float32 tensor."""
    return all(math.isclose(one, other, rel_tol=1e-5) for one, other in zip(first, second))


def _option(group: dict[str, Any], key: str) -> Any:
    value = group.get(key)
    return value.item() if key == "lr" and isinstance(value, Tensor) else value  # it is written in place


def _same(one: Any, other: Any) -> bool:
    return one is other or (isinstance(one, float) and isinstance(other, float) and one == other)


class Construction:
    """The groups' options before and after schedulers were built. It ends with a step or a load."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._groups = list(optimizer.param_groups)
        self.before = self._options()
        self._after: Options | None = None

    @classmethod
    def begin(cls, optimizer: Optimizer) -> None:
        """Continue the optimizer's record, unless something but a constructor has changed its groups."""
        record = optimizer._ef_construction
        if record is None or not record.is_current():
            record = optimizer._ef_construction = cls(optimizer)
        record._after = None

    def _options(self) -> Options:
        return [{key: _option(group, key) for key in group} for group in self._groups]

    def finish(self) -> None:
        self._after = self._options()

    def is_current(self) -> bool:
        pairs = zip(self._groups, self._after or ())
        return all(_same(_option(group, key), left[key]) for group, left in pairs for key in left)

    def undo(self) -> None:
        """Put back each option that is still as the constructors left it."""
        for group, before, after in zip(self._groups, self.before, self._after or self._options()):
            for key in before.keys() & after.keys():
                if _same(_option(group, key), after[key]):
                    if key == "lr":
                        set_rate(group, before[key])
                    else:
                        group[key] = before[key]
