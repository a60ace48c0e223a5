"""The passes around an int8 product. Their arrays are dense, and those of one shape lie alike."""

from __future__ import annotations

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._core.dispatch.backends import Run
from eagerflow._core.memory.pool import Array
from eagerflow._core.threads import team_size


@native.planner("quantize_levels")
def _() -> Run:
    quantize = library.function("quantize")

    def run(input: Array, step: float, zero: int, levels: Array) -> bool:
        return bool(quantize(levels, input, input.size, step, zero, team_size()))

    return run


@native.planner("quantize_rows")
def _() -> Run:
    quantize = library.function("quantize_rows")

    def run(input: Array, levels: Array, grids: Array) -> None:
        quantize(levels, grids, input, *levels.shape, team_size())

    return run


@native.planner("dequantize_rows")
def _() -> Run:
    dequantize = library.function("dequantize_rows")

    def run(grids: Array, sums: Array, bias: Array | None, output: Array) -> None:
        dequantize(output, grids, sums, bias, len(grids), len(sums), team_size())

    return run
