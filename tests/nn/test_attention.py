"""Attention and the Transformer layers. The op table compares the plain cases with PyTorch."""

import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow._core.dispatch.backends import only_backends
from eagerflow.nn.attention import SDPBackend, sdpa_kernel

attend = ef.nn.functional.scaled_dot_product_attention


def operands(queries=70, keys=90, heads=4, key_heads=4, dtype=ef.float32):
    ef.manual_seed(0)
    shapes = (2, heads, queries, 5), (2, key_heads, keys, 5), (2, key_heads, keys, 3)
    return [ef.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def with_gradients(tensors, **options):
    ef.manual_seed(1)
    output = attend(*tensors, **options)
    return [output.detach(), *ef.autograd.grad(output.sin().sum(), tensors)]


def assert_close(ours, theirs):
    for actual, expected in zip(ours, theirs, strict=True):
        assert actual.shape == expected.shape
        np.testing.assert_allclose(actual.detach().numpy(), expected.detach().numpy(), rtol=1e-4, atol=3e-5)


@pytest.mark.parametrize("dtype", [ef.float32, ef.float64])
def test_a_query_that_sees_no_key_gives_zeros(dtype):
    mask = ef.ones(70, 90, dtype=ef.bool)
    mask[0, 0] = mask[66] = False
    results = with_gradients(operands(dtype=dtype), attn_mask=mask, is_causal=True)
    assert all(each.isfinite().all() for each in results)
    assert not results[0][:, :, [0, 66]].any() and not results[1][:, :, [0, 66]].any()


@pytest.mark.parametrize(
    "options",
    [
        {"dropout_p": 0.3},
        {"dropout_p": 0.5, "is_causal": True},
        {"attn_mask": ef.full((70, 1), ef.finfo(ef.float32).min)},
        {"attn_mask": ef.arange(6300.0).view(90, 70).t().sin() * 80},
    ],
)
def test_the_kernel_agrees_with_the_composition(options):
    tensors = operands(key_heads=2)
    with ef.profiler.profile() as profiler:
        ours = with_gradients(tensors, enable_gqa=True, **options)
    assert {event.backend for event in profiler.events() if "attention" in event.name} == {"native"}
    with only_backends():
        assert_close(ours, with_gradients(tensors, enable_gqa=True, **options))


def test_dropout_drops_its_share_of_the_weights():
    zeros = ef.zeros(1, 2, 100, 4)
    weights = attend(zeros, zeros, ef.eye(100), dropout_p=0.25) * 75
    assert ((weights == 0) | ((weights - 1).abs() < 1e-5)).all()
    assert abs(weights.mean().item() - 0.75) < 0.02


def test_second_order_through_the_kernel():
    def penalty_gradients(dtype):
        tensors = [each.detach().to(dtype).requires_grad_() for each in operands(9, 7, key_heads=2)]
        ef.manual_seed(1)
        output = attend(*tensors, dropout_p=0.2, is_causal=True, enable_gqa=True)
        first = ef.autograd.grad(output.sin().sum(), tensors, create_graph=True)
        return ef.autograd.grad(sum((each * each).sum() for each in first), tensors)

    assert_close(penalty_gradients(ef.float32), penalty_gradients(ef.float64))


@pytest.mark.parametrize("queries", [1, 70])
def test_nan_reaches_only_its_own_query(queries):
    q, k, v = (each.detach() for each in operands(queries))
    q[1, 2, 0, 3] = ef.nan
    output = attend(q, k, v)
    assert output[1, 2, 0].isnan().all() and output.isnan().sum() == 3


def test_results_do_not_depend_on_the_threads():
    before, results = ef.get_num_threads(), []
    try:
        for count in (1, 3):
            ef.set_num_threads(count)
            results.append(with_gradients(operands(200, 200), is_causal=True))
    finally:
        ef.set_num_threads(before)
    assert all(map(ef.equal, *results))


def test_the_scores_are_never_allocated_unless_asked_for():
    def largest_buffer():
        with ef.profiler.profile() as profiler:
            with_gradients(operands(256, 256))
        return max(event.allocated_bytes for event in profiler.events())

    with sdpa_kernel(SDPBackend.MATH):
        assert largest_buffer() >= 8 * 256 * 256 * 4
    assert largest_buffer() < 256 * 256 * 4


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"key": ef.ones(2, 4, 90, 6)}, RuntimeError),
        ({"value": ef.ones(2, 4, 89, 3)}, RuntimeError),
        ({"key": ef.ones(2, 2, 90, 5)}, RuntimeError),
        ({"key": ef.ones(2, 3, 90, 5), "enable_gqa": True}, RuntimeError),
        ({"query": ef.ones(2, 4, 70, 5).double()}, RuntimeError),
        ({"query": ef.ones(5)}, RuntimeError),
        ({"attn_mask": ef.ones(70, 91)}, RuntimeError),
        ({"attn_mask": ef.ones(3, 2, 4, 70, 90)}, RuntimeError),
        ({"attn_mask": ef.ones(70, 90).long()}, RuntimeError),
        ({"dropout_p": 2}, ValueError),
        ({"value": [1.0]}, TypeError),
    ],
)
def test_bad_arguments(change, error):
    with pytest.raises(error, match="scaled_dot_product_attention"):
        attend(**dict(zip(("query", "key", "value"), operands())) | change)


