"""The passes around an int8 product. Their arrays are dense, and those of one shape lie alike."""

from __future__ import annotations

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._core.dispatch.backends import Run
from eagerflow._core.memory.pool import Array, address
from eagerflow._core.threads import team_size


@native.planner("quantize_levels")
def _() -> Run:
    quantize = library.function("quantize")

    def run(input: Array, step: float, zero: int, levels: Array) -> bool:
        return bool(quantize(address(levels), address(input), input.size, step, zero, team_size()))

    return run


@native.planner("quantize_rows")
def _() -> Run:
    quantize = library.function("quantize_rows")

    def run(input: Array, levels: Array, grids: Array) -> None:
        quantize(address(levels), address(grids), address(input), *levels.shape, team_size())

    return run


@native.planner("dequantize_rows")
def _() -> Run:
    dequantize = library.function("dequantize_rows")

    def run(grids: Array, sums: Array, bias: Array | None, output: Array) -> None:
        added = None if bias is None else address(bias)
        dequantize(address(output), address(grids), address(sums), added, len(grids), len(sums), team_size())

    return run
