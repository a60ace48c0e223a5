"""Products and convolutions with epilogues, against the separate ops."""

from functools import partial

from eagerflow._ops.nn.epilogues import batch_norm_factors, finished_conv1d, finished_conv2d, finished_linear
from tests.op_table import Row, Uniform

NUMBERS = {None: (), "relu": (), "hardtanh": (-0.5, 0.75), "tanh": (), "silu": (), "leaky_relu": (0.25,)}


def is_ours(T):
    return hasattr(T.quantization, "QuantizedLinear")


def finished(T, sums, other, combine, activation):
    if other is not None:
        sums = sums + other if combine == "add" else sums * other
    return getattr(T.nn.functional, activation)(sums, *NUMBERS[activation]) if activation else sums


def linear(combine, activation, T, x, weight, bias=None, other=None):
    x, weight, bias, other = (each if each is None else each.detach() for each in (x, weight, bias, other))
    sums = T.nn.functional.linear(x, weight, bias)
    if not is_ours(T):
        return finished(T, sums, other, combine, activation)
    first, second, *_ = *NUMBERS[activation], 0.0, 0.0
    return finished_linear(x, weight, bias, other, first, second, combine, activation, sums._ef_memory.spec)


def convolution(activation, stride, T, *tensors):
    x, weight, scale, shift = (each.detach() for each in tensors)
    rank, groups, half = x.ndim - 2, x.shape[1] // weight.shape[1], weight.shape[2] // 2
    other = getattr(T.nn.functional, f"conv{rank}d")(x, weight, None, stride, half, 1, groups)
    if not is_ours(T):
        scale, shift = (each.view(-1, *[1] * rank) for each in (scale, shift))
        return finished(T, other * scale + shift, other, "add", activation)
    first, second, *_ = *NUMBERS[activation], 0.0, 0.0
    geometry = (stride,) * rank, ((half, half),) * rank, (1,) * rank, groups
    return (finished_conv1d, finished_conv2d)[rank - 1](
        x, weight, scale, shift, other, first, second, *geometry, "add", activation, other._ef_memory.layout
    )


def normalised(T, *tensors):
    x, mean, variance, weight, bias, added = (each.detach() for each in tensors)
    if not is_ours(T):
        return T.nn.functional.batch_norm(x + added, mean, variance, weight, bias)
    scale, shift = batch_norm_factors(mean, variance, weight, bias, added, 1e-5)
    return x * scale + shift


_PRODUCTS = [((3, 8), (5, 8), (5,), (3, 5)), ((2, 9, 40), (33, 40)), ((20,), (4, 20), (4,))]
_IMAGES = [
    ((1, 16, 5, 6), (20, 16, 3, 3), (20,), (20,)),
    ((2, 3, 7, 7), (16, 3, 3, 3), (16,), (16,)),
    ((1, 9, 6, 5), (9, 1, 3, 3), (9,), (9,)),
    ((2, 16, 9), (17, 16, 1), (17,), (17,)),
]
_FLOAT32 = {"dtypes": ("float32",), "order": 0}
ROWS = [
    Row(f"linear_{combine}_{name}", partial(linear, combine, name), _PRODUCTS, **_FLOAT32)
    for combine, name in (("add", None), ("add", "relu"), ("mul", "tanh"), ("add", "leaky_relu"))
]
ROWS += [
    Row(f"convolution_{name}", partial(convolution, name, stride), _IMAGES, special=False, **_FLOAT32)
    for name, stride in (("hardtanh", 1), ("silu", 2))
]
_STATISTICS = (3, 19), (19,), Uniform((19,), 0.5, 2), (19,), (19,), (19,)
ROWS += [Row("batch_norm_factors", normalised, [_STATISTICS], special=False, **_FLOAT32)]
