"""Programs subclass our classes and give them private names of their own, which must never meet ours.

So a private name on such a class is one that PyTorch's class has too, or begins with `_ef_`.
"""

import ast
import functools
import importlib
import inspect
import textwrap

import pytest

torch = pytest.importorskip("torch")

MODULES = [
    "nn", "nn.parallel", "nn.utils.parametrize", "nn.modules.batchnorm", "nn.modules.conv", "nn.modules.loss",
    "optim", "optim.lr_scheduler", "optim.swa_utils", "utils.data", "utils.data.distributed", "distributions",
    "distributions.transforms", "distributions.constraints", "autograd.function", "overrides",
]  # fmt: skip
ON_SIBLINGS = {"_cache_size", "_is_logits", "_param"}  # PyTorch's, with their meaning, on other distributions
OF_TORCHVISION = {"_make_layer", "_norm_layer", "_process_input", "_stage_out_channels"}


@functools.cache
def declared(cls):
    """The private names that a class defines, or that its methods set on an instance."""
    names = {*vars(cls), *inspect.get_annotations(cls)}
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls)))))
    except (OSError, TypeError, SyntaxError):  # it is compiled, or Python 3.13.0 read the wrong module
        nodes = []
    stores = [each for each in nodes if isinstance(each, ast.Attribute) and isinstance(each.ctx, ast.Store)]
    names |= {each.attr for each in stores if getattr(each.value, "id", None) in ("self", "cls")}
    return {name for name in names if name.startswith("_") and "__" not in name}


def strangers(ours, theirs):
    allowed = ON_SIBLINGS.union(OF_TORCHVISION, *map(declared, theirs.__mro__))
    return {
        f"{base.__name__}.{name}"
        for base in ours.__mro__
        if base.__module__.startswith("eagerflow")
        for name in declared(base) - allowed
        if not name.startswith("_ef_")
    }


def classes_of(path):
    module = importlib.import_module(path)
    return {name: each for name in dir(module) if inspect.isclass(each := getattr(module, name))}


@pytest.mark.parametrize("path", MODULES)
def test_no_private_name_can_collide_with_a_subclass(path):
    ours, theirs = classes_of(f"eagerflow.{path}"), classes_of(f"torch.{path}")
    found = [strangers(ours[name], theirs[name]) for name in ours.keys() & theirs.keys()]
    assert found and set().union(*found) == set()


@pytest.mark.parametrize(
    ("path", "base"),
    [("vision.datasets", "utils.data.Dataset"), ("vision.models", "nn.Module"), ("amp", "amp.GradScaler")],
)
def test_nor_in_the_other_descendants_of_these(path, base):
    module, name = base.rsplit(".", 1)
    ours, theirs = (classes_of(f"{root}.{module}")[name] for root in ("eagerflow", "torch"))
    descendants = [each for each in classes_of(f"eagerflow.{path}").values() if issubclass(each, ours)]
    found = set().union(*(strangers(each, theirs) for each in descendants))
    torchvisions = {"_image_files", "_labels", "_load_image", "_load_target"}
    assert descendants and not {each for each in found if each.rpartition(".")[2] not in torchvisions}
