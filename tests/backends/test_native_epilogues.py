"""Products and convolutions that finish their own results, on each instruction set."""

import pytest

import eagerflow as ef
import eagerflow.nn.functional as F
from eagerflow._core.dispatch.backends import only_backends
from eagerflow._core.memory import derived
from eagerflow._ops.nn.epilogues import finished_conv2d, finished_linear
from tests.backends.test_native_kernels import isa  # noqa: F401  (a fixture)
from tests.backends.test_native_products import FLOATS, alone, threads, whole  # noqa: F401  (a fixture)

CONVOLUTIONS = {  # the input's shape, the weight's, and the stride
    "stem": ((1, 3, 37, 41), (40, 3, 7, 7), 2),
    "patches": ((2, 3, 32, 48), (70, 3, 16, 16), 16),
    "pointwise": ((2, 600, 9, 7), (83, 600, 1, 1), 1),
    "strided": ((1, 66, 15, 14), (64, 66, 3, 3), 2),
    "winograd": ((1, 64, 30, 29), (96, 64, 3, 3), 1),
    "grouped": ((1, 32, 9, 9), (48, 8, 3, 3), 1),
    "depthwise": ((2, 83, 13, 17), (83, 1, 3, 3), 1),
    "strided depthwise": ((1, 96, 13, 22), (96, 1, 3, 3), 2),
    "wide depthwise": ((1, 40, 5, 19), (40, 1, 7, 7), 1),
    "wide strided depthwise": ((2, 17, 12, 35), (17, 1, 5, 5), 2),
}


@pytest.fixture(autouse=True)
def native_alone():
    with only_backends("native"):
        yield


def linear(x, weight, bias=None, other=None, activation=None):
    layout = x._ef_memory.spec.like((*x.shape[:-1], len(weight)))
    return alone(finished_linear, x, weight, bias, other, -90.0, 300.0, "add", activation, layout)


def convolution(x, weight, stride, scale, shift, other):
    geometry = (stride,) * 2, ((weight.shape[2] // 2,) * 2,) * 2, (1, 1), x.shape[1] // weight.shape[1]
    ending = "add", "relu", other._ef_memory.spec
    return alone(finished_conv2d, x, weight, scale, shift, other, 0.0, 0.0, *geometry, *ending)


def last(x):
    return x.contiguous(memory_format=ef.channels_last)


def kept_bytes():
    return sum(derived._kept_bytes.values())


@FLOATS
@pytest.mark.parametrize("rows", [1, 5, 13, 50, 197])
def test_a_finished_product_is_rounded_once(dtype, rows):
    x, weight, bias, other = whole(4, rows, 600), whole(8, 83, 600), whole(8, 83), whole(50, rows, 83)
    expected = (x.double() @ weight.double().T + bias + other).clamp(-90, 300).to(dtype)
    operands = [each.to(dtype) for each in (x, weight, bias, other)]
    for _ in range(3):
        assert ef.equal(linear(*operands, "hardtanh"), expected)


@FLOATS
@pytest.mark.parametrize("kind", CONVOLUTIONS)
def test_a_finished_convolution_is_rounded_once(dtype, kind):
    image, filters, stride = CONVOLUTIONS[kind]
    x, weight, (scale, shift) = whole(2, *image), whole(2, *filters), whole(2, 2, filters[0]).float()
    sums = F.conv2d(x.double(), weight.double(), None, stride, filters[2] // 2, 1, image[1] // filters[1])
    other = whole(9, *sums.shape)
    expected = (sums * scale[:, None, None] + shift[:, None, None] + other).relu().to(dtype)
    operands = last(x.to(dtype)), weight.to(dtype), stride, scale, shift, last(other.to(dtype))
    for _ in range(3):
        assert ef.equal(convolution(*operands), expected)


@pytest.mark.parametrize("dtype", [ef.float32, ef.bfloat16], ids=str)
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(197, 1100, 150), (35, 384, 390), (900, 70, 66)])
def test_no_bit_depends_on_packing_or_on_threads(dtype, rows, inputs, outputs, threads):  # noqa: F811
    x, weight, bias = (ef.randn(shape).to(dtype) for shape in ((rows, inputs), (outputs, inputs), outputs))
    first = linear(x, weight, bias, None, "gelu")
    for count in (1, 2, 3, 7):
        threads(count)
        assert ef.equal(linear(x, weight, bias, None, "gelu"), first)


@pytest.mark.parametrize("kind", CONVOLUTIONS)
def test_no_bit_of_a_convolution_does_either(kind, threads):  # noqa: F811
    image, filters, stride = CONVOLUTIONS[kind]
    x, weight, (scale, shift) = last(ef.randn(image)), ef.randn(filters), ef.randn(2, filters[0])
    sums = F.conv2d(x, weight, None, stride, filters[2] // 2, 1, image[1] // filters[1])
    operands = x, weight, stride, scale, shift, last(ef.randn(sums.shape))
    first = convolution(*operands)
    expected = (sums * scale[:, None, None] + shift[:, None, None] + operands[-1]).relu()
    ef.testing.assert_close(first, expected, atol=2e-3, rtol=1e-4)
    for count in (1, 2, 3, 7):
        threads(count)
        assert ef.equal(convolution(*operands), first)


def test_a_packed_weight_follows_writes_and_exposed_memory_has_none():
    x, weight = whole(4, 40, 256).float(), whole(8, 128, 256).float()
    before = kept_bytes()
    for _ in range(2):
        linear(x, weight)
    assert kept_bytes() == before + weight.nbytes
    weight[3] += 1
    assert ef.equal(linear(x, weight), x @ weight.T)
    array = weight.numpy()
    for _ in range(3):
        array[5] += 1
        assert ef.equal(linear(x, weight), x @ weight.T)
    assert kept_bytes() == before
