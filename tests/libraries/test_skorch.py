"""A skorch classifier in scikit-learn's search. The number is PyTorch's."""

import pickle

import pytest
from sklearn.model_selection import GridSearchCV

from tests.libraries.sweep.skorch import _data, _net


def test_a_search_finds_the_rate_that_learns():
    search = GridSearchCV(_net(), {"lr": [0.0, 0.3]}, cv=2, error_score="raise").fit(*_data())
    best = pickle.loads(pickle.dumps(search.best_estimator_))
    assert best.lr == 0.3 and best.history[-1, "valid_loss"] == pytest.approx(0.571786, rel=1e-4)
