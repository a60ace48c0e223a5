"""What nodes, variables and functions are called."""

from __future__ import annotations

import builtins
import functools
import keyword
import re
import sys
import unicodedata
from collections.abc import Iterable
from typing import Any

from eagerflow._core.homes import home_of

_RESERVED = frozenset([*keyword.kwlist, *dir(builtins), "NoneType", "device", "inf", "nan", "self", "torch"])
_PREFIXED = ("eagerflow.fft", "eagerflow.linalg", "eagerflow.special")


def is_identifier(text: Any) -> bool:
    """Whether Python reads it as just that name."""
    plain = isinstance(text, str) and text.isidentifier() and not keyword.iskeyword(text)
    return plain and unicodedata.normalize("NFKC", text) == text and text != "__debug__"


class Names:
    """Hands out identifiers, each once."""

    def __init__(self, taken: Iterable[str] = _RESERVED) -> None:
        self.taken = set(taken)
        self._last: dict[str, int] = {}

    def fresh(self, hint: str) -> str:
        name = re.sub(r"^(?=\d|$)|\W+", "_", hint, flags=re.ASCII)
        base, suffix = re.fullmatch(r"(.+?)(?:_(\d+))?", name).groups()  # type: ignore[union-attr]
        number = int(suffix) if suffix and name not in self.taken else self._last.get(name, 0)
        while name in self.taken or not is_identifier(name):
            number += 1
            name = f"{base}_{number}"
        self.taken.add(name)
        self._last[base] = number
        return name


def hint_for(target: Any) -> str:
    """The name that a node with this target would like."""
    if isinstance(target, str):
        name = target[2:-2] if target.startswith("__") and target.endswith("__") else target
    else:
        name = getattr(target, "__name__", type(target).__name__)
        if (home := home_of(target)) in _PREFIXED:
            name = f"{home.rpartition('.')[2]}_{name}"
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def follow(owner: Any, path: str) -> Any:
    """What is at a dotted path."""
    return functools.reduce(getattr, path.split("."), owner)


def public_path(function: Any) -> str | None:
    """Where a function of eagerflow, `math` or `operator` is found, with eagerflow spelled `torch`."""
    home, name = home_of(function).lstrip("_"), getattr(function, "__name__", "")
    root = home.partition(".")[0]
    if root not in ("eagerflow", "math", "operator") or home.startswith("eagerflow.vision"):
        return None
    if not is_identifier(name) or getattr(sys.modules.get(home), name, None) is not function:
        return None
    return f"{home.replace('eagerflow', 'torch', 1)}.{name}"


def shown(target: Any) -> str:
    """A target or a type, as a printed graph gives it."""
    if isinstance(target, str) or not hasattr(target, "__name__") or hasattr(target, "__origin__"):
        return str(target)
    return public_path(target) or f"{home_of(target)}.{target.__name__}"
