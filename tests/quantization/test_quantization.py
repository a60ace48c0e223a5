"""int8 layers against the reference backend and the float layers, and the conversion of whole models."""

import copy
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import eagerflow as ef
from eagerflow import nn
from eagerflow._backends.onednn import library
from eagerflow._core.dispatch.backends import only_backends
from eagerflow.quantization import QuantizedConv, QuantizedLinear, quantize_dynamic, quantize_static


@pytest.fixture(autouse=True)
def seeded():
    ef.manual_seed(0)


def error(actual, expected):
    assert actual.shape == expected.shape
    return ((actual - expected).norm() / expected.norm()).item()


def on_every_backend(layer, input):
    """The layer's output, which must be the reference's on each fast backend and on both."""
    with only_backends():
        expected = layer(input).numpy()
    with_onednn = [("onednn",), ("onednn", "native")] if library.find() else []
    for names in (*with_onednn, ("native",)):
        with only_backends(*names), ef.profiler.profile() as profile:
            outputs = [layer(input) for _ in range(3)]  # the last reads the cached packed weight
        assert {each.backend for each in profile.events() if each.name.startswith("int8")} == {names[0]}
        for output in outputs:
            scale = np.abs(np.nan_to_num(expected)).max()
            np.testing.assert_allclose(output.numpy(), expected, rtol=0, atol=3e-5 * scale)
    return outputs[-1]


@pytest.mark.parametrize("shape", [(1,), (37,), (1, 768), (5, 301), (2, 3, 64), (130, 300)])
@pytest.mark.parametrize(("outputs", "bias"), [(1, True), (19, False), (256, True)])
def test_linear(shape, outputs, bias):
    layer = nn.Linear(shape[-1], outputs, bias)
    input = ef.randn(*shape[::-1], 2)[..., 1].permute(*reversed(range(len(shape))))
    output = on_every_backend(QuantizedLinear(layer), input)
    assert (output - layer(input)).abs().max() < 0.04


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize(
    ("kind", "size", "arguments", "settings"),
    [
        (nn.Conv2d, (9, 7), (16, 32, 3), {"padding": 1}),
        (nn.Conv2d, (9, 7), (19, 21, 3), {"stride": 2, "padding": (2, 1), "bias": False}),
        (nn.Conv2d, (8, 8), (65, 17, 1), {"stride": 2}),
        (nn.Conv2d, (6, 9), (32, 48, (2, 4)), {"padding": "same", "groups": 2}),
        (nn.Conv2d, (6, 9), (48, 96, 3), {"padding": 2, "dilation": 2, "groups": 3}),
        (nn.Conv2d, (6, 6), (8, 8, 3), {"padding": 1, "groups": 8, "padding_mode": "reflect"}),
        (nn.Conv2d, (1, 1), (16, 16, 3), {"padding": 4}),
        (nn.Conv1d, (33,), (24, 16, 5), {"padding": 2}),
        (nn.Conv3d, (4, 5, 6), (16, 20, 3), {"padding": 1}),
    ],
)
def test_convolution(kind, size, arguments, settings, signed):
    layer, input = kind(*arguments, **settings), ef.rand(3, arguments[0], *size) - 0.4 * signed
    quantized = QuantizedConv(layer, -0.4 * signed, 1 - 0.4 * signed)
    assert error(on_every_backend(quantized, input), layer(input)) < 0.02
    assert error(quantized(input[0]), layer(input[0])) < 0.02
    assert error(quantized.weight, layer.weight) < 0.02
    on_every_backend(quantized, input * 1e30)  # clamped
    assert quantized(input[:0]).shape == layer(input[:0]).shape


@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_products_do_not_saturate(sign):
    linear, conv = nn.Linear(4096, 32, bias=False), nn.Conv2d(256, 32, 3, bias=False)
    for layer in (linear, conv):
        nn.init.constant_(layer.weight, sign)
    assert (
        error(on_every_backend(QuantizedLinear(linear), ef.ones(3, 4096)), ef.full((3, 32), sign * 4096.0))
        < 1e-6
    )
    output = on_every_backend(QuantizedConv(conv, 0, 1), ef.ones(1, 256, 5, 5))
    assert error(output, ef.full((1, 32, 3, 3), sign * 2304.0)) < 1e-6


@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
def test_a_sample_that_is_not_finite_gives_nan_and_spares_the_others(poison):
    cases = (QuantizedLinear(nn.Linear(21, 5)), (21,)), (QuantizedConv(nn.Conv1d(17, 5, 3), -1, 1), (17, 7))
    for layer, shape in cases:
        input = ef.randn(3, *shape)
        input[0], input.view(3, -1)[2, -1] = 0, poison
        output = on_every_backend(layer, input)
        assert output[2].isnan().all() and output[:2].isfinite().all()


