"""Copies of what a sparse tensor is made of."""

from __future__ import annotations

from typing import Any

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor


def _copy_of(part: str) -> Any:
    def copy(input: Tensor, *, out: Tensor | None = None) -> Tensor:
        require_tensor(f"{part}_copy", input)
        return ef.alias_copy(getattr(input, part)(), out=out)

    copy.__doc__ = f"A copy of a sparse tensor's `{part}()`."
    copy.__name__ = copy.__qualname__ = f"{part}_copy"
    return copy


col_indices_copy, crow_indices_copy, indices_copy, values_copy = map(
    _copy_of, ("col_indices", "crow_indices", "indices", "values")
)
