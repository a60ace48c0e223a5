"""Table lookups."""

from __future__ import annotations

import numpy as np

from eagerflow._backends.bounds import bad_row
from eagerflow._backends.reference.backend import kernel
from eagerflow._core.pool import Array


@kernel
def _embedding(input: Array, weight: Array, padding_idx: int | None, scaled: bool, out: Array) -> None:
    if (outside := (input < 0) | (input >= len(weight))).any():
        raise bad_row(input[outside][0], len(weight))
    out[...] = weight[input]


@kernel
def _embedding_backward(rows: Array, input: Array, count: int, padding_idx: int | None, out: Array) -> None:
    total = np.zeros_like(out, np.promote_types(out.dtype, np.float32))
    np.add.at(total, input, rows)
    if padding_idx is not None:
        total[padding_idx] = 0
    out[...] = total
