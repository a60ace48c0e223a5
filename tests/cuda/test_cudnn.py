"""The cuDNN, cuBLAS and pooling planners against the CPU, forward and backward."""

import copy
import threading
from functools import partial

import pytest

import eagerflow as ef
from eagerflow import nn
from eagerflow._backends.cuda.cudnn import library
from eagerflow._backends.cuda.cudnn.api import Constant
from eagerflow.backends import cudnn as switches
from eagerflow.nn import functional as F

from . import libraries
from .conftest import TIER

pytestmark = pytest.mark.usefixtures("cuda")
TOLERANCES = {ef.float32: 1e-4, ef.float64: 1e-9, ef.float16: 1e-2, ef.bfloat16: 6e-2}
every_dtype = pytest.mark.parametrize("dtype", TOLERANCES if TIER else [ef.float32], ids=str)


@pytest.fixture(autouse=True)
def _exact():
    ef.manual_seed(0)
    with switches.flags(enabled=True, allow_tf32=False):
        yield


@pytest.fixture
def stand_in(cuda):
    if cuda != "double":
        pytest.skip("looks inside the stand-in")
    return libraries.cudnn


def assert_same(found, expected, dtype=ef.float32):
    for mine, theirs in zip(found, expected, strict=True):
        assert mine.device.type == "cuda"
        limit = TOLERANCES[dtype] * max(1, float(theirs.detach().nan_to_num(0, 0, 0).abs().max()))
        ef.testing.assert_close(mine.cpu().double(), theirs.double(), rtol=0, atol=limit, equal_nan=True)


def with_gradients(outputs, leaves, **options):
    weights = [ef.arange(each.numel()).sin().half().bfloat16().view(each.shape).to(each) for each in outputs]
    return [*outputs, *ef.autograd.grad(outputs, leaves, weights, **options)]


def check(function, inputs, ran, dtype=ef.float32):
    """`inputs` are tensors or shapes. `ran` maps the start of an op's name to its backend."""
    inputs = [(ef.randn(each) if isinstance(each, tuple) else each).to(dtype) for each in inputs]
    on_host = [each.double().clone().requires_grad_() for each in inputs]
    on_device = [each.cuda().requires_grad_() for each in inputs]
    with ef.profiler.profile() as profile:
        found = with_gradients([function(*on_device)], on_device)
    assert found[0].dtype is dtype
    assert_same(found, with_gradients([function(*on_host)], on_host), dtype)
    for start, backend in ran.items():
        assert {each.backend for each in profile.events() if each.name.startswith(start)} == {backend}


def last(input):
    return input.movedim(1, -1).contiguous().movedim(-1, 1)


CONVOLUTIONS = {
    "plain": (partial(F.conv2d, padding=1), (2, 3, 6, 5), (4, 3, 3, 3), (4,)),
    "groups": (partial(F.conv2d, stride=(2, 3), dilation=(1, 2), groups=2), (2, 4, 8, 9), (6, 2, 3, 2)),
    "depthwise": (partial(F.conv2d, padding=1, groups=3), (1, 3, 4, 4), (3, 1, 3, 3)),
    "channels_last": (lambda x, w: F.conv2d(last(x), w, stride=2), (2, 3, 5, 5), (4, 3, 1, 1)),
    "misaligned": (lambda x, w: F.conv2d(x[1:], w), (2, 1, 3, 3), (2, 1, 2, 2)),
    "asymmetric": (partial(F.conv2d, padding="same"), (2, 3, 5, 4), (2, 3, 4, 2), (2,)),
    "1d": (partial(F.conv1d, padding="same", dilation=3), (2, 3, 9), (4, 3, 2), (4,)),
    "3d": (partial(F.conv3d, padding=(1, 0, 2)), (1, 2, 3, 4, 3), (3, 2, 2, 3, 1), (3,)),
    "transposed": (
        partial(F.conv_transpose2d, stride=2, padding=1, output_padding=1),
        (2, 3, 4, 3),
        (3, 2, 3, 3),
    ),
    "unread": (partial(F.conv_transpose1d, dilation=3, padding=1, output_padding=2), (2, 3, 4), (3, 2, 2)),
}


@every_dtype
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(name, dtype):
    function, *shapes = CONVOLUTIONS[name]
    check(function, shapes, {"conv": "cudnn"}, dtype)


