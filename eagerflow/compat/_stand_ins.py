"""The distributions that stand in for PyTorch's, and a finder that shows them without installing them.

Children load this file by its path as they start, so it imports nothing of eagerflow's, and little else.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_HERE = os.path.dirname(__file__)
MODULE_SOURCE = os.path.join(_HERE, "_stand_in.py")
ROOT = os.path.dirname(os.path.dirname(_HERE))  # the folder that holds eagerflow
LOCAL = "+eagerflow"
VERSIONS = {"torch": f"2.13.0{LOCAL}", "torchvision": f"0.28.0{LOCAL}"}
# Libraries count on PyTorch to bring jinja2, and on Pillow wherever they find torchvision.
REQUIRED = {"torch": ["jinja2", "pillow"], "torchvision": ["pillow", "torch==2.13.0"]}
_EXTRAS = {"torch": ["opt-einsum", "optree", "pyyaml"], "torchvision": ["gdown", "scipy"]}


def metadata_files(name: str) -> dict[str, str]:
    """The texts in a stand-in's `.dist-info` folder, but for the record of its files."""
    fields = [
        "Metadata-Version: 2.1",
        f"Name: {name}",
        f"Version: {VERSIONS[name]}",
        f"Summary: A local stand-in that makes {name} mean eagerflow",
        "Classifier: Private :: Do Not Upload",
        *(f"Requires-Dist: {each}" for each in REQUIRED[name]),
        *(f'Provides-Extra: {each}\nRequires-Dist: {each}; extra == "{each}"' for each in _EXTRAS[name]),
    ]
    files = {
        "METADATA": "\n".join(fields) + "\n",
        "WHEEL": "Wheel-Version: 1.0\nGenerator: eagerflow\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "INSTALLER": "eagerflow\n",
        "REQUESTED": "",
        "top_level.txt": f"{name}\n",
    }
    if name == "torch":
        files["entry_points.txt"] = "[console_scripts]\ntorchrun = torch.distributed.run:main\n"
    return files


class StandIns:
    """First on `sys.meta_path`, it answers for the stand-ins' modules and for their metadata."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in VERSIONS:
            return ModuleSpec(name, SourceFileLoader(name, MODULE_SOURCE), origin=MODULE_SOURCE)
        return PathFinder.find_spec(name, [ROOT]) if name == "eagerflow" else None

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        import importlib.metadata
        import pathlib

        class StandIn(importlib.metadata.Distribution):
            def __init__(self, name: str) -> None:
                self._files = metadata_files(name)

            def read_text(self, filename: str) -> str | None:
                return self._files.get(filename)

            def locate_file(self, path: Any) -> Any:
                return pathlib.Path(ROOT, path)

        if getattr(context, "path", sys.path) == sys.path:  # an installer asks what a certain folder holds
            wanted = getattr(context, "name", None)
            yield from (StandIn(name) for name in VERSIONS if wanted is None or wanted.lower() == name)
