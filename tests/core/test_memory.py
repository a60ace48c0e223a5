"""The buffer pool, and coalesced blocks."""

import gc
import resource

import numpy as np
import pytest

import eagerflow as ef

MB = 1 << 20


def test_buffers_are_aligned_distinct_and_counted():
    gc.collect()
    before, rng, live = ef.memory_stats()["allocated_bytes"], np.random.default_rng(0), {}
    for step in range(600):
        live[rng.integers(20)] = step, ef.full((int(rng.integers(8192, 200_000)),), float(step))
    for step, tensor in live.values():
        assert tensor.data_ptr() % 64 == 0
        assert (tensor.numpy() == step).all()
    assert ef.memory_stats()["allocated_bytes"] - before >= sum(tensor.nbytes for _, tensor in live.values())
    del live, tensor
    assert ef.memory_stats()["allocated_bytes"] == before


def test_a_steady_step_makes_no_page_faults():
    x = ef.ones(2 * MB, requires_grad=True)

    def faults():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        x.grad = None
        ((x * x).tanh() * x).sum().backward()
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    assert min(faults() for _ in range(6)) == 0


def test_growing_shapes_are_not_hoarded():
    ef.empty_cache()
    for size in range(1, 120, 3):
        ef.empty(size * MB, dtype=ef.uint8)
        assert ef.memory_stats()["cached_bytes"] <= size * MB + 65 * MB


def test_empty_cache_keeps_live_tensors_and_exports():
    kept, exported, dropped = ef.ones(MB), ef.ones(MB).numpy(), ef.ones(MB)
    del dropped
    assert ef.memory_stats()["cached_bytes"] >= 4 * MB
    ef.empty_cache()
    assert ef.memory_stats()["cached_bytes"] < MB
    ef.zeros(4 * MB)
    assert kept.sum().item() == exported.sum() == MB


def test_an_impossible_allocation_leaves_the_pool_usable():
    with pytest.raises(ef.OutOfMemoryError, match="bytes"):
        ef.empty(2**58, dtype=ef.uint8)
    assert ef.ones(MB).sum().item() == MB


def test_coalesce_packs_in_order_and_keeps_views():
    a, b = ef.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True), ef.tensor([5.0])
    row, loss = a.detach()[1], (a * a).sum()
    block = ef.coalesce([a, b])
    assert block.tolist() == [1, 2, 3, 4, 5]
    assert (a.data_ptr(), b.data_ptr()) == (block.data_ptr(), block.data_ptr() + 16)
    version = a._version
    b.zero_()
    assert (a._version, block[4].item()) == (version, 0)
    block.neg_()
    assert row.tolist() == [-3, -4]
    loss.backward()
    assert a.grad.tolist() == [[2, 4], [6, 8]]


def test_a_saved_block_survives_a_write_to_a_member():
    member, w = ef.ones(2), ef.ones(2, requires_grad=True)
    loss = (ef.coalesce([member]) * w).sum()
    member.zero_()
    loss.backward()
    assert w.grad.tolist() == [1, 1]


def test_coalesce_options():
    a, b = ef.ones(3), ef.ones(2)
    assert ef.coalesce([a, b], align=32).tolist() == [1] * 3 + [0] * 5 + [1] * 2
    assert a.data_ptr() % 32 == b.data_ptr() % 32 == 0
    assert ef.coalesce([b, a], copy_data=False).tolist() == [0] * 5 == a.tolist() + b.tolist()


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (lambda first: ef.ones(2, dtype=ef.float64), "dtype"),
        (lambda first: ef.ones(4)[1:], "view"),
        (lambda first: ef.from_numpy(np.ones(2, np.float32)), "NumPy"),
        (lambda first: first, "same memory"),
    ],
)
def test_coalesce_refuses_before_moving_anything(second, message):
    first = ef.ones(2)
    address = first.data_ptr()
    with pytest.raises((ValueError, RuntimeError), match=message):
        ef.coalesce([first, second(first)])
    assert first.data_ptr() == address
