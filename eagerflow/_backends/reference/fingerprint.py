"""The hash that shows whether memory was written behind the gate's back."""

from __future__ import annotations

import zlib

import numpy as np

from eagerflow._backends.reference.backend import kernel
from eagerflow._core.memory.pool import Array


@kernel
def fingerprint(input: Array) -> int:
    return zlib.crc32(input.ravel("K").view(np.uint8).data)