class Block(nn.Module):
    def __init__(self, wiring):
        super().__init__()
        self.conv, self.norm, self.wiring = nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), wiring
        for each in (self.norm.weight, self.norm.bias, self.norm.running_mean, self.norm.running_var):
            nn.init.uniform_(each, 0.5, 2)

    def forward(self, x):
        return self.wiring(self, x, self.conv(x))


def residual(block, x, y):
    return block.norm(y).add_(x).relu_()


def kept(block, x, y):
    block.features = y.detach()
    return block.norm(y)


@pytest.mark.parametrize(
    ("wiring", "folds"),
    [
        (residual, True),
        (lambda block, x, y: block.norm(input=y) + block.norm(block.conv(-x)), True),
        (lambda block, x, y: block.norm(y) + y, False),
        (lambda block, x, y: block.norm(y) + y[:, :1], False),
        (lambda block, x, y: block.norm(y.relu_()), False),
        (lambda block, x, y: block.norm(y.transpose(1, 2)), False),
        (lambda block, x, y: block.norm(y) + block.norm(x), False),
        (lambda block, x, y: block.norm(y) + block.conv(x), False),
        (lambda block, x, y: block.norm(y) * float(y.numpy().std()), False),
        (lambda block, x, y: (block.norm(y), y)[1], False),
        (kept, False),
        (lambda block, x, y: block.norm(y) * block.norm.weight.sum(), False),
    ],
)
def test_a_norm_is_folded_only_if_it_alone_reads_the_convolution(wiring, folds):
    model, input = Block(wiring).eval(), ef.randn(2, 16, 16, 5)
    quantized = quantize_static(model, [input])
    assert type(quantized.conv) is QuantizedConv and type(model.conv) is nn.Conv2d
    assert type(quantized.norm) is (nn.Identity if folds else nn.BatchNorm2d)
    with ef.no_grad():
        assert error(quantized(input), model(input)) < 0.03


def test_a_convolution_whose_weight_is_read_elsewhere_is_left_alone():
    model = Block(lambda block, x, y: ef.conv_transpose2d(block.norm(y), block.conv.weight)).eval()
    input = ef.randn(2, 16, 5, 5)
    assert error(quantize_static(model, [input])(input), model(input)) < 1e-5


def network():
    stem = nn.Conv2d(3, 16, 3, bias=False), nn.BatchNorm2d(16), nn.ReLU(inplace=True)
    tail = nn.Conv2d(16, 16, 3, groups=16), nn.Flatten(), nn.Linear(256, 256), nn.Linear(256, 10)
    return nn.Sequential(*stem, Block(residual), *tail)


def test_small_layers_stay_float_and_the_model_survives_copies_and_threads():
    model, input = network(), ef.randn(4, 3, 8, 8)
    quantized = quantize_static(model, input.split(2))
    kinds = [type(quantized[at]) for at in (0, 1, 4, 6, 7)]
    assert kinds == [nn.Conv2d, nn.Identity, nn.Conv2d, QuantizedLinear, nn.Linear]
    expected, file = quantized(input), io.BytesIO()
    assert model.training and error(expected, model.eval()(input)) < 0.03
    other = quantize_static(network(), [(ef.rand(1, 3, 8, 8),)], inplace=True)
    assert not any(ef.equal(other(input), expected) for _ in range(3))
    ef.save(quantized.state_dict(), file)
    other.load_state_dict(ef.load(io.BytesIO(file.getvalue())))
    with ThreadPoolExecutor(3) as pool:
        outputs = list(pool.map(lambda each: each(input), [other, copy.deepcopy(quantized), quantized] * 4))
    assert max(error(output, expected) for output in outputs) < 2e-3


def test_dynamic_replaces_the_chosen_plain_linear_layers():
    shared, hooked = nn.Linear(8, 8), nn.Linear(8, 8)
    hooked.register_forward_hook(lambda layer, inputs, output: -output)
    model, input = nn.Sequential(shared, shared, hooked, nn.TransformerEncoderLayer(8, 2, 16)), ef.randn(5, 8)
    quantized = ef.ao.quantization.quantize_dynamic(model, {nn.Linear}, dtype=ef.qint8)
    assert (
        quantized[0] is quantized[1] and type(quantized[0]) is type(quantized[3].linear1) is QuantizedLinear
    )
    assert type(quantized[2]) is nn.Linear
    assert error(quantized(input), model.eval()(input)) < 0.03
    assert error(quantized[0].weight, shared.weight) < 0.02
    assert quantized[0](input[:0]).shape == (0, 8)
    assert quantize_dynamic(model, {"3"}, inplace=True) is model
    assert (type(model[0]), type(model[3].linear2)) == (nn.Linear, QuantizedLinear)


