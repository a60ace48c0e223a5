"""Products, convolutions and attention that read their operands where they lie, on each instruction set."""

import numpy as np
import pytest
import torch

import eagerflow as ef
import eagerflow.nn.functional as F
from eagerflow._backends.native import library
from eagerflow._geometry.weight_formats import GROUP
from eagerflow._ops.nn.grouped import grouped_decode, grouped_linear
from tests.backends.test_native_kernels import isa  # noqa: F401  (a fixture)

FLOATS = pytest.mark.parametrize("dtype", [ef.float32, ef.bfloat16, ef.float16], ids=str)


def whole(limit, *shape):
    """Whole numbers, so that every sum is exact."""
    return ef.tensor(np.random.default_rng(sum(shape)).integers(-limit, limit + 1, shape))


def alone(function, *arguments, **keywords):
    """The result of a call that is one kernel of ours, with no copy before it."""
    with ef.profiler.profile() as profile:
        result = function(*arguments, **keywords)
    (event,) = profile.events()
    assert event.backend == "native" or (event.backend, result.dtype) == ("onednn", ef.bfloat16)  # on AMX
    return result


@pytest.fixture
def threads():
    before = ef.get_num_threads()
    yield ef.set_num_threads
    ef.set_num_threads(before)


@FLOATS
@pytest.mark.parametrize(("outputs", "inputs"), [(1601, 67), (53, 4203), (96, 600)])
def test_a_weight_is_read_in_place_and_the_result_rounded_once(dtype, outputs, inputs):
    weight, bias = whole(8, outputs, inputs), whole(8, outputs)
    layouts = [weight.to(dtype)] + [weight.to(dtype).T.contiguous().T] * (dtype is ef.float16)
    for rows in (1, 2, 3, 6, 11, 13, 17, 26, 64, 83, 300):
        input = whole(4, rows, inputs)
        expected = (input.double() @ weight.double().T + bias).to(dtype)
        input, addend = input.to(dtype), bias.to(dtype)
        for stored in layouts:
            assert ef.equal(alone(F.linear, input, stored, addend), expected)
            assert ef.equal(ef.addmm(addend, input, stored.T), expected)


@FLOATS
@pytest.mark.parametrize("bits", [8, 4])
def test_weights_in_groups_are_decoded_as_they_are_read(dtype, bits):
    groups, outputs = 19, 101
    codes = whole(127, outputs, groups * 4 * bits).to(ef.uint8)
    scales, depth = (whole(3, outputs, groups) / 64).bfloat16(), groups * GROUP - 5
    weight = grouped_decode(codes, scales, depth, bits, ef.float32).double()
    for rows in (1, 3, 7, 13, 35, 70):
        input = whole(4, rows, depth)
        found = alone(grouped_linear, input.to(dtype), codes, scales, None, bits)
        assert ef.equal(found, (input.double() @ weight.T).to(dtype))


@FLOATS
def test_no_bit_of_a_product_depends_on_the_threads(dtype, threads):
    ef.manual_seed(0)
    for rows, inputs, outputs in ((1, 700, 900), (51, 600, 500), (333, 1100, 200), (192, 130, 96)):
        x, weight, bias = (
            ef.randn(*shape).to(dtype) for shape in ((rows, inputs), (outputs, inputs), (outputs,))
        )
        results = [threads(count) or F.linear(x, weight, bias) for count in (1, 2, 3, 7)]
        assert all(ef.equal(each, results[0]) for each in results[1:])


@pytest.mark.parametrize("layout", [ef.contiguous_format, ef.channels_last])
@pytest.mark.parametrize(("taps", "stride", "padding"), [(1, 1, 0), (1, 2, 0), (3, 2, 1), (3, 1, 1)])
def test_inference_keeps_no_second_copy_of_a_large_filter(layout, taps, stride, padding):
    if not library.can("fuse_multiply_add") and (taps, stride) == (3, 1):
        pytest.skip("Winograd is not chosen")
    ef.manual_seed(0)
    x, weight = ef.randn(1, 300, 7, 7), ef.randn(200, 300, taps, taps).contiguous(memory_format=layout)
    weight.data_ptr()  # as loaders do
    expected = torch.conv2d(
        *(torch.tensor(each.tolist()).double() for each in (x, weight)), None, stride, padding
    )
    before = ef.memory_stats()["allocated_bytes"]
    with ef.no_grad():
        for _ in range(3):
            np.testing.assert_allclose(F.conv2d(x, weight, None, stride, padding), expected, atol=3e-3)
    assert ef.memory_stats()["allocated_bytes"] - before < weight.nbytes // 4


def test_medium_precision_rounds_the_factors_where_the_processor_multiplies_bfloat16():
    ef.manual_seed(0)
    x, weight = ef.randn(150, 201), ef.randn(130, 201)
    products = [
        lambda: F.linear(x, weight),
        lambda: x @ weight.T.contiguous(),
        lambda: x.T.contiguous().T @ weight.T,
    ]
    exact, rounded = x.double() @ weight.double().T, x.bfloat16().double() @ weight.bfloat16().double().T
    rounds = library.can("multiply_bfloat16")
    try:
        for precision in ("highest", "medium", "high"):
            ef.set_float32_matmul_precision(precision)
            for product in products:
                expected = rounded if rounds and precision == "medium" else exact
                assert (product() - expected).abs().max() < 1e-4
    finally:
        ef.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("dtype", [ef.bfloat16, ef.float16], ids=str)
@pytest.mark.parametrize("queries", [1, 70])
def test_attention_reads_a_half_precision_cache_in_place(dtype, queries):
    ef.manual_seed(0)
    operands = [ef.randn(2, *shape, 72).to(dtype) for shape in ((6, queries), (2, 150), (2, 150))]
    mask = ef.randn(2, 6, queries, 150).to(dtype)
    with ef.profiler.profile() as profile:
        found = F.scaled_dot_product_attention(*operands, mask, enable_gqa=True)
    assert not {"copy", "reorder"} & {each.name for each in profile.events()}
    wide = F.scaled_dot_product_attention(*(each.float() for each in (*operands, mask)), enable_gqa=True)
    assert ef.equal(found, wide.to(dtype))


@pytest.mark.parametrize("hidden", [0.5, float("nan")])
def test_attention_passes_over_padding_but_not_over_a_nan(hidden):
    ef.manual_seed(0)
    query, key, value = ef.randn(3, 2, 2, 200, 16)
    value[:, :, 190] = hidden
    mask = (ef.arange(200) < ef.tensor([30, 140]).view(2, 1, 1, 1)) & (ef.arange(200) > 3)
    expected = ((query @ key.mT / 4).masked_fill(~mask, -ef.inf).softmax(-1)) @ value
    ef.testing.assert_close(F.scaled_dot_product_attention(query, key, value, mask), expected, equal_nan=True)
