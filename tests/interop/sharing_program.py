"""Run as `python sharing_program.py CASE METHOD`; it fails by raising."""

import os
import pickle
import resource
import sys
import warnings

import eagerflow as ef
import eagerflow.multiprocessing as mp


class Tagged(ef.Tensor):
    pass


def mapped():
    with open("/proc/self/maps") as maps:
        return sum("memfd:eagerflow" in line for line in maps)


def run(function, *arguments):
    process = context.Process(target=function, args=arguments)
    process.start()
    return process


def finish(*processes):
    for process in processes:
        process.join(60)
        assert process.exitcode == 0


def increment(*tensors):
    with ef.no_grad():
        for each in tensors:
            each += 1


def increment_own(rank, tensor):
    tensor[rank] += rank + 1


def increment_received(queue, done):
    increment(*queue.get())
    done.put(None)


def spawned():
    x = ef.zeros(2)
    mp.spawn(increment_own, (x,), nprocs=2)
    assert x.tolist() == [1, 2]


def arguments():
    base, z = ef.zeros(4, 50_000), ef.zeros(2, dtype=ef.cfloat)
    resting = ef.nn.functional.conv2d(ef.zeros(1, 8, 4, 4), ef.ones(8, 8, 1, 1))
    others = [
        ef.nn.Parameter(ef.zeros(3)),
        ef.zeros((), dtype=ef.bfloat16),
        ef.zeros(2).as_subclass(Tagged),
        resting,
    ]
    others += [ef.zeros(70_000) for _ in range(260)]
    tensors = [base[1], base.t()[7], z.conj().imag, ef.zeros(0), *others]
    if context.get_start_method() == "fork":
        for each in tensors:
            each.share_memory_()
    finish(run(increment, *tensors))
    assert (base.sum(), base[1, 7], z.tolist()) == (50_004, 2, [-1j, -1j])
    assert all(each.is_shared() and (each == 1).all() for each in others)


def queued():
    queue, done, weight, x = context.Queue(), context.Queue(), ef.ones(2, requires_grad=True), ef.ones(2)
    process, loss = run(increment_received, queue, done), (weight * x).sum()
    queue.put([x, x[:1]])
    done.get(timeout=60)
    loss.backward()
    assert (x.tolist(), weight.grad.tolist()) == ([3, 2], [1, 1])
    finish(process)


def train(model):
    model(ef.ones(5, 2, 8))[0].sum().backward()
    ef.optim.SGD(model.parameters(), lr=0.1).step()


def hogwild():
    model, expected, x = ef.nn.GRU(8, 32), ef.nn.GRU(8, 32), ef.ones(5, 2, 8)
    expected.load_state_dict(model.state_dict())
    assert model.share_memory() is model
    for _ in range(3):
        model(x)
    finish(run(train, model))
    train(expected)
    assert ef.allclose(model(x)[0], expected(x)[0], atol=1e-6)


def produce(queue, size):
    queue.put(ef.full((size,), 3.0))


def sender_ends():
    for size in (2, 100_000):
        queue = context.Queue()
        process = run(produce, queue, size)
        if size == 2:
            finish(process)
        assert queue.get(timeout=60).sum() == 3 * size
        finish(process)


def produce_on_rank(rank, queue):
    produce(queue, 100_000)


def rank_ends():
    queue = context.Queue()
    ranks = mp.spawn(produce_on_rank, (queue,), join=False)
    message = queue._reader.recv_bytes()
    ranks.join()
    assert pickle.loads(message).sum() == 300_000


def many():
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    with context.Pool(1) as pool:
        results = pool.map(ef.neg, [ef.tensor([float(number)]) for number in range(3000)], 100)
    assert ef.equal(ef.cat(results), -ef.arange(3000.0))
    with context.Pool(1) as pool:
        results = [pool.apply(ef.neg, (ef.tensor([-number]),)) for number in range(300)]
    assert [each[0] for each in results] == list(range(300))


def freed():
    x, descriptors = ef.zeros(1 << 20), len(os.listdir("/proc/self/fd"))
    array = x.numpy()
    with warnings.catch_warnings(record=True) as caught:
        x.share_memory_()
    assert "share_memory_() before numpy()" in str(caught[0].message)
    array = x.numpy()
    assert ef.from_numpy(array).is_shared() and not x.clone().is_shared()
    del x
    assert mapped() == 1
    del array
    assert (mapped(), len(os.listdir("/proc/self/fd"))) == (0, descriptors)


def file():
    path = sys.argv[3]
    x = ef.asarray(ef.UntypedStorage.from_file(path, shared=True, nbytes=2), dtype=ef.uint8)
    finish(run(increment, x))
    with open(path, "rb") as written:
        assert written.read() == b"\1\1"


if __name__ == "__main__":
    context = mp.get_context(sys.argv[2])
    globals()[sys.argv[1]]()
