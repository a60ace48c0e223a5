"""transformers: architectures in tiny configurations, generation, files, pretrained models and pipelines."""

from pathlib import Path

import numpy as np

from tests.libraries.sweep import case, noise, on_pytorch, same_weights
from tests.libraries.sweep._tiny import configuration, forward_and_backward, inputs, model_class, tokens

ARCHITECTURES = Path(__file__).with_name("architectures.txt").read_text().split()
TEXT = "The river runs under seven bridges, and the market of Paris opens at dawn."


def tiny(model_type, **changes):
    config = configuration(model_type, **changes)
    return same_weights(model_class(config)(config)).eval()


@case(over=["dac", "rt_detr", "rt_detr_v2", "zamba2"], tolerance=5e-3)
def ill_conditioned_architecture(model_type):
    """PyTorch's own float32 results are this far from its float64 ones."""
    return architecture(model_type)


@case(over=ARCHITECTURES, tolerance=5e-4)
def architecture(model_type):
    """Both load what PyTorch saved, since some buffers start at random."""
    if on_pytorch():
        tiny(model_type).save_pretrained("model", save_original_format=False)
    model = model_class(configuration(model_type)).from_pretrained("model")
    return forward_and_backward(model, inputs(model))


@case(over=["bert", "llama", "gpt2", "t5", "vit", "whisper", "mixtral", "mamba"], tolerance=5e-4)
def training_with_checkpoints_and_eager_attention(model_type):
    import torch

    model = tiny(model_type, attn_implementation="eager").train()
    model.gradient_checkpointing_enable()
    for module in model.modules():
        for name, value in vars(module).items():
            if type(value) is float and (
                "drop" in name or (name == "p" and isinstance(module, torch.nn.Dropout))
            ):
                setattr(module, name, 0.0)
    given = inputs(model)
    labels = given.get("decoder_input_ids", given.get("input_ids", torch.tensor([0, 1])))
    return forward_and_backward(model, given | {"labels": labels})


@case(over=["eager", "batched_mm", "grouped_mm"], tolerance=5e-4)
def experts(implementation):
    model = tiny("qwen3_moe", experts_implementation=implementation)
    return forward_and_backward(model, inputs(model))


@case(over=["linear", "dynamic", "yarn", "llama3", "longrope"], tolerance=5e-4)
def scaled_positions(kind):
    extra = {
        "llama3": {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 4},
        "longrope": {
            "short_factor": [1.0] * 4,
            "long_factor": [2.0] * 4,
            "original_max_position_embeddings": 4,
        },
    }
    rope = {"rope_type": kind, "rope_theta": 1e4, "factor": 2.0, **extra.get(kind, {})}
    model = tiny("llama", rope_parameters=rope, max_position_embeddings=8)
    return forward_and_backward(model, inputs(model))


SEARCHES = {
    "greedy": {},
    "beams": {"num_beams": 3, "num_return_sequences": 2, "length_penalty": 0.5, "early_stopping": True},
    "sampled": {"do_sample": True, "top_k": 1, "temperature": 0.7},
    "penalised": {
        "repetition_penalty": 1.3, "no_repeat_ngram_size": 2, "bad_words_ids": [[7], [8, 9]],
        "min_new_tokens": 4, "sequence_bias": [[[5], 2.0]], "suppress_tokens": [3], "forced_eos_token_id": 2,
        "renormalize_logits": True, "exponential_decay_length_penalty": (3, 1.1),
        "remove_invalid_values": True, "eos_token_id": 2,
    },
    "uncached": {"use_cache": False},
    "static": {"cache_implementation": "static", "disable_compile": True},
    "static_beams": {"cache_implementation": "static", "disable_compile": True, "num_beams": 2},
}  # fmt: skip
GENERATORS = (
    "llama gpt2 mistral gemma2 llama4_text mixtral deepseek_v3 t5 bart whisper mamba jamba qwen3_next lfm2"
)


def generated(model, given, **options):
    options = {"max_new_tokens": 6, "pad_token_id": 0, "return_dict_in_generate": True} | options
    output = model.generate(**given, output_scores=True, **options)
    return output.sequences, output.scores, output.get("sequences_scores")


def prompt(model):
    """Padded on the left, as generation needs."""
    given = {name: each for name, each in inputs(model).items() if name != "decoder_input_ids"}
    return given | {name: each.flip(1) for name, each in given.items() if name == "attention_mask"}


