import pytest

import eagerflow
from tests.conformance import meta, modules
from tests.conformance.compare import ABSENT, PASS, RAISES, WRONG


@pytest.mark.parametrize("names", [meta.NAMES, modules.NAMES], ids=["ops", "modules"])
def test_the_first_samples_on_meta(names):
    results = [meta.check(name, most=2) for name in names]
    assert [each for each in results if each.status not in (PASS, ABSENT)] == []


@pytest.mark.parametrize(
    ("faulty", "status"),
    [
        (lambda x: x * x.sum().item(), RAISES),
        (lambda x: x.double() if x.is_meta else x * 1, WRONG),
        (lambda x: x * eagerflow.rand((), device="cpu"), WRONG),
        (lambda x: x * 1 if eagerflow.ones(()).is_cpu else x.double(), WRONG),
    ],
)
def test_the_harness_notices_a_fault(monkeypatch, faulty, status):
    monkeypatch.setattr(eagerflow, "sin", faulty)
    assert meta.check("sin").status == status
