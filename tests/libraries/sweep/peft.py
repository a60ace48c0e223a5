"""peft: every tuner trains, merges, and reads the adapters that the other library saved."""

import zlib

from tests.libraries.sweep import case, noise, on_pytorch
from tests.libraries.sweep._training import tiny_llama, tokens

LAYERS = {"target_modules": ["q_proj", "down_proj"]}
SMALL = LAYERS | {"r": 2}
PROMPTS = {"task_type": "CAUSAL_LM", "num_virtual_tokens": 3}
RANKED = [
    "Adamss", "Deft", "Delora", "Glora", "Hira", "HRA", "Lily", "LoHa", "LoKr", "Miss", "Paca", "Psoft",
    "Pvera",
]  # fmt: skip
TUNERS = {
    "Lora": SMALL | {"modules_to_save": ["norm"]},
    "Lora-dora": SMALL | {"use_dora": True, "use_rslora": True},
    "Lora-embedding": {"r": 2, "target_modules": ["embed_tokens", "up_proj"]},
    "Lora-parameters": {"r": 2, "target_modules": [], "target_parameters": ["up_proj.weight"]},
    "Lora-orthogonal": SMALL | {"init_lora_weights": "orthogonal"},
    "AdaLora": LAYERS | {"init_r": 4, "target_r": 2, "total_step": 10},
    "AdaptionPrompt": {"adapter_len": 2, "adapter_layers": 1, "task_type": "CAUSAL_LM"},
    "BOFT": LAYERS | {"boft_block_size": 4, "boft_n_butterfly_factor": 2},
    "C3A": LAYERS | {"block_size": 4},
    "FourierFT": LAYERS | {"n_frequency": 10, "scaling": 10.0},
    "Gralora": LAYERS | {"r": 4},
    "IA3": LAYERS | {"feedforward_modules": ["down_proj"]},
    "LNTuning": {"target_modules": ["input_layernorm"]},
    "OFT": LAYERS | {"oft_block_size": 4},
    "Poly": SMALL | {"n_tasks": 2, "task_type": "CAUSAL_LM"},
    "Road": LAYERS | {"group_size": 4},
    "TrainableTokens": {"token_indices": [4, 5, 20]},
    "VBLoRA": SMALL | {"vector_length": 4, "num_vectors": 6},
    "WaveFT": LAYERS | {"n_frequency": 20, "scaling": 1.0},
    **dict.fromkeys(("Beft", "OSF"), LAYERS),
    **dict.fromkeys(RANKED, SMALL),
    **dict.fromkeys(["RandLora", "Shira", "TinyLora", "UniLora", "Vera"], SMALL),
    "Frod": LAYERS,
    "Supertuning": LAYERS,
    **dict.fromkeys(("PromptTuning", "PrefixTuning", "MultitaskPromptTuning"), PROMPTS),
    "PromptEncoder": PROMPTS | {"encoder_hidden_size": 8, "encoder_reparameterization_type": "LSTM"},
}
UNMERGED = ("Prompt", "Prefix", "Poly", "Lily", "Beft")
_SEEDED = "the file holds only a seed for part of the adapter, and a seed gives other numbers here"
KNOWN = dict.fromkeys(("FourierFT", "WaveFT", "Adamss"), _SEEDED)
KNOWN |= dict.fromkeys(("Psoft", "Frod"), "loading repeats a decomposition, whose vectors vary with LAPACK")


def _tuned(name, **extra):
    import peft

    kind = getattr(peft, name.partition("-")[0] + "Config")
    return peft.get_peft_model(tiny_llama(), kind(**TUNERS[name] | extra))


def _output(model, name):
    import torch

    tasks = {"task_ids": torch.tensor([0, 0])} if name in ("Poly", "MultitaskPromptTuning") else {}
    return model(input_ids=tokens(2), labels=tokens(2), **tasks)


def _shaken(model):
    """Many adapters begin as nothing."""
    for name, each in model.named_parameters():
        if each.requires_grad:
            each.data += noise(*each.shape, seed=zlib.crc32(name.encode())) / 10
    return model.eval()


def _handed_over(name, writes):
    import peft
    import torch

    own = _tuned(name)
    _output(own, name).loss.backward()
    torch.optim.AdamW([each for each in own.parameters() if each.requires_grad], 0.01).step()
    if writes:
        _shaken(own).save_pretrained("adapter")
    model = peft.PeftModel.from_pretrained(
        tiny_llama(), "adapter", is_trainable="Prompt" not in name and "Prefix" not in name
    )
    output = _output(model.eval(), name)
    if output.loss.requires_grad:
        output.loss.backward()
    grads = [each.grad.flatten() for each in model.parameters() if each.grad is not None]
    found = [output.logits, grads and torch.cat(grads), own.get_nb_trainable_parameters()]
    if not any(word in name for word in UNMERGED):
        found.append(_output(model.merge_and_unload(), name).logits)
    return found


@case(over=TUNERS, tolerance=1e-3, known=KNOWN)
def reads_pytorchs(name):
    return _handed_over(name, on_pytorch())


@case(over=["Lora", "Lora-dora", "IA3", "Vera", "PrefixTuning"], eagerflow_first=True)
def pytorch_reads_ours(name):
    return _handed_over(name, not on_pytorch())


@case(over=["pissa", "pissa_niter_4", "olora", "gaussian"])
def initialisation_keeps_the_model(how):
    return _output(_tuned("Lora", init_lora_weights=how), how).logits


@case(over=["linear", "cat", "svd", "ties", "ties_svd", "magnitude_prune"], tolerance=1e-3)
def weighted_adapters(how):
    import peft

    from tests.libraries.sweep import same_weights

    model = peft.get_peft_model(tiny_llama(), peft.LoraConfig(**SMALL), "first")
    model.add_adapter("second", peft.LoraConfig(**SMALL))
    same_weights(model).add_weighted_adapter(["first", "second"], [0.3, 0.2], "both", how, density=0.5)
    model.set_adapter("both")
    return _output(model.eval(), how).logits, model.generate(tokens(1), max_new_tokens=3)
