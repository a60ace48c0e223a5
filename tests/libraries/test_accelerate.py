"""accelerate starts two ranks and offloads a model, and the Trainer resumes. The numbers are PyTorch's."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.libraries.sweep._training import run_program, tiny_llama, tokens
from tests.libraries.sweep.accelerate import _fresh, _trainer


def test_launch_starts_two_ranks(tmp_path):
    launch = "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2", "--main_process_port=0"
    run_program(*launch, "-m", "tests.libraries.sweep._accelerate_loop", tmp_path)
    (weights, labels), ranks, *_ = torch.load(tmp_path / "result.pt")
    assert (ranks, len(labels)) == (2, 30) and weights["3.weight"].norm() == pytest.approx(1.539924, rel=1e-4)


def test_a_model_runs_from_the_disk(tmp_path):
    (whole := tiny_llama()).save_pretrained(tmp_path / "model")
    places = {"model.embed_tokens": "cpu", "model.layers": "disk", "model.norm": "cpu", "lm_head": "disk"}
    model = AutoModelForCausalLM.from_pretrained(
        tmp_path / "model", device_map=places, offload_folder=tmp_path
    )
    assert model.lm_head.weight.is_meta
    torch.testing.assert_close(model(tokens(2)).logits, whole(tokens(2)).logits)


def test_the_trainer_resumes(tmp_path):
    whole, resumed = _trainer(tmp_path), _trainer(tmp_path / "again")
    whole.train()
    resumed.train(str(tmp_path / "checkpoint-3"))
    assert all(map(torch.equal, whole.model.parameters(), resumed.model.parameters()))
    assert resumed.evaluate()["eval_loss"] == pytest.approx(3.416902, rel=1e-3)
    _fresh()
