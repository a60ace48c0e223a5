"""Quantized tensors, beside PyTorch's."""

import copy
import io

import numpy as np
import pytest
import torch

import eagerflow as ef
from tests.surface.test_seldom import noise

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def described(value):
    if getattr(value, "is_quantized", False):
        return str(value.qscheme())[-10:], described(value.int_repr()), described(value.dequantize())
    return (str(value.dtype).partition(".")[2], value.tolist()) if hasattr(value, "dtype") else value


def alike(program):
    ours, theirs = (program(T, noise(T, 2, 3, 4, 6, dtype=np.float32) * 9) for T in (ef, torch))
    for at, (found, expected) in enumerate(zip(ours, theirs, strict=True)):
        assert described(found) == described(expected), at


@pytest.mark.parametrize("dtype", ["qint8", "quint8", "qint32"])
def test_one_scale(dtype):
    def program(T, x):
        q = T.quantize_per_tensor(x, 0.1, 10, getattr(T, dtype))
        return (
            q, q.dtype == getattr(T, dtype), q.q_scale(), q.q_zero_point(), q.element_size(),
            q[1], q.transpose(0, 2).reshape(-1), q[0, 0, 0, 1].item(), T.relu(q),
            q == q.flip(0), q.equal(q.clone()),
            copy.deepcopy(q), *T.dequantize([q]), x.double().dequantize(), q.device.type, q.requires_grad,
            T.quantized_max_pool2d(q, [2, 2], [1, 2], [1, 0]), T.quantized_max_pool1d(q[0], [3]),
        )  # fmt: skip

    alike(program)


def test_a_scale_for_each_channel():
    def program(T, x):
        q = T.quantize_per_channel(x, T.tensor([0.1, 2, 0.25]), T.tensor([0, 1, -5]), 1, T.qint8)
        return q, q.clone(), q.q_per_channel_scales(), q.q_per_channel_zero_points(), q.q_per_channel_axis()

    alike(program)


@pytest.mark.parametrize("dtype", ["qint8", "quint8"])
@pytest.mark.parametrize("halved", [False, True])
def test_a_scale_from_the_values(dtype, halved):
    def program(T, x):
        inputs = x, x.abs() + 1, -x.abs(), x * 0, x * 1e-7
        found = [T.quantize_per_tensor_dynamic(each, getattr(T, dtype), halved) for each in inputs]
        return *found, *(each.q_zero_point() for each in found)

    alike(program)


def test_batch_norm():
    def program(T, x):
        q, values = T.quantize_per_tensor(x, 0.25, 100, T.quint8), T.tensor([1.0, 4, 0.25])
        return [T.quantized_batch_norm(q, values, values / 7, values / 3, values, 1e-5, 0.37, 90)]

    alike(program)


@pytest.mark.parametrize(
    "use",
    [
        lambda q: q + 1, lambda q: ef.ones(2) * q, lambda q: ef.cat([q, q]), lambda q: ef.ones(2).copy_(q),
        lambda q: q.float(), lambda q: q.view(ef.int8), lambda q: q.tolist(), np.asarray, ef.tensor,
        lambda q: ef.as_tensor(q, dtype=ef.float32), ef.nn.Linear(2, 2), lambda q: q.data, int,
        lambda q: ef.save(q, io.BytesIO()), lambda q: ef.ones(4)[q], lambda q: q.q_per_channel_axis(),
    ],
)  # fmt: skip
def test_levels_never_pass_for_values(use):
    with pytest.raises((RuntimeError, TypeError), match="quantized"):
        use(ef.quantize_per_tensor(ef.ones(2), 0.5, 1, ef.quint8))


def test_bad_arguments():
    x = ef.ones(2, 2)
    for call, words in [
        (lambda: ef.quantize_per_tensor(x, 0.0, 0, ef.qint8), "scales above 0"),
        (lambda: ef.quantize_per_tensor(x, 1.0, -1, ef.quint8), "from 0 to 255"),
        (lambda: ef.quantize_per_tensor(x * ef.nan, 1.0, 0, ef.qint8), "NaN"),
        (lambda: ef.quantize_per_tensor(x, 1.0, 0, ef.float32), "qint8, quint8 or qint32"),
        (lambda: ef.quantize_per_channel(x, ef.ones(3), ef.zeros(3).long(), 0, ef.qint8), "2 scales"),
        (lambda: ef.quantize_per_channel(x, x[0], x[0].long(), 0, ef.qint8).t(), "dequantize"),
        (x.q_scale, "expected a quantized tensor"),
    ]:
        with pytest.raises(RuntimeError, match=words):
            call()
