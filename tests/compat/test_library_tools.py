"""The sweep's comparison and the scanner notice what they should."""

import numpy as np
import pytest

from tests.compat.test_launcher import ROOT, python
from tests.libraries.sweep._results import differences

RESULT = {"logits": np.array([100, 1, -np.inf, np.nan]), "ids": np.arange(2), "texts": ["a"]}


@pytest.mark.parametrize(
    "change",
    [
        {"logits": np.array([100, 1.2, -np.inf, np.nan])},
        {"logits": np.array([100, np.nan, -np.inf, np.nan])},
        {"logits": np.array([100, 1, np.inf, np.nan])},
        {"logits": RESULT["logits"][None]},
        {"ids": np.array([0, 2])},
        {"texts": ["b"]},
        {"texts": ["a", "a"]},
        {"texts": None},
        {"more": 1},
    ],
)
def test_the_sweep_reports_a_difference(change):
    assert len(list(differences(RESULT | change, RESULT, 1e-3))) == 1


def test_the_sweeps_tolerance_is_relative_to_the_largest_value():
    assert not list(differences(RESULT | {"logits": RESULT["logits"] + 0.05}, RESULT, 1e-3))


LIBRARY = """
from typing import TYPE_CHECKING
import torch.nn.functional as F
from torch import absent_a, nn

if TYPE_CHECKING:
    from torch import absent_b
try:
    import torch.absent_c
except ImportError:
    pass

def function(x: nn.AbsentD):
    return F.absent_e(F.relu(x))
"""


def test_the_scanner_tells_when_a_missing_name_is_reached(tmp_path):
    (tmp_path / "library").mkdir()
    (tmp_path / "library/__init__.py").write_text(LIBRARY)
    scan = f"import runpy; runpy.run_path({str(ROOT / 'tools/scan_libraries.py')!r}, run_name='__main__')"
    output = python("-c", scan, "--when", "call", "--sites", "0", "library", cwd=tmp_path)[1]
    assert output.splitlines() == [
        "import torch.absent_a 1",
        "guarded torch.absent_c 1",
        "import torch.nn.AbsentD 1",
        "call torch.nn.functional.absent_e 1",
    ]
