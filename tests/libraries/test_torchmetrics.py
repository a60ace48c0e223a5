"""torchmetrics agrees with scikit-learn, over several batches."""

import pytest
import torchmetrics as M
from sklearn import metrics
from torchmetrics.clustering import AdjustedRandScore

from tests.libraries.sweep import noise

SCORES, LABELS = noise(40, 3).softmax(1), noise(40, 3, seed=1).argmax(1)
CASES = [
    (
        M.F1Score("multiclass", num_classes=3, average="macro"),
        SCORES.argmax(1),
        metrics.f1_score,
        {"average": "macro"},
    ),
    (M.AUROC("multiclass", num_classes=3), SCORES, metrics.roc_auc_score, {"multi_class": "ovr"}),
    (AdjustedRandScore(), SCORES.argmax(1), metrics.adjusted_rand_score, {}),
    (M.R2Score(), SCORES[:, 0], metrics.r2_score, {}),
]


@pytest.mark.parametrize(("metric", "guesses", "oracle", "options"), CASES)
def test_a_metric_adds_up_its_batches(metric, guesses, oracle, options):
    for batch in zip(guesses.split(10), LABELS.split(10)):
        metric(*batch)
    assert metric.compute().item() == pytest.approx(
        oracle(LABELS.numpy(), guesses.numpy(), **options), abs=1e-5
    )
