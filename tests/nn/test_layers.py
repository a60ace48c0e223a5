"""Linear, convolution, activation and shape layers against PyTorch's."""

import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow import nn

ACTIVATIONS = [
    ("ReLU", ()),
    ("ReLU6", ()),
    ("LeakyReLU", (0.2,)),
    ("ELU", (0.5,)),
    ("GELU", ()),
    ("GELU", ("tanh",)),
    ("SiLU", ()),
    ("Sigmoid", ()),
    ("Tanh", ()),
    ("Hardtanh", (-0.5, 2.0)),
    ("Softplus", (2.0, 3.0)),
    ("Softmax", (0,)),
    ("LogSoftmax", (-1,)),
]
PADDED = [
    ("Conv2d", (2, 3, (2, 3)), {"padding": padding, "padding_mode": mode, "dilation": (1, 2)}, (2, 2, 5, 7))
    for padding in ((1, 2), "same", "valid")
    for mode in ("zeros", "reflect", "replicate", "circular")
]
LAYERS = [
    ("Linear", (4, 3), {}, (2, 5, 4)),
    ("Linear", (4, 3, False), {}, (4,)),
    ("Identity", (54,), {"unused": True}, (3,)),
    ("Flatten", (), {}, (2, 3, 4)),
    ("Flatten", (0, 1), {}, (2, 3, 4)),
    ("Unflatten", (1, (2, -1)), {}, (2, 6)),
    ("Conv1d", (4, 6, 3, 2, 1, 2, 2), {}, (2, 4, 9)),
    ("Conv2d", (3, 4, 3), {"bias": False}, (3, 6, 5)),
    ("Conv3d", (2, 3, (1, 2, 3)), {"stride": (1, 2, 1), "padding": 1}, (2, 2, 3, 4, 5)),
    ("ConvTranspose1d", (4, 6, 3, 2, 1, 1, 2, True, 2), {}, (2, 4, 5)),
    ("ConvTranspose2d", (3, 2, (2, 3)), {"stride": (2, 3), "output_padding": (0, 2)}, (2, 3, 4, 3)),
    ("ConvTranspose3d", (2, 2, 2), {"bias": False}, (1, 2, 2, 3, 2)),
    *PADDED,
    *((name, args, {}, (3, 7)) for name, args in ACTIVATIONS),
]


def outcome(T, layer, shape, **options):
    """The output and all gradients, on a fixed input."""
    x = T.tensor(3 * np.random.default_rng(0).standard_normal(shape, np.float32), requires_grad=True)
    output = layer(x * 1, **options)
    (output * T.arange(output.numel()).reshape(output.shape).cos()).sum().backward()
    return [tensor.detach().numpy() for tensor in (output, x.grad, *(p.grad for p in layer.parameters()))]


def assert_same(ours, theirs, shape, **options):
    ours.load_state_dict({key: ef.tensor(value.numpy()) for key, value in theirs.state_dict().items()})
    pairs = zip(outcome(ef, ours, shape, **options), outcome(torch, theirs, shape, **options), strict=True)
    for got, expected in pairs:
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("name", "args", "options", "shape"), LAYERS, ids=[row[0] for row in LAYERS])
def test_layer_matches_pytorch(name, args, options, shape):
    ours, theirs = (getattr(T.nn, name)(*args, **options) for T in (ef, torch))
    assert repr(ours) == repr(theirs)
    assert_same(ours, theirs, shape)


@pytest.mark.parametrize(("name", "args"), ACTIVATIONS)
def test_every_activation_works_in_place(name, args):
    layer = getattr(nn, name)(*args, inplace=True)
    assert_same(layer, getattr(torch.nn, name)(*args), (3, 7))
    x = ef.randn(3, 7)
    expected = getattr(nn, name)(*args)(x)
    assert layer(x) is x
    assert ef.allclose(x, expected)


def test_transposed_convolution_reaches_a_given_output_size():
    ours, theirs = (T.nn.ConvTranspose2d(2, 2, 3, stride=2, padding=1) for T in (ef, torch))
    assert_same(ours, theirs, (1, 2, 3, 3), output_size=(1, 2, 5, 6))
    with pytest.raises(ValueError, match=r"between \[5, 5\] and \[6, 6\]"):
        ours(ef.ones(1, 2, 3, 3), output_size=(5, 7))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.Conv2d(3, 4, 1, groups=2), "in_channels must be divisible by groups"),
        (lambda: nn.Conv2d(4, 4, 1, groups=0), "groups must be a positive"),
        (lambda: nn.Conv2d(1, 1, (1, 2, 3)), "kernel_size takes 1 or 2"),
        (lambda: nn.Conv2d(1, 1, 3, 2, "same"), "needs stride 1"),
        (lambda: nn.Conv2d(1, 1, 3, padding="full"), "got 'full'"),
        (lambda: nn.ConvTranspose1d(1, 1, 3, padding_mode="reflect"), "padding_mode"),
        (lambda: nn.Add(direction="up"), "'left' or 'right'"),
        (lambda: nn.MultiOut(0), "at least 1"),
    ],
)
def test_bad_settings_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize(
    ("name", "args"), [("Linear", (90, 70)), ("Conv2d", (20, 70, 3)), ("ConvTranspose1d", (70, 20, 3))]
)
def test_default_weights_have_pytorchs_range(name, args):
    ours, theirs = (getattr(T.nn, name)(*args, dtype=T.float64) for T in (ef, torch))
    bound = theirs.weight.abs().max().item()
    assert ours.weight.dtype == ef.float64
    assert ours.weight.abs().max().item() == pytest.approx(bound, rel=0.01)
    assert bound / 2 < ours.bias.abs().max().item() < 1.01 * bound
