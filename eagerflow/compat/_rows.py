"""The kinds of row in `_table.py`. Each is a function from a name of PyTorch's to what that name means."""

from __future__ import annotations

import abc
import pkgutil
from collections.abc import Callable
from typing import Any, NoReturn

from eagerflow._absences import lacks

Row = Callable[[str], Any]


class _Lacking(abc.ABCMeta):  # so that a subclass may have abstract bases too
    """A class without instances. It can be named in annotations, `isinstance`, `except` and as a base."""

    _lacking: str
    __instancecheck__ = type.__instancecheck__  # ABCMeta's is slow, and libraries ask it of every weight

    def __call__(cls, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError(lacks(cls._lacking))

    def __getattr__(cls, attribute: str) -> NoReturn:
        raise AttributeError(lacks(f"{cls._lacking}.{attribute}"))


def lacking(names: str, base: type = object) -> dict[str, Row]:
    """Classes and functions that can be imported, and raise when called."""

    def row(name: str) -> Any:
        module, _, last = name.rpartition(".")
        return _Lacking(last, (base,), {"__module__": module, "__doc__": lacks(name), "_lacking": name})

    return dict.fromkeys(names.split(), row)


def own(module: str, names: str = "", **renamed: str) -> dict[str, Row]:
    """What `eagerflow.<module>` has under the same `names`, or under others."""

    def row(name: str) -> Any:
        last = name.rpartition(".")[2]
        return pkgutil.resolve_name(f"eagerflow.{module}:{renamed.get(last, last)}")

    return dict.fromkeys([*names.split(), *renamed], row)


def values(**constants: Any) -> dict[str, Row]:
    return dict.fromkeys(constants, lambda name: constants[name.rpartition(".")[2]])
