"""Any architecture of transformers in a tiny configuration, and inputs for it."""

import dataclasses
import inspect

import numpy as np

from tests.libraries.sweep import noise

# For each small value, the settings that get it.
_SIZES = {
    1: "first_k_dense_replace n_group topk_group n_groups n_shared_experts num_dense_layers mamba_n_groups",
    2: """num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers num_decoder_layers depth
        num_encoder_layers num_key_value_heads num_experts_per_tok moe_k moe_topk num_selected_experts
        num_conv_pos_embedding_groups linear_num_key_heads""",
    4: """num_attention_heads num_heads n_head n_heads encoder_attention_heads decoder_attention_heads
        num_experts num_local_experts n_routed_experts moe_num_experts sliding_window linear_num_value_heads
        rotary_dim chunk_size mamba_chunk_size attention_window index_topk""",
    8: """head_dim d_kv d_head qk_rope_head_dim qk_nope_head_dim v_head_dim state_size mamba_d_state
        patch_size linear_key_head_dim linear_value_head_dim num_queries num_conv_pos_embeddings kv_channels
        mamba_n_heads mamba_d_head global_head_dim hidden_size_per_layer_input""",
    16: "kv_lora_rank q_lora_rank index_head_dim index_n_heads",
    32: """hidden_size d_model n_embd dim embed_dim embedding_size emb_dim word_embed_proj_dim projection_dim
        image_size lru_width output_hidden_size pooler_hidden_size attention_hidden_size""",
    48: """intermediate_size d_ff ffn_dim encoder_ffn_dim decoder_ffn_dim hidden_dim n_inner d_inner dff
        moe_intermediate_size shared_expert_intermediate_size ffn_hidden_size intermediate_size_mlp
        shared_intermediate_size dense_intermediate_size expert_ffn_hidden_size""",
    128: "vocab_size vocab_size_per_layer_input src_vocab_size tgt_vocab_size entity_vocab_size",
}
SMALL = {name: value for value, names in _SIZES.items() for name in names.split()}
_MAPPINGS = (
    "SEQ_TO_SEQ_CAUSAL_LM SPEECH_SEQ_2_SEQ CTC MASKED_LM CAUSAL_LM OBJECT_DETECTION IMAGE_CLASSIFICATION"
)

_LATENT = {"num_key_value_heads": 4, "head_dim": None, "num_experts_per_tok": 2}
_STAGES = {"hidden_sizes": [8, 16, 24, 32], "depths": [1, 1, 1, 1]}
_SWIN = {"embed_dim": 8, "depths": [2, 2], "num_heads": [2, 2], "patch_size": 2, "window_size": 4}
_WAVES = {"conv_dim": (16,) * 7, "vocab_size": 32}
_DETR = {"backbone_config": {"model_type": "resnet", **_STAGES, "out_features": ["stage4"]}}
_PYRAMID = {"backbone_config": {"model_type": "resnet", **_STAGES, "out_indices": [2, 3, 4]}}
_REAL_TIME = {
    "backbone_config": {"model_type": "rt_detr_resnet", **_STAGES, "out_indices": [2, 3, 4]},
    "encoder_in_channels": [16, 24, 32], "encoder_hidden_dim": 32, "decoder_in_channels": [32] * 3,
}  # fmt: skip
_MASKS = {
    "backbone_config": {"model_type": "resnet", **_STAGES, "out_indices": [1, 2, 3, 4]},
    "feature_size": 32, "mask_feature_size": 32, "hidden_dim": 32,
}  # fmt: skip
_ZAMBA = {
    "num_hidden_layers": 4,
    "use_mamba_kernels": False,
    "num_key_value_heads": 4,
    "attention_hidden_size": None,
}
_ROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}}
# What the table above gets wrong or leaves large. None keeps the default.
SPECIAL = {
    **dict.fromkeys(["deepseek_v2", "deepseek_v3", "deepseek_v32", "glm4_moe_lite", "minicpm3"], _LATENT),
    **dict.fromkeys(["resnet", "regnet", "poolformer", "focalnet", "dinov3_convnext"], _STAGES),
    **dict.fromkeys(["convnext", "convnextv2"], _STAGES | {"patch_size": 4}),
    **dict.fromkeys(["swin", "swinv2", "donut-swin", "maskformer-swin"], _SWIN),
    **dict.fromkeys(
        ["wav2vec2", "hubert", "wavlm", "data2vec-audio", "unispeech", "wav2vec2-conformer"], _WAVES
    ),
    **dict.fromkeys(["detr", "conditional_detr", "table-transformer", "dab-detr"], _DETR),
    **dict.fromkeys(["rt_detr", "rt_detr_v2"], _REAL_TIME),
    **dict.fromkeys(["qwen2_vl_text", "qwen2_5_vl_text"], _ROPE),
    **{name: {"num_hidden_layers": 4} for name in ("qwen3_next", "qwen3_5_text", "qwen3_5_moe_text")},
    "bamba": {"attn_layer_indices": [1]},
    "dac": {"encoder_hidden_size": 4, "decoder_hidden_size": 32, "codebook_size": 16, "hidden_size": None},
    "deformable_detr": _PYRAMID,
    "efficientnet": {"width_coefficient": 0.25, "depth_coefficient": 0.25, "hidden_dim": 320},
    "encodec": {"num_filters": 4, "codebook_size": 16},
    "falcon_h1": {"mamba_d_ssm": 64},
    "gemma3n_text": {"num_hidden_layers": 5, "num_kv_shared_layers": 0},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "mamba2": {"num_heads": 8, "intermediate_size": None},
    "mask2former": _MASKS,
    "mimi": {"num_filters": 4, "upsample_groups": 32, "codebook_size": 16, "num_quantizers": 8},
    "mobilevitv2": {"patch_size": 2, "image_size": 64, "width_multiplier": 0.25},
    "nemotron": {"num_key_value_heads": 2},
    "recurrent_gemma": {"num_hidden_layers": 3},
    "swin2sr": _SWIN | {"patch_size": 1, "image_size": 16},
    "t5": {"decoder_start_token_id": 0},
    "whisper": {"max_source_positions": 16, "begin_suppress_tokens": []},
    "xlstm": {"hidden_size": 128, "embedding_dim": 128, "num_heads": 2, "num_blocks": 2, "use_cache": False},
    "yolos": {"image_size": [32, 32]},
    "zamba": _ZAMBA | {"attn_layer_period": 2, "attn_layer_offset": 0, "num_hidden_layers": 6},
    "zamba2": _ZAMBA | {"layers_block_type": ["mamba", "hybrid"] * 2},
}


