"""The version of PyTorch that eagerflow follows, as programs read it from `torch.version`."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any

__all__ = ["__version__", "cuda", "debug", "hip", "xpu"]


def _rank(version: Any) -> tuple[list[int], int] | None:
    """The release's numbers, then -1 for a pre-release, 1 for a later or local build, and otherwise 0."""
    text = ".".join(map(str, version)) if isinstance(version, (tuple, list)) else str(version)
    if (found := re.fullmatch(r"v?(\d+(?:\.\d+)*)[.-]?(.*)", text)) is None:
        return None
    numbers, suffix = [int(part) for part in found[1].split(".")], found[2]
    while numbers and numbers[-1] == 0:
        numbers.pop()
    return numbers, 0 if not suffix else 1 if suffix.startswith(("+", "post")) else -1


def _comparison(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    def method(self: str, other: Any) -> bool:
        rank = _rank(other)
        return compare(str(self), other) if rank is None else compare(_rank(self), rank)

    return method


class _Version(str):
    """A string that compares as a version, with strings and tuples: "2.13.0" > "2.9" and >= (2, 1)."""

    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __hash__ = str.__hash__


__version__ = "2.13.0"
cuda = hip = xpu = None
debug = False