def test_convolution_switches(stand_in):
    input, weight = ef.ones(1, 2, 3, 3).cuda(), ef.ones(2, 2, 2, 2).cuda()

    def chosen(**flags):
        with switches.flags(enabled=True, **flags):
            F.conv2d(input, weight)
        return stand_in.algorithm, stand_in.math

    assert chosen() == (0, Constant.DEFAULT_MATH)
    assert chosen(allow_tf32=False) == (0, Constant.FMA_MATH)
    assert chosen(deterministic=True)[0] == 1
    before = stand_in.calls["FindConvolutionForwardAlgorithmEx"]
    assert [chosen(benchmark=True)[0], chosen(benchmark=True)[0]] == [1, 1]
    assert stand_in.calls["FindConvolutionForwardAlgorithmEx"] == before + 1


def test_what_cudnn_refuses_or_is_denied_goes_to_the_next_backend(stand_in):
    stand_in.refused = {"PoolingForward", "PoolingBackward"}
    check(partial(F.avg_pool2d, kernel_size=2), [(1, 2, 4, 4)], {"avg_pool": "nvrtc"})
    with switches.flags(enabled=False):
        before = stand_in.calls.copy()
        check(F.conv2d, [(1, 2, 3, 3), (2, 2, 2, 2)], {})
        # The collector may free the descriptors of earlier plans at any time.
        assert [name for name in stand_in.calls - before if not name.startswith("Destroy")] == []


def test_a_convolution_that_cudnn_declines_warns(stand_in):
    stand_in.refused = {"GetConvolutionForwardAlgorithm_v7"}
    with pytest.warns(UserWarning, match="cuDNN does not support a convolution"):
        check(F.conv2d, [(1, 2, 3, 3), (2, 2, 2, 2)], {})


@pytest.mark.parametrize("status", [2000, 3005, 3006, 3007, 3008, 3009])
def test_a_wrong_call_driver_gpu_or_install_raises(stand_in, status):
    stand_in.refused, stand_in.status = {"GetConvolutionForwardAlgorithm_v7"}, status
    with pytest.raises(RuntimeError, match="cuDNN failed in .*\n.* set eagerflow.backends.cudnn.enabled"):
        F.conv2d(ef.ones(1, 2, 3, 3).cuda(), ef.ones(2, 2, 2, 2).cuda())


def test_each_thread_has_a_handle_on_its_current_stream(stand_in):
    handles = [library.library().handle()]
    thread = threading.Thread(target=lambda: handles.append(library.library().handle()))
    thread.start()
    thread.join()
    assert handles[0] is library.library().handle() is not handles[1]
    with ef.cuda.stream(ef.cuda.Stream()):  # the stand-ins refuse a handle that is on another
        check(lambda x: (x @ x).softmax(0), [(2, 2)], {"softmax": "cudnn", "matmul": "cublas"})


@pytest.mark.parametrize("version", [8907, 100000])
def test_a_wrong_version_is_named(version):
    other = libraries.Cudnn()
    other.version = version
    with pytest.raises(RuntimeError, match=f"expected cuDNN 9 .* got version {version}; pip install"):
        library.Cudnn(other)


POOLS = {
    "padded": (partial(F.avg_pool2d, kernel_size=3, stride=2, padding=1), (2, 3, 6, 7), "cudnn"),
    "excluded": (
        partial(F.avg_pool1d, kernel_size=3, padding=1, count_include_pad=False),
        (2, 3, 8),
        "cudnn",
    ),
    "3d": (partial(F.avg_pool3d, kernel_size=(1, 2, 2)), (1, 2, 2, 5, 4), "cudnn"),
    "even": (partial(F.adaptive_avg_pool2d, output_size=(2, 1)), (2, 3, 4, 5), "cudnn"),
    "uneven": (partial(F.adaptive_avg_pool2d, output_size=(3, 7)), (2, 3, 5, 4), "nvrtc"),
    "ceil": (
        partial(F.avg_pool2d, kernel_size=3, stride=2, padding=1, ceil_mode=True),
        (1, 2, 6, 6),
        "nvrtc",
    ),
    "divisor": (partial(F.avg_pool2d, kernel_size=2, divisor_override=3), (1, 2, 4, 5), "nvrtc"),
    "max": (partial(F.max_pool2d, kernel_size=3, stride=2, padding=1, ceil_mode=True), (2, 3, 6, 7), "nvrtc"),
    "dilated": (
        partial(F.max_pool3d, kernel_size=2, stride=1, padding=1, dilation=2),
        (1, 2, 3, 4, 5),
        "nvrtc",
    ),
    "adaptive_max": (partial(F.adaptive_max_pool1d, output_size=3), (2, 3, 7), "nvrtc"),
}


