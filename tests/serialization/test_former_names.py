"""Pickles name the private modules that held things when they were written."""

import functools
import importlib
import pickle
from pathlib import Path

import pytest

import eagerflow as ef
from eagerflow._former_names import former_modules


@pytest.mark.parametrize("module", former_modules())
def test_every_former_name_leads_somewhere(module):
    assert all(callable(getattr(importlib.import_module(module), name)) for name in former_modules()[module])


def test_a_released_pickle_of_functions_results_and_constants():
    (path,) = Path(__file__).with_name("fixtures").glob("*/names.pickle")
    found = pickle.loads(path.read_bytes())
    for name, value in found["named"].items():
        assert value is functools.reduce(getattr, name.split("."), ef), name
    assert found["ranked"].indices.tolist() == [[1, 0], [0, 1]]
    assert (found["generator"].initial_seed(), found["info"]) == (3, ef.op_info("relu"))
    output = found["layer"](ef.tensor([[3.0, 1.0], [1.0, 2.0]]).repeat(1, 2))
    assert ef.allclose(output, ef.tensor(found["output"]), atol=1e-5)


def test_released_pickles_of_a_loader_a_method_and_lbfgs_in_half_precision():
    (path,) = Path(__file__).with_name("fixtures").glob("*/objects.pickle")
    loader, method, optimizer = pickle.loads(path.read_bytes())
    assert [each.tolist() for each in loader] == [[0, 1], [2]] and method is ef.Tensor.size
    (weight,) = optimizer.param_groups[0]["params"]

    def closure():
        optimizer.zero_grad()
        loss = (weight * ef.tensor([1, 2, 3])).square().sum()
        loss.backward()
        return loss

    assert optimizer.step(closure) > closure()
