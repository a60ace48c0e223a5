"""import-linter checks only the modules that a contract names, and cannot be told to want them all."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_module_of_the_core_is_in_one_layer():
    contract = (ROOT / "pyproject.toml").read_text().partition('name = "Layers of the core"')[2]
    layers = re.findall(r'"(.*)"', contract.partition("layers = [")[2].partition("]")[0])
    core = ROOT / "eagerflow" / "_core"
    files = [path.relative_to(core).with_suffix("") for path in core.rglob("*.py")]
    modules = [".".join(path.parts) for path in files if path.name != "__init__"]
    assert sorted(name for layer in layers for name in layer.split(" | ")) == sorted(modules)
