"""What runs on float8: casts, moves, and a few ops that compute in float32 and round once.

Kernels take these arrays as bytes, which is all that they are to CuPy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eagerflow._backends.float8 import cast_table
from eagerflow._core.dispatch.backends import Run, copier, copy_kernel
from eagerflow._core.memory.pool import Array
from eagerflow._core.values.dtype import FLOAT8, dtype, finfo, float32
from eagerflow._core.values.spec import Spec

_MOVES = {"cat", "stack", "flip", "remap", "index", "embedding", "recomputed"}
# Where the result is among their arguments.
_PUTS = {"index_put": -1, "index_put_": 0, "scatter": -1, "scatter_": 0}
_ACCUMULATE, _FOLD = 3, 4
_COMPUTED = {
    "eq", "ne", "lt", "le", "gt", "ge", "isnan", "isinf", "isfinite", "any", "all", "count", "select_where",
    "abs", "mul", "matmul", "linear", "linear_backward_weight",
}  # fmt: skip


def plan(name: str, planner: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """What runs a call that has a float8 spec. `planner` is the op's for the other dtypes."""
    specs = {at: each for at, each in enumerate(arguments) if isinstance(each, Spec) and each.dtype in FLOAT8}
    if name == "copy":
        return _plan_cast(planner, *arguments)
    if name in _MOVES or (name in _PUTS and (arguments[_ACCUMULATE] is False or arguments[_FOLD] == "put")):
        return planner(*arguments)
    if name in _COMPUTED or name in _PUTS:
        return _in_float32(name, planner, arguments, specs)
    raise NotImplementedError(
        f"{name}: not implemented for {next(iter(specs.values())).dtype}, which is a dtype to store values "
        "in; convert with .float() or .bfloat16()"
    )


def _looked_up(table: Array | None, values: Any, like: Array) -> Array:
    """By an array, or by a number as a float32. `like` is any array on the device."""
    if not hasattr(values, "dtype"):
        values = np.asarray(np.array([float(values)], np.float32), like=like).reshape(())
    places = values.view(f"u{values.itemsize}")
    if values.itemsize == 4:
        places = places >> 16 | (places & 0xFFFF != 0)
    return np.asarray(table, like=like)[places]


def _plan_cast(planner: Callable[..., Any], input: Spec, layout: Spec, out: Spec) -> Any:
    if input.dtype is out.dtype:
        return planner(input, layout, out)
    if input.is_number:
        target, largest = out.dtype, finfo(out.dtype).max

        def fill(value: float, layout: Spec, out: Array) -> None:
            if largest < abs(value) < math.inf:
                raise RuntimeError(f"value {value} cannot be converted to {target} without overflow")
            out.view(np.uint8)[...] = _looked_up(cast_table(float32, target), value, out)

        return fill
    if (table := cast_table(input.dtype, out.dtype)) is None:
        wide = input.compact(float32)
        widen, narrow = copier(input, wide), copy_kernel(wide, out)[1]
        return lambda input, layout, out: narrow(widen(input), layout, out)

    def cast(input: Array, layout: Spec, out: Array) -> None:
        out.view(table.dtype)[...] = _looked_up(table, input, out)

    return cast


def _as_stored(limit: Any, stored: dtype, like: Array) -> Array:
    """A number to compare with, rounded as the tensor was, so that `x == 0.1` can hold, if it is in range."""
    limits, code = finfo(stored), _looked_up(cast_table(float32, stored), limit, like)
    inside = np.asarray((limit >= limits.min) & (limit <= limits.max), like=like)
    return np.where(inside, _looked_up(cast_table(stored, float32), code, like), limit)


def _in_float32(
    name: str, planner: Callable[..., Any], arguments: Sequence[Any], specs: dict[int, Spec]
) -> Run:
    wide = [each.compact(float32) if at in specs else each for at, each in enumerate(arguments)]
    compute, result = planner(*wide), _PUTS.get(name, -1) % len(wide)
    conversions = [(at, copier(each, wide[at])) for at, each in specs.items()]
    narrow = copy_kernel(wide[result], specs[result])[1] if result in specs else None
    limits = [at for at in (0, 1) if at not in specs] if name in ("eq", "ne") else []
    stored = next(iter(specs.values())).dtype

    def run(*given: Any) -> None:
        values = list(given)
        for at, convert in conversions:
            values[at] = convert(given[at])
        for at in limits:
            values[at] = _as_stored(given[at], stored, given[-1])
        compute(*values)
        if narrow is not None:
            narrow(values[result], specs[result], given[result])

    return run
