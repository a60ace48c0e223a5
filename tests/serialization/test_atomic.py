"""A save that fails, or is killed, leaves the old file whole."""

import io
import multiprocessing
import os
import random
import signal
import stat
import subprocess
import sys
import threading
import time
from hashlib import md5

import pytest

import eagerflow as ef
from eagerflow.vision.datasets.utils import download_url
from eagerflow.vision.utils import save_image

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


def killed(write, at):
    """Run `write` in a child that dies at its first call of `os.<at>`."""

    def child():
        setattr(os, at, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        write()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="needs files without a name")
def test_a_kill_while_the_disk_is_busy_leaves_nothing(tmp_path):
    ef.save("old", tmp_path / "a.pt")
    killed(lambda: ef.save("new", tmp_path / "a.pt"), "fsync")
    killed(lambda: ef.save("new", tmp_path / "b.pt"), "fsync")
    killed(lambda: download_url((tmp_path / "a.pt").as_uri(), tmp_path, "c.pt"), "fsync")
    assert os.listdir(tmp_path) == ["a.pt"] and ef.load(tmp_path / "a.pt") == "old"


WRITERS = {
    "save": lambda path: ef.save("new", path),
    "image": lambda path: save_image(ef.ones(3, 2, 2), path, "png"),
    "trace": lambda path: ef.profiler.profile().export_chrome_trace(path),
    "download": lambda path: download_url("data:,new", path.parent, path.name, md5(b"new").hexdigest()),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_later_writer_clears_what_a_dead_one_left(path, writer):
    killed(lambda: WRITERS[writer](path), "replace")
    assert ef.load(path) == "old" and len(os.listdir(path.parent)) == 2
    WRITERS[writer](path.with_name("b"))
    assert sorted(os.listdir(path.parent)) == ["a.pt", "b"]


def test_a_living_writers_file_is_no_litter(path, monkeypatch):
    def replace_after_another_save(*names):
        monkeypatch.setattr(os, "replace", replace)
        ef.save("other", path.with_name("b.pt"))
        replace(*names)

    replace = os.replace
    monkeypatch.setattr(os, "replace", replace_after_another_save)
    ef.save("new", path)
    assert ef.load(path) == "new" and sorted(os.listdir(path.parent)) == ["a.pt", "b.pt"]


def test_another_machines_file_is_litter_only_when_old(path, monkeypatch):
    killed(lambda: ef.save("new", path), "replace")
    (litter,) = path.parent.glob(".*")
    monkeypatch.setattr("eagerflow._atomic._HOST", "0" * 8)
    ef.save("new", path)
    assert litter.exists()
    os.utime(litter, (0, 0))
    ef.save("new", path)
    assert not litter.exists()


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
