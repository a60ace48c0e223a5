"""A save that fails, or is killed, leaves the old file whole."""

import io
import os
import random
import stat
import subprocess
import sys
import threading
import time

import pytest

import eagerflow as ef

KILLS = int(os.environ.get("EAGERFLOW_TEST_KILLS", 4))
SAVE_FOR_EVER = """
import itertools, sys
import eagerflow as ef
state = {name: ef.zeros(500_000) for name in "abcd"}
for step in itertools.count(int(sys.argv[2])):
    ef.save({name: tensor.fill_(step) for name, tensor in state.items()}, sys.argv[1])
    print(step, flush=True)
"""


@pytest.fixture(params=["unnamed", "named", "unlinkable"])
def path(request, tmp_path, monkeypatch):
    """An existing checkpoint, on each kind of system."""

    def refuse(*args, **kwargs):
        raise PermissionError

    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    elif request.param == "unlinkable":
        monkeypatch.setattr(os, "link", refuse)
    ef.save("old", tmp_path / "a.pt")
    return tmp_path / "a.pt"


def test_killed_saves_lose_nothing(tmp_path):
    generator, step = random.Random(0), 0
    for kill in range(KILLS):
        path = tmp_path / ("a.safetensors" if kill % 4 == 3 else "a.pt")
        command = [sys.executable, "-c", SAVE_FOR_EVER, path, str(step + 1)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
            first = child.stdout.readline()
            time.sleep(generator.uniform(0, 0.1))
            child.kill()
            finished = int((first + child.stdout.read()).split()[-1])
        state = ef.load(path)
        step = int(state["a"][0])
        assert step in (finished, finished + 1) and len(state) == 4
        assert all((tensor == step).all() for tensor in state.values())


def test_a_full_disk_leaves_the_old_file(path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            ef.save(ef.zeros(1 << 20), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert ef.load(path) == "old" and os.listdir(path.parent) == ["a.pt"]


def test_an_object_that_cannot_be_pickled_leaves_the_old_file(path):
    with pytest.raises(TypeError, match="pickle"):
        ef.save([ef.ones(2), threading.Lock()], path)
    assert ef.load(path) == "old" and os.listdir(path.parent) == ["a.pt"]


def test_permissions_stay_and_links_are_followed(path):
    (path.parent / "plain").touch()
    assert path.stat().st_mode == (path.parent / "plain").stat().st_mode
    link = path.with_name("latest.pt")
    link.symlink_to(path.name)
    path.chmod(0o662)
    ef.save("new", link)
    assert link.is_symlink() and ef.load(path) == "new" and stat.S_IMODE(path.stat().st_mode) == 0o662


def test_a_pipe_is_written_and_stays_a_pipe(tmp_path):
    pipe, received = tmp_path / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()
    ef.save("through", pipe)
    reader.join(30)
    assert pipe.is_fifo() and ef.load(io.BytesIO(received[0])) == "through"


def test_places_that_cannot_take_a_file(tmp_path):
    with pytest.raises(IsADirectoryError):
        ef.save(1, tmp_path)
    for kind in (FileNotFoundError, RuntimeError):
        with pytest.raises(kind, match="parent directory"):
            ef.save(1, tmp_path / "absent" / "a.pt")
    ef.save(1, tmp_path / ("é" * 125))
    assert len(os.listdir(tmp_path)) == 1
