"""Flexible attention, against the formula on whole score matrices and against PyTorch's masks."""

import math

import pytest
import torch.nn.attention.flex_attention as theirs

import eagerflow as ef
from eagerflow.nn.attention import flex_attention as flex
from eagerflow.testing import assert_close

DOCUMENTS = ef.tensor([[0] * 9 + [1] * 12, [0] * 4 + [1] * 17])
RULES = {
    "none": None,
    "causal": lambda b, h, q, k: q >= k,
    "documents": flex.and_masks(
        lambda b, h, q, k: DOCUMENTS[b, q] == DOCUMENTS[b, k], lambda b, h, q, k: k < q + h
    ),
    "blind rows": flex.or_masks(lambda b, h, q, k: (q > 7) & (k > 9), lambda b, h, q, k: q == 18),
}


@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize("name", RULES)
def test_values_and_gradients_follow_the_formula(name, biased):
    ef.manual_seed(0)
    shapes = (2, 4, 19, 8), (2, 2, 21, 8), (2, 2, 21, 5), (4,)
    q, k, v, slopes = inputs = [ef.randn(each, requires_grad=True) for each in shapes]
    mask = RULES[name] and flex.create_block_mask(RULES[name], 2, 4, 19, 21, BLOCK_SIZE=(4, 5))
    bias = (lambda score, b, h, i, j: score + slopes[h] * (i - j) / 9) if biased else None
    got = flex.flex_attention(q, k, v, bias, mask, enable_gqa=True)
    again, extras = flex.flex_attention(
        q, k, v, bias, mask, enable_gqa=True, return_aux=flex.AuxRequest(True, True)
    )

    scores = q @ k.repeat_interleave(2, 1).mT / math.sqrt(8)
    scores = scores + biased * slopes.view(4, 1, 1) * (ef.arange(19)[:, None] - ef.arange(21)) / 9
    weights = scores.exp() * flex.create_mask(RULES[name] or flex.noop_mask, 2, 4, 19, 21)
    expected = weights / weights.sum(3, True).clamp(min=1e-15) @ v.repeat_interleave(2, 1)
    assert_close(
        [got, again, *extras],
        [expected, expected, weights.sum(3).log(), weights.amax(3).log()],
        atol=1e-5,
        rtol=1e-5,
    )
    assert_close(
        *(ef.autograd.grad(each.square().sum(), inputs[: 3 + biased]) for each in (got, expected)),
        atol=1e-4,
        rtol=1e-4,
    )


def test_a_mask_lists_pytorchs_blocks():
    ours, expected = (
        each.create_block_mask(RULES["causal"], None, 2, 19, 21, "cpu", 4) for each in (flex, theirs)
    )
    assert ours.shape == expected.shape and ours.to("cpu").to_dense().tolist() == expected.to_dense().tolist()
    for name in ("kv_num_blocks", "kv_indices", "full_kv_num_blocks", "full_kv_indices"):
        assert getattr(ours, name).tolist() == getattr(expected, name).tolist()
    assert ours.sparsity() == 50
    finite = flex.create_mask(lambda score, b, h, q, k: ef.where(q > k, score, -math.inf), 1, 1, 2, 2)
    assert finite.tolist() == [[[[False, False], [True, False]]]]


def test_listed_blocks_mask_without_a_rule():
    mask = flex.BlockMask.from_kv_blocks(ef.tensor([[[1, 2]]]), ef.tensor([[[[1, 0], [0, 1]]]]), BLOCK_SIZE=2)
    x, values = ef.zeros(1, 1, 4, 1), ef.arange(4.0).view(1, 1, 4, 1)
    assert flex.flex_attention(x, x, values, block_mask=mask).flatten().tolist() == [2.5, 2.5, 1.5, 1.5]
    with pytest.raises(ValueError, match=r"lengths \(4, 4\), got \(3, 4\)"):
        flex.flex_attention(x[:, :, :3], x, values, block_mask=mask)
    with pytest.raises(ValueError, match="enable_gqa"):
        flex.flex_attention(x.expand(1, 2, 4, 1), x, values)


