"""Table lookups."""

from __future__ import annotations

from eagerflow._backends.bounds import bad_row
from eagerflow._backends.reference.backend import kernel
from eagerflow._backends.reference.index import add_at
from eagerflow._core.memory.pool import Array


@kernel
def _embedding(input: Array, weight: Array, padding_idx: int | None, scaled: bool, out: Array) -> None:
    if (outside := (input < 0) | (input >= len(weight))).any():
        raise bad_row(input[outside][0], len(weight))
    out[...] = weight[input]


@kernel
def _embedding_backward(rows: Array, input: Array, count: int, padding_idx: int | None, out: Array) -> None:
    out[...] = 0
    if input.size:
        add_at(out, rows, 0, [input])
    if padding_idx is not None:
        out[padding_idx] = 0
