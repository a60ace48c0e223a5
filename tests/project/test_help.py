"""`help()` of the most used names: each argument is explained, and the example is true of both libraries."""

import doctest
import inspect
import pkgutil
import re

import numpy as np
import pytest
import torch

import eagerflow as ef

NAMES = {
    "": """tensor as_tensor from_numpy zeros ones full empty zeros_like ones_like arange linspace rand randn
        randn_like randint randperm multinomial manual_seed cat stack reshape permute transpose squeeze
        unsqueeze flatten split gather where clamp matmul einsum sum mean max argmax topk sort allclose
        no_grad inference_mode autocast save load autograd.grad autograd.Function Tensor""",
    "Tensor.": "view expand to backward detach item numpy masked_fill clone contiguous repeat",
    "nn.": """Module Parameter Sequential ModuleList Linear Conv1d Conv2d ConvTranspose2d MaxPool2d
        AdaptiveAvgPool2d BatchNorm1d BatchNorm2d LayerNorm GroupNorm Dropout Embedding ReLU GELU Flatten
        LSTM GRU MultiheadAttention TransformerEncoderLayer CrossEntropyLoss MSELoss BCEWithLogitsLoss
        utils.clip_grad_norm_""",
    "nn.Module.": "state_dict load_state_dict register_buffer parameters eval",
    "nn.functional.": """relu softmax log_softmax cross_entropy nll_loss mse_loss dropout pad interpolate
        one_hot normalize scaled_dot_product_attention""",
    "optim.": "SGD Adam AdamW lr_scheduler.StepLR lr_scheduler.CosineAnnealingLR",
    "utils.data.": "Dataset TensorDataset DataLoader random_split",
}
MOST_USED = [prefix + name for prefix, names in NAMES.items() for name in names.split()]
# What means the same everywhere, is deprecated, or only picks an implementation.
NEED_NO_WORD = {
    "self", "input", "out", "dtype", "device", "requires_grad", "layout", "pin_memory", "memory_format",
    "size_average", "reduce", "foreach", "fused", "capturable", "differentiable",
}  # fmt: skip


def ours(name):
    return pkgutil.resolve_name(f"eagerflow.{name}")


class AnyLibrary(doctest.OutputChecker):
    def check_output(self, want, got, optionflags):
        return super().check_output(want, got.replace("eagerflow.", "torch."), optionflags)


@pytest.mark.parametrize("name", MOST_USED)
def test_the_example_prints_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for T in (ef, torch):
        T.manual_seed(0)
        names = {"torch": T, "nn": T.nn, "F": T.nn.functional, "np": np}
        example = doctest.DocTestParser().get_doctest(ours(name).__doc__, names, name, None, 0)
        assert any(each.want for each in example.examples)
        report = []
        failed = doctest.DocTestRunner(AnyLibrary(), verbose=False).run(example, out=report.append).failed
        assert not failed, f"on {T.__name__}: {''.join(report)}"


@pytest.mark.parametrize("name", MOST_USED)
def test_the_arguments_are_explained(name):
    text = inspect.getdoc(ours(name)).partition(">>>")[0]
    parameters = inspect.signature(ours(name)).parameters
    listed = re.findall(r"(?m)^    ([\w, ]+): ", text.partition("Args:")[2])
    assert set(re.findall(r"\w+", " ".join(listed))) <= set(parameters)
    if other := re.search(r"arguments\s+are\s+those\s+of\s+`([\w.]+)`", text):
        owner = name.rpartition(".")[0]
        text += ours(f"{owner}.{other[1].removeprefix(f'{owner}.')}").__doc__
    named = {
        each.name for each in parameters.values() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    }
    assert not {each for each in named if each[0] != "_"} - NEED_NO_WORD - set(re.findall(r"\w+", text))