PLACES = ef.arange(120.0).view(60, 2).sin()
TABLE = ef.arange(2 * 60 * 60.0).view(2, 1, 60, 60).cos()
LOOKING_UP = {
    "a sum": (lambda b, q, k: (PLACES[q] * PLACES[k]).sum(), PLACES @ PLACES.T),
    "a product": (lambda b, q, k: PLACES[q] @ PLACES[k] + PLACES[q].sum(-1) * 0, PLACES @ PLACES.T),
    "a distance": (lambda b, q, k: (PLACES[q] - PLACES[k]).norm(), (PLACES[:, None] - PLACES).norm(dim=2)),
    "a chain": (
        lambda b, q, k: ef.where(q >= 0, TABLE[b][0][q][k], 0.0).clamp_(max=0.5),
        TABLE.clamp(max=0.5),
    ),
    "components": (lambda b, q, k: PLACES[q][0] * PLACES[k][1], PLACES[:, :1] * PLACES[:, 1]),
}


@pytest.mark.parametrize("name", LOOKING_UP)
def test_a_rule_sees_one_element_and_runs_once_for_all(name):
    rule, bias = LOOKING_UP[name]
    ef.manual_seed(0)
    x = ef.randn(2, 2, 60, 4)
    with ef.profiler.profile() as profile:
        mask = flex.create_block_mask(lambda b, h, q, k: (rule(b, q, k) > 0.3) | (q == k), 2, None, 60, 60)
        got = flex.flex_attention(x, x, x, lambda score, b, h, q, k: score + rule(b, q, k), mask)
    assert len(profile.events()) < 600
    scores = (x @ x.mT / 2 + bias).masked_fill((bias <= 0.3) & (ef.eye(60) == 0), -math.inf)
    assert_close(got, scores.softmax(3) @ x, atol=1e-5, rtol=1e-5)


def test_the_lists_by_query_and_the_slices_are_pytorchs():
    ours, expected = (
        each.create_block_mask(lambda b, h, q, k: q >= k + 4 * b, 2, 2, 16, 16, "cpu", 4)
        for each in (flex, theirs)
    )
    assert ours.numel() == expected.numel() and ours.as_tuple()[:2] == (16, 16)
    assert [each.tolist() for each in ours.as_tuple()[2:10]] == [
        each.tolist() for each in expected.as_tuple()[2:10]
    ]
    for index in (1, (0, 1), (slice(None), slice(1), 2), (-1, 0, slice(1, 3))):
        assert ours[index].kv_indices.tolist() == expected[index].kv_indices.tolist()
    assert ours.to_string(2, 1) == "(0, 0)\n░░  \n██░░\n..."
    merged = flex.create_block_mask(RULES["causal"], 1, 1, 8, 8, BLOCK_SIZE=4, separate_full_blocks=False)
    assert merged.kv_num_blocks.tolist() == [[[1, 2]]] and merged.full_q_indices is None


def test_a_slice_decodes_one_token():
    ef.manual_seed(0)
    x, mask = ef.randn(1, 2, 16, 4), flex.create_block_mask(RULES["causal"], None, None, 16, 16, BLOCK_SIZE=4)
    row = mask[:, :, ef.tensor([9]) // 4]
    row.seq_lengths = 1, 16
    with pytest.raises(RuntimeError, match="set its mask_mod"):
        flex.flex_attention(x[:, :, 9:10], x, x, block_mask=row)
    row.mask_mod = lambda b, h, q, k: q + 9 >= k
    whole = flex.flex_attention(x, x, x, block_mask=mask)
    assert_close(flex.flex_attention(x[:, :, 9:10], x, x, block_mask=row), whole[:, :, 9:10])


@pytest.mark.parametrize("score_mod", [None, lambda score, b, h, q, k: score.tanh() + (k - q) / 9])
def test_memory_and_work_grow_with_the_open_blocks(score_mod):
    def cost(length):
        mask = flex.create_block_mask(
            lambda b, h, q, k: ((q - k).abs() < 40) | (k < 4), 1, 1, length, length, BLOCK_SIZE=32
        )
        x = ef.ones(1, 2, length, 8, requires_grad=True)
        with ef.profiler.profile(profile_memory=True, with_flops=True) as profile:
            flex.flex_attention(x, x, x, score_mod, mask).sum().backward()
        total = profile.total_average()
        return ef.tensor([profile.peak_memory, total.allocated_bytes, total.flops])

    assert (cost(2048) / cost(512) < 4.6).all()
