import pytest

import eagerflow
from tests.conformance import ops, page, sparse
from tests.conformance.compare import ABSENT, PASS, RAISES, WRONG

LISTED = page.passing("Ops")


@pytest.mark.parametrize("name", ops.NAMES)
def test_op_is_never_wrong_and_passes_if_listed(name):
    result = ops.check(name)
    assert result.status == PASS if name in LISTED else result.status != WRONG, result.detail


def test_the_page_lists_enough_ops_and_only_known_ones():
    assert len(LISTED) >= 420
    assert not LISTED - set(ops.NAMES)


def scaled_gradient(x):
    return x.detach().sin() + (x - x.detach()) * 1.01 * x.detach().cos()


def overwrites_its_input(x):
    result = x.clone().sin()
    x.detach().zero_()
    return result


@pytest.mark.parametrize(
    ("faulty", "status"),
    [
        (lambda x: x.sin() + 1e-6, WRONG),
        (lambda x: x.sin().double(), WRONG),
        (lambda x: x.sin().unsqueeze(0), WRONG),
        (lambda x: x.detach().sin(), WRONG),
        (scaled_gradient, WRONG),
        (overwrites_its_input, WRONG),
        (lambda x: x.view(1, 2, 3, 7), RAISES),
        (None, ABSENT),
    ],
)
def test_the_harness_notices_a_fault(monkeypatch, faulty, status):
    monkeypatch.setattr(eagerflow, "sin", faulty)
    if faulty is None:
        monkeypatch.setattr(eagerflow.Tensor, "sin", None)
    assert ops.check("sin").status == status


@pytest.mark.parametrize("name", sparse.NAMES)
def test_op_passes_in_its_sparse_layouts(name):
    result = sparse.check(name, most=6)
    assert result.status == PASS, result.detail
