"""sentence-transformers. The pinned numbers are PyTorch's."""

import pytest
from sentence_transformers import SentenceTransformer

from tests.libraries.sweep.sentence_transformers import ANSWERS, MINILM, QUESTIONS, training


def test_questions_find_their_answers():
    model = SentenceTransformer(MINILM)
    scores = model.similarity(model.encode(QUESTIONS), model.encode(ANSWERS))
    assert scores.argmax(1).tolist() == [0, 1, 2, 3]
    assert scores.diag().tolist() == pytest.approx([0.421, 0.5828, 0.4349, 0.1913], abs=1e-3)


def test_training(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    history, _ = training("MultipleNegativesRankingLoss")
    assert [loss for loss, _ in history] == pytest.approx([1.7185, 1.5228, 1.4109], abs=2e-3)
