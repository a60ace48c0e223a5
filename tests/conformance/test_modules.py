import pytest

from tests.conformance import modules
from tests.conformance.compare import PASS, RAISES

# Layers that refuse some of PyTorch's samples; `modules.DEPARTURES` says why.
REFUSING = {"LinearCrossEntropyLoss"}


@pytest.mark.parametrize("name", modules.NAMES)
def test_module_agrees_with_pytorch(name):
    result = modules.check(name)
    assert result.status == (RAISES if name in REFUSING else PASS), result.detail
