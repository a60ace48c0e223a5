import pytest

from eagerflow import nn
from tests.conformance import modules
from tests.conformance.compare import PASS, WRONG


@pytest.mark.parametrize("name", modules.NAMES)
def test_module_agrees_with_pytorch(name):
    result = modules.check(name)
    assert result.status == PASS, result.detail


@pytest.mark.parametrize("fault", ["output", "gradient", "buffer"])
def test_the_harness_notices_a_fault(monkeypatch, fault):
    forward = nn.BatchNorm1d.forward

    def faulty(self, input):
        output = forward(self, input)
        if fault == "buffer" and self.track_running_stats:
            self.running_mean.add_(0.01)
        if fault == "gradient" and self.affine:
            output = output + (self.weight - self.weight.detach()).sum()
        return output + 0.01 * (fault == "output")

    monkeypatch.setattr(nn.BatchNorm1d, "forward", faulty)
    assert modules.check("BatchNorm1d").status == WRONG
