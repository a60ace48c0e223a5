"""Checks of DistributedDataParallel, for three ranks. The oracle is one process on the whole batch."""

import copy
import gc
import threading
from contextlib import nullcontext

import pytest

import eagerflow as ef
from eagerflow import distributed as dist
from eagerflow import nn
from eagerflow.distributed._hooks import fp16_compress_hook
from eagerflow.nn.parallel import DistributedDataParallel as DDP
from eagerflow.nn.parallel.distributed import _join_all
from eagerflow.testing import assert_close
from eagerflow.utils.checkpoint import checkpoint
from tests.distributed.launching import run_checks


def mlp():
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 4))


def pair(build, rank, **options):
    """The model as each rank's own seed makes it, wrapped; and rank 0's, alone."""
    ef.manual_seed(rank)
    wrapped = DDP(build(), **{"bucket_cap_mb": 1e-4, **options})
    ef.manual_seed(0)
    return wrapped, build()


def batch(step, *shape):
    return ef.randn(*(shape or (6, 4)), generator=ef.Generator().manual_seed(step))


def square(model, x):
    return model(x).square().mean()


def same_gradients(wrapped, alone, **tolerance):
    for found, expected in zip(wrapped.parameters(), alone.parameters(), strict=True):
        assert (found.grad is None) == (expected.grad is None)
        if found.grad is not None:
            assert_close(found.grad, expected.grad, **tolerance)


def check_communication_hooks(rank, size):
    def doubled(seen, bucket):
        seen.append((bucket.index(), bucket.is_last()))
        assert [each.shape for each in bucket.gradients()] == [each.shape for each in bucket.parameters()]
        work = dist.all_reduce(bucket.buffer(), group=group, async_op=True)
        return work.get_future().then(lambda done: done.value()[0] * (2 / size))

    seen, group = [], dist.new_group()
    for state, hook, factor, tolerance in (seen, doubled, 2, 1e-6), (group, fp16_compress_hook, 1, 1e-3):
        wrapped, alone = pair(mlp, rank)
        wrapped.register_comm_hook(state, hook)
        square(wrapped, batch(0).chunk(size)[rank]).backward()
        (square(alone, batch(0)) * factor).backward()
        same_gradients(wrapped, alone, atol=tolerance, rtol=tolerance)
    assert seen == [(at, at == len(seen) - 1) for at in range(max(len(seen), 2))]
    dist.destroy_process_group(group)


def same_on_every_rank(module):
    states = [None] * dist.get_world_size()
    dist.all_gather_object(states, [each.tolist() for each in module.state_dict().values()])
    assert all(each == states[0] for each in states)


def train_both(rank, wrapped, alone, loss=square, data=batch, set_to_none=True):
    for model, share in ((wrapped, slice(rank, None, 3)), (alone, slice(None))):
        optimizer = ef.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        for step in range(4):
            optimizer.zero_grad(set_to_none)
            loss(model, data(step)[share]).backward()
            optimizer.step()
    assert_close(wrapped.module.state_dict(), alone.state_dict())
    same_on_every_rank(wrapped)


def check_three_ranks_equal_one_process(rank, size):
    for options in ({}, {"bucket_cap_mb": None}, {"gradient_as_bucket_view": True}, {"static_graph": True}):
        for set_to_none in (True, False):
            wrapped, alone = pair(mlp, rank, **options)
            train_both(rank, wrapped, alone, set_to_none=set_to_none)
        bucket = wrapped.reducer._buckets[0]
        in_bucket = bucket.parameters[0].grad.data_ptr() == bucket._block.data_ptr()
        assert in_bucket == ("gradient_as_bucket_view" in options)
    assert list(wrapped.state_dict()) == [f"module.{name}" for name in alone.state_dict()]


def check_sparse_gradients_stay_sparse(rank, size):
    wrapped, alone = pair(lambda: nn.Sequential(nn.Embedding(20, 4, sparse=True), nn.Linear(4, 2)), rank)
    train_both(rank, wrapped, alone, data=lambda step: batch(step).mul(3).abs().long())
    same_gradients(wrapped, alone)
    assert wrapped.module[0].weight.grad.sparse_dim() == 1