@pytest.mark.parametrize("arrange", [ef.clone, last])
@pytest.mark.parametrize("name", POOLS)
def test_pooling(name, arrange):
    function, shape, backend = POOLS[name]
    check(lambda x: function(arrange(x)), [shape], {function.func.__name__: backend})


@pytest.mark.parametrize("name", ["padded", "max"])
def test_pooling_in_half_precision(name):
    function, shape, backend = POOLS[name]
    check(function, [shape], {function.func.__name__: backend}, ef.float16)


def test_max_pooling_keeps_nan_infinity_and_the_first_of_a_tie():
    input = ef.randint(3, (2, 2, 6, 7)).float()
    input[0, 0], input[1, 1, 2, 2:4] = -ef.inf, ef.nan
    pool = partial(F.max_pool2d, kernel_size=3, stride=2, padding=1, return_indices=True)
    assert_same(pool(input.cuda()), pool(input))


def test_max_pooling_of_integers_and_its_second_gradient():
    def second(input):
        output = F.max_pool2d(input.requires_grad_(), 2, 1)
        (first,) = ef.autograd.grad(output.square().sum(), input, create_graph=True)
        return ef.autograd.grad(first.square().sum(), input)

    input = ef.randint(-128, 0, (1, 2, 4, 5), dtype=ef.int8)
    assert_same([F.max_pool2d(input.cuda(), 2, padding=1)], [F.max_pool2d(input, 2, padding=1)])
    assert_same(second(input.float().cuda()), second(input.float()))


@every_dtype
@pytest.mark.parametrize("shape", [(6, 3), (2, 3, 5), (2, 4, 3, 2)])
def test_batch_norm(shape, dtype):
    def affine(input, weight, bias):
        return F.batch_norm(last(input), None, None, weight, bias, training=True)

    check(affine, [shape, shape[1:2], shape[1:2]], {"batch_norm": "cudnn"}, dtype)
    check(
        lambda input: F.batch_norm(input, None, None, training=True), [shape], {"batch_norm": "cudnn"}, dtype
    )


def test_batch_norm_keeps_a_variance_far_below_eps_and_evaluates_in_place():
    layer, input = nn.BatchNorm2d(3, momentum=1), ef.randn(4, 3, 2, 2) * 1e-6
    moved = copy.deepcopy(layer).cuda()
    layer(input), moved(input.cuda())
    assert_same([moved.running_var * 1e12], [layer.running_var * 1e12])
    with ef.no_grad():
        assert_same([moved.eval()(input.cuda() + 1)], [layer.eval()(input + 1)])


@every_dtype
@pytest.mark.parametrize("function", [ef.softmax, ef.log_softmax])
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_softmax(function, dim, dtype):
    check(lambda x: function(x.transpose(0, 2) * 1, dim), [(3, 4, 5)], {function.__name__: "cudnn"}, dtype)


def test_softmax_of_an_undefined_row_is_nan():
    input = ef.tensor([[0, ef.nan], [0, ef.inf], [-ef.inf, -ef.inf], [0, -ef.inf]])
    for function in (ef.softmax, ef.log_softmax):
        assert_same([function(input.cuda(), 1)], [function(input, 1)])


PRODUCTS = {
    "matrices": (ef.matmul, (3, 4), (4, 5)),
    "dot": (ef.matmul, (4,), (4,)),
    "row": (ef.matmul, (4,), (2, 4, 3)),
    "column": (ef.matmul, (2, 3, 4), (4,)),
    "outer": (ef.matmul, (3, 1), (1, 4)),
    "batched": (lambda a, b: a.mT @ b.mT, (2, 3, 4, 5), (2, 3, 2, 4)),
    "broadcast": (ef.matmul, (3, 4), (2, 4, 5)),
    "crossed": (ef.matmul, (2, 1, 3, 4), (3, 4, 2)),
    "heads": (lambda a, b: a.transpose(1, 2) @ b.permute(0, 2, 3, 1), (2, 3, 2, 4), (2, 5, 2, 4)),
    "gaps": (lambda a, b: a[::2, 1:] @ b[:, ::2], (5, 4), (3, 6)),
    "expanded": (lambda a, b: a.expand(3, 4) @ b, (1, 4), (4, 2)),
    "linear": (F.linear, (2, 3, 4), (5, 4), (5,)),
    "linear_vector": (F.linear, (3, 4), (4,)),
}


