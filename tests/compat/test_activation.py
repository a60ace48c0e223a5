"""`eagerflow activate`, in environments of the tests' own, with pip and wheels made here."""

import os
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import eagerflow as ef
from eagerflow.compat import _activation
from eagerflow.compat._stand_ins import VERSIONS

ROOT = Path(ef.__file__).parents[1]


class Environment:
    """It has eagerflow and what that needs, but no PyTorch."""

    def __init__(self, folder):
        self.folder, self.wheels = folder / "an environment", folder / "wheels"
        venv.create(self.folder, symlinks=True)
        self.wheels.mkdir()
        (self.site,) = self.folder.glob("lib/*/site-packages")
        for package in (ef, np, ml_dtypes):
            (self.site / package.__name__).symlink_to(package.__path__[0])

    def run(self, *command):
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        options = {"env": variables, "cwd": self.wheels, "stdin": subprocess.DEVNULL, "timeout": 120}
        done = subprocess.run(command, capture_output=True, text=True, **options)
        return done.returncode, done.stdout + done.stderr

    def python(self, *arguments):
        return self.run(self.folder / "bin/python", *arguments)

    def eagerflow(self, command):
        return self.python("-m", "eagerflow", command)

    def pip(self, *arguments):
        local = ["--no-index", "--find-links", self.wheels] if arguments[0] == "install" else []
        pip = sys.executable, "-m", "pip", "--isolated", "--python", self.folder / "bin/python"
        status, output = self.run(*pip, *arguments, *local)
        assert status == 0, output
        return output

    def offer(self, name, version, *required):
        fields = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {each}" for each in required)]
        about = {
            "METADATA": "\n".join(["Metadata-Version: 2.1", *fields]),
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
            "RECORD": "",
        }
        with zipfile.ZipFile(self.wheels / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}/__init__.py", "")
            for file, text in about.items():
                wheel.writestr(f"{name}-{version}.dist-info/{file}", text)

    def files(self):
        walked = (Path(folder, name) for folder, _, names in os.walk(self.folder) for name in names)
        return {path: path.lstat().st_mtime_ns for path in walked}


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path)


def test_the_versions_are_those_followed():
    assert list(VERSIONS.values()) == [f"{each.__version__}+eagerflow" for each in (ef.version, ef.vision)]


SEEN = """
from importlib.metadata import version
import {}, eagerflow, torch, torchvision
print(torch.nn is eagerflow.nn, torchvision is eagerflow.vision, version("torch"), version("torchvision"))
"""


def test_activation_is_seen_repeats_and_is_undone(environment):
    before = environment.files()
    assert environment.eagerflow("activate")[0] == 0
    activated = environment.files()
    assert environment.eagerflow("activate")[0] == 0 and environment.files() == activated
    for first in ("torch.nn.functional", "torchvision"):
        assert environment.python("-Ic", SEEN.format(first))[1].split() == [
            "True",
            "True",
            *VERSIONS.values(),
        ]
    assert "2.13.0+eagerflow, eagerflow's stand-in" in environment.eagerflow("info")[1]
    assert "usage" in environment.run(environment.folder / "bin/torchrun", "--help")[1]
    assert environment.eagerflow("deactivate")[0] == 0 and environment.files() == before
    assert environment.eagerflow("deactivate") == (0, f"No stand-ins are in {environment.folder}.\n")


def test_pip_is_satisfied_and_a_replacement_is_reported(environment):
    environment.offer("library", "1", "torch[pyyaml]>=2.2", "torchvision==0.28.0")
    for name in ("torch", "torchvision", "jinja2", "pillow", "pyyaml"):
        environment.offer(name, "2.14.0")
    environment.eagerflow("activate")
    assert "Successfully installed jinja2-2.14.0 library-1 pillow-2.14.0 pyyaml" in environment.pip(
        "install", "library"
    )
    environment.pip("check")
    environment.pip("install", "--upgrade", "torch")
    assert "the stand-in was replaced by torch 2.14.0" in environment.eagerflow("info")[1]
    assert "the two do not mix" in environment.python("-c", "import torchvision")[1]
    replaced = environment.files()
    status, said = environment.eagerflow("activate")
    assert status == 1 and "found torch 2.14.0" in said and environment.files() == replaced
    environment.eagerflow("deactivate")
    left = {path.name for path in environment.site.glob("torch*")}
    assert left == {"torch", "torch-2.14.0.dist-info"} and (environment.site / "torch/__init__.py").exists()


