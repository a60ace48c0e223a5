import pytest

import eagerflow
from tests.conformance import precision
from tests.conformance.compare import PASS, WRONG


@pytest.mark.parametrize("name", precision.NAMES)
def test_entry_rounds_once_and_is_one_op_to_autocast(name):
    result = precision.check(name, most=2)
    assert result.status == PASS, result.detail


@pytest.mark.parametrize(
    "faulty",
    [
        lambda x: x.sigmoid() * 2 - 1,
        lambda x: x.tanh().detach() + (x - x.detach()) * (1 - x.tanh().detach().square()),
        lambda x: (x.float().tanh().unsqueeze(-1) @ x.new_ones(1).float()).to(x.dtype),
    ],
    ids=["rounds twice", "gradient rounds twice", "autocast inside"],
)
def test_the_sweep_notices_a_fault(monkeypatch, faulty):
    monkeypatch.setattr(eagerflow, "tanh", faulty)
    assert precision.check("tanh").status == WRONG
