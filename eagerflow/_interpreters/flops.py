"""Counts the floating-point operations of products: two for each multiply-add. Other ops count nothing."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from eagerflow._core.mode import Interpreter
from eagerflow._core.values.tensor import Tensor


def _rows(spec: Any) -> int:
    return math.prod(spec.shape[:-1])


def _product(output: Any, input: Any, *rest: Any) -> int:
    return output.numel * input.shape[-1]


def _filtered(output: Any, input: Any, weight: Any, *rest: Any) -> int:
    return output.numel * weight.numel // (weight.shape[0] or 1)


def _spread(output: Any, input: Any, weight: Any, *rest: Any) -> int:
    return _filtered(input, output, weight)


def _attention(query: Any, key: Any, value: Any, *rest: Any) -> int:
    return _rows(query) * key.shape[2] * (query.shape[3] + value.shape[3])


def _stack(input: Any, weights: Any) -> int:
    return _rows(input) * sum(each.numel for each in weights if each.ndim == 2)


_CELLS, _RANKS = ("rnn_tanh", "rnn_relu", "gru", "lstm"), (1, 2, 3)
# Multiply-adds, from the specs of the first output and of the arguments.
_MULTIPLY_ADDS: dict[str, Callable[..., int]] = {
    **dict.fromkeys(("matmul", "scaled_matmul", "linear", "int8_linear"), _product),
    "linear_backward_weight": lambda output, left, right: left.numel * right.shape[-1],
    **{f"conv{rank}d": _filtered for rank in _RANKS},
    "int8_conv": _filtered,
    **{f"conv{rank}d_backward_input": _spread for rank in _RANKS},
    **{f"conv_transpose{rank}d{kind}": _spread for rank in _RANKS for kind in ("", "_unrounded")},
    **{
        f"conv{rank}d_backward_weight": lambda weight, grad, input, *rest: _filtered(grad, input, weight)
        for rank in _RANKS
    },
    "attention": lambda output, *operands: _attention(*operands),
    "attention_backward": lambda output, grad, *operands: 2 * _attention(*operands),
    **dict.fromkeys(_CELLS, lambda output, terms, weight_hh, *rest: terms.numel * weight_hh.shape[1]),
    **{f"{cell}_backward": lambda terms, *rest: terms.numel * rest[3].shape[1] for cell in _CELLS},
    "rnn_stack": lambda output, input, *rest: _stack(input, rest[4:]),
    "rnn_stack_backward": lambda input, *rest: _stack(input, rest[8:]) * (1 + rest[7]),
}


def flops_of(name: str, plan: Any) -> int:
    formula = _MULTIPLY_ADDS.get(name)
    return 0 if formula is None else 2 * formula(plan.outputs[0], *plan.arguments)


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
        name = getattr(op, "op", op).name
        if not self.paused and (flops := flops_of(name, plan)):
            self._add(name, flops)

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
