"""Products of a sparse matrix."""

from __future__ import annotations

from typing import Any

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._core.dispatch.backends import Kernel, row_major
from eagerflow._core.launch import GIVEN, THREADS
from eagerflow._core.values.dtype import HALVES, float32, float64
from eagerflow._core.values.spec import Spec


def _kernel(name: str, operands: dict[str, Spec], groups: Any, out: int, *flags: int) -> Kernel | None:
    """`operands` are the op's first two, and `out` is the position of its output."""
    (_, dense), (starts, columns, order, *_) = operands.values(), groups
    if dense.dtype not in (float32, float64, *HALVES) or not columns.numel or not dense.numel:
        return None
    sizes = library.record("sparse", "Sizes")(
        rows=starts.numel - 1, entries=columns.numel, height=dense.shape[0], width=dense.shape[1]
    )
    run = library.function(name).bound(sizes, dense, GIVEN[out], *GIVEN[:5], *flags, THREADS)
    return Kernel(run, row_major(**operands, starts=starts, columns=columns, order=order))


@native.planner("sparse_product")
def _(values: Spec, dense: Spec, *groups: Any) -> Kernel | None:
    return _kernel("sparse_product", {"values": values, "dense": dense}, groups, 8)


@native.planner("sampled_product")
def _(left: Spec, right: Spec, *groups: Any) -> Kernel | None:
    return _kernel("sampled_product", {"left": left, "right": right}, groups, 8)


@native.planner("extreme_terms")
def _(values: Spec, dense: Spec, *groups: Any) -> Kernel | None:
    return _kernel("extreme_terms", {"values": values, "dense": dense}, groups, 6, int(groups[3]))


@native.planner("group_entries")
def _(rows: Spec, columns: Spec, count: int, *outputs: Spec) -> Kernel | None:
    if not rows.numel or not count:
        return None
    run = library.function("group_entries").bound(*GIVEN[3:6], *GIVEN[:2], rows.numel, count)
    return Kernel(run, row_major(rows=rows, columns=columns))
