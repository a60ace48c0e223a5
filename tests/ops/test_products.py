"""Matrix products and convolutions against PyTorch, on random shapes and layouts.

The values are small integers, so that every order of summation gives the same bits.
"""

import random

import numpy as np
import pytest

import eagerflow as ef
from eagerflow._core.dispatch.backends import only_backends
from eagerflow._ops.linalg.matmul import linear
from eagerflow.backends import onednn

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")
needs_onednn = pytest.mark.skipif(not onednn.is_available(), reason="needs oneDNN")


def operand(choose, shape):
    """Values, and a function that gives them a random layout in either library."""
    rank, kind = len(shape), choose.choice(["plain", "plain", "permuted", "sliced", "stepped", "expanded"])
    order = choose.sample(range(rank), rank) if kind == "permuted" or choose.random() < 0.2 else range(rank)
    whole, window = list(shape), [slice(None)] * rank
    for dim in choose.sample(range(rank), choose.randint(1, rank)) if rank else ():
        if kind == "sliced":
            whole[dim], window[dim] = shape[dim] + 3, slice(1, shape[dim] + 1)
        elif kind == "stepped":
            whole[dim], window[dim] = shape[dim] * 2, slice(None, None, 2)
        elif kind == "expanded":
            whole[dim] = 1
    values = np.random.default_rng(choose.getrandbits(32)).integers(-2, 3, [whole[dim] for dim in order])
    inverse = tuple(np.argsort(order).tolist())
    return values, lambda tensor: tensor.permute(inverse)[tuple(window)].expand(shape)


def evaluate(library, function, operands, dtype, second_order):
    leaves = [library.tensor(values, dtype=dtype, requires_grad=True) for values, _ in operands]
    output = function(library, *(arrange(leaf) for leaf, (_, arrange) in zip(leaves, operands)))
    rng = np.random.default_rng(0)

    def random_like(tensor):
        return library.tensor(rng.integers(-1, 2, tuple(tensor.shape)), dtype=dtype, requires_grad=True)

    seed = random_like(output)
    results = [output, *library.autograd.grad(output, leaves, seed, create_graph=second_order)]
    if second_order:
        total = sum((grad * random_like(grad).detach()).sum() for grad in results[1:])
        results += library.autograd.grad(total, [seed, *leaves[:2]])
    return [each.detach().numpy() for each in results]


def compare(choose, function, shapes):
    operands, second_order = [operand(choose, shape) for shape in shapes], choose.random() < 0.3
    expected = evaluate(torch, function, operands, torch.float64, second_order)
    for dtype in (ef.float32, ef.float64):
        for got, wanted in zip(evaluate(ef, function, operands, dtype, second_order), expected, strict=True):
            assert got.shape == wanted.shape
            np.testing.assert_array_equal(got, wanted, err_msg=f"{dtype} {shapes}")


def backends_of(function, prefix):
    with ef.profiler.profile() as profile:
        function()
    return {(event.name, event.backend) for event in profile.events() if event.name.startswith(prefix)}


@pytest.mark.parametrize("seed", range(120))
def test_matmul(seed):
    choose = random.Random(seed)
    rows, inner, columns = (choose.choice([1, 3, 17, 40, 65, 130]) for _ in range(3))
    batch = [choose.choice([1, 2, 5]) for _ in range(choose.randint(0, 3))]

    def shape(matrix):
        leading = [choose.choice([size, size, 1]) for size in batch[choose.choice([0, 0, 1, 3]) :]]
        return (inner,) if choose.random() < 0.15 else (*leading, *matrix)

    compare(choose, lambda library, a, b: a @ b, [shape((rows, inner)), shape((inner, columns))])


@pytest.mark.parametrize("seed", range(60))
def test_linear(seed):
    choose = random.Random(seed)
    inner, columns = (choose.choice([1, 10, 33, 128, 257]) for _ in range(2))
    leading = [choose.choice([1, 3, 12]) for _ in range(choose.randint(0, 3))]
    biases = choose.choice([[], [(columns,)], [(columns,)], [(1,)], [(*leading, columns)]])

    def function(library, input, weight, *bias):
        if library is ef:
            return linear(input, weight, *bias)
        return input @ weight.T + (bias[0] if bias else 0)

    compare(choose, function, [(*leading, inner), (columns, inner), *biases])