def compare_layers(build, call):
    """`call(T, layer, draw)` gives tensors; they and the parameters' gradients must be PyTorch's."""
    theirs, ours, results = build(torch.nn), build(ef.nn), []
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert [name for name, _ in ours.named_modules()] == [name for name, _ in theirs.named_modules()]
    ours.load_state_dict({key: ef.tensor(value.numpy()) for key, value in theirs.state_dict().items()})
    for T, layer in ((ef, ours), (torch, theirs)):
        rng = np.random.default_rng(0)
        outputs = call(T, layer, lambda *shape, T=T, rng=rng: T.tensor(rng.standard_normal(shape, "f")))
        outputs = [each for each in outputs if each is not None]
        sum(each.sin().sum() for each in outputs).backward()
        results.append([*outputs, *(each.grad for each in layer.parameters())])
    assert_close(*results)


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_first": True, "bias": False},
        {"kdim": 3, "vdim": 7},
        {"add_bias_kv": True, "add_zero_attn": True},
    ],
)
def test_multihead_attention(options, need_weights):
    def call(T, layer, draw):
        sizes = (4, 8), (5, layer.kdim), (5, layer.vdim)
        batched = [draw(3, n, e) if layer.batch_first else draw(n, 3, e) for n, e in sizes]
        padding = T.arange(5) > T.tensor([[1], [4], [2]])
        hidden = (draw(6, 4, 5) > 0) & (T.arange(5) > 0)
        return [
            *layer(*batched, padding, need_weights, hidden, average_attn_weights=False),
            *layer(*(draw(*size) for size in sizes), draw(5), need_weights, draw(4, 5)),
        ]

    compare_layers(lambda nn: nn.MultiheadAttention(8, 2, **options), call)


@pytest.mark.parametrize("need_weights", [True, False])
def test_multihead_attention_on_a_sequence_that_is_all_padding(need_weights):
    layer, x = ef.nn.MultiheadAttention(8, 2), ef.randn(4, 2, 8)
    output, _ = layer(x, x, x, ef.tensor([[True] * 4, [False] * 4]), need_weights)
    output.sum().backward()
    assert not output[:, 0].any() and layer.in_proj_weight.grad.isfinite().all()


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("options", [{}, {"batch_first": True, "norm_first": True, "activation": "gelu"}])
def test_transformer(options):
    def call(T, model, draw):
        src, tgt = (draw(3, n, 8) if model.batch_first else draw(n, 3, 8) for n in (5, 4))
        padding, future = T.arange(5) > T.tensor([[1], [4], [2]]), model.generate_square_subsequent_mask(4)
        return [
            model(src, tgt, tgt_mask=future, src_key_padding_mask=padding, memory_key_padding_mask=padding),
            model(src, tgt, draw(5, 5), future < 0, draw(4, 5), tgt_key_padding_mask=padding[:, :4]),
        ]

    compare_layers(lambda nn: nn.Transformer(8, 2, 2, 2, 16, 0.0, **options), call)


@pytest.mark.parametrize("shape", [(3, 3), (4, 3, 3)])
def test_masks_merge_as_in_pytorch(shape):
    def merged(T):
        layer, padding, query = T.nn.MultiheadAttention(4, 2), T.arange(6.0).view(2, 3), T.ones(2, 3, 4)
        mask = T.ones(shape).cumsum(0)
        found = [
            layer.merge_masks(*masks, query) for masks in ((mask, padding), (mask, None), (None, padding))
        ]
        return [(each.tolist(), kind) for each, kind in found]

    assert merged(ef) == merged(torch)