@case(over=[f"{model}:{search}" for model in GENERATORS.split() for search in SEARCHES], tolerance=5e-4)
def generate(name):
    model_type, search = name.split(":")
    model = tiny(model_type)
    return generated(model, prompt(model), **SEARCHES[search])


SAMPLERS = {
    "top_p": 0.6, "min_p": 0.3, "typical_p": 0.5, "epsilon_cutoff": 0.01, "eta_cutoff": 0.02, "top_h": 0.5,
    "num_beams": 2,
}  # fmt: skip


@case(over=SAMPLERS)
def sampling(option):
    """The draws differ, so only what the first is drawn from is compared."""
    model = tiny("llama")
    sequences, scores, _ = generated(model, prompt(model), do_sample=True, **{option: SAMPLERS[option]})
    return sequences.shape[0], scores[0]


@case(
    over=["assistant", "lookup", "guidance", "chunks", "embeddings", "resumed", "watermark"], tolerance=5e-4
)
def generate_one(how):
    import transformers

    model, given = tiny("llama"), {"input_ids": tokens(1, 4).repeat(1, 3)}
    if how == "embeddings":
        given = {"inputs_embeds": noise(1, 5, 32)}
    if how == "resumed":
        cache = transformers.DynamicCache(config=model.config)
        given = {"input_ids": generated(model, given, past_key_values=cache)[0], "past_key_values": cache}
    if how == "watermark":  # its lists of tokens are drawn, so it is judged by its detector
        marks = transformers.WatermarkingConfig(bias=20.0)
        marked = generated(model, given, watermarking_config=marks, min_new_tokens=30, max_new_tokens=30)[0]
        return transformers.WatermarkDetector(model.config, "cpu", marks)(marked[:, 11:]).tolist()
    options = {
        "assistant": {"assistant_model": tiny("llama", num_hidden_layers=1)},
        "lookup": {"prompt_lookup_num_tokens": 2},
        "guidance": {"guidance_scale": 1.5},
        "chunks": {"prefill_chunk_size": 5},
    }
    return generated(model, given, **options.get(how, {}))


@case
def generate_in_continuous_batches():
    import transformers

    results = tiny("llama").generate_batch(
        [tokens(length).tolist() for length in (3, 9, 6)],
        transformers.GenerationConfig(max_new_tokens=5, eos_token_id=127),
        transformers.ContinuousBatchingConfig(num_blocks=16, max_batch_tokens=16),
    )
    return {name: each.generated_tokens for name, each in results.items()}


@case
def synthid_watermark():
    """Its table is drawn, so only the hashes are compared."""
    import transformers

    processor = transformers.SynthIDTextWatermarkingConfig(ngram_len=3, keys=[5, 77]).construct_processor(
        128, "cpu"
    )
    marked = processor(tokens(2, 6), noise(2, 128))
    return marked.shape[1], processor.compute_ngram_keys(tokens(2, 4, 3))


@case(over=["llama", "bert"])
def larger_vocabulary(model_type):
    model = tiny(model_type)
    weight = model.resize_token_embeddings(130, pad_to_multiple_of=8).weight
    return (
        weight[:128],
        (weight[128:] - weight[:128].mean(0)).abs().max() < 1e-3,
        model(tokens(1, 4)).logits.shape[2],
    )


FILES = [
    f"{model}:{dtype}:{form}"
    for model, dtype in [
        ("gpt2", "float32"),
        ("t5", "bfloat16"),
        ("mixtral", "float16"),
        ("resnet", "float32"),
    ]
    for form in ("safetensors", "shards", "bin")
]


def exchange(name, writes):
    """One writes a model; both read it."""
    import torch

    model_type, dtype, form = name.split(":")
    if writes:
        model = tiny(model_type).to(getattr(torch, dtype))
        if form == "bin":
            model.config.dtype = model.dtype
            model.config.save_pretrained("model")
            torch.save(model.state_dict(), "model/pytorch_model.bin")
        else:
            model.save_pretrained("model", max_shard_size="20KB" if form == "shards" else "1GB")
    model = model_class(configuration(model_type)).from_pretrained("model")
    assert model.dtype is getattr(torch, dtype)
    assert (len(list(Path("model").glob("*.safetensors"))) > 1) == (form == "shards")
    names = [name for name, _ in model.named_parameters()]  # a tied one is there once
    return (
        names,
        {name: each.clone() for name, each in model.state_dict().items()},
        model.float()(**inputs(model)).logits,
    )


