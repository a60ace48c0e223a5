"""The names in a file. They are PyTorch's, and a public eagerflow name stands for its `torch` twin."""

from __future__ import annotations

import importlib
import re
from dataclasses import dataclass
from typing import Any

import eagerflow as ef
from eagerflow._core.homes import home_of
from eagerflow._core.values.dtype import ALL, BY_NAME, dtype
from eagerflow._interop.quantized import CONSTANTS, Constant
from eagerflow.serialization._source import CheckpointError

STORAGE_CLASSES = {each._name: f"{each._legacy}Storage" for each in ALL if each._method}
_MOVED = {"torch._C._nn": "torch.nn.functional"}
_RENAMED = {
    "torch.autograd.variable.Variable": "torch.autograd.Variable",
    "torch.nn.modules.container.Container": "torch.nn.Module",
    "torch.nn.modules.linear._LinearWithBias": "torch.nn.Linear",
    "torch.nn.modules.loss.NLLLoss2d": "torch.nn.NLLLoss",
    "torch._C.TensorBase": "torch.Tensor",
    "torch._C._TensorBase": "torch.Tensor",
    "torchvision.models.densenet._Transition": "torch.nn.Sequential",
    "torchvision.models.mobilenet.ConvBNReLU": "torch.nn.Sequential",
    "torchvision.models.mobilenetv2.ConvBNActivation": "torch.nn.Sequential",
    "torchvision.ops.misc.ConvNormActivation": "torch.nn.Sequential",
}
_PACKAGES = {"torchvision": "eagerflow.vision", "torch": "eagerflow", "eagerflow": "eagerflow"}
_PREFIXED = {"torch._C._fft": "fft", "torch._C._linalg": "linalg", "torch._C._special": "special"}
_ABSENT_LAYOUTS = re.compile(r"_mkldnn|jagged")
_ABSENT_CONSTANTS = re.compile(
    r"per_(tensor|channel)_(affine|symmetric)(_float_qparams)?|complex32|float[48]_e\w{3,12}"
    r"|(q?u?int|bits)[0-9]{1,2}(x[0-9])?"
)


@dataclass(frozen=True)
class Name:
    """A global that is written without being imported."""

    module: str
    name: str

    def __call__(self) -> None:
        """The pickler takes only callables as constructors; it never calls them."""

    def encoded(self) -> bytes:
        return f"c{self.module}\n{self.name}\n".encode()


@dataclass(frozen=True)
class Absent:
    """A dtype, layout or quantization scheme that eagerflow lacks. It can be shown, and saved again."""

    name: str

    def __repr__(self) -> str:
        return f"torch.{self.name}"


def constant(name: str) -> Any:
    """What a constant such as `torch.float16` means here, or None."""
    found = CONSTANTS.get(name) or vars(ef).get(name)
    if isinstance(found, (Constant, dtype, ef.memory_format, ef.layout)):
        return found
    return Absent(name) if _ABSENT_CONSTANTS.fullmatch(name) or _ABSENT_LAYOUTS.fullmatch(name) else None


def is_layout(value: Any) -> bool:
    return isinstance(value, ef.layout) or (
        type(value) is Absent and bool(_ABSENT_LAYOUTS.fullmatch(value.name))
    )


def layout_named(name: Any) -> Any:
    if type(name) is not str or not is_layout(found := constant(name.removeprefix("torch."))):
        raise CheckpointError("the file is damaged: it names a layout that does not exist")
    return found


def dtype_named(name: str) -> dtype:
    if (found := BY_NAME.get(name)) is None:
        raise CheckpointError(
            f"the file holds a tensor of {name}, which eagerflow lacks; cast it, and save it again"
        )
    return found


def is_ours(module: str) -> bool:
    return module.partition(".")[0] in _PACKAGES


def _public_packages(module: str) -> list[str]:
    """The packages that lead to a module, outermost first, as far as they are public."""
    paths = [_PACKAGES[module.partition(".")[0]]]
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
    module, name = home_of(value), getattr(value, "__name__", "_")
    if module.partition(".")[0] == "eagerflow" and not name.startswith("_"):
        packages = _public_packages(module)
        if "eagerflow.vision" in packages:  # torchvision's outer packages export less than ours
            packages.reverse()
        for package in (*packages, "eagerflow.nn.functional"):
            if _member(package, name) == value:
                return Name(
                    package.replace("eagerflow", "torch").replace("torch.vision", "torchvision"), name
                )
    return None


def counterpart(module: str, name: str) -> Any:
    """What a `torch` or `eagerflow` name means here, or None. A class may live in an outer package."""
    if (module, name) == ("torch._C", "_VariableFunctionsClass"):
        return ef
    if (module, name) == ("torch._C", "Generator"):  # its state is of another algorithm
        return None
    if renamed := _RENAMED.get(f"{module}.{name}"):
        module, name = renamed.rsplit(".", 1)
    elif package := _PREFIXED.get(module):
        module, name = f"torch.{package}", name.removeprefix(f"{package}_")
    innermost, *outer = reversed(_public_packages(_MOVED.get(module, module)))
    if (found := _member(innermost, name)) is not None:
        return found
    return next((found for package in outer if isinstance(found := _member(package, name), type)), None)
