"""A public name is a promise: it is PyTorch's, or the manual has it."""

import ast
import importlib
import pkgutil
import re
import types
from pathlib import Path

import pytest
import torch

import eagerflow as ef

PACKAGE = Path(ef.__file__).parent
MANUAL = "\n".join(page.read_text() for page in Path(__file__).parents[2].glob("docs/*.md"))
REFERENCE = re.findall(r"(?m)^### `(.*)`", (Path(__file__).parents[2] / "docs/api.md").read_text())
DOCUMENTED = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]+`", MANUAL, re.DOTALL))))
FILES = {
    ".".join(("", *path.relative_to(PACKAGE).with_suffix("").parts)).removesuffix(".__init__"): path
    for path in sorted(PACKAGE.rglob("*.py"))
}
PUBLIC = [module for module in FILES if "._" not in module]
# torchvision is not installed to compare with.
COMPARED = [module for module in PUBLIC if not module.startswith(".vision")]
# PyTorch's module needs a package that the tests do not have.
DOCUMENTED_ONLY = {".utils.tensorboard"}


def twin(module):
    try:
        return None if module in DOCUMENTED_ONLY else importlib.import_module(f"torch{module}")
    except ImportError:
        parent, _, name = module.rpartition(".")
        return getattr(twin(parent), name, None)


def exported(module):
    ours = importlib.import_module(f"eagerflow{module}")
    unlisted = [name for name, value in vars(ours).items() if not isinstance(value, types.ModuleType)]
    return {name: getattr(ours, name) for name in getattr(ours, "__all__", unlisted) if name[0] != "_"}


def defined(path):
    for statement in ast.parse(path.read_text()).body:
        if isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
            yield statement.name
        elif isinstance(statement, (ast.Assign, ast.AnnAssign)):
            for target in getattr(statement, "targets", None) or [statement.target]:
                stored = (node for node in ast.walk(target) if isinstance(node, ast.Name))
                yield from (node.id for node in stored if isinstance(node.ctx, ast.Store))


def test_what_a_public_module_defines_is_exported_or_private():
    strays = [
        f"eagerflow{module}.{name}"
        for module in PUBLIC
        for name in set(defined(FILES[module])) - set(exported(module))
        if name[0] != "_" and not hasattr(twin(module), name)
    ]
    assert not strays


def test_modules_are_pytorchs_or_documented():
    own = [module for module in COMPARED if twin(module) is None]
    assert not [module for module in own if not re.search(rf"{re.escape(module[1:])}\b", MANUAL)]


def test_exports_are_pytorchs_or_documented():
    strays = [
        f"eagerflow{module}.{name}"
        for module in COMPARED
        for name in exported(module)
        if not hasattr(twin(module), name) and name not in DOCUMENTED
    ]
    assert not strays


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("Tensor", lambda cls: cls(1)),
        ("Generator", lambda cls: cls()),
        ("nn.Module", lambda cls: cls()),
        ("nn.Conv2d", lambda cls: cls(1, 1, 1)),
        ("nn.LSTM", lambda cls: cls(1, 1)),
        ("nn.Sequential", lambda cls: cls()),
        ("utils.data.DataLoader", lambda cls: cls([1])),
    ],
)
def test_central_classes_add_no_attribute(name, make):
    ours, theirs = (dir(make(pkgutil.resolve_name(f"{T.__name__}.{name}"))) for T in (ef, torch))
    assert not [each for each in set(ours) - set(theirs) if each[0] != "_"]


def test_the_reference_has_every_name_of_our_own():
    """A name counts as PyTorch's if the same object has a name of PyTorch's anywhere."""
    own, known = {}, [pkgutil.resolve_name(f"eagerflow.{name}") for name in REFERENCE]
    for module in (each for each in COMPARED if not each.startswith(tuple(DOCUMENTED_ONLY))):
        for name, value in exported(module).items():
            if hasattr(twin(module), name) or hasattr(torch, name):
                known.append(value)
            elif not isinstance(value, types.ModuleType):
                own[f"eagerflow{module}.{name}"] = value
    missing = sorted(name for name, value in own.items() if id(value) not in map(id, known))
    assert not missing, f"add {missing} to tools/make_reference.py"
