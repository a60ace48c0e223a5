"""Counting the floating-point operations of products, convolutions, attention and recurrent layers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from eagerflow._core.mode import local, switched
from eagerflow._interpreters.flops import Counter, on_shapes
from eagerflow._table import Table
from eagerflow.library._operator import Packet
from eagerflow.utils.module_tracker import ModuleTracker

__all__ = ["FlopCounterMode", "register_flop_formula"]


def _packets(name: str, targets: Any) -> list[Packet]:
    targets = targets if isinstance(targets, (list, tuple)) else [targets]
    if not all(isinstance(each, Packet) for each in targets):
        raise ValueError(f"{name}: expected operators such as ops.namespace.name, got {targets}")
    return list(targets)


def register_flop_formula(targets: Any, get_raw: bool = False) -> Callable[..., Any]:
    """Have `formula(*shapes, out_shape)` count for operators; with `get_raw`, `formula(*args, out_val)`."""

    def register(formula: Callable[..., int]) -> Callable[..., int]:
        for each in _packets("register_flop_formula", targets):
            each._flop_formula = formula if get_raw else on_shapes(formula)
        return formula

    return register


def _in_units(flops: int) -> str:
    for unit, size in (("T", 1e12), ("B", 1e9), ("M", 1e6), ("K", 1e3)):
        if flops >= size:
            return f"{flops / size:.3f}{unit}"
    return str(flops)


class FlopCounterMode:
    """Count by module and op, forward and backward, on this thread. `display` prints a table at the end.

    Modules are found as they run, whether or not `mods` names them. `custom_mapping` gives formulas for
    this counter alone, as `register_flop_formula` does for all.
    """

    def __init__(
        self,
        mods: Any = None,
        depth: int = 2,
        display: bool = True,
        custom_mapping: dict[Any, Any] | None = None,
    ) -> None:
        self.depth, self.display, self._formulas = depth, display, custom_mapping or {}
        _packets("FlopCounterMode", list(self._formulas))
        self.flop_counts: dict[str, dict[Any, int]] = defaultdict(lambda: defaultdict(int))
        self.mod_tracker, self._exits = ModuleTracker(), ExitStack()

    def _count(self, op: Any, flops: int) -> None:
        for name in self.mod_tracker.parents:
            self.flop_counts[name][op] += flops

    def get_total_flops(self) -> int:
        return sum(self.flop_counts.get("Global", {}).values())

    def get_flop_counts(self) -> dict[str, dict[Any, int]]:
        """For "Global" and each module, the count of each op."""
        return {name: dict(counts) for name, counts in self.flop_counts.items()}

    def get_table(self, depth: int | None = None) -> Table:
        """The counts of the modules down to `depth`."""
        depth, total = self.depth if depth is None else depth, self.get_total_flops()
        rows = [["Module", "FLOP", "% Total"]]
        for name in sorted(self.flop_counts, key=lambda name: (name != "Global", name)):
            level, counts = (name != "Global") + name.count("."), self.flop_counts[name]
            if depth is None or level <= depth:
                lines = {name: sum(counts.values()), **{f" - {op}": flops for op, flops in counts.items()}}
                for label, flops in lines.items():
                    rows.append([" " * level + label, _in_units(flops), f"{flops / (total or 1):.2%}"])
        return Table._of(rows, (0,), ())

    def __enter__(self) -> FlopCounterMode:
        self.flop_counts.clear()
        counter = Counter(self._count, self._formulas, local.mode.entered.get("flops"))
        self._exits.enter_context(self.mod_tracker)
        self._exits.enter_context(switched(flops=counter))
        return self

    def __exit__(self, *exception: object) -> None:
        self._exits.close()
        if self.display:
            print(self.get_table())
