"""Ops that leave NumPy or oneDNN only at some sizes: PyTorch's numbers, from the native backend."""

import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow._backends.native import library

if not library.available():
    pytest.skip("the native library is not built", allow_module_level=True)

IMAGE = 5, 12, 29, 31
layouts = pytest.mark.parametrize("layout", ["contiguous_format", "channels_last"])
needs_wide_vectors = pytest.mark.skipif(
    not library.can("fuse_multiply_add"), reason="the kernel is not chosen"
)


def normal(*shape, mean=0.0):
    return (np.random.default_rng(shape).standard_normal(shape) + mean).astype(np.float32)


def integers(low, high, *shape):
    return np.random.default_rng(shape).integers(low, high, shape)


def results(T, dtype, function, arrays, layout):
    inputs = [
        T.tensor(each, dtype=dtype, requires_grad=True) if each.dtype == np.float32 else T.tensor(each)
        for each in arrays
    ]
    first = inputs[0].contiguous(memory_format=getattr(T, layout))
    output = function(T, first, *inputs[1:])
    output.backward(T.tensor(normal(*output.shape, 1)[..., 0], dtype=dtype))
    return [output.detach().numpy(), *(each.grad.numpy() for each in inputs if each.requires_grad)]


def check(ops, function, *arrays, layout="contiguous_format"):
    """The output and the gradients match PyTorch's in float64, and every call of `ops` was native."""
    with ef.profiler.profile() as profiler:
        ours = results(ef, ef.float32, function, arrays, layout)
    for op in ops.split():
        assert {each.backend for each in profiler.events() if each.name == op} == {"native"}, op
    for actual, expected in zip(ours, results(torch, torch.float64, function, arrays, layout), strict=True):
        np.testing.assert_allclose(actual, expected, 0, 1e-5 * np.abs(expected).max())


@layouts
@pytest.mark.parametrize(("groups", "mean"), [(1, 0), (3, 0), (12, 0), (3, 1e4)])
def test_group_norm(layout, groups, mean):
    check(
        "group_norm group_norm_backward",
        lambda T, x, weight, bias: T.nn.functional.group_norm(x, groups, weight, bias),
        normal(*IMAGE, mean=mean), normal(12), normal(12, mean=1), layout=layout,
    )  # fmt: skip


def test_instance_norm():
    check("group_norm group_norm_backward", lambda T, x: T.nn.functional.instance_norm(x), normal(*IMAGE))


def test_gradient_penalty_through_group_norm():
    def slope(T, x, weight):
        score = T.nn.functional.group_norm(x, 3, weight).sin().sum()
        return T.autograd.grad(score, x, create_graph=True)[0]

    check("group_norm", slope, normal(*IMAGE), normal(12))


@layouts
def test_where_and_masked_fill(layout):
    x, mask = normal(*IMAGE), normal(29, 1) > 0
    check("select_where", lambda T, x, mask, y: T.where(mask, x, y), x, mask, normal(31), layout=layout)
    check("select_where", lambda T, x, mask: (x * 2).masked_fill_(mask, -3), x, mask, layout=layout)


def test_sign():
    check("sign", lambda T, x: x.sign() * x.abs(), normal(*IMAGE).round())


def test_binary_cross_entropy():
    def loss(T, x, target):
        return T.nn.functional.binary_cross_entropy(x.sigmoid(), target.sigmoid(), reduction="none")

    check("elementwise_loss elementwise_loss_backward", loss, normal(*IMAGE), normal(*IMAGE, mean=1))
    with pytest.raises(RuntimeError, match="input should be between 0 and 1"):
        ef.nn.functional.binary_cross_entropy(ef.full(IMAGE, 1.5), ef.ones(IMAGE))


@pytest.mark.parametrize("start", [0, 1, 2])
def test_repeated_and_negative_indices(start):
    rows, columns = (
        integers(-IMAGE[start], IMAGE[start], 9, 1),
        integers(-IMAGE[start + 1], IMAGE[start + 1], 11),
    )
    before = (slice(None),) * start
    check("index index_put_", lambda T, x, *indices: x[before + indices], normal(*IMAGE), rows, columns)


def test_index_add():
    table, indices, rows = normal(70, 130), integers(0, 70, 600), normal(600, 130)
    check("scatter", lambda T, x, indices, rows: x.index_add(0, indices, rows), table, indices, rows)


def test_index_add_of_a_tensor_to_itself_reads_the_old_values():
    table, indices = normal(70, 130), integers(0, 70, 70)
    x = ef.tensor(table)
    x.index_add_(0, ef.tensor(indices), x)
    expected = torch.tensor(table).index_add(0, torch.tensor(indices), torch.tensor(table))
    np.testing.assert_allclose(x.numpy(), expected.numpy(), atol=1e-5)


@layouts
@pytest.mark.parametrize("name", ["cat", "stack"])
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_joins(layout, name, dim):
    pieces = normal(*IMAGE), normal(*IMAGE, mean=1)
    check(name, lambda T, *pieces: getattr(T, name)(pieces, dim), *pieces, layout=layout)


@layouts
@pytest.mark.parametrize("dim", [0, -2, -1])
def test_cumsum(layout, dim):
    check("cumsum", lambda T, x: x.cumsum(dim), normal(*IMAGE), layout=layout)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dim", [0, -1])
def test_sort_and_topk(dim, descending):
    x = normal(40, 50)
    check("sort", lambda T, x: x.sort(dim=dim, descending=descending).values, x)
    for k in (1, 20, 40):
        check("sort", lambda T, x, k=k: x.topk(k, dim, descending).values, x)

    special = np.float32([0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1, -1, 1e-45])[integers(0, 9, 40, 50)]
    ours, theirs = (
        T.tensor(special).argsort(dim=dim, descending=descending, stable=True) for T in (ef, torch)
    )
    assert ours.tolist() == theirs.tolist()


@needs_wide_vectors
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("kernel", "stride", "padding"), [((7, 7), 2, 3), ((4, 2), 1, "same")])
def test_input_gradient_of_a_convolution_with_few_channels(kernel, stride, padding):
    check(
        "conv2d_backward_input",
        lambda T, x, weight: T.nn.functional.conv2d(x, weight, None, stride, padding),
        normal(2, 3, 37, 54), normal(17, 3, *kernel),
    )  # fmt: skip


@needs_wide_vectors
def test_transposed_convolution_to_few_channels():
    check(
        "conv_transpose2d",
        lambda T, x, weight: T.nn.functional.conv_transpose2d(x, weight, None, (3, 2), 1, (2, 1)),
        normal(2, 19, 13, 51), normal(19, 3, 5, 4),
    )  # fmt: skip


@pytest.mark.parametrize("kernel", [3, 15])
def test_max_pooling_of_channels_that_end_inside_a_vector(kernel):
    check(
        "max_pool2d max_pool_backward",
        lambda T, x: T.nn.functional.max_pool2d(x, kernel, 2, 1),
        normal(2, 37, 19, 18), layout="channels_last",
    )  # fmt: skip
