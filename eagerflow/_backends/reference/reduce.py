"""Reductions."""

from __future__ import annotations

import numpy as np

from eagerflow._backends.reference.backend import kernel
from eagerflow._core.pool import Array
from eagerflow._core.spec import Ints


@kernel
def _sum(input: Array, dims: Ints, keepdim: bool, out: Array) -> None:
    out[...] = np.add.reduce(
        input, dims, np.float64 if out.dtype.kind == "f" else out.dtype, keepdims=keepdim
    )
