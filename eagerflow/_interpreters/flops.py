"""Counts the floating-point operations of products: two for each multiply-add. Other ops count nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from eagerflow._core.mode import Interpreter
from eagerflow._core.values.tensor import Tensor


def flops_of(op: Any, plan: Any) -> int:
    return 0 if op.multiply_adds is None else 2 * op.multiply_adds(plan.outputs[0], *plan.arguments)


def shapes_in(value: Any) -> Any:
    """The value, with each tensor's shape in its place."""
    if type(value) in (list, tuple):
        return type(value)(map(shapes_in, value))
    if type(value) is dict:
        return {key: shapes_in(each) for key, each in value.items()}
    return value.shape if isinstance(value, Tensor) else value


class Counter(Interpreter):
    """Calls `count(op, flops)`. `formulas` are for operators of `library`, and take shapes."""

    rank = 50

    def __init__(
        self, count: Callable[[Any, int], None], formulas: dict[Any, Any], outer: Counter | None
    ) -> None:
        self.count, self.formulas, self.outer, self.paused = count, formulas, outer, False

    def launched(self, op: Any, plan: Any, arguments: Any, reused: int, start: float) -> None:
        op = getattr(op, "op", op)
        if not self.paused and (flops := flops_of(op, plan)):
            self._add(op.name, flops)

    def _add(self, op: Any, flops: int) -> None:
        self.count(op, flops)
        if self.outer is not None:
            self.outer._add(op, flops)

    def count_whole(self, operator: Any, formula: Any, run: Any, args: Any, kwargs: Any) -> Any:
        """`run(args, kwargs)`. If there is a formula, it counts for all the ops inside."""
        if operator in self.formulas:
            formula = on_shapes(self.formulas[operator])
        if formula is None or self.paused:
            return run(args, kwargs)
        self.paused = True
        try:
            result = run(args, kwargs)
        finally:
            self.paused = False
        self._add(operator, formula(*args, **kwargs, out_val=result))
        return result


def on_shapes(formula: Callable[..., int]) -> Callable[..., int]:
    def count(*args: Any, out_val: Any, **kwargs: Any) -> int:
        return formula(*shapes_in(args), **shapes_in(kwargs), out_shape=shapes_in(out_val))

    return count
