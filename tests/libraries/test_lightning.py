"""lightning trains, resumes, and starts a second rank. The numbers are PyTorch's."""

import pytest
import torch

from tests.libraries.sweep._lightning_models import Classifier, trainer
from tests.libraries.sweep._training import run_program

pytestmark = pytest.mark.filterwarnings("ignore")


def test_a_resumed_run_ends_where_a_whole_one_does(tmp_path):
    whole, resumed, first = Classifier(), Classifier(), trainer(tmp_path, max_epochs=1, logger=True)
    (runner := trainer(tmp_path)).fit(whole)
    first.fit(Classifier())
    trainer(tmp_path).fit(resumed, ckpt_path=first.checkpoint_callback.best_model_path)
    assert all(map(torch.equal, whole.parameters(), resumed.parameters()))
    assert runner.callback_metrics["val_loss"].item() == pytest.approx(0.899437, rel=1e-4)


def test_two_devices_are_two_ranks(tmp_path):
    run_program("-m", "tests.libraries.sweep._lightning_models", "default", tmp_path)
    result = torch.load(tmp_path / "result.pt")
    assert result["ranks"] == 2 and result["weights"]["net.3.weight"].norm() == pytest.approx(
        1.503463, rel=1e-4
    )


def test_a_compiled_module_trains_alike(tmp_path):
    plain, compiled = Classifier(), torch.compile(Classifier())
    for model in (plain, compiled):
        trainer(tmp_path).fit(model)
    torch.testing.assert_close(list(compiled.parameters()), list(plain.parameters()))
