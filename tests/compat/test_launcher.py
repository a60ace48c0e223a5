"""The launcher, and the PyTorch programs in examples/pytorch, in processes of their own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from eagerflow.version import _Version
from tests.project.test_public_names import PUBLIC

ROOT = Path(__file__).parents[2]
LAUNCHER = ("-m", "eagerflow", "run")


def python(*arguments, cwd=ROOT):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True, text=True, timeout=300, cwd=cwd, env=os.environ | {"PYTHONPATH": str(ROOT)},
    )  # fmt: skip
    return done.returncode, done.stdout, done.stderr


def launch(folder, source):
    (folder / "program.py").write_text(source)
    status, output, errors = python(*LAUNCHER, "program.py", cwd=folder)
    assert status == 0, errors
    return output


ABOUT_ITSELF = """
import atexit, sys
print(__name__, __file__, __package__, __spec__ and __spec__.name, sys.argv, sys.path[0], sorted(globals()))
atexit.register(lambda: print(vars(sys.modules["__main__"]) is globals()))
"""


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        (["app/__main__.py", "-m", "--", "--help", "a b"], "sys.exit(7)"),
        (["app/__main__.py"], "def fail():\n    raise ValueError('no')\nfail()"),
        (["app/__main__.py"], "raise KeyboardInterrupt"),
        (["app/__main__.py"], "def ("),
        (["-m", "app", "-h"], "1 / 0"),
        (["app", "x"], "sys.exit('stopped')"),
    ],
)
def test_a_program_runs_as_under_python(tmp_path, command, ending):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__main__.py").write_text(ABOUT_ITSELF + ending)
    assert python(*LAUNCHER, *command, cwd=tmp_path) == python(*command, cwd=tmp_path)


def test_a_missing_script_is_one_line():
    status, _, errors = python(*LAUNCHER, "missing.py")
    assert status == 2 and re.fullmatch(r"eagerflow: can't open file .*missing.py.*\n", errors)


NAMES = """
import importlib.util, sys
assert importlib.util.find_spec("torch") and importlib.util.find_spec("torch.nn.init")
import torch, torchvision, eagerflow
import torch.nn.functional as F, torch.nn.utils.weight_norm, torch.utils.hooks, torch.types
from torch.autograd import Variable
from torch.autograd.function import once_differentiable
from torch.nn.attention import sdpa_kernel
from torch.nn.common_types import _size_2_t
from torch.nn.utils.clip_grad import clip_grad_norm_
from torch.nn.parameter import Parameter
from torch.utils.data import DataLoader

assert F is eagerflow.nn.functional and F.__spec__.name == "eagerflow.nn.functional"
assert torchvision is eagerflow.vision and callable(torch.nn.utils.weight_norm)
assert Parameter is eagerflow.nn.Parameter and torch.Tensor.__module__ == "eagerflow"
assert torch.__version__ == "2.13.0" != eagerflow.__version__ and torch.__version__ > "2.9"
assert torch.version.cuda is None and "zeros" in dir(torch)
assert importlib.util.find_spec("torch.absent") is None
for module in (torch, F, torch.nn.init, torch.utils.data, torchvision):
    assert not hasattr(module, "absent")
for statement in (
    "torch.absent", "F.absent", "torch.nn.init.absent", "torch.utils.data.absent", "torchvision.absent",
    "import torch.absent", "import torch.nn.absent.deeper", "from torch import absent",
    "from torch.nn import absent", "import torchvision.absent",
):
    try:
        exec(statement)
    except (AttributeError, ImportError) as error:
        assert "eagerflow lacks torch" in str(error), error
    else:
        raise AssertionError(statement)
assert torch.multiprocessing.Pool and torch.ones(1).long().new(2, 3).dtype is torch.long
assert f"{torch.ones(1):.1f}" == "1.0"
print("done")
"""


def test_torch_means_eagerflow_and_says_what_it_lacks(tmp_path):
    assert launch(tmp_path, NAMES) == "done\n"


def test_an_uncaught_missing_method_names_eagerflow(tmp_path):
    (tmp_path / "program.py").write_text("import torch; torch.ones(1).absent()")
    assert "eagerflow lacks torch.Tensor.absent" in python(*LAUNCHER, tmp_path / "program.py")[2]


WORKERS = """
import multiprocessing, torch

def work(tensor):
    return torch.Tensor.__module__, (tensor * torch.ones(2)).sum().item()