def check_buckets_are_reduced_during_backward(rank, size):
    for skip_unused in (False, True):
        model = mlp()
        if skip_unused:
            model[4].spare = nn.Parameter(ef.ones(1))
        wrapped = DDP(model, bucket_cap_mb=1e-4, find_unused_parameters=skip_unused)
        reduced_on, transport = [], wrapped.reducer._group._transport("test", [ef.ones(1)])

        stalled = []

        def all_reduce(*arguments, inner=transport.all_reduce, threads=reduced_on):
            inner(*arguments)
            threads.append(threading.current_thread())

        def stall(grad, wrapped=wrapped, stalled=stalled):
            # Backward stands still before the first layer, and the later layers' buckets still complete.
            started = wrapped.reducer._started
            assert len(started) >= 2 and all(work._done.wait(30) for work in started)
            assert wrapped.module[0].weight.grad is None
            stalled.append(True)

        transport.all_reduce = all_reduce
        model[0].register_forward_hook(lambda module, x, y, stall=stall: y.register_hook(stall) and None)
        square(wrapped, batch(rank)).backward()
        assert stalled and len(reduced_on) > 2 and threading.current_thread() not in reduced_on


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.token, self.rnn, self.head = (
            nn.Embedding(7, 4),
            nn.LSTM(4, 4, 2, batch_first=True),
            nn.Linear(4, 7),
        )
        self.head.weight = self.token.weight
        self.head.bias.requires_grad_(False)

    def forward(self, ids):
        return self.head(self.rnn(self.token(ids))[0])


def check_tied_packed_and_frozen_weights(rank, size):
    wrapped, alone = pair(Recurrent, rank)
    train_both(rank, wrapped, alone, data=lambda step: (3 * batch(step, 6, 5)).long() % 7)
    first, second, *_ = wrapped.module.rnn.parameters()
    assert first.data_ptr() + first.nbytes == second.data_ptr()
    for model, share in ((wrapped, slice(rank, None, 3)), (alone, slice(None))):
        model.requires_grad_(True).zero_grad()
        square(model, ef.arange(6)[share, None]).backward()
    same_gradients(wrapped, alone)


def check_layouts_and_dtypes(rank, size):
    def build():
        return nn.Conv2d(4, 4, 3).to(memory_format=ef.channels_last)

    wrapped, alone = pair(build, rank, gradient_as_bucket_view=True)
    train_both(rank, wrapped, alone, data=lambda step: batch(step, 6, 4, 5, 5))
    assert wrapped.module.weight.grad.stride() == wrapped.module.weight.stride()
    wrapped, alone = pair(mlp, rank, gradient_as_bucket_view=True)
    for dtype, tolerance in ((ef.float64, 1e-12), (ef.bfloat16, 1e-2)):
        for model, share in ((wrapped, slice(rank, None, 3)), (alone, slice(None))):
            model.to(dtype).zero_grad()
            square(model, batch(0).to(dtype)[share]).backward()
        same_gradients(wrapped, alone, rtol=tolerance, atol=tolerance)


def check_accumulation(rank, size):
    for quiet in (True, False):
        wrapped, alone = pair(mlp, rank)
        calls = wrapped.reducer._channel.job.calls_made
        for step in range(3):
            before = calls.copy()
            with wrapped.no_sync() if quiet and step < 2 else nullcontext():
                square(wrapped, batch(step)[rank::3]).backward()
            assert (calls == before) == (quiet and step < 2)
            square(alone, batch(step)).backward()
        same_gradients(wrapped, alone)


def check_other_ways_to_call_backward(rank, size):
    def twice(model, x):
        return square(model, x) + square(model, 2 * x)

    def one_after_the_other(model, x):
        first, second = square(model, x), square(model, 2 * x)
        first.backward()
        return second

    def decayed(model, x):
        return sum(each.square().sum() for each in model.parameters()) / 10 + square(model, x)

    def recomputed(model, x):
        return checkpoint(square, model, x)

    def penalised(model, x):
        (slope,) = ef.autograd.grad(model(x.requires_grad_()).sum(), x, create_graph=True)
        return slope.square().mean() + square(model, x)

    def named_inputs(model, x):
        square(model, x).backward(inputs=list(model.parameters()))
        return ef.zeros((), requires_grad=True)

    for loss in (twice, one_after_the_other, decayed, recomputed, penalised, named_inputs):
        train_both(rank, *pair(mlp, rank), loss)
    with ef.autograd.detect_anomaly():
        train_both(rank, *pair(mlp, rank))


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))

    def forward(self, x, choice):
        return 2 * x if choice == 2 else checkpoint(self.layers[choice], x)


def check_ranks_use_different_parameters(rank, size):
    """Rank 2 uses none, and nobody uses the last layer."""
    for find in (False, True):
        wrapped, alone = pair(Branches, rank, find_unused_parameters=find)
        front, front_alone = pair(mlp, rank)
        wrapped(front(batch(rank)), rank).square().mean().backward()
        sum(alone(front_alone(batch(each)), each).square().mean() / 3 for each in range(3)).backward()
        same_gradients(wrapped, alone)
        same_gradients(front, front_alone)


def check_gan(rank, size):
    generators, critics = pair(mlp, rank), pair(mlp, rank)
    for generator, critic, share in zip(generators, critics, (slice(rank, None, 3), slice(None))):
        optimizers = [ef.optim.SGD(each.parameters(), lr=0.1) for each in (generator, critic)]
        for step in range(4):
            fake = generator(batch(step)[share])
            critic.requires_grad_(True).zero_grad()
            square(critic, batch(9 + step)[share]).backward()
            (-square(critic, fake.detach())).backward()
            optimizers[1].step()
            critic.requires_grad_(step % 2 == 0)
            generator.zero_grad()
            square(critic, fake).backward()
            optimizers[0].step()
    for wrapped, alone in (generators, critics):
        assert_close(wrapped.module.state_dict(), alone.state_dict())


