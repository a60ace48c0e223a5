"""Chooses between the hot path's source and what Cython made of it.

Each module with a `.pxd` beside it is compiled as it stands into `compiled/`; the `.pxd` only gives types.
They call each other in C, so all of them are used or none is.
"""

from __future__ import annotations

import os
import sys
import warnings
import zlib
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, ModuleSpec
from importlib.util import spec_from_file_location
from typing import Any

_FOLDER = os.path.join(os.path.dirname(__file__), "compiled")
_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))


def checksum(path: str) -> str:
    with open(path, "rb") as file:
        return str(zlib.crc32(file.read()))


def build_failure(target: str | os.PathLike[str]) -> str | None:
    """Why the install could not build `target`, if setup.py left a note beside it."""
    try:
        with open(os.path.splitext(target)[0] + ".failure", encoding="utf-8") as note:
            return f"during the install, {note.read()}"
    except FileNotFoundError:
        return None


def _slower(reason: str) -> str:
    warnings.warn(f"eagerflow's core runs uncompiled, which is slower: {reason}", RuntimeWarning, 1)
    return reason


class _Finder:
    def __init__(self, libraries: dict[str, str]) -> None:
        self.libraries = libraries

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        library = self.libraries.get(name)
        return library and spec_from_file_location(name, library, loader=ExtensionFileLoader(name, library))  # type: ignore[return-value]


def _use_compiled() -> str | None:
    """Why not, if not."""
    if os.environ.get("EAGERFLOW_COMPILED") == "0":
        return "EAGERFLOW_COMPILED=0"
    suffix = EXTENSION_SUFFIXES[0]
    try:
        with open(os.path.join(_FOLDER, f"sources{suffix}.txt"), encoding="utf-8") as listing:
            sources = dict(map(str.split, listing))
    except FileNotFoundError:
        if failure := build_failure(_FOLDER):
            return _slower(f"{failure}. See `eagerflow docs install#a-failed-build`")
        return "it was not built for this Python; that needs a C compiler and Python's headers"
    for source, built_from in sources.items():
        path = os.path.join(_ROOT, source)
        if not os.path.exists(path) or checksum(path) != built_from:
            return _slower(f"{source} is newer than its build; run `python setup.py build_ext --inplace`")
    names = [source.removesuffix(".py").replace("/", ".") for source in sources if source.endswith(".py")]
    sys.meta_path.insert(0, _Finder({name: os.path.join(_FOLDER, name + suffix) for name in names}))
    return None


WHY_UNCOMPILED = _use_compiled()
