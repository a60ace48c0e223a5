"""Which names are public, by the oracle, and which of them a program finds when eagerflow stands in.

`python -m tests.surface.names` answers the second question, for the names on its standard input.
"""

import ast
import functools
import importlib.util
import inspect
import json
import pkgutil
import subprocess
import sys
import textwrap
import types
import typing
import warnings
from pathlib import Path

_MODELLING = """
    Tensor functional autograd.forward_ad distributions distributions.constraints distributions.kl
    distributions.transforms fft func fx linalg nn nn.Module nn.attention nn.attention.bias
    nn.attention.flex_attention nn.functional nn.grad nn.init nn.modules.lazy nn.modules.module nn.parallel
    nn.parameter nn.utils nn.utils.fusion nn.utils.parametrizations nn.utils.parametrize nn.utils.prune
    nn.utils.rnn nn.utils.stateless optim optim.lr_scheduler optim.optimizer optim.swa_utils sparse special
"""
_OTHERS = """
    accelerator amp autograd autograd.function autograd.functional autograd.graph autograd.profiler
    backends.cpu backends.cuda backends.mha backends.mkl backends.mps backends.openmp compiler cpu cuda
    distributed export hub jit library masked multiprocessing nested onnx overrides profiler quasirandom
    random serialization signal.windows testing utils utils.benchmark utils.checkpoint utils.data
    utils.dlpack utils.flop_counter utils.hooks
"""
_VISION = """
    datasets io models models.feature_extraction ops transforms transforms.functional transforms.v2
    transforms.v2.functional tv_tensors utils
"""
MODELLING = ["torch", *(f"torch.{each}" for each in _MODELLING.split())]
NAMESPACES = {
    "torch": [*MODELLING, *(f"torch.{each}" for each in _OTHERS.split())],
    "torchvision": [f"torchvision.{each}" for each in _VISION.split()],
}
_CONSTANTS = ("dtype", "layout", "memory_format", "qscheme")


# They raise in PyTorch too, until a subclass defines them.
_ABSTRACT = [f"torch.nn.Module.{name}" for name in ("forward", "get_extra_state", "set_extra_state")]


def _is_exported(owner, name, value):
    if isinstance(value, typing.TypeVar):
        return False
    if inspect.isclass(owner):
        return True
    if hasattr(owner, "__all__"):
        return name in owner.__all__ or type(value).__name__ in _CONSTANTS
    # What a package holds of its own modules' is its API; what it merely imports is not.
    home = getattr(value, "__module__", None) or ""
    return f"{home}.".startswith((f"{owner.__name__}.", "torch._C.")) or inspect.isbuiltin(value)


def _is_documented(owner, name):
    value = getattr(owner, name, None)
    if inspect.isclass(owner) or inspect.isroutine(value) or inspect.isclass(value):
        if value is not None and value.__doc__ and value.__doc__ != "An enumeration.":  # 3.10 makes that up
            return True
        return name.endswith("_") and _is_documented(owner, name[:-1])
    return value is not None and not inspect.ismodule(value)


@functools.cache
def public(namespace):
    """The names that the oracle exports from a module or class, and documents."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        owner = pkgutil.resolve_name(namespace)
        members = {name: getattr(owner, name, None) for name in {*dir(owner), *getattr(owner, "__all__", ())}}
        return sorted(
            f"{namespace}.{name}"
            for name, value in members.items()
            if name[0] != "_" and _is_exported(owner, name, value) and _is_documented(owner, name)
        )


def only_raises(value):
    """Whether a function, or the constructor of a class, does nothing but raise."""
    if type(value).__name__ == "_Lacking":
        return True
    if inspect.isclass(value):
        return only_raises(value.__new__) or only_raises(value.__init__)
    function = inspect.unwrap(value.fget if isinstance(value, property) else value)
    if not inspect.isfunction(function) or function.__name__ == "<lambda>":
        return False
    if not function.__code__.co_filename.endswith(".py") or not any(
        "Error" in name for name in function.__code__.co_names
    ):
        return False
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(function.__code__))).body
    return isinstance(definition.body[bool(ast.get_docstring(definition))], ast.Raise)


def _is_absent(name):
    try:
        value = pkgutil.resolve_name(name)
    except (AttributeError, ImportError):
        return True
    return name not in _ABSTRACT and only_raises(value)


def absent_among(names):
    """Asked in a process of its own, where `torch` is eagerflow."""
    command = [sys.executable, "-m", "eagerflow", "run", "-m", __name__]
    root = Path(__file__).parents[2]
    answer = subprocess.run(
        command, input=json.dumps(names), cwd=root, stdout=subprocess.PIPE, text=True, check=True
    )
    return set(json.loads(answer.stdout))


def installed():
    return [package for package in NAMESPACES if importlib.util.find_spec(package)]


@functools.cache
def compared(package):
    """For each namespace, its public names and those of them that are absent."""
    if package == "torchvision":  # PyPI's fails here beside a CPU build, and only tracing needs this module
        sys.modules["torchvision._meta_registrations"] = types.ModuleType("_meta_registrations")
    names = {namespace: public(namespace) for namespace in NAMESPACES[package]}
    absent = absent_among([name for each in names.values() for name in each])
    return {namespace: (each, [name for name in each if name in absent]) for namespace, each in names.items()}


if __name__ == "__main__":
    print(json.dumps(list(filter(_is_absent, json.load(sys.stdin)))))
