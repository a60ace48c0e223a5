"""The sweep's comparison notices what it should."""

import numpy as np
import pytest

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
