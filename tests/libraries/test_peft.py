"""A LoRA adapter trains, is saved, and merges. The number is PyTorch's."""

import peft
import pytest
import torch

from tests.libraries.sweep import same_weights
from tests.libraries.sweep._training import tiny_llama, tokens


def test_an_adapter_trains_and_merges(tmp_path):
    model = peft.get_peft_model(
        tiny_llama(), peft.LoraConfig(r=2, lora_alpha=1, target_modules=["q_proj", "v_proj"])
    )
    for name, layer in model.named_modules():
        if name.endswith("lora_A"):
            same_weights(layer)
    optimizer = torch.optim.SGD([each for each in model.parameters() if each.requires_grad], 1.0)
    for _ in range(3):
        optimizer.zero_grad()
        model(input_ids=tokens(2), labels=tokens(2)).loss.backward()
        optimizer.step()
    model.save_pretrained(tmp_path)
    merged = peft.PeftModel.from_pretrained(tiny_llama(), tmp_path).merge_and_unload()
    assert merged(tokens(2), labels=tokens(2)).loss.item() == pytest.approx(4.118575, rel=1e-4)
