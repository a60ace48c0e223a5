"""What is fused, and that it gives eager's results."""

import pytest

import eagerflow as ef
from eagerflow import nn
from eagerflow._backends.native import library
from eagerflow._graph import runner
from eagerflow._graph.arena import Use, arranged
from eagerflow._graph.program import Program
from eagerflow.nn import functional as F
from tests.graph.watching import assert_as_eager, kernels_of

pytestmark = pytest.mark.skipif(not library.available(), reason="fusion needs the native kernels")


@pytest.fixture(autouse=True)
def inference(monkeypatch):
    monkeypatch.setattr(runner, "LEAST_BYTES", 0)
    ef.manual_seed(0)
    with ef.no_grad():
        yield


def rms_norm(x, weight):
    wide = x.float()
    return weight * (wide * ef.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-5)).to(x.dtype)


def rotary(x, angles):
    x = x.unflatten(-1, (-1, 32)).transpose(-2, -3)
    return x * angles + ef.cat([-x[..., 16:], x[..., :16]], -1) * angles


CHAINS = {
    "rms_norm": lambda x, row: rms_norm(x, row),
    "rotary": lambda x, row: rotary(x, row[:32]),
    "swiglu": lambda x, row: F.silu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1],
    "residual": lambda x, row: (summed := x + row, F.layer_norm(summed, row.shape, row, row)),
    "softmax": lambda x, row: (x * 0.5).masked_fill(x > 1, -1e4).softmax(-1),
}


@pytest.mark.parametrize("dtype", [ef.float32, ef.bfloat16])
@pytest.mark.parametrize("shape", [(1, 301, 384), (7, 67, 256), (2, 3, 1000, 64)])
@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_is_one_pass(name, shape, dtype):
    x, row = ef.randn(shape).to(dtype), ef.randn(shape[-1]).to(dtype)
    assert_as_eager(CHAINS[name], x, row, rtol=0, atol=0)
    (kernel,) = kernels_of(ef.compile(CHAINS[name]), x, row)
    assert kernel.startswith("fused(")


def test_a_long_vector_and_a_reduction_across_tiles():
    assert_as_eager(lambda x: (x * 2 + 1).tanh(), ef.randn(100_003), rtol=0, atol=0)
    assert_as_eager(lambda x: (x + 1) / (x * 2).abs().amax(0, keepdim=True), ef.randn(300, 400))
    assert_as_eager(lambda x: (y := x + 1) * y.T, ef.randn(300, 300))


@pytest.mark.parametrize("count", [190, 300])
def test_a_chain_joins_any_number_of_tensors(count):
    assert_as_eager(lambda x: ef.cat([x] * count, 1).neg(), ef.randn(720, 9), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [ef.complex64, ef.int64, ef.float64])
def test_a_product_that_has_no_epilogue(dtype):
    x, image = ef.randint(5, (40, 40)).to(dtype), ef.randint(5, (4, 4, 3, 3)).to(dtype)
    assert_as_eager(lambda: (F.linear(x, x) * 2, F.conv2d(image, image, padding=2) + 1))


def test_a_kernel_that_refuses_is_run_stepwise():
    x = ef.randn(300, 256)
    x[7] *= 1e30
    assert_as_eager(lambda x: F.layer_norm(x + 1, (256,)) * 2, x, calls=6)


def test_dead_results_are_dropped():
    assert kernels_of(ef.compile(lambda x: (x.exp().sum(), x.neg())[1]), ef.ones(3)) == ["neg"]


@pytest.mark.parametrize("dtype", [ef.float32, ef.bfloat16])
@pytest.mark.parametrize("rows", [1, 40])
def test_the_epilogue_of_a_product(rows, dtype):
    layer, x = nn.Linear(96, 96).to(dtype), ef.randn(2, rows, 96).to(dtype)
    function = lambda x: F.gelu(layer(x) + x)  # noqa: E731
    assert_as_eager(function, x, **({"atol": 0.03, "rtol": 0.02} if dtype is ef.bfloat16 else {}))
    assert kernels_of(ef.compile(function), x) == ["fused(linear, add, gelu)"]


@pytest.mark.parametrize(("size", "groups"), [(1, 1), (3, 1), (3, 32)])
def test_a_batch_norm_is_folded_and_follows_its_statistics(size, groups):
    conv, norm = nn.Conv2d(32, 32, size, padding=size // 2, groups=groups), nn.BatchNorm2d(32).eval()
    x = ef.randn(1, 32, 20, 20).contiguous(memory_format=ef.channels_last)

    def function(x):
        out = norm(conv(x))
        out += x
        return out.relu_()

    compiled = ef.compile(function)
    for _ in range(3):
        norm.running_var.uniform_(0.5, 2), norm.running_mean.normal_(), conv.weight.mul_(1.1)
        for _ in range(3):
            ef.testing.assert_close(compiled(x), function(x), atol=1e-4, rtol=1e-4)
    assert kernels_of(compiled, x) == ["batch_norm_factors", "fused(conv2d, batch_norm, add, relu)"]


@pytest.mark.parametrize(
    ("layer", "shape"),
    [(lambda: nn.Linear(96, 128), (50, 96)), (lambda: nn.Conv2d(3, 64, 8, 8), (1, 3, 64, 64))],
)
def test_a_bare_product_keeps_its_weight_packed_until_that_is_written(layer, shape):
    layer, x = layer(), ef.randn(shape)
    compiled, storage = ef.compile(layer), layer.weight._ef_memory
    for _ in range(2):
        for _ in range(4):
            result = compiled(x)
        assert [form.nbytes for form, _ in storage.ties.derived.values()] == [layer.weight.nbytes]
        ef.testing.assert_close(result, layer(x))
        layer.weight.mul_(2)


def test_a_result_that_is_kept_is_not_fused_away():
    layer, x = nn.Linear(96, 96), ef.randn(40, 96)
    assert_as_eager(lambda x: (hidden := layer(x), hidden.relu()), x, rtol=0, atol=0)


def test_a_model_is_one_native_call(monkeypatch):
    ef.compiler.reset()
    made = []
    monkeypatch.setattr(runner, "Program", lambda *given: made.append(Program(*given)) or made[-1])
    layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    assert_as_eager(nn.TransformerEncoder(layer, 4).eval(), ef.randn(2, 20, 64), calls=4)
    assert [(len(each.parts), each.runs, each.refusals) for each in made] == [(1, 3, 0)]


def test_buffers_that_live_together_do_not_overlap():
    uses = [Use([], {1: 100}), Use([1], {2: 100}), Use([1, 2], {3: 100}, [2]), Use([3], {4: 10, 5: 10})]
    assert arranged(uses) == ({1: 0, 2: 128, 3: 128, 4: 0, 5: 64}, 256)
