"""Index widths, on tensors of more than 2**31 elements. Needs 12 GB, and EAGERFLOW_TEST_HUGE=1.

Inputs are mappings of zeros with values only at both ends, so they take no memory. A result's ends must be
what the same call gives for the ends alone.
"""

import math
import mmap
import os

import numpy as np
import pytest

import eagerflow as ef
import eagerflow.nn.functional as F
from eagerflow import nn
from eagerflow._core.dispatch.backends import only_backends
from eagerflow.quantization import QuantizedConv

pytestmark = pytest.mark.skipif(not os.environ.get("EAGERFLOW_TEST_HUGE"), reason="set EAGERFLOW_TEST_HUGE=1")
END = 2
IMAGE = (64, 64, 16)  # channels last


def values(*shape):
    return ef.tensor(np.random.default_rng(0).standard_normal(shape, np.float32))


def hollow(*item, dtype=np.float32):
    """Just enough items that the last `END` lie wholly past element 2**31."""
    shape = (-(-(2**31) // math.prod(item)) + END, *item)
    memory = mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    array = np.frombuffer(memory, dtype).reshape(shape)
    filled = values(2 * END, *item).numpy()
    array[:END], array[-END:] = np.split(filled if dtype is np.float32 else abs(filled) * 40, 2)
    return ef.from_numpy(array)


def ends(tensor):
    return ef.cat([tensor[:END], tensor[-END:]])


def image(x):
    return x.permute(0, 3, 1, 2)


def gradient(function, x, wrt=None):
    """Of the sum of squares, for `x` or for a weight."""
    leaf = (x if wrt is None else wrt).detach().requires_grad_()
    with ef.enable_grad():
        output = function(leaf) if wrt is None else function(x, leaf)
    return ef.autograd.grad(output, leaf, output.detach())[0]


def seeded(make, *arguments):
    ef.manual_seed(0)
    return make(*arguments)


def check(function, x, backend, part=ends):
    expected = function(ends(x))
    with only_backends(backend, "onednn"), ef.profiler.profile() as profile:
        actual = function(x)
    assert backend in {each.backend for each in profile.events()}
    expected = expected.double().numpy()
    np.testing.assert_allclose(part(actual).double().numpy(), expected, atol=1e-4 * abs(expected).max())


@pytest.fixture(autouse=True)
def without_gradients():
    with ef.no_grad():
        yield


def attend(x):
    return F.scaled_dot_product_attention(x[:, :, :5], x[:, :, -40:], x[:, :, -40:])


def conv(x, outputs, kernel, **options):
    return F.conv2d(image(x), values(outputs, 16 // options.get("groups", 1), kernel, kernel), **options)


BY_ITEM = {
    "elementwise": ("native", (), lambda x: x * 3),
    "strided elementwise": ("native", (1024,), lambda x: x[:, ::64].tanh()),
    "row add": ("native", (1024,), lambda x: x + values(1024)),
    "cast": ("native", (), lambda x: x.bfloat16()),
    "row sums": ("native", (1024,), lambda x: x.sum(1)),
    "column maxima": ("native", (1024, 64), lambda x: x.amax(1)),
    "softmax": ("native", (1024,), lambda x: x.softmax(1)),
    "cross entropy gradient": (
        "native",
        (1024,),
        lambda x: gradient(lambda x: F.cross_entropy(x, ef.full((len(x),), 7), reduction="none"), x),
    ),
    "batch norm": ("native", IMAGE, lambda x: F.batch_norm(image(x), values(16), values(16).exp())),
    "max pooling gradient": ("native", IMAGE, lambda x: gradient(lambda x: F.max_pool2d(x, 2, 8), image(x))),
    "depthwise gradient": (
        "native",
        IMAGE,
        lambda x: gradient(lambda x: conv(x, 16, 2, stride=8, groups=16), x),
    ),
    "winograd": ("native", (32, 32, 64), lambda x: F.conv2d(image(x), values(32, 64, 3, 3))),
    "resampling": ("native", IMAGE, lambda x: F.interpolate(image(x), (8, 8), mode="bilinear")),
    "attention": ("native", (2, 4096, 16), attend),
    "recurrence": (
        "native",
        (1024,),
        lambda x: seeded(nn.LSTM, 2, 16)(x[:, :32].view(-1, 16, 2).transpose(0, 1))[1][1][0],
    ),
    "activation on onednn": ("onednn", (), lambda x: x.tanh()),
    "softmax on onednn": ("onednn", (1024,), lambda x: x.softmax(1)),
    "reorder on onednn": ("onednn", (64, 64), lambda x: x.mT.contiguous()),
    "layer norm": ("native", (1024,), lambda x: F.layer_norm(x, (1024,))),
    "linear": ("onednn", (1024,), lambda x: F.linear(x, values(4, 1024))),
    "linear gradient": ("onednn", (1024,), lambda x: gradient(lambda x: F.linear(x, values(4, 1024)), x)),
    "batched product": ("onednn", (256, 256), lambda x: x @ x[:, :, :2]),
    "convolution": ("onednn", IMAGE, lambda x: conv(x, 8, 2, stride=8)),
    "pointwise gradient": ("onednn", IMAGE, lambda x: gradient(lambda x: conv(x, 2, 1), x)),
    "average pooling gradient": (
        "onednn",
        IMAGE,
        lambda x: gradient(lambda x: F.avg_pool2d(x, 2, 8), image(x)),
    ),
    "int8 convolution": (
        "native",
        IMAGE,
        lambda x: QuantizedConv(seeded(nn.Conv2d, 16, 8, 2, 8), 0, 2)(image(x)).sum((2, 3)),
    ),
}
TOTALS = {
    "sum": ("native", (), lambda x: x.sum()),
    "column sums": ("native", (1024,), lambda x: x.sum(0)),
    "linear weight gradient": ("onednn", (1024,), lambda x: gradient(F.linear, x, values(4, 1024))),
    "convolution weight gradient": (
        "onednn",
        IMAGE,
        lambda x: gradient(lambda x, weight: F.conv2d(image(x), weight, stride=8), x, values(8, 16, 2, 2)),
    ),
    "depthwise weight gradient": (
        "native",
        IMAGE,
        lambda x: gradient(
            lambda x, weight: F.conv2d(image(x), weight, None, 8, groups=16), x, values(16, 1, 2, 2)
        ),
    ),
}


@pytest.mark.parametrize("name", BY_ITEM)
def test_items_past_the_limit(name):
    backend, item, function = BY_ITEM[name]
    check(function, hollow(*item), backend)


@pytest.mark.parametrize("name", TOTALS)
def test_totals_over_all_items(name):
    backend, item, function = TOTALS[name]
    check(function, hollow(*item), backend, part=lambda total: total)


def test_a_product_with_one_side_past_the_limit():
    x = hollow()
    np.testing.assert_allclose((x[None] @ x[:, None]).item(), ends(x).square().sum().item(), rtol=1e-5)
    np.testing.assert_allclose(ends(x[:, None] @ ef.full((1, 1), 2.0))[:, 0].numpy(), ends(x).numpy() * 2)


def test_rows_further_apart_than_the_limit():
    x = hollow().as_strided((2, END), (2**31, 1))
    weight = values(8192, END)
    np.testing.assert_allclose(F.linear(x, weight).numpy(), x.numpy() @ weight.numpy().T, atol=1e-5)
    np.testing.assert_allclose((weight @ x).numpy(), weight.numpy() @ x.numpy(), atol=1e-5)


def test_transposing_bytes():
    check(lambda x: x.mT.contiguous(), hollow(256, 256, dtype=np.uint8), "native")


def test_embedding_and_its_gradient():
    table = hollow(1024)
    indices = ef.tensor([0, 1, len(table) - 2, len(table) - 1])
    assert ef.equal(F.embedding(indices, table), ends(table))
    assert ef.equal(ends(gradient(lambda table: F.embedding(indices, table), table)), ends(table))


def test_dropout_and_random_fills():
    kept = F.dropout(hollow(1024), 0.5)[-END:].clone()
    assert 0.4 < (kept == 0).float().mean() < 0.6
    assert ((kept == 0) | (kept == 2 * values(2 * END, 1024)[END:])).all()
    tail = ef.rand(2**31 + 4096)[-4096:]
    assert 0.45 < tail.mean() < 0.55 and tail.unique().numel() > 4000


def test_an_optimizer_step():
    grad = hollow(1024)
    parameter = ef.ones(grad.shape)
    parameter.grad = grad
    ef.optim.SGD([parameter], lr=1).step()
    assert ef.equal(ends(parameter), 1 - ends(grad))
