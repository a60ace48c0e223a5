"""Every module of each library imports, as far as it does on PyTorch."""

import importlib
import importlib.util
import json
from pathlib import Path

from tests.libraries.sweep import case, on_pytorch

LIBRARIES = (
    "accelerate", "datasets", "diffusers", "einops", "kornia", "lightning", "peft", "safetensors",
    "sentence_transformers", "skorch", "stable_baselines3", "timm", "torch_geometric", "torchmetrics",
    "transformers",
)  # fmt: skip


def modules(library):
    """All but those that are programs."""
    folder = Path(importlib.util.find_spec(library).origin).parent
    for path in sorted(folder.rglob("*.py")):
        if path.name != "__main__.py":
            yield ".".join(path.relative_to(folder.parent).with_suffix("").parts).removesuffix(".__init__")


def failure(module):
    try:
        importlib.import_module(module)
    except BaseException as error:  # a library's own tests skip themselves with one that is no Exception
        while error.__cause__ is not None:
            error = error.__cause__
        return f"{type(error).__name__}: {error}"
    return None


@case(over=LIBRARIES)
def every_module(library):
    listed = Path("modules.json")
    if on_pytorch():
        listed.write_text(json.dumps([module for module in modules(library) if failure(module) is None]))
    importable = json.loads(listed.read_text())
    assert importable
    return {module: failure(module) for module in importable}
