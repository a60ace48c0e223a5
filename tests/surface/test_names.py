"""Our names against the oracle's public ones, and the one list of those that are absent."""

import pkgutil

import pytest

from eagerflow._absences import reason_for
from tests.compat.test_launcher import LAUNCHER, python
from tests.surface import page
from tests.surface.names import MODELLING, NAMESPACES, absent_among, compared, installed, only_raises
from tests.surface.page import LISTED

WHOLE = ["fft", "functional", "linalg", "nn", "nn.init", "nn.utils", "optim", "optim.lr_scheduler", "special"]


@pytest.mark.parametrize(
    ("package", "namespace"), [(package, each) for package in installed() for each in NAMESPACES[package]]
)
def test_each_absent_name_has_a_reason(package, namespace):
    names, absent = compared(package)[namespace]
    assert names and not [name for name in absent if reason_for(name) is None]


def test_enough_is_present():
    found = compared("torch")
    names, present = page.share(found[each] for each in MODELLING)
    assert present >= 0.965 * names > 1500
    names, present = page.share(found.values())
    assert present >= 0.93 * names
    assert not [name for each in WHOLE for name in found[f"torch.{each}"][1]]


def test_enough_of_torchvision_is_present():
    if "torchvision" not in installed():
        pytest.skip("needs torchvision")
    names, present = page.share(compared("torchvision").values())
    assert present >= 0.96 * names


def test_each_listed_name_is_pytorchs_and_is_absent():
    assert len(LISTED) == len(set(LISTED))
    assert not set(LISTED) - absent_among(LISTED)
    for name in LISTED:
        if name.startswith("torch."):
            pkgutil.resolve_name(name)


def test_the_manual_shows_the_list():
    assert page.reasons() in page.PATH.read_text(), "run python -m tests.surface"


@pytest.mark.parametrize(
    ("use", "name"),
    [
        ("torch.int4", "torch.int4"),
        ("torch.ones(1).chalf()", "torch.Tensor.chalf"),
        ("import torch.package", "torch.package"),
        ("from torch.utils.checkpoint import CheckpointPolicy", "torch.utils.checkpoint.CheckpointPolicy"),
        ("torch.SymInt(1)", "torch.SymInt"),
    ],
)
def test_the_error_quotes_the_reason(tmp_path, use, name):
    (tmp_path / "program.py").write_text(f"import torch\n{use}\n")
    status, _, errors = python(*LAUNCHER, "program.py", cwd=tmp_path)
    assert status == 1 and f"eagerflow lacks {name}; {reason_for(name)}" in errors.splitlines()[-1]


def test_what_only_raises_is_noticed():
    def refuses(x):
        """It looks like a function."""
        raise NotImplementedError

    def checks(x):
        if x < 0:
            raise ValueError

    class Refuses:
        __init__ = refuses

    assert only_raises(refuses) and only_raises(Refuses) and not only_raises(checks)
