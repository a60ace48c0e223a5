"""Which sums are too long to be taken one term after another in float32."""

from __future__ import annotations

import math

from eagerflow._core.spec import Spec
from eagerflow._core.windows import Windows

# Rounding errors grow with the number of terms, and past this are seen in the fifth digit.
LONGEST_FLOAT_SUM = 1 << 14
# The same for a sum of products, which vendor libraries spread over many accumulators.
LONGEST_FLOAT_DOT = 1 << 20


def has_long_windows(windows: Windows) -> bool:
    return math.prod(axis.widest for axis in windows) > LONGEST_FLOAT_SUM


def is_long_dot(input: Spec, output: Spec) -> bool:
    """Whether a matrix product is that of two long vectors."""
    return output.numel == 1 and input.numel > LONGEST_FLOAT_DOT
