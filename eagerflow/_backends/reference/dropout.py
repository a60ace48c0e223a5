"""Dropout."""

from __future__ import annotations

import numpy as np

from eagerflow._backends.reference.backend import kernel, reference
from eagerflow._backends.reference.random import extended
from eagerflow._core.memory.pool import Array
from eagerflow._core.values.spec import Spec


@kernel
def _dropout_mask(seed: int, offset: int, threshold: int, layout: Spec, out: Array) -> None:
    out[...] = np.packbits(extended(seed, offset, 8 * out.size) >= threshold, bitorder="little")


@kernel
def _dropout(input: Array, mask: Array, scale: float, out: Array) -> None:
    kept = np.unpackbits(mask, bitorder="little")[: input.size].reshape(input.shape)
    np.multiply(input, kept * np.promote_types(out.dtype, np.float32).type(scale), out=out)


reference.planner("dropout_backward")(lambda *specs: _dropout)
