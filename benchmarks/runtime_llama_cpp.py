"""The Llama of `runtime_models.py` in llama.cpp, by the packages `llama-cpp-python` and `gguf`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np
import runtime_models as models

import eagerflow

_NAMES = {
    "norm1": "attn_norm", "q": "attn_q", "k": "attn_k", "v": "attn_v", "out": "attn_output",
    "norm2": "ffn_norm", "gate": "ffn_gate", "up": "ffn_up", "down": "ffn_down",
    "token": "token_embd", "norm": "output_norm",
}  # fmt: skip
_HEAD_SIZE = models.WIDTH // models.HEADS


def write_model(file: Path, dtype: str) -> None:
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_block_count(models.LAYERS)
    writer.add_context_length(2 * models.CONTEXT)
    writer.add_embedding_length(models.WIDTH)
    writer.add_feed_forward_length(models.HIDDEN)
    writer.add_head_count(models.HEADS)
    writer.add_head_count_kv(models.KEY_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(1e5)
    writer.add_vocab_size(models.VOCABULARY)
    writer.add_tokenizer_model("none")
    for path, weight in models.ready(eagerflow, "llama_prefill")[0].named_parameters():
        *block, part, _ = path.split(".")
        values, kind = weight.detach().numpy(), gguf.GGMLQuantizationType.F32
        if part in ("q", "k"):  # it rotates neighbours, not the two halves of a head
            values = values.reshape(-1, 2, _HEAD_SIZE // 2, models.WIDTH).swapaxes(1, 2).reshape(values.shape)
        if dtype == "bfloat16" and values.ndim > 1:
            kind = gguf.GGMLQuantizationType.BF16
        name = f"blk.{block[1]}.{_NAMES[part]}" if block else _NAMES[part]
        writer.add_tensor(f"{name}.weight", gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def step_of(file: Path, decodes: bool, dtype: str, threads: int) -> Callable[[], list[Any]]:
    """It decodes after a prompt, not against the other sides' random cache, so that gives no outputs."""
    cache = llama_cpp.GGML_TYPE_F32 if dtype == "float32" else llama_cpp.GGML_TYPE_F16
    settings = {"n_threads": threads, "n_threads_batch": threads, "type_k": cache, "type_v": cache}
    model = llama_cpp.Llama(str(file), n_ctx=2 * models.CONTEXT, verbose=False, **settings)
    prompt = models.ints(eagerflow, models.VOCABULARY, models.CONTEXT).tolist()
    model.eval(prompt)

    def step() -> list[Any]:
        model.n_tokens = len(prompt) if decodes else 0
        model.eval(prompt[:1] if decodes else prompt)
        logits = llama_cpp.llama_get_logits_ith(model.ctx, -1)
        return [] if decodes else [np.ctypeslib.as_array(logits, (models.VOCABULARY,))]

    return step