def convolution_case(choose, transposed):
    rank, groups = choose.choice([1, 2, 2, 3]), choose.choice([1, 1, 1, 2, 9, 16])
    inputs, outputs = (choose.choice([1, 1, 2] if groups > 2 else [1, 3, 8, 19]) for _ in range(2))

    def per_dim(*options):
        return tuple(choose.choice(options) for _ in range(rank))

    kernel, stride, dilation = per_dim(1, 2, 3, 3, 4), per_dim(1, 1, 2, 3), per_dim(1, 1, 1, 2, 3)
    options = {"stride": stride, "padding": per_dim(0, 1, 1, 3), "dilation": dilation, "groups": groups}
    if transposed:
        options["output_padding"] = tuple(choose.randrange(max(pair)) for pair in zip(stride, dilation))
        size = [2 * pad + choose.randint(1, 4) for pad in options["padding"]]
        weight = (inputs * groups, outputs, *kernel)
    else:
        size = [(k - 1) * gap + choose.randint(1, 7) for k, gap in zip(kernel, dilation)]
        weight = (outputs * groups, inputs, *kernel)
        if choose.random() < 0.2:
            options.update(stride=1, padding=choose.choice(["same", "valid"]))
    input = (*choose.choice([(), (1,), (3,), (3,)]), inputs * groups, *size)
    name = f"conv_transpose{rank}d" if transposed else f"conv{rank}d"
    return name, options, [input, weight, *choose.choice([[], [(outputs * groups,)]])]


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("seed", range(60))
def test_convolution(seed, transposed):
    choose = random.Random(seed)
    name, options, shapes = convolution_case(choose, transposed)
    compare(choose, lambda library, *tensors: getattr(library, name)(*tensors, **options), shapes)


@pytest.mark.parametrize("stride", [2, (1, 3)])
@pytest.mark.parametrize("channels", [1, 2, 3, 7, 8, 15, 16])
def test_strided_pointwise_weight_gradient_with_few_channels(channels, stride):
    shapes = [(3, channels, 60, 36), (12, channels, 1, 1)]
    compare(random.Random(channels), lambda library, x, w: library.conv2d(x, w, stride=stride), shapes)


@needs_onednn
@pytest.mark.parametrize(
    ("input", "weight", "options"),
    [
        ((2, 3, 16, 16), (16, 3, 7, 7), {"stride": 2, "padding": 3}),
        ((2, 16, 8, 8), (32, 16, 3, 3), {"padding": 1}),
        ((2, 3, 8, 8), (32, 3, 1, 1), {"stride": 2}),
        ((2, 24, 8, 8), (24, 1, 3, 3), {"groups": 24}),
        ((2, 24, 50), (24, 1, 4), {"groups": 24, "padding": "same"}),
        ((2, 4, 6, 6, 6), (8, 2, 2, 2, 2), {"groups": 2, "dilation": 2}),
    ],
)
def test_convolutions_run_on_onednn(input, weight, options):
    name = f"conv{len(input) - 2}d"
    x, w = ef.ones(input, requires_grad=True), ef.ones(weight, requires_grad=True)
    names = (name, f"{name}_backward_input", f"{name}_backward_weight")

    def step():
        getattr(ef, name)(x, w, **options).sum().backward()

    with only_backends("onednn"):
        assert backends_of(step, "conv") == {(each, "onednn") for each in names}
    with onednn.flags(enabled=False):
        assert backends_of(step, "conv") == {(each, "native") for each in names}


def test_products_run_on_fast_backends_and_copy_nothing():
    x, w, b = (ef.ones(shape, requires_grad=True) for shape in ((4, 64, 64), (32, 64), (32,)))
    heads, seed = x.detach().view(4, 64, 4, 16).transpose(1, 2), ef.ones(4, 64, 32)

    def step():
        linear(x, w, b).backward(seed)
        (x @ w.t()).backward(seed)
        return heads @ heads.transpose(-1, -2)

    found = backends_of(step, ("linear", "matmul", "reorder"))
    assert {name for name, _ in found} == {"linear", "matmul", "linear_backward_weight"}
    assert {backend for _, backend in found} <= {"native", "onednn"}


def test_a_column_with_gaps_runs_on_a_fast_backend():
    values = np.arange(4000, dtype=np.float32).reshape(1000, 4)
    x, column = ef.ones(400, 1), ef.tensor(values)[:, 1:2]
    assert backends_of(lambda: linear(x, column), "linear") < {("linear", "native"), ("linear", "onednn")}
    np.testing.assert_array_equal(linear(x, column).numpy(), np.tile(values[:, 1], (400, 1)))


@needs_onednn
def test_channels_last_flows_between_convolutions_unseen():
    w = ef.ones(8, 8, 3, 3)
    hidden = ef.conv2d(ef.ones(2, 8, 9, 9), w)
    assert backends_of(lambda: ef.conv2d(hidden.relu(), w), "reorder") == set()
    assert hidden.is_contiguous()
    assert hidden.stride() == (392, 49, 7, 1)


def test_a_channels_last_input_gives_a_channels_last_result():
    x = ef.ones(2, 5, 5, 3).permute(0, 3, 1, 2)
    assert ef.conv2d(x, ef.ones(4, 3, 3, 3)).stride() == (36, 1, 12, 4)


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
def test_a_cached_weight_is_dropped_by_every_kind_of_write(name):
    x, w = ef.ones(1, 16, 1, 1), ef.ones(16, 16, 3, 3)

    def assert_weight_is(value):
        for _ in range(3):
            assert getattr(ef, name)(x, w, padding=1).sum().item() == 256 * value

    assert_weight_is(1)
    w.mul_(2)
    assert_weight_is(2)
    w.data[:] = 3
    assert_weight_is(3)
    array = w.numpy()
    assert_weight_is(3)
    array[:] = 4
    assert_weight_is(4)


