"""`eagerflow check`: the names that a source tree uses and eagerflow lacks."""

from __future__ import annotations

import functools
import importlib
import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from eagerflow._absences import reason_for
from eagerflow.compat._imports import hook_imports
from eagerflow.compat._rows import _Lacking
from eagerflow.compat._uses import WHEN, Use, uses_in

_SHOWN = {"import": "always", "guarded": "under a condition", "call": "in a function"}
_MISSING = object()


def _sources(root: Path) -> Iterator[Path]:
    """The file, or those in the folder, apart from hidden folders and Python environments."""
    if not root.is_dir():
        yield root
    for folder, inner, names in os.walk(root):
        inner[:] = sorted(
            each
            for each in inner
            if each[0] != "."
            and not any(os.path.exists(f"{folder}/{each}/{mark}") for mark in ("pyvenv.cfg", "conda-meta"))
        )
        paths = (Path(folder, each) for each in sorted(names) if each.lower().endswith((".py", ".ipynb")))
        yield from filter(Path.is_file, paths)


def _member(owner: Any, path: str) -> Any:
    found = getattr(owner, path.rpartition(".")[2], _MISSING)
    if found is _MISSING and isinstance(owner, ModuleType):
        try:
            return importlib.import_module(path)
        except ImportError:
            pass
    return found


@functools.cache
def _lacking(name: str) -> str | None:
    """The name, if it leads nowhere or to what only raises. What follows a function is not read."""
    if name[0] == ".":
        listed = reason_for(f"torch.Tensor{name}") and not hasattr(list, name[1:])  # `index` is seldom ours
        return _lacking(f"torch.Tensor{name}") if listed else None
    path, *parts = name.split(".")
    found: Any = importlib.import_module(path)
    for part in parts:
        if not isinstance(found, (ModuleType, type)):
            return None
        found = _member(found, path := f"{path}.{part}")
        if isinstance(found, _Lacking):
            return path
        if found is _MISSING:
            return name
    return None


def check(paths: Sequence[str], latest: str, sites: int) -> int:
    """Print the report, and give the exit status: 1 if a name is lacking, or else 2 if a file is unread."""
    hook_imports()
    files = list(dict.fromkeys(each for path in paths for each in _sources(Path(path))))
    unread: list[str] = []
    uses = [
        use for path in files for use in uses_in(path, unread) if WHEN.index(use.when) <= WHEN.index(latest)
    ]
    groups: dict[str, dict[str, list[Use]]] = defaultdict(lambda: defaultdict(list))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for use in uses:
            if name := _lacking(use.name):
                shown = f"{name}, if it is called on a tensor" if use.name[0] == "." else name
                groups[reason_for(name) or ""][shown].append(use)
    for reason, names in sorted(groups.items(), key=lambda group: min(group[1])):
        print(f"eagerflow lacks these; {reason}" if reason else "eagerflow lacks these, and PyTorch may too")
        for name, found in sorted(names.items()):
            print(f"  {name}")
            for use in sorted(found, key=lambda use: WHEN.index(use.when))[:sites]:
                print(f"    {use.site} ({_SHOWN[use.when]})")
            if 0 < sites < len(found):
                print(f"    and {len(found) - sites} more")
        print()
    for each in unread:
        print(f"eagerflow check: could not read {each}", file=sys.stderr)
    count, lacking = len({use.name for use in uses if use.name[0] != "."}), sum(map(len, groups.values()))
    print(f"Files read: {len(files)}. Names used: {count}. Lacking: {lacking}.")
    return 1 if lacking else 2 if unread else 0
