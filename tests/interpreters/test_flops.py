"""`FlopCounterMode`, beside PyTorch's."""

import importlib

import pytest
import torch

import eagerflow as ef
from eagerflow.utils.flop_counter import FlopCounterMode, register_flop_formula

MODELS = {
    "mlp": (lambda nn: [nn.Linear(8, 5), nn.ReLU(), nn.Sequential(nn.Linear(5, 3, bias=False))], (2, 4, 8)),
    "conv": (lambda nn: [nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.Conv2d(4, 6, 1)], (2, 3, 9, 9)),
    "transposed": (lambda nn: [nn.Conv1d(2, 4, 3), nn.ConvTranspose1d(4, 3, 4, 2)], (2, 2, 9)),
    "volume": (lambda nn: [nn.Conv3d(2, 4, 2), nn.Conv3d(4, 2, 2, dilation=2)], (1, 2, 5, 5, 5)),
    "transformer": (lambda nn: [nn.Linear(8, 8), nn.TransformerEncoderLayer(8, 2, 16, 0.0)], (5, 2, 8)),
}


def counts(T, name, device):
    layers, shape = MODELS[name]
    model = T.nn.Sequential(*layers(T.nn)).to(device)
    with importlib.import_module(f"{T.__name__}.utils.flop_counter").FlopCounterMode(
        display=False
    ) as counter:
        model(T.ones(shape, device=device)).square().sum().backward()
    return {name: sum(each.values()) for name, each in counter.get_flop_counts().items()}


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("name", MODELS)
def test_counts_by_module_are_pytorchs(name, device):
    """PyTorch counts fused attention on the meta device, but not on the CPU."""
    ours, theirs = counts(ef, name, device), counts(torch, name, "meta")
    assert ours["Global"] == ours["Sequential"] == theirs["Global"]
    last = max(each for each in theirs if each.count(".") == 1)
    assert ours[last] == theirs[last]


def test_a_grouped_filters_gradient_costs_what_its_forward_does():
    with FlopCounterMode(display=False) as counter:
        ef.nn.Conv1d(6, 6, 3, groups=3)(ef.ones(1, 6, 7)).sum().backward()
    assert list(counter.get_flop_counts()["Global"].values()) == [2 * 6 * 5 * 2 * 3] * 2


@pytest.mark.parametrize(("layer", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers_count_both_products(layer, gates):
    with FlopCounterMode(display=False) as counter:
        output = getattr(ef.nn, layer)(3, 4)(ef.ones(5, 2, 3, requires_grad=True))[0]
        forward = counter.get_total_flops()
        output.sum().backward()
    assert (forward, counter.get_total_flops()) == (2 * 10 * gates * 4 * (3 + 4), 3 * forward)


def test_a_formula_replaces_the_ops_inside_an_operator(capsys):
    op = ef.library.custom_op(
        "tests::gram", lambda x: x @ x.T, mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    x = ef.ones(2, 3)
    with FlopCounterMode() as outer:
        op(x)
        register_flop_formula(ef.ops.tests.gram)(lambda x, out_shape: x[1] * out_shape[0])
        op(x)
        with FlopCounterMode(display=False, custom_mapping={ef.ops.tests.gram: lambda x, **_: 1000}):
            op(x)
    assert outer.get_flop_counts() == {"Global": {"matmul": 24, ef.ops.tests.gram: 1006}}
    assert "1.030K" in capsys.readouterr().out