@every_dtype
@pytest.mark.parametrize("name", PRODUCTS)
def test_product(name, dtype):
    function, *shapes = PRODUCTS[name]
    check(function, shapes, {("matmul", "linear"): "cublas"}, dtype)


def test_product_switches(stand_in, monkeypatch):
    input, matmul = ef.ones(2, 2).cuda(), ef.backends.cuda.matmul
    for allowed, compute in ((False, 68), (True, 77)):
        monkeypatch.setattr(matmul, "allow_tf32", allowed)
        input @ input
        assert libraries.cublas.compute == compute
    assert ef.get_float32_matmul_precision() == "high"
    monkeypatch.setattr(matmul, "allow_fp16_reduced_precision_reduction", False)
    input.half() @ input.half()
    assert libraries.cublas.mode == 16


def recur(layer, input, state, lengths=None):
    state = [each.to(input).requires_grad_() for each in state[: 1 + isinstance(layer, nn.LSTM)]]
    given = input.requires_grad_()
    if lengths:
        input = nn.utils.rnn.pack_padded_sequence(input, lengths, enforce_sorted=False)
    output, end = layer(input, tuple(state) if len(state) > 1 else state[0])
    outputs = [output.data if lengths else output, *(end if len(state) > 1 else [end])]
    return outputs, [given, *state, *layer.parameters()]


def check_layer(layer, lengths=None, dtype=ef.float32, change=None, differentiate=with_gradients):
    moved = copy.deepcopy(layer).to("cuda", dtype)
    layer = layer.to(dtype).double()
    if change:
        change(moved)
    input = ef.randn(3, 3, 2).to(dtype)
    state = ef.randn(2, layer.num_layers * (1 + layer.bidirectional), 3, 3).to(dtype)
    with ef.profiler.profile() as profile:
        found = differentiate(*recur(moved, input.cuda(), state, lengths))
    assert_same(found, differentiate(*recur(layer, input.double().clone(), state, lengths)), dtype)
    return moved, [each.name for each in profile.events() if each.backend == "cudnn"]


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN, partial(nn.RNN, nonlinearity="relu")])
@pytest.mark.parametrize(
    ("options", "lengths"),
    [({"batch_first": True, "bias": False}, None), ({"num_layers": 2, "bidirectional": True}, [2, 3, 1])],
)
def test_recurrent_layers(kind, options, lengths):
    assert check_layer(kind(2, 3, **options), lengths)[1] == ["rnn_stack", "rnn_stack_backward"]


@every_dtype
def test_lstm_in_every_dtype(dtype):
    assert check_layer(nn.LSTM(2, 3, 2), dtype=dtype)[1] == ["rnn_stack", "rnn_stack_backward"]


def test_autocast_gives_cudnn_half_precision():
    layer, input = nn.GRU(2, 3), ef.randn(4, 2, 2)
    moved = copy.deepcopy(layer).cuda()
    with ef.autocast("cuda"):
        output = moved(input.cuda())[0]
    assert output.dtype is ef.float16
    expected = with_gradients([layer(input)[0]], list(layer.parameters()))
    assert_same(with_gradients([output], list(moved.parameters())), expected, ef.float16)


def test_dropout_runs_the_layers_one_at_a_time():
    assert check_layer(nn.GRU(2, 3, 2, dropout=1.0, bidirectional=True))[1].count("rnn_stack") == 2


def test_the_block_is_read_in_place_only_if_it_is_intact_and_as_cudnn_has_it(stand_in):
    def read_in_place(change=None):
        layer, ran = check_layer(nn.LSTM(2, 3, 2), change=change)
        assert ran
        return stand_in.weight_space == layer.weight_ih_l0.data_ptr()

    assert read_in_place()
    assert not read_in_place(lambda layer: ef.coalesce([layer.weight_hh_l0]))
    stand_in.gap = 4
    libraries.forget()
    assert not read_in_place()


def test_without_cudnn_a_layer_runs_one_direction_at_a_time():
    with switches.flags(enabled=False):
        assert not check_layer(nn.LSTM(2, 3, bidirectional=True), [2, 3, 1])[1]


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_layers_are_differentiated_again_and_twice(kind):
    def repeatedly(outputs, leaves):
        once, again = (with_gradients(outputs, leaves, retain_graph=True) for _ in range(2))
        first = with_gradients(outputs, leaves, create_graph=True)
        return [*once, *again, *first, *ef.autograd.grad(sum(each.square().sum() for each in first), leaves)]

    check_layer(kind(2, 3, 2, bidirectional=True), [2, 3, 1], differentiate=repeatedly)
