"""Names for type annotations."""

from typing import TypeAlias

from eagerflow._core.values.device import device

__all__ = ["Device", "Number"]

Number: TypeAlias = int | float | bool
Device: TypeAlias = device | str | int | None
