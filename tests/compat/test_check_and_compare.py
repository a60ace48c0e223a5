"""`eagerflow check` and `eagerflow compare`."""

import json
import os
import re

import pytest

from eagerflow._absences import reason_for
from eagerflow.compat._uses import uses_in
from tests.compat.test_launcher import python

SOURCE = """
from typing import TYPE_CHECKING

async def early(nn, x):
    return torch.absent_a(nn.mine), x.grad_dtype(), x.index(), torch.float32.anything

import torch, torch.nn.functional as F
from torch import nn
if TYPE_CHECKING:
    from torch import absent_b
try:
    import torch.absent_c
except ImportError:
    torch = None
tensor = torch.Tensor
torch.mine = 1

def function(x: nn.AbsentD):
    from mine import F
    return F.mine(torch.SymInt, tensor.absent_e)

F.relu(torch.cuda.is_available() and torch.absent_a)
raise SystemExit("it was run")
"""


def notebook(*cells):
    code = [{"cell_type": "code", "source": each.splitlines(True)} for each in cells]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": "torch.prose"}, *code]})


def found(path):
    unread = []
    return {f"{use.name} {use.when} {use.site.partition(':')[2]}" for use in uses_in(path, unread)}, unread


def test_uses_follow_imports_aliases_and_scopes(tmp_path):
    (tmp_path / "a.py").write_text(SOURCE)
    uses, unread = found(tmp_path / "a.py")
    assert not unread and not [each for each in uses if re.match(r"torch.*(mine|absent_b)", each)]
    assert uses > {
        "torch.absent_a call 5",
        ".grad_dtype call 5",
        "torch.absent_c guarded 12",
        "torch.nn.AbsentD import 18",
        "torch.Tensor.absent_e call 20",
        "torch.nn.functional.relu import 22",
        "torch.absent_a guarded 22",
    }


def test_notebooks_are_read_around_their_magics(tmp_path):
    cells = (
        "!pip install torch\n%matplotlib inline\nimport torchvision as tv",
        "%%bash\ntv.shell",
        "%%time\nif True:\n    files = !ls\n    %timeit -n 3 tv.timed()\ntv.io?",
        "def (",
        "x = (tv.a\n  % 2)",
    )
    (tmp_path / "a.ipynb").write_text(notebook(*cells))
    uses, unread = found(tmp_path / "a.ipynb")
    assert uses == {
        "torchvision import cell 2:3",
        "torchvision.timed guarded cell 4:4",
        "torchvision.a import cell 6:1",
    }
    assert len(unread) == 1 and "cell 5" in unread[0]


@pytest.mark.parametrize(
    ("name", "text"), [("a.py", "torch ("), ("a.ipynb", '["torch"]'), ("a.py", "torch\0")]
)
def test_a_broken_file_is_named(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert name in found(tmp_path / name)[1][0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_that_windows_saved_are_read_or_named(tmp_path, encoding):
    source = "import torch\r\ntorch.é\r\n"
    (tmp_path / "a.py").write_text(source, encoding)
    (tmp_path / "a.IPYNB").write_text(notebook(source), encoding)
    assert "torch.é import cell 2:2" in found(tmp_path / "a.IPYNB")[0]
    uses, unread = found(tmp_path / "a.py")
    assert "a.py" in unread[0] if encoding == "utf-16" else "torch.é import 2" in uses


def test_check_lists_what_is_lacking_with_its_reason(tmp_path):
    for name in ("a.py", ".hidden/b.py", "env/c.py", "env/pyvenv.cfg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(SOURCE)
    (tmp_path / "fine.ipynb").write_text(notebook("import torchvision\ntorchvision.transforms.Resize"))
    status, output, errors = python("-m", "eagerflow", "check", ".", cwd=tmp_path)
    assert (status, errors) == (1, "")
    assert sorted(re.findall(r"(?m)^  (\S.*)", output)) == [
        "torch.SymInt",
        "torch.Tensor.absent_e",
        "torch.Tensor.grad_dtype, if it is called on a tensor",
        "torch.absent_a",
        "torch.absent_c",
        "torch.nn.AbsentD",
    ]
    assert f"{reason_for('torch.SymInt')}\n  torch.SymInt\n    a.py:20 (in a function)" in output
    assert "Files read: 2." in output
    early = python("-m", "eagerflow", "check", "--when", "import", "a.py", cwd=tmp_path)[1]
    assert re.findall(r"(?m)^  (\S.*)", early) == ["torch.nn.AbsentD"]
    assert python("-m", "eagerflow", "check", "fine.ipynb", cwd=tmp_path)[0] == 0


@pytest.fixture
def beside_a_small_torch(tmp_path):
    """Python finds it first, and it starts sooner than the real one."""
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text(
        "__version__ = '0.7'\nheld = b'x' * 300_000_000 if __import__('sys').argv[1:] else 0"
    )
    return tmp_path


def test_compare_runs_a_program_on_each_library(beside_a_small_torch):
    (beside_a_small_torch / "program.py").write_text(
        "import sys, torch\n"
        "if not hasattr(torch, 'held'):\n"
        "    for _ in range(3): torch.ones(9).cumsum(0)\n"
        "print(hasattr(torch, 'held'), sys.argv[1:])\n"
    )
    status, output, errors = python(
        "-m", "eagerflow", "compare", "program.py", "--ops", cwd=beside_a_small_torch
    )
    assert status == 0 and output.startswith("PyTorch 0.7 and eagerflow"), errors
    assert "PyTorch: True ['--ops']\n  eagerflow: False ['--ops']" in output
    theirs, ours = map(float, re.search(r"Peak memory +(\S+) MB +(\S+) MB", output).groups())
    assert theirs > 300 > ours
    assert re.search(r"cumsum +\w+ +3 ", output)


def test_compare_shows_a_failure_and_refuses_a_stand_in(beside_a_small_torch):
    (beside_a_small_torch / "program.py").write_text("import torch\ntorch.held")
    status, _, errors = python("-m", "eagerflow", "compare", "-m", "program", cwd=beside_a_small_torch)
    assert status == 1 and "lacks torch.held" in errors and "on eagerflow the program ended" in errors
    status, _, errors = python("-m", "eagerflow", "run", "-m", "eagerflow", "compare", "program.py")
    assert status == 1 and "stands in" in errors


def test_an_interrupt_ends_the_program_too(beside_a_small_torch):
    (beside_a_small_torch / "program.py").write_text(
        "import os, pathlib, signal, time\n"
        "pathlib.Path('pid').write_text(str(os.getpid()))\n"
        "time.sleep(0.5); os.kill(os.getppid(), signal.SIGINT); time.sleep(30)\n"
    )
    heeding = "import signal, eagerflow.__main__ as m; signal.signal(2, signal.default_int_handler); m.main()"
    status, _, errors = python("-c", heeding, "compare", "program.py", cwd=beside_a_small_torch)
    assert (status, errors) == (130, "")
    with pytest.raises(ProcessLookupError):
        os.kill(int((beside_a_small_torch / "pid").read_text()), 0)