def test_a_gradient_raises():
    for layer in (quantize_dynamic(nn.Linear(4, 4)), QuantizedConv(nn.Conv1d(4, 4, 1), -1, 1)):
        output = layer(ef.randn(2, 4, 4, requires_grad=True))
        with pytest.raises(RuntimeError, match="quantized layer has no gradient"):
            output.sum().backward()


def test_bad_input_is_refused():
    layer, conv, broken = quantize_dynamic(nn.Linear(4, 4)), nn.Conv1d(4, 4, 1), nn.Linear(4, 4)
    nn.init.constant_(broken.weight, np.nan)
    wide = {**layer.state_dict(), "weight_int8": ef.full((4, 4), -128, dtype=ef.int8)}
    for kind, message, action in (
        (RuntimeError, "ends in size 4", lambda: layer(ef.ones(5))),
        (RuntimeError, "float32 input", lambda: layer(ef.ones(4).double())),
        (RuntimeError, "cannot change its dtype", lambda: copy.deepcopy(layer).half()(ef.ones(4))),
        (RuntimeError, "saturate", lambda: layer.load_state_dict(wide)),
        (RuntimeError, "input channels", lambda: QuantizedConv(conv, 0, 1)(ef.ones(1, 5, 3))),
        (RuntimeError, "float32 parameters", lambda: quantize_dynamic(nn.Linear(2, 2).double())),
        (ValueError, "NaN", lambda: quantize_dynamic(broken)),
        (ValueError, "NaN", lambda: quantize_static(conv, [ef.full((1, 4, 2), np.nan)], inplace=True)),
        (ValueError, "at least one batch", lambda: quantize_static(conv, [])),
        (TypeError, "iterable of batches", lambda: quantize_static(conv, ef.ones(2, 4, 2))),
        (NotImplementedError, "qint8", lambda: quantize_dynamic(conv, dtype=ef.float16)),
    ):
        with pytest.raises(kind, match=message):
            action()
    assert not conv._forward_hooks


def test_random_convolutions():
    rng = np.random.default_rng(0)
    for _ in range(40):
        channels, kernel = rng.integers(1, 70, 2).tolist(), rng.choice([1, 1, 2, 3, 5], 2).tolist()
        stride, padding, dilation = rng.integers((1, 0, 1), (4, 3, 3)).tolist()
        layer = QuantizedConv(
            nn.Conv2d(*channels, kernel, stride, padding, dilation), -int(rng.integers(2)), 2
        )
        input = ef.randn(int(rng.integers(1, 4)), channels[0], *rng.integers(9, 30, 2).tolist())
        with only_backends():
            expected = layer(input)
        assert error(layer(input), expected) < 1e-5, layer


@pytest.mark.parametrize(
    "write",
    [
        lambda layer, name: getattr(layer, name).data.zero_(),
        lambda layer, name: nn.init.ones_(getattr(layer, name)[:1]),
        lambda layer, name: getattr(layer, name).numpy().fill(0),
        lambda layer, name: setattr(getattr(layer, name), "data", ef.zeros(1)),
        lambda layer, name: setattr(layer, name, getattr(layer, name) * 2),
    ],
)
def test_a_write_to_a_copy_of_the_weight_is_refused(write):
    conv = nn.Conv1d(17, 5, 3)
    linear, quantized = QuantizedLinear(nn.Linear(21, 5)), QuantizedConv(conv, -1, 3)
    for layer, name in ((linear, "weight"), (quantized, "weight"), (quantized, "bias")):
        with pytest.raises(
            (RuntimeError, ValueError, AttributeError), match=r"read-only|no setter|can't set"
        ):
            write(layer, name)
    assert ef.allclose(quantized.bias, conv.bias, atol=1e-5)
    assert ef.equal(linear.weight.relu(), linear.weight.clone().relu_())


def test_a_recurrent_layer_stays_as_it_is_with_a_warning():
    model = nn.ModuleList([nn.LSTM(2, 2), nn.Linear(2, 2)])
    with pytest.warns(UserWarning, match="LSTM has no int8 form"):
        found = quantize_dynamic(model, {nn.LSTM, nn.Linear})
    assert [type(each).__name__ for each in found] == ["LSTM", "QuantizedLinear"]
