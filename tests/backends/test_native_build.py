"""Building the package where no compiler works."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = """
import eagerflow as ef
weight = ef.randn(300, 300, requires_grad=True)
optimizer = ef.optim.Adam([weight], lr=0.1)
losses = []
for _ in range(2):
    optimizer.zero_grad()
    loss = weight.relu().sum()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
assert losses[1] < losses[0]
"""


def run(*arguments, cwd, **environment):
    command, environment = [sys.executable, *arguments], {**os.environ, **environment}
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("reason", ["No such file or directory", "fatal error: cstdint: not found"])
def test_without_a_working_compiler_the_build_succeeds_and_use_says_why_once(tmp_path, reason):
    pytest.importorskip("setuptools", minversion="64")
    for folder in ("eagerflow", "kernels", "docs"):
        shutil.copytree(
            ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.so", "compiled", "__pycache__")
        )
    for file in ("setup.py", "setup.cfg", "CHANGELOG.md"):
        shutil.copy(ROOT / file, tmp_path)
    built, missing = tmp_path / "built", str(tmp_path / "no-compiler")
    if "error" in reason:
        Path(missing).write_text(f"#!/bin/sh\nprintf 'In file x:\\n{reason}\\nterminated\\n' >&2; exit 1")
        Path(missing).chmod(0o755)
    outdated = built / "eagerflow/_backends/native/libkernels.so"
    outdated.parent.mkdir(parents=True)
    outdated.touch()
    build = run("setup.py", "build", "--build-lib", str(built), cwd=tmp_path, CXX=missing, CC=missing)
    assert build.returncode == 0, build.stderr
    assert not outdated.exists()
    assert [each.name for each in built.iterdir()] == ["eagerflow"]
    assert (built / "eagerflow" / "_kernels" / "common" / "functors.h").exists()
    use = run("-W", "always", "-c", PROGRAM, cwd=built, EAGERFLOW_COMPILED="1")
    assert use.returncode == 0, use.stderr
    for warning in ("native kernels are unavailable", "core runs uncompiled"):
        (line,) = [line for line in use.stderr.splitlines() if "Warning: " in line and warning in line]
        assert reason in line and missing in line
    assert run("setup.py", "build_ext", "--inplace", cwd=tmp_path, CXX=missing).returncode != 0
    assert "pip install --editable" not in use.stderr
    assert "pip install --editable" in run("-c", PROGRAM, cwd=tmp_path).stderr  # in the unbuilt source


def test_an_unknown_instruction_set_is_named():
    assert "EAGERFLOW_ISA must be one of" in run("-c", PROGRAM, cwd=ROOT, EAGERFLOW_ISA="sse9").stderr