@pytest.mark.parametrize("other", ["torchvision/__init__.py", "torch.py", "../../../bin/torchrun"])
def test_files_of_others_are_left_alone(environment, other):
    (environment.site / other).parent.mkdir(exist_ok=True)
    (environment.site / other).touch()
    before = environment.files()
    assert environment.eagerflow("activate")[0] == 1
    assert environment.eagerflow("deactivate")[0] == 0 and environment.files() == before


@pytest.mark.parametrize("failing", range(6))
def test_a_failure_at_any_step_changes_nothing(environment, monkeypatch, failing):
    monkeypatch.setattr(_activation, "_site", lambda: environment.site)
    monkeypatch.setattr(_activation, "_script", lambda: environment.folder / "bin/torchrun")
    monkeypatch.setattr(_activation, "_foreign", lambda name: None)
    before, move, steps = environment.files(), _activation.shutil.move, iter(range(99))

    def full_disk(source, target):
        if next(steps) == failing:
            raise OSError("no space left")
        move(source, target)

    monkeypatch.setattr(_activation.shutil, "move", full_disk)
    with pytest.raises(_activation.Refused, match="no space left"):
        _activation.activate()
    assert environment.files() == before


def test_the_launcher_shows_the_same_and_touches_nothing(environment):
    before, seen = environment.files(), SEEN.format("sys")
    program = f"import subprocess, sys\nsubprocess.run([sys.executable, '-c', {seen!r}])\n{seen}"
    (environment.wheels / "program.py").write_text(program)
    output = environment.python("-m", "eagerflow", "run", "program.py")[1]
    assert output.split() == ["True", "True", *VERSIONS.values()] * 2
    assert environment.files() == before


THREADS = """
from concurrent.futures import ThreadPoolExecutor

def work(index):
    import torch
    return torch.ones(index).sum().item()

print(list(ThreadPoolExecutor(4).map(work, range(4))))
"""


def test_threads_may_import_the_stand_in_at_once(environment):
    environment.eagerflow("activate")
    assert environment.python("-c", THREADS) == (0, "[0.0, 1.0, 2.0, 3.0]\n")


def test_a_file_of_anothers_in_a_stand_ins_folder_stays(environment):
    environment.eagerflow("activate")
    notes = environment.site / f"torch-{VERSIONS['torch']}.dist-info/notes.txt"
    notes.write_text("mine")
    assert environment.eagerflow("deactivate")[0] == 0 and list(notes.parent.iterdir()) == [notes]
    assert environment.eagerflow("activate")[0] == 0 and notes.read_text() == "mine"
    assert environment.python("-c", SEEN.format("sys"))[1].split()[2:] == list(VERSIONS.values())


def test_the_remains_of_an_uninstall_are_named_and_hide_nothing(environment):
    (environment.site / "torch/nn").mkdir(parents=True)
    (emptied := environment.site / "torch-2.1.0.dist-info").mkdir()
    status, said = environment.eagerflow("activate")
    assert status == 1 and f"found {emptied}, left by an uninstall" in said
    emptied.rmdir()
    environment.eagerflow("activate")
    assert environment.python("-c", SEEN.format("sys"))[1].split()[:2] == ["True", "True"]
    (environment.site / "torch.py").unlink()
    assert "the stand-in was removed" in environment.eagerflow("info")[1]


def test_a_killed_activation_is_repeated_and_leaves_nothing(environment):
    before = environment.files()
    killed = "from eagerflow.compat._activation import *; shutil.move = lambda *_: os._exit(9); activate()"
    assert environment.python("-c", killed)[0] == 9 and environment.files() != before
    assert environment.eagerflow("activate")[0] == environment.eagerflow("deactivate")[0] == 0
    assert environment.files() == before