def check_buffers(rank, size):
    for shared in (True, False):
        wrapped, alone = pair(lambda: nn.BatchNorm1d(4), rank, broadcast_buffers=shared)
        square(wrapped, batch(rank)).backward()
        alone(batch(0 if shared else rank))
        assert_close(wrapped.module.state_dict(), alone.state_dict())
        if rank == 0:  # evaluating, copying and using the bare module need no other rank
            with ef.no_grad():
                assert_close(copy.deepcopy(wrapped).eval()(batch(5)), wrapped.eval()(batch(5)))
            square(wrapped.module, batch(0)).backward()


def check_a_copy_trains(rank, size):
    wrapped, alone = pair(mlp, rank)
    train_both(rank, copy.deepcopy(wrapped), alone)


def check_sync_batch_norm(rank, size):
    def build():
        return nn.Sequential(
            nn.Conv1d(4, 3, 1), nn.BatchNorm1d(3), nn.Tanh(), nn.BatchNorm1d(3, momentum=None)
        )

    ef.manual_seed(0)
    alone = build()
    wrapped = DDP(nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(alone)), bucket_cap_mb=0)
    share = [slice(0, 5), slice(5, 6), slice(6, 6)][rank]
    for step in range(2):
        x, target = batch(step, 6, 4, 2), batch(9, 6, 3, 2)
        (3 * (wrapped(x[share]) * target[share]).sum()).backward()
        (alone(x) * target).sum().backward()
    same_gradients(wrapped, alone, rtol=1e-3, atol=1e-4)
    assert_close(wrapped.module.state_dict(), alone.state_dict())
    assert_close(wrapped.eval()(x), alone.eval()(x))


def check_join(rank, size):
    steps = [1, 3, 2]
    for divide_by_all in (True, False):
        wrapped, alone = pair(mlp, rank)
        optimizer = ef.optim.SGD(wrapped.parameters(), lr=0.1)
        with _join_all([wrapped], divide_by_initial_world_size=divide_by_all):
            for step in range(steps[rank]):
                optimizer.zero_grad()
                square(wrapped, batch(step)[rank::3]).backward()
                optimizer.step()
        optimizer = ef.optim.SGD(alone.parameters(), lr=0.1)
        for step in range(3):
            optimizer.zero_grad()
            losses = [square(alone, batch(step)[each::3]) for each in range(3) if step < steps[each]]
            (sum(losses) / (3 if divide_by_all else len(losses))).backward()
            optimizer.step()
        assert_close(wrapped.module.state_dict(), alone.state_dict())
    with pytest.raises(RuntimeError, match="rank 0 has exhausted"), wrapped.join(True, True, True):
        for step in range(steps[rank]):
            square(wrapped, batch(step)).backward()


def check_a_subgroup(rank, size):
    group = dist.new_group([1, 2])
    if rank:
        wrapped, alone = pair(mlp, rank - 1, process_group=group)
        square(wrapped, batch(0)[rank - 1 :: 2]).backward()
        square(alone, batch(0)).backward()
        same_gradients(wrapped, alone)


def check_models_that_differ(rank, size):
    with pytest.raises(dist.DistError, match=r"rank 0 has weight \(float32\[4, 4\].*rank 2 has weight"):
        DDP(nn.Linear(4, 4 + rank // 2))
    with pytest.raises(dist.DistError, match="rank 1 has nothing more"):
        DDP(nn.Linear(4, 4, bias=rank != 1))
    wrapped = DDP(mlp())
    wrapped.module[0].bias.requires_grad_(rank != 1)
    with pytest.raises(dist.DistError, match="disagree"):
        square(wrapped, batch(0)).backward()


def check_refusals(rank, size):
    for build, error in [
        (lambda: DDP(nn.ReLU()), RuntimeError),
        (lambda: DDP(nn.LazyLinear(2)), RuntimeError),
        (lambda: DDP(mlp(), device_ids=[0]), ValueError),
        (lambda: DDP(mlp(), mixed_precision=True), NotImplementedError),
    ]:
        with pytest.raises(error):
            build()
    wrapped = DDP(mlp())
    with pytest.raises(NotImplementedError, match="create_graph"):
        square(wrapped, batch(0)).backward(create_graph=True)


def check_dropped_models_free_their_threads(rank, size):
    gc.collect()
    wrapped = DDP(mlp())
    square(wrapped, batch(0)).backward()
    assert [each.name for each in threading.enumerate()].count("eagerflow-comm") == 1


if __name__ == "__main__":
    run_checks(globals())