@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (19, 1), (19, 19), (20, 2)])
@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_a_special_value_reaches_only_its_own_outputs(channels, groups, special):
    values = np.ones((2, channels, 9, 9), np.float32)
    values[0, 0, 4, 0] = special
    results = []
    for library in (ef, torch):
        x = library.tensor(values, requires_grad=True)
        w = library.ones(channels, channels // groups, 3, 3, requires_grad=True)
        y = library.conv2d(x, w, padding=1, groups=groups)
        results.append([y.detach(), *library.autograd.grad(y, (x, w), library.ones(*y.shape))])
    for got, wanted in zip(*results):
        np.testing.assert_array_equal(got.numpy(), wanted.numpy())


def test_enormous_strides_and_dilations_are_computed():
    x = ef.ones(1, 1, 4, 4)
    assert ef.conv2d(x, ef.ones(1, 1, 2, 2), stride=2**40).item() == 4
    assert ef.conv2d(x, ef.ones(1, 1, 1, 1), dilation=2**40).sum().item() == 16
    assert ef.conv2d(x, ef.ones(1, 1, 3, 3), dilation=2**33, padding=2**33).sum().item() == 16


def ones(*shape, dtype=None):
    return ef.ones(shape, dtype=dtype)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ones(2, 3) @ ones(4, 5), RuntimeError, "inner sizes 3 and 4"),
        (lambda: ones(2, 2, 3) @ ones(3, 3, 5), RuntimeError, "do not broadcast"),
        (lambda: ones() @ ones(3), RuntimeError, "at least 1-d"),
        (lambda: ones(3) @ ones(3, dtype=ef.float64), RuntimeError, "same dtype"),
        (lambda: ones(3, dtype=ef.bool) @ ones(3, dtype=ef.bool), NotImplementedError, "bool"),
        (lambda: ef.matmul(ones(3), [1, 2, 3]), TypeError, "must be a Tensor"),
        (lambda: ef.mm(ones(2, 2, 2), ones(2, 2)), RuntimeError, "mm: expected a 2-d"),
        (lambda: ef.bmm(ones(1, 2, 2), ones(3, 2, 2)), RuntimeError, "one batch size"),
        (lambda: ef.addmm(ones(3, 2, 2), ones(2, 2), ones(2, 2)), RuntimeError, "does not broadcast"),
        (lambda: linear(ones(2, 3), ones(4, 5)), RuntimeError, "in_features=3"),
        (lambda: linear(ones(2, 3), ones(4, 3), ones(3)), RuntimeError, "bias"),
        (lambda: ef.conv2d(ones(8, 1, 9, 9), ones(4, 3, 3, 3)), RuntimeError, "3 input channels, got 1"),
        (lambda: ef.conv2d(ones(9, 9), ones(4, 1, 3, 3)), RuntimeError, "unbatched"),
        (lambda: ef.conv2d(ones(1, 9, 9), ones(1, 3, 3)), RuntimeError, "4D weight"),
        (lambda: ef.conv1d(ones(1, 2), ones(1, 1, 3)), RuntimeError, "kernel size"),
        (lambda: ef.conv1d(ones(1, 0), ones(1, 1, 1), padding=1), RuntimeError, "only the batch"),
        (lambda: ef.conv1d(ones(1, 5), ones(1, 1, 0)), RuntimeError, "not empty"),
        (lambda: ef.conv1d(ones(1, 5), ones(2, 1, 3), ones(3)), RuntimeError, "bias"),
        (lambda: ef.conv1d(ones(1, 5), ones(1, 1, 3), stride=0), RuntimeError, "stride"),
        (lambda: ef.conv1d(ones(1, 5), ones(1, 1, 3), stride=(1, 1)), RuntimeError, "stride"),
        (lambda: ef.conv1d(ones(1, 5), ones(1, 1, 3), stride=1.5), TypeError, "integers"),
        (lambda: ef.conv1d(ones(1, 5), ones(1, 1, 3), padding=-1), RuntimeError, "padding"),
        (lambda: ef.conv1d(ones(1, 5), ones(1, 1, 3), padding="full"), RuntimeError, "'same'"),
        (lambda: ef.conv1d(ones(1, 5), ones(1, 1, 3), None, 2, "same"), RuntimeError, "stride of 1"),
        (lambda: ef.conv1d(ones(2, 5), ones(3, 1, 3), groups=2), RuntimeError, "groups"),
        (lambda: ef.conv1d(ones(1, 5, dtype=ef.float64), ones(1, 1, 3)), RuntimeError, "same dtype"),
        (
            lambda: ef.conv_transpose1d(ones(1, 5), ones(1, 1, 3), output_padding=1),
            RuntimeError,
            "output_pad",
        ),
        (lambda: ef.conv_transpose1d(ones(1, 2), ones(1, 1, 3), padding=2), RuntimeError, "output size"),
        (lambda: ef.conv_transpose1d(ones(1, 2), ones(1, 2, 3), ones(1)), RuntimeError, "bias"),
        (lambda: ef.conv_transpose1d(ones(1, 2), ones(1, 1, 3), stride=0), RuntimeError, "stride"),
    ],
)
def test_bad_arguments_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
