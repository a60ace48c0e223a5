"""transformers. The pinned numbers are PyTorch's."""

import pytest
import torch
import transformers

from tests.libraries.sweep._tiny import forward_and_backward, inputs
from tests.libraries.sweep.transformers import TEXT, prompt, tiny

# The first logit, and the largest gradient over 100.
PINNED = {
    "bert": [1.0935, 0.8907],
    "llama": [-0.32484, 1.0635],
    "mixtral": [-0.93884, 1.1521],
    "mamba": [-1.4297, 1.8835],
    "t5": [0.05535, 1.1422],
    "vit": [-0.3209, 0.042933],
    "whisper": [-0.27164, 0.52302],
}


@pytest.mark.parametrize("model_type", PINNED)
def test_a_saved_model_computes_forward_and_backward(model_type, tmp_path):
    built = tiny(model_type)
    built.save_pretrained(tmp_path, max_shard_size="20KB")
    model = type(built).from_pretrained(tmp_path)
    result = forward_and_backward(model, inputs(model))
    found = result["outputs"]["logits"].flatten()[0], next(iter(result["grads"].values()))[0]
    assert [each.item() for each in found] == pytest.approx(PINNED[model_type], rel=1e-3)


@pytest.mark.parametrize(
    "cache", [{}, {"use_cache": False}, {"cache_implementation": "static", "disable_compile": True}]
)
def test_beam_search_with_each_cache(cache):
    model = tiny("mistral")
    sequences = model.generate(**prompt(model), num_beams=3, max_new_tokens=5, pad_token_id=0, **cache)
    assert sequences[:, -5:].tolist() == [[46, 54, 90, 108, 21], [5, 55, 65, 46, 65]]


def test_sampled_beams_with_fewer_candidates_than_they_draw():
    model = tiny("llama")
    options = {"num_beams": 3, "do_sample": True, "top_k": 1, "forced_eos_token_id": 7, "max_new_tokens": 4}
    assert model.generate(**prompt(model), **options, pad_token_id=0)[:, -1].tolist() == [7, 7]
    with pytest.raises(RuntimeError, match="1 weights above 0"):
        torch.multinomial(torch.eye(2, 3 * 128), 6)


def test_a_pretrained_pipeline():
    extract = transformers.pipeline("feature-extraction", "sentence-transformers/all-MiniLM-L6-v2")
    assert extract(TEXT)[0][0][:3] == pytest.approx([0.0558, 0.1054, 0.2457], abs=1e-3)


def test_a_configuration_stores_its_dtype_as_pytorch_names_it(tmp_path):
    tiny("gpt2").to(torch.bfloat16).save_pretrained(tmp_path)
    assert '"dtype": "bfloat16"' in (tmp_path / "config.json").read_text()
    model = transformers.AutoModel.from_pretrained(tmp_path)
    assert str(model.dtype) == "torch.bfloat16"