if __name__ == "__main__":
    for method in ("fork", "spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(*pool.apply(work, (torch.arange(2),)))
"""


def test_workers_see_eagerflow(tmp_path):
    assert launch(tmp_path, WORKERS) == "eagerflow 1.0\n" * 3


def test_install_works_twice_but_not_after_pytorch(tmp_path):
    install = "import eagerflow.compat; eagerflow.compat.install(); "
    assert (
        python("-c", f"{install}import torch; {install}print(type(torch.ones(1)), torch.ones(1).dtype)")[1]
        == "<class 'eagerflow.Tensor'> torch.float32\n"
    )
    (tmp_path / "torch.py").touch()
    assert "torch is already imported" in python("-c", f"import torch; {install}", cwd=tmp_path)[2]


def test_versions_compare_by_number():
    version = _Version("2.13.0")
    assert version > "2.9.1" and version >= (2, 13) and version < (3,) and version > "2.13.0rc1"
    assert version == "2.13" and version != "other" and version.split(".") == ["2", "13", "0"]


@pytest.mark.parametrize("runner", [LAUNCHER, ()], ids=["eagerflow", "pytorch"])
@pytest.mark.parametrize(
    ("name", "pattern", "low", "high"),
    [("gpt", r"right: (\d+)", 95, 100), ("gan", r"distance (.*)", 0, 0.2), ("pinn", r"error (.*)", 0, 0.03)],
)
def test_the_examples_learn(runner, name, pattern, low, high):
    status, output, errors = python(*runner, f"examples/pytorch/{name}.py")
    assert status == 0, errors
    assert low <= float(re.findall(pattern, output)[-1]) <= high


CHILDREN = """
import joblib, os, subprocess, sys

CHILD = '''
import importlib.metadata, sys
assert "eagerflow" not in sys.modules and sys.modules["sitecustomize"].MINE
print(importlib.metadata.version("torch"))
import torch
print(torch.Tensor.__module__)
'''

def work():
    import torch
    return torch.Tensor.__module__

os.environ["PYTHONPATH"] += os.pathsep + os.getcwd()
subprocess.run([sys.executable, "-c", CHILD], check=True)
print(*joblib.Parallel(2)([joblib.delayed(work)()]))
"""


def test_children_see_eagerflow_and_their_own_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = True")
    assert launch(tmp_path, CHILDREN).split() == ["2.13.0+eagerflow", "eagerflow", "eagerflow"]


def test_a_notebook_loads_it_as_an_extension():
    cell = (
        "%load_ext eagerflow\nimport importlib.metadata as m, torch; print(torch.Tensor, m.version('torch'))"
    )
    shell = f"import IPython; IPython.InteractiveShell().run_cell({cell!r})"
    assert python("-c", shell)[1] == "<class 'eagerflow.Tensor'> 2.13.0+eagerflow\n"


CLASSES = """
import inspect, pickle, torch

made = torch.nn.Tanh, torch.optim.Adam, torch.nn.Parameter, torch.optim.lr_scheduler.StepLR, torch.Size
print(*(each.__module__ for each in made))
assert "class Linear" in inspect.getsource(torch.nn.Linear)
model = torch.nn.Sequential(torch.nn.LazyLinear(2), torch.nn.Tanh())
model(torch.ones(1, 3))
torch.save(model, "model.pt")
with torch.serialization.safe_globals([torch.nn.Sequential, torch.nn.Linear, torch.nn.Tanh]):
    assert type(torch.load("model.pt")[0]) is torch.nn.Linear
assert b"eagerflow" not in pickle.dumps(made) and pickle.loads(pickle.dumps(made)) == made
"""


def test_classes_carry_pytorchs_modules_into_files(tmp_path):
    assert launch(tmp_path, CLASSES) == python("program.py", cwd=tmp_path)[1]


EVERY_MODULE = """
import importlib, sys

for name in sys.argv[1:]:
    alias = name.replace("eagerflow.vision", "torchvision").replace("eagerflow", "torch")
    assert importlib.import_module(alias) is sys.modules[name]
"""


def test_every_public_module_has_its_alias(tmp_path):
    (tmp_path / "program.py").write_text(EVERY_MODULE)
    modules = [f"eagerflow{each}" for each in PUBLIC if each]
    assert python(*LAUNCHER, "program.py", *modules, cwd=tmp_path) == (0, "", "")


def test_importing_a_file_leaves_the_function_of_its_name(tmp_path):
    program = "import torchvision.ops.stochastic_depth; print(callable(torchvision.ops.stochastic_depth))"
    assert launch(tmp_path, program) == "True\n"


OWN_PATH = """
import os, subprocess, sys
child = [sys.executable, "-c", "import torch, beside; print(torch.Tensor.__module__)"]
subprocess.run(child, env={**os.environ, "PYTHONPATH": "library"}, check=True)
os.environ["PYTHONPATH"] = "library"
subprocess.run(child, check=True)
del os.environ["EAGERFLOW_STANDS_IN"]
subprocess.run([sys.executable, "-c", "import os; print(os.environ['PYTHONPATH'])"], check=True)
"""


def test_a_child_with_a_path_of_its_own_sees_eagerflow(tmp_path):
    (tmp_path / "library").mkdir()
    (tmp_path / "library/beside.py").touch()
    assert launch(tmp_path, OWN_PATH).split() == ["eagerflow", "eagerflow", "library"]
