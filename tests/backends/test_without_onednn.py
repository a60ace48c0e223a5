"""With no oneDNN, products, convolutions and the int8 layers stay native and give PyTorch's numbers.

The values are small integers, so that every order of summation gives the same bits.
"""

import random

import numpy as np
import pytest

import eagerflow as ef
from eagerflow._backends.native import library
from eagerflow.backends import onednn
from eagerflow.quantization import QuantizedConv, QuantizedLinear
from tests.ops.test_products import backends_of, compare, convolution_case

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.skipif(not library.available(), reason="the native library is not built"),
    pytest.mark.filterwarnings("ignore:Using padding='same'"),
]

CONVOLUTIONS = {
    "stem": ("conv2d", (5, 3, 44, 44), (24, 3, 7, 7), {"stride": 2, "padding": 3}),
    "strided": ("conv2d", (3, 70, 17, 15), (130, 70, 3, 3), {"stride": 2, "padding": 1}),
    "shortcut": ("conv2d", (2, 128, 16, 16), (72, 128, 1, 1), {"stride": 2}),
    "dilated": ("conv2d", (2, 17, 20, 20), (33, 17, 3, 3), {"dilation": 6, "padding": 6}),
    "grouped": ("conv2d", (2, 36, 12, 12), (54, 12, 3, 3), {"groups": 3, "padding": 1}),
    "narrow groups": ("conv2d", (2, 32, 12, 12), (32, 4, 3, 3), {"groups": 8, "padding": 1}),
    "large depthwise": ("conv2d", (2, 24, 12, 12), (24, 1, 7, 7), {"groups": 24, "padding": 3}),
    "blur": ("conv2d", (2, 3, 40, 40), (3, 1, 5, 5), {"groups": 3}),
    "signal": ("conv1d", (1, 40, 2100), (20, 40, 4), {"padding": "same"}),
    "volume": ("conv3d", (3, 9, 7, 8, 9), (18, 9, 3, 2, 3), {"stride": (1, 2, 2), "padding": 1}),
    "upsampling": ("conv_transpose2d", (2, 40, 9, 9), (40, 20, 4, 4), {"stride": 2, "padding": 1}),
    "gaps": ("conv_transpose1d", (2, 16, 30), (16, 9, 2), {"stride": 5, "output_padding": 3, "groups": 2}),
    "transposed volume": ("conv_transpose3d", (1, 20, 4, 5, 6), (20, 10, 2, 2, 2), {"stride": 2}),
}


@pytest.fixture(autouse=True)
def absent():
    with onednn.flags(enabled=False):
        yield


def results(T, function, shapes, dtype, draw):
    """The output and each gradient, in float64."""
    leaves = [T.tensor(draw(shape)).to(dtype).requires_grad_() for shape in shapes]
    output = function(T, *leaves)
    grads = T.autograd.grad(output, leaves, T.tensor(draw(tuple(output.shape))).to(dtype))
    return [each.detach().double().numpy() for each in (output, *grads)]


def check_natively(function, shapes, dtype, prefix):
    def of(T, dtype):
        values = np.random.default_rng(0)
        return results(T, function, shapes, dtype, lambda shape: values.integers(-2, 3, shape))

    found = []
    ran = backends_of(lambda: found.extend(of(ef, getattr(ef, dtype))), prefix)
    assert {backend for _, backend in ran} == {"native"}
    for actual, exact in zip(found, of(torch, torch.float64), strict=True):
        np.testing.assert_array_equal(actual, torch.tensor(exact).to(getattr(torch, dtype)).double().numpy())


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_convolutions_and_their_gradients(case, dtype):
    name, input, weight, options = CONVOLUTIONS[case]
    outputs = weight[1] * options.get("groups", 1) if "transpose" in name else weight[0]
    shapes = input, weight, (outputs,)
    check_natively(lambda T, *tensors: getattr(T, name)(*tensors, **options), shapes, dtype, "conv")


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("seed", range(40))
def test_random_convolutions_in_any_layout(seed, transposed):
    choose = random.Random(1000 + seed)
    name, options, shapes = convolution_case(choose, transposed)
    compare(choose, lambda T, *tensors: getattr(T, name)(*tensors, **options), shapes)


PRODUCTS = {
    "batch": (lambda T, a, b: a @ b, [(6, 50, 32), (6, 32, 49)]),
    "deep": (lambda T, a, b: a @ b.mT, [(2, 17, 40000), (2, 18, 40000)]),
    "many rows": (lambda T, x, w: T.nn.functional.linear(x, w), [(4, 9000, 16), (17, 16)]),
    "rows apart": (lambda T, x, w: T.nn.functional.linear(x.transpose(0, 1), w), [(7, 9, 40), (30, 40)]),
    "bias with gaps": (lambda T, x, w, b: T.nn.functional.linear(x, w, b[::2]), [(50, 40), (30, 40), (60,)]),
    "scaled": (lambda T, c, a, b: T.baddbmm(c, a, b, alpha=2), [(3, 40, 50), (3, 40, 30), (3, 30, 50)]),
}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("case", PRODUCTS)
def test_products_and_their_gradients(case, dtype):
    check_natively(*PRODUCTS[case], dtype, ("matmul", "linear", "scaled_matmul"))


def test_int8_layers():
    conv, linear = (
        QuantizedConv(ef.nn.Conv2d(6, 20, 3, padding=1), -2.0, 2.0),
        QuantizedLinear(ef.nn.Linear(9, 5)),
    )
    ran = backends_of(lambda: linear(conv(ef.ones(2, 6, 9, 9))), "int8")
    assert ran == {("int8_conv", "native"), ("int8_linear", "native")}


@pytest.mark.parametrize("case", ["stem", "strided", "grouped", "signal", "upsampling"])
def test_no_bit_depends_on_the_threads(case):
    name, input, weight, options = CONVOLUTIONS[case]

    def on(threads):
        ef.set_num_threads(threads)
        draw = np.random.default_rng(0).standard_normal
        return results(
            ef, lambda T, x, w: getattr(T, name)(x, w, **options), (input, weight), ef.float32, draw
        )

    before = ef.get_num_threads()
    try:
        for alone, *shared in zip(on(1), on(2), on(5)):
            assert all(np.array_equal(alone, each) for each in shared)
    finally:
        ef.set_num_threads(before)
