"""The loader's worker processes."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import eagerflow as ef
from eagerflow.utils.data import (
    ChainDataset,
    DataLoader,
    Dataset,
    IterableDataset,
    TensorDataset,
    get_worker_info,
)


class Calls(Dataset):
    def __init__(self, function, length=6):
        self.function, self.length = function, length

    def __getitem__(self, index):
        return self.function(index)

    def __len__(self):
        return self.length


class Uneven(IterableDataset):
    def __iter__(self):
        return iter(range(5) if get_worker_info().id else [10])


class Picky(Exception):
    def __init__(self, first, second):
        super().__init__(first)


def throw(error):
    raise error


def draws(index):
    return ef.rand(()).item(), np.random.rand(), random.random()


def forked(dataset, *arguments, **options):
    return DataLoader(dataset, *arguments, num_workers=2, multiprocessing_context="fork", **options)


@pytest.fixture(autouse=True)
def no_worker_is_left():
    before = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_large_batches_come_in_the_order_of_one_process(method):
    dataset = TensorDataset(ef.randn(200_000, 3))

    def batches(**options):
        loader = DataLoader(dataset, 60_000, True, generator=ef.Generator().manual_seed(0), **options)
        return ef.cat([batch for (batch,) in loader])

    assert ef.equal(batches(), batches(num_workers=2, multiprocessing_context=method))


def test_seeds_differ_by_worker_library_and_epoch_and_repeat():
    def run():
        ef.manual_seed(3)
        loader = forked(Calls(draws), None)
        return [number for _ in range(2) for sample in loader for number in sample]

    assert len(set(run())) == 36
    assert run() == run()


def test_streams_of_unequal_length_and_worker_init_fn():
    assert [each.tolist() for each in forked(Uneven(), 2)] == [[10], [0, 1], [2, 3], [4]]
    assert [each.tolist() for each in forked(ChainDataset([Uneven()]), 2, drop_last=True)] == [[0, 1], [2, 3]]

    def prepare(worker):
        get_worker_info().dataset.function = lambda index: worker

    assert list(forked(Calls(None), None, worker_init_fn=prepare)) == [0, 1] * 3
    assert get_worker_info() is None


def test_persistent_workers_survive_an_abandoned_epoch():
    loader = forked(Calls(lambda index: (index, os.getpid())), None, persistent_workers=True)
    first = list(loader)
    next(iter(loader))
    assert list(loader) == first
    loader = forked(Uneven(), None, persistent_workers=True)
    next(iter(loader))
    assert list(loader) == list(loader) == [10, 0, 1, 2, 3, 4]


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize(("dataset", "epoch"), [(range(6), [*range(6)]), (Uneven(), [10, 0, 1, 2, 3, 4])])
def test_iterators_over_one_loader_are_independent(dataset, epoch, persistent):
    loader = forked(dataset, None, persistent_workers=persistent)
    assert [(outer, list(loader)) for outer in loader] == [(outer, epoch) for outer in epoch]
    assert list(zip(loader, loader)) == list(zip(epoch, epoch))
    paused, spent = iter(loader), iter(loader)
    assert next(paused) == epoch[0] and [next(spent) for _ in epoch] == epoch
    fresh = iter(loader)
    assert (list(spent), list(paused), list(fresh)) == ([], epoch[1:], epoch)


def test_a_loader_keeps_one_set_of_persistent_workers():
    before = set(multiprocessing.active_children())
    loader = forked(Calls(lambda index: os.getpid()), None, persistent_workers=True)
    assert len({pid for _ in loader for pid in loader}) == 4
    kept = {each.pid for each in set(multiprocessing.active_children()) - before}
    assert len(kept) == 2 and set(loader) == kept


def test_a_forked_child_leaves_its_parents_workers_alone():
    loader = forked(Calls(lambda index: (index, os.getppid())), None, persistent_workers=True)
    paused, epoch = iter(loader), list(loader)

    def child():
        assert list(loader) == [[index, os.getpid()] for index in range(6)]
        with pytest.raises(RuntimeError, match="parent process"):
            next(paused)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0 and list(paused) == list(loader) == epoch


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stream_goes_on_after_a_bad_sample(workers):
    class Stream(IterableDataset):
        def __iter__(self):
            return map(int, "01x234")

    context = "fork" if workers else None  # a local class cannot be pickled
    batches = iter(DataLoader(Stream(), 2, num_workers=workers, multiprocessing_context=context))
    assert next(batches).tolist() == [0, 1]
    with pytest.raises(ValueError):
        next(batches)
    assert [each.tolist() for each in batches] == [[2, 3], [4]]


def test_out_of_order_batches_do_not_wait():
    gate = multiprocessing.get_context("fork").Event()
    batches = iter(forked(Calls(lambda index: index or (gate.wait(30) and 0)), None, in_order=False))
    assert next(batches) == 1
    gate.set()
    assert sorted(batches) == [0, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (lambda: {}["key"], KeyError, "worker process 0.*\nOriginal Traceback"),
        (lambda: throw(Picky(1, 2)), RuntimeError, "Picky"),
        (lambda: throw(StopIteration()), RuntimeError, "StopIteration"),
        (lambda: (each for each in ()), TypeError, "pickling a batch"),
        (lambda: Picky(1, 2), TypeError, "could not be unpickled"),
    ],
)
def test_a_bad_batch_raises_in_its_turn_and_the_rest_follow(fault, error, message):
    batches = iter(forked(Calls(lambda index: fault() if index == 2 else index), None))
    assert [next(batches), next(batches)] == [0, 1]
    with pytest.raises(error, match=message):
        next(batches)
    assert list(batches) == [3, 4, 5]


@pytest.mark.parametrize(
    ("fault", "options", "message"),
    [
        (lambda: os._exit(3), {}, "exit code 3"),
        (sys.exit, {"in_order": False}, "exit code 0"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), {"persistent_workers": True}, "killed"),
        (lambda: time.sleep(60), {"timeout": 0.2}, "timed out"),
    ],
)
def test_a_dead_or_stuck_worker_is_an_error(fault, options, message):
    with pytest.raises(RuntimeError, match=message):
        list(forked(Calls(lambda index: fault() if index == 3 else index), **options))


def test_a_failing_worker_init_fn():
    batches = iter(forked(range(2), worker_init_fn=lambda worker: 1 / worker))
    with pytest.raises(ZeroDivisionError, match="starting"):
        next(batches)
    assert len(list(batches)) == 1
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(forked(range(2), worker_init_fn=lambda worker: next(iter(()))))


def test_break_stops_the_workers():
    for _ in forked(Calls(lambda index: np.zeros(10**6), 100)):
        workers = [each for each in multiprocessing.active_children() if each.daemon]
        break
    assert workers
    assert not any(worker.is_alive() for worker in workers)


def start(tmp_path, program):
    (tmp_path / "main.py").write_text(
        f"import os, time\nfrom eagerflow.utils.data import DataLoader\n{program}"
    )
    environment = {**os.environ, "PYTHONPATH": str(Path(ef.__file__).parents[1])}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [sys.executable, tmp_path / "main.py"], env=environment, start_new_session=True, **pipes
    )


@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL)])
def test_workers_end_with_an_interrupted_or_killed_parent(tmp_path, send, number):
    process = start(
        tmp_path,
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "slow = lambda index: time.sleep(600 * (index > 1))\n"
        "steps = DataLoader(range(9), None, num_workers=2, collate_fn=slow, multiprocessing_context='fork')\n"
        "batches = iter(steps)\n"
        "print(next(batches), next(batches), flush=True)\n"
        "next(batches)",
    )
    process.stdout.readline()
    send(process.pid, number)
    _, errors = process.communicate(timeout=60)  # the pipes close only when every worker has gone
    assert errors.count("KeyboardInterrupt") == (number == signal.SIGINT)


def test_spawning_without_a_main_guard_is_an_error_even_for_a_large_dataset(tmp_path):
    process = start(
        tmp_path, "list(DataLoader(bytes(10**7), num_workers=1, multiprocessing_context='spawn'))"
    )
    assert "exited unexpectedly" in process.communicate(timeout=60)[1]
