"""Mixed precision: each op's arguments are cast as its declaration says."""

from __future__ import annotations

from typing import Any

from eagerflow._core.dispatch.registry import Cast
from eagerflow._core.mode import Interpreter
from eagerflow._core.values.dtype import HALVES, dtype, float32
from eagerflow._core.values.tensor import Tensor


def cast_eligible(value: Any, target: dtype) -> Any:
    """A floating-point tensor in the target dtype. Autocast leaves float64, and all else, alone."""
    if isinstance(value, Tensor) and (value.dtype is float32 or value.dtype in HALVES):
        return value if value.dtype is target else value.to(target)
    return value


class Autocast(Interpreter):
    """`halves` has the lower precision of each device type for which it is on."""

    rank = 10

    def __init__(self, halves: dict[str, dtype]) -> None:
        self.halves = halves

    def cast(self, value: Any, how: Cast) -> Any:
        if isinstance(value, Tensor) and (half := self.halves.get(value.device.type)):
            return cast_eligible(value, half if how is Cast.LOWER else float32)
        return value

    def process(self, call: Any) -> Any:
        if call.op.autocast is not None:
            call.arguments[:] = [self.cast(each, call.op.autocast) for each in call.arguments]
        return call.proceed()