def _settings(config_class):
    """What makes a configuration small, and those inside it."""
    defaults, settings = config_class(), {}
    for field in dataclasses.fields(config_class):
        name, value = field.name, vars(defaults).get(field.name)
        if name in config_class.sub_configs and value is not None:
            settings[name] = {"model_type": value.model_type, **_settings(type(value))}
        elif type(value) is int and name in SMALL:
            settings[name] = SMALL[name]
        elif type(value) is int and name.endswith(("token_id", "token_index")) and value >= 100:
            settings[name] = 100 + value % 28
    return settings | SPECIAL.get(config_class.model_type, {})


def configuration(model_type, **changes):
    import transformers

    config_class = transformers.CONFIG_MAPPING[model_type]
    settings = _settings(config_class) | changes
    return config_class(**{name: value for name, value in settings.items() if value is not None})


def model_class(config):
    """With the head that is most used."""
    import transformers

    mappings = [getattr(transformers, f"MODEL_FOR_{name}_MAPPING") for name in _MAPPINGS.split()]
    found = next(
        each[type(config)] for each in (*mappings, transformers.MODEL_MAPPING) if type(config) in each
    )
    return found[0] if isinstance(found, tuple) else found


def tokens(*shape, seed=0):
    import torch

    return torch.from_numpy(np.random.default_rng(seed).integers(5, 20, shape))


def inputs(model):
    """A batch of two for each input that the model needs. The second text is padded."""
    import torch

    config, taken = model.config, inspect.signature(model.forward).parameters
    given, main = {}, model.main_input_name
    if main == "input_ids" or ("input_ids" in taken and "pixel_values" in taken):
        given = {
            "input_ids": tokens(2, 12),
            "attention_mask": (torch.arange(12) < torch.tensor([[12], [9]])).long(),
        }
    if main == "pixel_values" or "return_loss" in taken:
        vision = getattr(config, "vision_config", config)
        size = getattr(vision, "image_size", 64)
        frames = [vision.num_frames] if hasattr(vision, "num_frames") else []
        sides = size if isinstance(size, (list, tuple)) else (size, size)
        given["pixel_values"] = noise(2, *frames, getattr(vision, "num_channels", 3), *sides)
    if "noise" in taken and config.model_type == "vit_mae":  # or it draws its mask
        given["noise"] = noise(2, 16)
    if main == "input_values":
        given[main] = noise(2, 1, 3200) if hasattr(config, "codebook_size") else noise(2, 3200)
    if main == "input_features":
        bins = getattr(getattr(config, "encoder_config", config), "num_mel_bins", 80)
        given[main] = noise(2, bins, 32) if config.model_type == "whisper" else noise(2, 32, bins)
    if config.is_encoder_decoder and "decoder_input_ids" in taken:
        given["decoder_input_ids"] = tokens(2, 6, seed=1)
    return given


def floats_in(output):
    """The floating-point tensors of a model's output, by name."""
    import torch

    named = output.items() if hasattr(output, "items") else enumerate(output)
    return {name: each for name, each in named if isinstance(each, torch.Tensor) and each.is_floating_point()}


def forward_and_backward(model, given):
    """The outputs, and the gradients of a random sum of them."""
    import torch

    outputs = floats_in(model(**given))
    terms = (each.nan_to_num(0, 0, 0).clamp(-1e4, 1e4) * noise(*each.shape) for each in outputs.values())
    sum(term.sum() for term in terms).backward()
    grads = {name: each.grad.flatten() for name, each in model.named_parameters() if each.grad is not None}
    # A gradient that is zero but for rounding, as a key's bias is, is judged by a hundredth of the largest.
    floor = torch.cat(list(grads.values())).abs().max().view(1) / 100
    return {
        "outputs": outputs,
        "grads": {name: torch.cat([floor, each[:2000]]) for name, each in grads.items()},
    }
