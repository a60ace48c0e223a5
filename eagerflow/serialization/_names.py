"""The names in a file. They are PyTorch's, and a public eagerflow name stands for its `torch` twin."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from typing import Any

import eagerflow as ef
from eagerflow._core.dtype import dtype
from eagerflow.serialization._source import CheckpointError

STORAGE_CLASSES = {
    "bool": "BoolStorage", "uint8": "ByteStorage", "int8": "CharStorage", "int16": "ShortStorage",
    "int32": "IntStorage", "int64": "LongStorage", "float16": "HalfStorage", "bfloat16": "BFloat16Storage",
    "float32": "FloatStorage", "float64": "DoubleStorage", "complex64": "ComplexFloatStorage",
    "complex128": "ComplexDoubleStorage",
}  # fmt: skip
_MOVED = {"torch._C._nn": "torch.nn.functional"}


@dataclass(frozen=True)
class Name:
    """A global that is written without being imported."""

    module: str
    name: str

    def __call__(self) -> None:
        """The pickler takes only callables as constructors; it never calls them."""

    def encoded(self) -> bytes:
        return f"c{self.module}\n{self.name}\n".encode()


def dtype_named(name: str) -> dtype:
    found = vars(ef).get(name)
    if not isinstance(found, dtype):
        raise CheckpointError(
            f"the file holds a tensor of {name}, which eagerflow lacks; cast it, and save it again"
        )
    return found


def is_ours(module: str) -> bool:
    return module.partition(".")[0] in ("torch", "eagerflow")


def _public_packages(module: str) -> list[str]:
    """The packages that lead to a module, outermost first, as far as they are public."""
    paths = ["eagerflow"]
    for part in module.split(".")[1:8]:
        if part.startswith("_") or not part.isidentifier():
            break
        paths.append(f"{paths[-1]}.{part}")
    return paths


def _member(module: str, name: str) -> Any:
    try:
        found: Any = importlib.import_module(module)
    except ImportError:
        return None
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def public_name(value: Any) -> Name | None:
    """The shortest public name of one of eagerflow's classes or functions, which outlasts its file."""
    module, name = getattr(value, "__module__", None) or "", getattr(value, "__name__", "_")
    if module.partition(".")[0] == "eagerflow" and not name.startswith("_"):
        for package in (*_public_packages(module), "eagerflow.nn.functional"):
            if _member(package, name) == value:
                return Name("torch" + package.removeprefix("eagerflow"), name)
    return None


def counterpart(module: str, name: str) -> Any:
    """What a `torch` or `eagerflow` name means here, or None. A class may live in an outer package."""
    if (module, name) == ("torch._C", "_VariableFunctionsClass"):
        return ef
    innermost, *outer = reversed(_public_packages(_MOVED.get(module, module)))
    if (found := _member(innermost, name)) is not None:
        return found
    return next((found for package in outer if isinstance(found := _member(package, name), type)), None)