@case(over=FILES)
def saved_by_pytorch(name):
    return exchange(name, on_pytorch())


@case(over=FILES, eagerflow_first=True)
def saved_by_eagerflow(name):
    return exchange(name, not on_pytorch())


def picture():
    from PIL import Image

    y, x = np.mgrid[:300, :400]
    disc = (x - 150) ** 2 + (y - 140) ** 2 < 80**2
    return Image.fromarray(
        np.where(disc[..., None], (250, 130, 20), np.stack([x // 4, y // 2, x * 0 + 200], -1)).astype("uint8")
    )


def sound():
    return np.sin(np.arange(48_000) ** 1.1 / 40).astype("float32")


PRETRAINED = [
    "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-t5/t5-small", "openai/whisper-tiny", "google/vit-base-patch16-224", "facebook/detr-resnet-50",
]  # fmt: skip


@case(over=PRETRAINED)
def pretrained(name):
    import torch
    import transformers

    config, processor = (
        transformers.AutoConfig.from_pretrained(name),
        transformers.AutoProcessor.from_pretrained(name),
    )
    model = getattr(transformers, config.architectures[0]).from_pretrained(name, dtype=torch.float32)
    if model.main_input_name == "pixel_values":
        given = processor(images=picture(), return_tensors="pt")
    elif model.main_input_name == "input_features":
        given = processor(sound(), sampling_rate=16_000, return_tensors="pt")
    else:
        given = processor(f"translate English to German: {TEXT}", return_tensors="pt")
    if model.can_generate():
        output = model.generate(
            **given, max_new_tokens=12, do_sample=False, output_logits=True, return_dict_in_generate=True
        )
        return dict(given), output["sequences"], output["logits"]
    with torch.no_grad():
        return dict(given), {
            name: each for name, each in model(**given).items() if isinstance(each, torch.Tensor)
        }


PIPELINES = {
    "text-classification": ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", {"batch_size": 2}),
    "token-classification": ("dslim/bert-base-NER", {"aggregation_strategy": "simple"}),
    "fill-mask": ("distilbert/distilbert-base-uncased", {}),
    "feature-extraction": ("sentence-transformers/all-MiniLM-L6-v2", {"return_tensors": True}),
    "text-generation": ("distilbert/distilgpt2", {"do_sample": False, "max_new_tokens": 8, "num_beams": 2}),
    "automatic-speech-recognition": (
        "openai/whisper-tiny",
        {"return_timestamps": "word", "max_new_tokens": 12},
    ),
    "automatic-speech-recognition:ctc": ("facebook/wav2vec2-base-960h", {"chunk_length_s": 2}),
    "text-generation:chat": (
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        {"do_sample": False, "max_new_tokens": 3},
    ),
    "zero-shot-classification": (
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        {"candidate_labels": ["towns", "maths"]},
    ),
    "image-classification": ("microsoft/resnet-50", {}),
    "image-feature-extraction": ("facebook/dinov2-small", {"return_tensors": True}),
    "object-detection": ("facebook/detr-resnet-50", {"threshold": 0.3}),
}


@case(over=PIPELINES, tolerance=1e-3)
def pipeline(task):
    import transformers

    name, options = PIPELINES[task]
    given = [TEXT, "Nothing [MASK] works."][task == "fill-mask" :]
    if "speech" in task:
        given = sound()
    elif "chat" in task:
        given = [{"role": "user", "content": "What is the capital of France?"}]
    elif task.startswith(("image", "object")):
        given = picture()
    return transformers.pipeline(task.partition(":")[0], name)(given, **options)


@case(over=["image", "audio"], tolerance=2e-2)
def every_processor(kind):
    """Each with its default settings, if that is enough for it. A resized pixel may differ by one level."""
    import transformers

    suffix, given, options = {
        "image": ("ImageProcessor", picture().resize((96, 72)), {}),
        "audio": ("FeatureExtractor", sound()[:16_000], {"sampling_rate": 16_000}),
    }[kind]
    results = {}
    for name in sorted(name for name in dir(transformers) if name.endswith(suffix)):
        try:
            made = dict(getattr(transformers, name)()(given, return_tensors="pt", **options).items())
        except Exception as error:
            results[name] = type(error).__name__
        else:
            tensors = {key: each for key, each in made.items() if hasattr(each, "flatten")}
            results[name] = {key: (tuple(each.shape), each.flatten()[::101]) for key, each in tensors.items()}
    return results
