"""PyTorch's private paths, and the names that are only imported."""

import importlib
import pkgutil

import pytest

import eagerflow
from eagerflow.compat._table import MOVED, NAMES
from tests.compat.test_launcher import launch, python

ROWS = [f"{module}.{name}" for module in NAMES for name in NAMES[module]]


def test_every_row_is_a_name_of_pytorchs():
    for name in (*ROWS, *MOVED):
        if name.startswith("torch."):  # torchvision is not installed to compare with
            pkgutil.resolve_name(name)


def test_no_row_is_in_place_for_eagerflow_itself():
    for module in NAMES:
        try:
            ours = importlib.import_module(module.replace("torch", "eagerflow", 1))
        except ImportError:
            continue
        assert not [name for name in NAMES[module] if hasattr(ours, name)], module
    with pytest.raises(AttributeError):
        eagerflow._dynamo  # noqa: B018


USES = """
import abc, functools, importlib, pytest, torch
from eagerflow.compat._table import NAMES

for module in NAMES:
    for name in NAMES[module]:
        root, *parts = module.split(".")
        by_attribute = functools.reduce(getattr, [*parts, name], __import__(root))
        assert by_attribute is getattr(importlib.import_module(module), name)

from torch.distributed.tensor import DTensor
from torch.export.decomp_utils import CustomDecompTable

class Mine(torch.PyTorchFileReader, abc.ABC):
    pass

assert not isinstance(torch.ones(1), DTensor | torch.fx.Proxy) and not issubclass(torch.nn.Linear, Mine)
for use, name in (DTensor, "tensor.DTensor"), (CustomDecompTable, "Table"), (Mine, "FileReader"):
    with pytest.raises(NotImplementedError, match=f"eagerflow lacks torch.*{name}"):
        use(torch.ones(1))
with pytest.raises(AttributeError, match="eagerflow lacks torch.distributed.tensor.DTensor.from_local"):
    DTensor.from_local

assert not hasattr(torch._dynamo, "explain") and not hasattr(torch._C, "_CudaDeviceProperties")
with pytest.raises(ImportError, match="eagerflow lacks torch._prims_common"):
    import torch._prims_common
assert torch._dynamo.allow_in_graph(len) is len

class Loud(torch.Tensor):
    @classmethod
    def __torch_function__(cls, *arguments, **keywords):
        return "asked"

loud = torch.ones(1).as_subclass(Loud)
with torch._C.DisableTorchFunctionSubclass():
    assert torch.neg(loud).item() == -1
assert torch.neg(loud) == "asked"
torch._check_tensor_all(torch.ones(2, dtype=torch.bool))
with pytest.raises(ValueError, match="not all"):
    torch._check_tensor_all_with(ValueError, torch.tensor([True, False]), lambda: "not all")
print("done")
"""


def test_rows_import_and_real_use_raises(tmp_path):
    assert launch(tmp_path, USES) == "done\n"


PRIVATE = """
import pickle, sys, torch

if sys.argv[1:]:
    layer = torch.nn.Linear(2, 1)
    layer.weight.data, layer.bias.data = torch.tensor([[2.0, 3]]), torch.ones(1)
    with open("plain.pickle", "wb") as file:
        pickle.dump([layer, torch.arange(6).view(2, 3)[1:, 1:], torch.ones(1, dtype=torch.bfloat16)], file)
with open("plain.pickle", "rb") as file:
    layer, window, half = pickle.load(file)
print(layer(window.float()).tolist(), layer.bias.requires_grad, half)

x = torch.tensor([[1.0, 2, torch.nan], [4, 8, 16], [0, 0, 1]])
mask = torch.tensor([[True, True, False], [True] * 3, [False] * 3])
print(torch.masked.mean(x, 1, mask=mask), torch.masked.var(x, dim=(1,), mask=mask, keepdim=True))
print(torch.masked.var(x, unbiased=False, mask=mask), torch.masked.var(x[1]), torch.masked.mean(x[1]))
print(torch._softmax_backward_data(x[1], x[2].softmax(0), 0, torch.float32))
print(torch._C._nn._parse_to("cpu", torch.half, True), torch._C._nn._parse_to(dtype=torch.int8))
print(torch.amp.autocast_mode._cast((x[1], {"n": mask[0]}), "cpu", torch.get_autocast_cpu_dtype()))
with torch._tensor_str.printoptions(precision=1):
    print(x[1] / 3)
print(x[1] / 3, torch.zeros_like(x.t(), memory_format=torch.legacy_contiguous_format).stride())
"""


def test_private_functions_and_plain_pickles_agree_with_pytorchs(tmp_path):
    status, theirs, errors = python("-c", PRIVATE, "write", cwd=tmp_path)
    assert status == 0, errors
    assert launch(tmp_path, PRIVATE).replace("eagerflow.", "torch.") == theirs
