"""Control flow and arithmetic on sizes, in the forms that programs write for a tracer's sake."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from eagerflow._core.values.tensor import Tensor


def cond(
    pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Sequence[Any] = ()
) -> Any:
    """`true_fn(*operands)` if `pred`, a number or a tensor of one element, and else `false_fn(*operands)`."""
    if not isinstance(operands, (tuple, list)):
        raise RuntimeError(f"cond: expected a tuple of operands, got {type(operands).__name__}")
    return (true_fn if pred else false_fn)(*operands)


def while_loop(
    cond_fn: Callable[..., Any], body_fn: Callable[..., Any], carried_inputs: Sequence[Any]
) -> Any:
    """Replace the carried values by `body_fn` of them while `cond_fn` of them holds, and return the last."""
    if not isinstance(carried_inputs, (tuple, list)):
        raise RuntimeError(f"while_loop: expected a tuple of values, got {type(carried_inputs).__name__}")
    while cond_fn(*carried_inputs):
        result = body_fn(*carried_inputs)
        carried_inputs = (result,) if isinstance(result, Tensor) else result
    return tuple(carried_inputs)


def sym_int(a: Any) -> int:
    """`int(a)`."""
    return int(a)


def sym_float(a: Any) -> float:
    """`float(a)`."""
    return float(a)


def sym_not(a: Any) -> bool:
    """`not a`."""
    return not a


def sym_ite(b: bool, t: Any, f: Any) -> Any:
    """`t if b else f`."""
    return t if b else f


def sym_sqrt(a: float) -> float:
    """`math.sqrt(a)`."""
    return math.sqrt(a)


def sym_sum(*args: Any) -> Any:
    """The sum of numbers, given one by one or in a list."""
    return sum(args[0] if len(args) == 1 and isinstance(args[0], (list, tuple)) else args)


def _promoted(chosen: Any, a: Any, b: Any) -> Any:
    return float(chosen) if isinstance(a, float) or isinstance(b, float) else chosen


def sym_max(a: Any, b: Any) -> Any:
    """The larger of two numbers, as a float if either is one."""
    return _promoted(max(a, b), a, b)


def sym_min(a: Any, b: Any) -> Any:
    """The smaller of two numbers, as a float if either is one."""
    return _promoted(min(a, b), a, b)
