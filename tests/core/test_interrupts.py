"""Ctrl-C, at any point where Python could deliver it, leaves the library usable."""

import _thread
import contextlib
import copy
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import eagerflow as ef
from eagerflow import nn
from eagerflow._backends.reference import blas
from eagerflow._core.locks import if_free, new_lock
from eagerflow._core.memory import gate, pool
from eagerflow._core.mode import Mode, local
from eagerflow.utils.checkpoint import checkpoint

# Python drops an interrupt that lands in a finaliser.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


def interrupted(function, point):
    """Raise at that entry to a Python function or return from a C one. Gives the error, and the count."""
    passed = 0

    def count(frame, event, argument):
        nonlocal passed
        # Since 3.14 a profiler sees `with lock` take the lock. Only 3.14 delivers signals there.
        if event == "c_return" and argument.__name__ == "__enter__" and sys.version_info >= (3, 15):
            return
        if event in ("call", "c_return") and frame.f_code is not interrupted.__code__:
            passed += 1
            if passed == point:
                raise KeyboardInterrupt

    try:
        sys.setprofile(count)
        function()
    except KeyboardInterrupt as error:
        return error, passed  # a notebook keeps the traceback too, and all of its frames
    finally:
        sys.setprofile(None)
    return None, passed


def assert_at_rest():
    fresh = Mode()
    names = set(Mode.__slots__) - {"changes"}
    assert [name for name in names if getattr(local.mode, name) != getattr(fresh, name)] == []
    assert not pool._pool.lock.locked()
    assert not gate._lock._is_owned()


def is_free(lock):
    """Asked by another thread, since the holder of a reentrant lock could take it again."""
    answers = []
    asker = threading.Thread(target=lambda: answers.append(if_free(lock, lambda: True)))
    asker.start()
    asker.join()
    return answers[0]


@pytest.mark.parametrize("reentrant", [False, True])
def test_every_point_of_taking_a_lock(reentrant):
    lock = new_lock(reentrant=reentrant)

    def program():
        with lock:
            if_free(lock, lambda: True)
        if_free(lock, lambda: True)

    with lock:
        assert not is_free(lock)
    for point in range(1, interrupted(program, 0)[1] + 1):
        kept = interrupted(program, point)
        assert is_free(lock), kept


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_signal_that_is_due_just_as_a_lock_is_taken(reentrant):
    """`interrupt_main` wakes no waiter, so the signal is still due when the wait ends with the lock."""
    lock, held = new_lock(reentrant=reentrant), threading.Event()

    def hold():
        with lock:
            held.set()
            time.sleep(0.2)
            _thread.interrupt_main()

    holder, before = threading.Thread(target=hold), signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            holder.start()
            held.wait()
            with lock:
                holder.join()
    finally:
        signal.signal(signal.SIGINT, before)
    holder.join()
    assert is_free(lock)


def test_every_point_of_switching_modes():
    shared = ef.no_grad()

    @ef.inference_mode()
    def program():
        with shared, ef.enable_grad(), shared, ef.autocast("cpu"), ef.autograd.detect_anomaly():
            pass

    program()  # the first run also imports
    for point in range(1, interrupted(program, 0)[1] + 1):
        kept = interrupted(program, point)
        assert kept[0] is not None
        assert_at_rest()


def test_switches_can_still_be_driven_by_hand():
    switch = ef.no_grad()
    switch.__enter__()
    assert hasattr(switch, "__exit__")
    assert not ef.is_grad_enabled()
    switch.__exit__(None, None, None)
    with contextlib.ExitStack() as stack:
        stack.enter_context(switch)
        assert not ef.is_grad_enabled()
    assert_at_rest()


def test_every_point_of_the_pool():
    def program():
        held = [ef.empty(10_000 * size) for size in (1, 3, 2)]
        del held[1], held[0]
        ef.empty(15_000)
        ef.memory_stats()

    program()
    for point in range(1, min(interrupted(program, 0)[1], 400)):
        before = ef.memory_stats()["allocated_bytes"]
        interrupted(program, point)
        assert_at_rest()
        assert ef.memory_stats()["allocated_bytes"] <= before
        filled = [ef.full((10_000,), size) for size in range(4)]
        assert [(each.min(), each.max()) for each in filled] == [(size, size) for size in range(4)]
        del filled


@pytest.mark.parametrize("name", ["moving", "store", "blas"])
def test_every_point_of_a_block_under_a_lock(name):
    store = ef.distributed.HashStore()
    lock, program = {
        "moving": (gate._lock, lambda: ef.ones(3)[1:].resize_(8)),
        "store": (store._lock, lambda: store.add("count", 1)),
        "blas": (blas._one_at_a_time, lambda: blas.with_room("matmul", list)),
    }[name]
    program()
    for point in range(1, interrupted(program, 0)[1] + 1):
        kept = interrupted(program, point)
        assert is_free(lock), kept


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout())
        self.head = nn.Sequential(nn.MaxPool2d(4), nn.Flatten(), nn.Linear(128, 4))

    def forward(self, x):
        left, right = ef.multi_out(self.body(x).tanh(), 2)
        left[:, :2] *= 2
        return checkpoint(self.head, left.add_(right), use_reentrant=False)


@pytest.mark.parametrize("make", [ef.optim.AdamW, lambda p: ef.optim.SGD(p, 0.01, momentum=0.9)])
def test_random_points_of_training(make):
    model, x, labels = Net(), ef.randn(4, 8, 16, 16), ef.arange(4)
    start = copy.deepcopy(model.state_dict())

    def step():
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()

    def result():
        model.load_state_dict(start)
        ef.manual_seed(0)
        step()
        return [each.grad.tolist() for each in model.parameters()]

    optimizer = make(model.parameters())
    expected = result()
    points, rng = interrupted(step, 0)[1], random.Random(0)
    for trial in range(60):
        if trial % 2:  # first steps make optimizer state and primitives
            optimizer = make(model.parameters())
            ef.backends.onednn.cache_clear()
        kept = interrupted(step, rng.randrange(1, points * (1 + trial % 2)))
        assert_at_rest()
        assert result() == expected, kept


CHILD = """
import ctypes, functools, os, signal, weakref
import eagerflow as ef

signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts by ignoring it
x = ef.ones(4, requires_grad=True)
try:
{}
except KeyboardInterrupt:
    print("interrupted", x.grad, ef.is_grad_enabled())
    (x * 3).sum().backward()
    print(x.grad.tolist())
"""
RECOVERED = "interrupted None True\n[3.0, 3.0, 3.0, 3.0]\n"


@contextlib.contextmanager
def child(body):
    command = [sys.executable, "-c", CHILD.format(body)]
    with subprocess.Popen(
        command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_sigint_ends_a_loop_of_small_calls():
    endless = """
    with ef.no_grad():
        print("started", flush=True)
        while True:
            -(x * x + x)[1:]
    """
    with child(endless) as process:
        assert process.stdout.readline() == "started\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=120)[0] == RECOVERED


def test_sigint_ends_a_backward_that_runs_no_python():
    """C code sends the signal when backward drops a saved value, so only the engine can notice it in time."""
    long_backward = """
    y = x
    for _ in range(10_000):
        y = -y
    saved = ef.ones(4)
    loss = (y * saved).sum()
    send = functools.partial(next, map(ctypes.CDLL(None).kill, [os.getpid()], [int(signal.SIGINT)]))
    alarm = weakref.ref(saved._ef_memory, send)
    del saved
    assert alarm() is not None
    loss.backward()
    """
    with child(long_backward) as process:
        assert process.communicate(timeout=120)[0] == RECOVERED
