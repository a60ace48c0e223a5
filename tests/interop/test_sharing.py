"""Tensors that are sent to other processes share their memory."""

import os
import pickle
import subprocess
import sys
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import pytest

import eagerflow as ef
from eagerflow._core.memory.segments import nameless_file

CASES = (
    "spawned:spawn arguments:spawn arguments:fork arguments:forkserver queued:fork queued:spawn hogwild:fork"
)
CASES += " hogwild:spawn sender_ends:fork rank_ends:spawn many:fork freed:fork file:spawn"


@pytest.mark.parametrize("case", CASES.split())
def test_between_processes(case, tmp_path):
    program = Path(__file__).with_name("sharing_program.py")
    command = [sys.executable, program, *case.split(":"), tmp_path / "file"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")


def test_shared_memory_has_no_name_and_is_sent_without_its_values():
    names = set(os.listdir("/dev/shm"))
    x = ef.ones(1 << 20).share_memory_()
    message = ForkingPickler.dumps(x[5:])
    pickle.loads(message).zero_()
    assert len(message) < 1000 and x.sum() == 5
    assert not any("eagerflow" in name for name in set(os.listdir("/dev/shm")) - names)


def test_sharing_needs_no_memfd_create_in_python(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with nameless_file("label") as file:
        assert os.readlink(f"/proc/self/fd/{file.fileno()}").startswith("/memfd:label")
        assert not os.get_inheritable(file.fileno())


def test_plain_pickles_of_shared_tensors_are_copies():
    x = ef.ones(3).share_memory_()
    for protocol in (2, 5):
        message = pickle.dumps(x, protocol)
        assert not pickle.loads(message).zero_().is_shared() and b"_Values" not in message
    assert x.sum() == 3


def test_shared_memory_cannot_move_again():
    x = ef.ones(3).share_memory_()
    with pytest.raises(RuntimeError, match="not resizable"):
        x.resize_(4)
    with pytest.raises(ValueError, match="another process"):
        ef.coalesce([x])


def test_adagrad_shares_its_state_and_steps_in_it():
    weight = ef.ones(2, requires_grad=True)
    optimizer, weight.grad = ef.optim.Adagrad([weight]), ef.full((2,), 3.0)
    optimizer.share_memory()
    optimizer.step()
    state = optimizer.state[weight]
    assert state["sum"].tolist() == [9, 9] and all(each.is_shared() for each in state.values())


def test_the_sharing_strategy_is_remembered():
    for strategy in ("file_system", "file_descriptor"):
        ef.multiprocessing.set_sharing_strategy(strategy)
        assert ef.multiprocessing.get_sharing_strategy() == strategy
    with pytest.raises(ValueError, match="file_system"):
        ef.multiprocessing.set_sharing_strategy("files")
