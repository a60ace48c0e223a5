"""Checks of the collectives, for three ranks."""

import os
import time
from datetime import timedelta
from unittest import mock

import numpy as np
import pytest

import eagerflow as ef
from eagerflow import distributed as dist
from eagerflow._core.values.dtype import ALL, FLOAT8, WIDE_UNSIGNED
from eagerflow.distributed import ReduceOp, _channel
from tests.distributed.launching import run_checks


def sample(rank, shape, dtype=ef.float32):
    values = ef.tensor(np.random.default_rng(rank).integers(0, 4, shape))
    return (values * (1 + 2j) if dtype.is_complex else values).to(dtype)


def strided(tensor):
    """The same values, as a view with gaps."""
    return ef.stack([tensor, tensor], -1)[..., 1]


def same(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert found.tolist() == expected.tolist(), (found, expected)


def check_environment(rank, size):
    names = "RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"
    assert [int(os.environ[name]) for name in names] == [rank, rank, 3, 3]
    assert os.environ["MASTER_ADDR"] and os.environ["MASTER_PORT"]
    assert dist.get_backend() == "gloo" and dist.group.WORLD.size() == size == 3
    assert ef.get_num_threads() == max(ef._core.threads._default_num_threads() // 3, 1)


def check_lists_of_tensors_and_futures(rank, size):
    own = [sample(rank, (2,)), sample(rank, (1, 3))]
    gathered = [[ef.empty_like(each) for each in own] for _ in range(size)]
    dist.all_gather_coalesced(gathered, own)
    same(gathered[2][1], sample(2, (1, 3)))
    for total, *parts in zip(dist.all_reduce_coalesced(own, async_op=True).wait(), *gathered, strict=True):
        same(total, sum(parts))
    work = dist.broadcast(ef.tensor(rank), 1, async_op=True)
    assert work.get_future().then(lambda done: done.value()[0] + 1).wait().item() == 2


def check_meshes_and_splits(rank, size):
    count = dist.get_pg_count()
    pair = dist.split_group(None, [[0, 2]])
    assert dist.get_pg_count() == count + 1 and dist.get_rank(pair) == [0, -1, 1][rank]
    if rank != 1:
        assert dist.get_process_group_ranks(dist.split_group(pair, [[0], [1]])) == [rank]
    mesh = dist.init_device_mesh("cpu", (1, 3), mesh_dim_names=("outer", "inner"))
    assert (mesh.get_coordinate(), mesh.get_local_rank("inner"), mesh.size(1)) == ((0, rank), rank, 3)
    assert (mesh["outer"].mesh.tolist(), mesh["inner"].mesh.tolist()) == ([rank], [0, 1, 2])
    for name, expected in ("outer", rank), ("inner", 3):
        dist.all_reduce(total := ef.tensor(rank), group=mesh[name].get_group())
        assert total.item() == expected


def check_one_rank_enters_the_debugger(rank, size):
    with mock.patch("pdb.Pdb") as debugger:
        for _ in range(2):
            dist.breakpoint(1, skip=1, timeout_s=None)
    assert debugger.return_value.set_trace.call_count == (rank == 1)


def check_every_dtype_and_shape(rank, size):
    for dtype in ALL:
        for shape in [(), (0, 2), (3, 5)]:
            everyone = [sample(each, shape, dtype) for each in range(size)]
            total = strided(everyone[rank])
            dist.all_reduce(total)
            a, b, c = (each.float() if dtype in FLOAT8 else each for each in everyone)
            same(total, (a + b + c).to(dtype))
            shared = strided(everyone[rank])
            dist.broadcast(shared, 2)
            same(shared, everyone[2])
            parts = [strided(ef.zeros_like(total)) for _ in range(size)]
            dist.all_gather(parts, strided(everyone[rank]))
            same(ef.stack(parts), ef.stack(everyone))


def check_every_reduction(rank, size):
    ops = {
        ReduceOp.PRODUCT: ef.mul, ReduceOp.MIN: ef.minimum, ReduceOp.MAX: ef.maximum,
        ReduceOp.BAND: ef.bitwise_and, ReduceOp.BOR: ef.bitwise_or, ReduceOp.BXOR: ef.bitwise_xor,
    }  # fmt: skip
    for op, combine in ops.items():
        for dtype in [ef.bool, ef.int8, ef.int64] + [ef.bfloat16] * (op.name[0] != "B"):
            a, b, c = everyone = [sample(each, (20,), dtype) for each in range(size)]
            result = everyone[rank].clone()
            dist.all_reduce(result, op)
            same(result, combine(combine(a, b), c))
    for dtype in sorted(WIDE_UNSIGNED, key=str):
        top = ef.iinfo(dtype).max
        for op, expected in ((ReduceOp.MAX, top), (ReduceOp.MIN, 1)):
            result = ef.full((40,), (1, top, 2)[rank], dtype=dtype)
            dist.all_reduce(result, op)
            assert result.tolist() == [expected] * 40
    mean = ef.tensor([60000.0 - 32 * rank], dtype=ef.float16)  # the sum is beyond float16
    dist.all_reduce(mean, ReduceOp.AVG)
    assert mean.item() == 59968
    for op, last in ((ReduceOp.MIN, 0), (ReduceOp.MAX, 2)):
        values = ef.full((4,), float(rank))
        values[rank] = ef.nan
        dist.all_reduce(values, op)
        assert values[:3].isnan().all() and values[3] == last


def check_rooted_and_scattered(rank, size):
    own = ef.full((2,), rank + 1.0)
    total = own.clone()
    dist.reduce(total, 1)
    assert total.tolist() == [6 if rank == 1 else rank + 1] * 2
    parts = [ef.empty(2) for _ in range(size)] if rank == 2 else None
    dist.gather(own, parts, dst=2)
    assert parts is None or ef.cat(parts).tolist() == [1, 1, 2, 2, 3, 3]
    dist.scatter(total, parts and [-each for each in parts], src=2)
    same(total, -own)
    for joined in (ef.empty(6), ef.empty(2, 3).T):
        dist.all_gather_into_tensor(joined, own)
        assert joined.flatten().tolist() == [1, 1, 2, 2, 3, 3]
    dist.reduce_scatter(total, [own * (each + 1) for each in range(size)])
    same(total, 6 * own)
    dist.reduce_scatter_tensor(total, ef.arange(6.0) + rank, ReduceOp.AVG)
    assert total.tolist() == [2 * rank + 1, 2 * rank + 2]
    received = [ef.empty(each, dtype=ef.int64) for each in range(size)]
    dist.all_to_all(received, [ef.full((rank,), 10 * rank + each) for each in range(size)])
    assert ef.cat(received).tolist() == [10 + rank, 20 + rank, 20 + rank]
    flat = ef.empty(3 * rank, dtype=ef.int64)
    dist.all_to_all_single(flat, ef.arange(3) + 10 * rank, [rank] * 3, [0, 1, 2])
    assert flat.tolist() == [[], [0, 10, 20], [1, 2, 11, 12, 21, 22]][rank]


def check_tensors_travel_in_pieces(rank, size):
    everyone = [sample(each, (1001,)) for each in range(size)]
    total, shared, joined = everyone[rank].clone(), everyone[rank].clone(), ef.empty(size, 1001)
    with mock.patch.object(_channel, "PIECE", 1024):
        dist.all_reduce(total)
        dist.broadcast(shared, 1)
        dist.all_gather_into_tensor(joined, everyone[rank])
    same(ef.stack([total, shared, *joined]), ef.stack([sum(everyone), everyone[1], *everyone]))


def check_objects(rank, size):
    everything = [None] * size
    dist.all_gather_object(everything, {"text": "x" * 1000 * rank, "tensor": ef.tensor(rank)})
    assert [(len(each["text"]), each["tensor"].item()) for each in everything] == [
        (0, 0),
        (1000, 1),
        (2000, 2),
    ]
    items = [rank, [rank]]
    dist.broadcast_object_list(items, src=1)
    assert items == [1, [1]]
    gathered = [None] * size if rank == 0 else None
    dist.gather_object(str(rank), gathered)
    assert gathered in (None, ["0", "1", "2"])
    dist.scatter_object_list(items, gathered)
    assert items[0] == str(rank)


def check_groups(rank, size):
    pair, value = dist.new_group([2, 0]), ef.tensor(rank + 1)
    dist.all_reduce(value, group=pair)
    assert (value.item(), dist.get_rank(pair)) == [(4, 0), (2, -1), (4, 1)][rank]
    value.fill_(rank)
    dist.broadcast(value, src=2, group=pair)
    assert value.item() == [2, 1, 2][rank]
    if rank != 1:
        assert dist.get_global_rank(pair, 1) == 2 and dist.get_group_rank(pair, 2) == 1
        dist.destroy_process_group(pair)
        with pytest.raises(ValueError, match="destroyed"):
            dist.barrier(pair)


def check_messages(rank, size):
    came = strided(ef.zeros(50_000))
    sending = dist.isend(ef.full((50_000,), float(rank)), (rank + 1) % size, tag=5)
    assert dist.recv(came, tag=5) == (rank - 1) % size and (came == (rank - 1) % size).all()
    sending.wait()
    for wrong in (ef.zeros(3), ef.zeros(5), ef.zeros(4, dtype=ef.int32)):
        if rank == 0:
            dist.send(wrong, 1)
        elif rank == 1:
            with pytest.raises(dist.DistError, match="disagree"):
                dist.recv(ef.zeros(4), 0)


def check_objects_as_messages(rank, size):
    if rank == 0:
        dist.send_object_list([{"a": ef.ones(2)}, None], 2)
    elif rank == 2:
        assert dist.recv_object_list(came := [0, 0]) == 0
        assert came[0]["a"].tolist() == [1, 1] and came[1] is None
    own, groups = dist.new_subgroups_by_enumeration([[0], [2]])
    assert len(groups) == 2 and (own is None if rank == 1 else dist.get_process_group_ranks(own) == [rank])
    assert dist.get_node_local_rank(rank) == rank and dist.get_default_backend_for_device("cpu") == "gloo"
    assert dist.is_backend_available("cpu:gloo") and not dist.is_backend_available("ucc")


def check_messages_that_nobody_waits_for(rank, size):
    came = ef.zeros(50, 3)
    for step, row in enumerate(came):
        dist.irecv(row, (rank - 1) % size)
        dist.isend(ef.full((3,), step + 1.0), (rank + 1) % size)
    dist.send(ef.ones(1), (rank + 1) % size)  # messages arrive in order, so this one is last
    dist.recv(ef.ones(1), (rank - 1) % size)
    dist.barrier()
    assert came[:, 0].tolist() == list(range(1, 51))
    assert not dist.group.WORLD._channel.job.messages


def check_background_calls(rank, size):
    first, second = ef.ones(3), ef.ones(2)
    if rank:
        dist.recv(ef.zeros(1), 0)  # holds these ranks back
    work = dist.all_reduce(first, async_op=True)
    dist.all_reduce(second, async_op=True)
    if rank == 0:
        assert not work.is_completed()
        with pytest.raises(dist.DistError, match="timed out"):
            work.wait(timedelta(milliseconds=10))
        for other in (1, 2):
            dist.send(ef.zeros(1), other)
    assert work.wait() and work.is_completed() and first.tolist() == [3, 3, 3]
    dist.all_reduce(second)  # sees the result that nobody waited for
    assert second.tolist() == [9, 9]


def check_waiting_sleeps(rank, size):
    job = dist.group.WORLD._channel.job
    with mock.patch.object(job, "idle", wraps=job.idle) as idle:
        if rank == 0:
            time.sleep(0.3)
        dist.barrier()
    assert rank == 0 or idle.called


def check_writes_pass_the_gate(rank, size):
    x, weight = ef.ones(2, requires_grad=True), ef.full((2,), rank + 1.0)
    loss, (branch, other) = (x * weight).sum(), ef.multi_out(ef.ones(2), 2)
    dist.all_reduce(weight)
    dist.all_reduce(branch)
    loss.backward()
    assert x.grad.tolist() == [rank + 1] * 2 and other.tolist() == [1, 1]
    assert not weight._ef_memory.storage.exported
    ef.manual_seed(rank)
    conv, image = ef.nn.Conv2d(32, 32, 3, bias=False), ef.ones(2, 32, 16, 16)
    with ef.no_grad():
        for _ in range(3):  # which caches the weight in the kernel's layout
            conv(image)
        dist.broadcast(conv.weight, 0)
        ef.testing.assert_close(conv(image), ef.conv2d(image, conv.weight.clone()))


def check_disagreements_raise_everywhere(rank, size):
    odd = rank == 1
    for call, words in [
        (lambda: dist.all_reduce(ef.ones(2 + odd)), r"rank 0 .*float32\[2\].*rank 1 .*float32\[3\]"),
        (lambda: dist.all_reduce(ef.ones(2, dtype=ef.int32 if odd else ef.float32)), "int32"),
        (lambda: dist.all_reduce(ef.ones(2), ReduceOp.MAX if odd else ReduceOp.SUM), "MAX"),
        (lambda: dist.barrier() if odd else dist.broadcast(ef.ones(1), 0), "rank 1 called barrier"),
        (lambda: dist.broadcast(ef.ones(1), rank), "src=2"),
        (lambda: dist.all_gather(list(ef.ones(3, 2)), ef.ones(2 + odd)), "rank 1 sends"),
        (lambda: dist.all_reduce(ef.ones(2 + odd), async_op=True).wait(), "disagree"),
        (lambda: dist.broadcast_object_list([0] * (1 + odd)), "2 objects"),
        (lambda: dist.new_group([0, 1 + odd]), "new_group"),
    ]:
        with pytest.raises(dist.DistError, match=words):
            call()


def check_bad_arguments(rank, size):
    one = ef.ones(1)
    for call, error in [
        (lambda: dist.all_reduce([1.0]), TypeError),
        (lambda: dist.all_reduce(one, "sum"), TypeError),
        (lambda: dist.all_reduce(one, group="world"), TypeError),
        (lambda: dist.all_reduce(one, ReduceOp.BAND), ValueError),
        (lambda: dist.all_reduce(one.long(), ReduceOp.AVG), ValueError),
        (lambda: dist.broadcast(one, 3), ValueError),
        (lambda: dist.broadcast(one), ValueError),
        (lambda: dist.all_gather([one], one), ValueError),
        (lambda: dist.all_gather_into_tensor(ef.ones(4), one), ValueError),
        (lambda: dist.all_to_all_single(ef.ones(4), ef.ones(4)), ValueError),
        (lambda: dist.send(one, rank), ValueError),
        (lambda: dist.new_group([0, 0]), ValueError),
        (lambda: dist.init_process_group("mpi"), ValueError),
    ]:
        with pytest.raises(error):
            call()


def check_loader_workers(rank, size):
    data = ef.utils.data
    sampler = data.DistributedSampler(range(12))
    seen = ef.zeros(12)
    for batch in data.DataLoader(
        range(12), 2, sampler=sampler, num_workers=2, multiprocessing_context="fork"
    ):
        seen[batch] += 1
        dist.barrier()
    dist.all_reduce(seen)
    assert seen.tolist() == [1] * 12
    forked = {"num_workers": 1, "multiprocessing_context": "fork"}
    with pytest.raises(RuntimeError, match="child process"):
        list(data.DataLoader([0], collate_fn=lambda _: dist.barrier(), **forked))


def check_gradients_of_collectives(rank, size):
    """Each is linear, so over all ranks <move(x), w> equals <x, gradient>."""
    from eagerflow.distributed.nn import functional as F

    moves = [
        lambda x: F.all_reduce(x), lambda x: F.all_reduce(x, ReduceOp.AVG), lambda x: F.broadcast(x, 1),
        lambda x: F.reduce(x, 1) * (rank == 1), lambda x: ef.cat(F.all_gather(x)),
        lambda x: ef.cat(F.gather(x, 2)), lambda x: F.scatter(x.unbind(), 1),
        lambda x: F.reduce_scatter(ef.empty(2), x.unbind()),
        lambda x: F.all_to_all_single(ef.empty(size, 2), x),
        lambda x: ef.cat(F.all_to_all(list(ef.empty(size, 2)), x.unbind())),
    ]  # fmt: skip
    ef.manual_seed(rank)
    for move in moves:
        x = ef.randn(size, 2, requires_grad=True)
        moved = move(x)
        (total := (moved * ef.randn_like(moved)).sum()).backward()
        sides = ef.stack([total.detach(), (x.detach() * x.grad).sum()])
        dist.all_reduce(sides)
        assert sides[0] != 0 and ef.isclose(*sides, atol=1e-5)
    assert F.all_gather(ef.tensor(rank)) == tuple(range(size))


def check_batches_subgroups_and_monitored_barriers(rank, size):
    came = ef.zeros(1)
    ops = (
        dist.P2POp(dist.irecv, came, (rank - 1) % size),
        dist.P2POp(dist.isend, came + rank, (rank + 1) % size),
    )
    assert all(work.wait() for work in dist.batch_isend_irecv(ops)) and came == (rank - 1) % size
    own, every = dist.new_subgroups(1)
    assert dist.get_process_group_ranks(own) == [rank] and len(every) == size
    dist.monitored_barrier(timeout=timedelta(seconds=60))


def check_starting_again(rank, size):
    dist.destroy_process_group()
    assert not dist.is_initialized() and dist.group.WORLD is None
    with pytest.raises(ValueError, match="world_size"):
        dist.init_process_group("mpi", rank=rank + 2, world_size=2)
    dist.init_process_group("gloo", "env://", timedelta(seconds=60), size, rank)


if __name__ == "__main__":
    run_checks(globals())
