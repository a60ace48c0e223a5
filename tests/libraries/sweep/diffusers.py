"""diffusers: tiny models, its schedulers, whole pipelines, training and files."""

import itertools
from unittest import mock

import numpy as np

from tests.libraries.sweep import case, noise, on_pytorch, same_weights

SMALL = {"block_out_channels": (8, 16), "layers_per_block": 1, "norm_num_groups": 4}
HEADS = {"num_attention_heads": 2, "attention_head_dim": 8, "num_layers": 2}
CODERS = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2, **SMALL}
CONDITIONED = {**SMALL, "cross_attention_dim": 12, "attention_head_dim": 2}
DOWN, UP = ("CrossAttnDownBlock2D", "DownBlock2D"), ("UpBlock2D", "CrossAttnUpBlock2D")
LATENTS, VIDEO, TEXT, STEP = (2, 4, 8, 8), (2, 4, 3, 8, 8), (2, 5, 12), [3, 700]
PROMPTED = {"timestep": STEP, "encoder_hidden_states": TEXT}
# A configuration, and the inputs: a tuple is the shape of noise, and a list holds values.
MODELS = {
    "UNet2DModel": (
        {
            **SMALL, "down_block_types": ("DownBlock2D", "AttnDownBlock2D"),
            "up_block_types": ("AttnUpBlock2D", "UpBlock2D"),
        },
        {"sample": (2, 3, 8, 8), "timestep": STEP},
    ),
    "UNet2DConditionModel": (
        {**CONDITIONED, "down_block_types": DOWN, "up_block_types": UP, "sample_size": 8},
        {"sample": LATENTS, **PROMPTED},
    ),
    "UNet3DConditionModel": (
        {
            **CONDITIONED, "block_out_channels": (32, 32), "attention_head_dim": 8,
            "down_block_types": ("CrossAttnDownBlock3D", "DownBlock3D"),
            "up_block_types": ("UpBlock3D", "CrossAttnUpBlock3D"),
        },
        {"sample": VIDEO, **PROMPTED},
    ),
    "ControlNetModel": (
        {**CONDITIONED, "down_block_types": DOWN, "conditioning_embedding_out_channels": (4, 8)},
        {"sample": LATENTS, "controlnet_cond": (2, 3, 16, 16), **PROMPTED},
    ),
    "AutoencoderKL": (CODERS, {"sample": (2, 3, 16, 16)}),
    "VQModel": (CODERS, {"sample": (2, 3, 16, 16)}),
    "AutoencoderTiny": (
        {"encoder_block_out_channels": (8,) * 4, "decoder_block_out_channels": (8,) * 4},
        {"sample": (2, 3, 16, 16)},
    ),
    "AutoencoderKLWan": ({"base_dim": 4, "dim_mult": [1] * 4}, {"sample": (1, 3, 5, 16, 16)}),
    "DiTTransformer2DModel": (
        {**HEADS, "sample_size": 8, "out_channels": 8},
        {"hidden_states": LATENTS, "timestep": STEP, "class_labels": [1, 5]},
    ),
    "PixArtTransformer2DModel": (
        {**HEADS, "sample_size": 8, "cross_attention_dim": 16, "caption_channels": 12},
        {"hidden_states": LATENTS, **PROMPTED},
    ),
    "SD3Transformer2DModel": (
        {
            **HEADS, "sample_size": 8, "in_channels": 4, "joint_attention_dim": 12,
            "caption_projection_dim": 16, "pooled_projection_dim": 6, "qk_norm": "rms_norm",
        },
        {"hidden_states": LATENTS, "pooled_projections": (2, 6), **PROMPTED},
    ),
    "FluxTransformer2DModel": (
        {
            **HEADS, "num_single_layers": 1, "in_channels": 4, "joint_attention_dim": 12,
            "pooled_projection_dim": 6, "axes_dims_rope": (2, 2, 4),
        },
        {
            "hidden_states": (2, 9, 4), "pooled_projections": (2, 6), "img_ids": (9, 3), "txt_ids": (5, 3),
            **PROMPTED, "timestep": [0.01, 0.7],
        },
    ),
    "WanTransformer3DModel": (
        {**HEADS, "attention_head_dim": 12, "in_channels": 4, "text_dim": 12, "ffn_dim": 32},
        {"hidden_states": VIDEO, **PROMPTED},
    ),
}  # fmt: skip
# Those that step in the usual way. Two more need the package torchsde.
SCHEDULERS = """
CMStochasticIterative CogVideoXDDIM DDIM DDIMInverse DDIMParallel DDPM DDPMParallel DEISMultistep
DPMSolverMultistep DPMSolverMultistepInverse DPMSolverSinglestep EDMDPMSolverMultistep EDMEuler
EulerAncestralDiscrete EulerDiscrete FlowMapEulerDiscrete FlowMatchEulerDiscrete FlowMatchHeunDiscrete
FlowMatchLCM HeunDiscrete IPNDM KDPM2AncestralDiscrete KDPM2Discrete LCM LMSDiscrete LTXEulerAncestralRF
MiniMaxH3 PNDM SASolver TCD UnCLIP UniPCMultistep
""".split()  # noqa: SIM905
OPTIONS = [
    {"prediction_type": "v_prediction"}, {"beta_schedule": "squaredcos_cap_v2"}, {"use_karras_sigmas": True},
    {"use_exponential_sigmas": True}, {"timestep_spacing": "trailing"}, {"thresholding": True},
    {"solver_order": 3}, {"shift": 3.0},
]  # fmt: skip
# On PyTorch the first raises, and the second gives NaN.
UNFIT = [("UnCLIP", "prediction_type"), ("KDPM2AncestralDiscrete", "beta_schedule")]


def same_noise():
    """The two libraries' generators give different numbers for one seed."""
    seeds = itertools.count()
    return mock.patch("torch.randn", lambda shape, dtype=None, **_: noise(*shape, seed=next(seeds)).to(dtype))


def built(name):
    import diffusers

    return same_weights(getattr(diffusers, name)(**MODELS[name][0])).eval()


def run(model):
    import torch

    described = enumerate(MODELS[type(model).__name__][1].items())
    inputs = {
        key: noise(*each, seed=seed) if isinstance(each, tuple) else torch.tensor(each)
        for seed, (key, each) in described
    }
    inputs = {key: each.to(model.dtype) if each.is_floating_point() else each for key, each in inputs.items()}
    return model(**inputs)["mid_block_res_sample" if "controlnet_cond" in inputs else "sample"]


@case(over=MODELS, tolerance=5e-4)
def forward_and_backward(name):
    import torch

    output = run(model := built(name))
    (output * noise(*output.shape)).sum().backward()
    return output, torch.cat([each.grad.flatten() for each in model.parameters() if each.grad is not None])


@case(over=["UNet2DConditionModel", "SD3Transformer2DModel", "AutoencoderKL"], tolerance=0.06)
def in_bfloat16(name):
    import torch

    return run(built(name).to(torch.bfloat16))


@case(over=SCHEDULERS, tolerance=5e-4)
def scheduler(name):
    import inspect

    import diffusers

    cls, results = getattr(diffusers, f"{name}Scheduler"), {}
    for options in [
        {},
        *(each for each in OPTIONS if each.keys() <= inspect.signature(cls).parameters.keys()),
    ]:
        if (name, *options) in UNFIT:
            continue
        made, x = cls(**options), noise(2, 3, 4, 4)
        made.set_timesteps(8)
        x = x * getattr(made, "init_noise_sigma", 1)
        with same_noise():
            for step in made.timesteps:
                seen = made.scale_model_input(x, step) if hasattr(made, "scale_model_input") else x
                x = made.step(seen.tanh() / 2, step, x)[0]
        results[str(options)] = made.timesteps, x
    return results


def stepped(name, x):
    """The samples of a scheduler that takes other arguments than most."""
    import diffusers
    import torch

    settings = {
        "Helios": {"stages": 1},
        "HeliosDMD": {"stages": 1},
        "Piflow": {"n_grid": 2},
    }
    settings["RFD4Proteina"] = {"schedule_mode": "log", "noise_mode": "1/t", "tsr_k": 1.0, "tsr_sigma": 1.0}
    made = getattr(diffusers.schedulers, f"{name}Scheduler")(**settings.get(name, {}))
    made.set_timesteps({"ConsistencyDecoder": 2, "SCM": 2, "RFD4Proteina": 30}.get(name, 6))
    if name == "ScoreSdeVe":
        made.set_sigmas(6)
    start, previous, steps = x, None, made.timesteps
    for index, step in enumerate(steps[:-1] if name in ("SCM", "DDPMWuerstchen") else steps):
        guess = x.tanh() / 2
        if name == "CogVideoXDPM":
            x, previous = made.step(
                guess, previous, step, steps[index - 1] if index else None, x, return_dict=False
            )
        elif name == "RePaint":
            back = index and step > steps[index - 1]
            x = (
                made.undo_step(x, steps[index - 1])
                if back
                else made.step(guess, step, x, start, (start > 0).float())[0]
            )
        elif name == "ScoreSdeVe":
            x = made.step_pred(guess / 1e3, step, made.step_correct(guess, x)[0])[0]
        elif name == "HeliosDMD":
            history = {"dmd_sigmas": made.sigmas, "dmd_timesteps": steps, "all_timesteps": steps}
            x = made.step(guess, step, x, cur_sampling_step=index, dmd_noisy_tensor=start, **history)[0]
        elif name == "Piflow":
            x = made.step(torch.cat([guess, guess / 2], -1), step, x)[0]
        elif name == "RFD4Proteina":
            x = made.step(guess, step, x, start[..., 0] > -1)[0]
        else:
            x = made.step(guess, step.expand(2) if name == "DDPMWuerstchen" else step, x)[0]
        yield x


@case(
    over=[
        "CogVideoXDPM", "ConsistencyDecoder", "DDPMWuerstchen", "Helios", "HeliosDMD", "Piflow", "RePaint",
        "RFD4Proteina", "SCM", "ScoreSdeVe",
    ],
    tolerance=5e-4,
)  # fmt: skip
def special_scheduler(name):
    with same_noise():
        return list(stepped(name, noise(2, 5, 3) if name == "RFD4Proteina" else noise(2, 3, 2, 4, 4)))


@case(over=["Amused", "BlockRefinement", "DiscreteDDIM", "EntropyBound", "VQDiffusion"])
def token_scheduler(name):
    import diffusers
    import torch

    def uniform(shape):
        return noise(*shape, seed=7).sigmoid()

    settings = {"Amused": {"mask_token_id": 8}, "VQDiffusion": {"num_vec_classes": 9}}.get(name, {})
    made, samples = getattr(diffusers, f"{name}Scheduler")(**settings), [torch.full((2, 32), 8)]
    made.set_timesteps(4)
    with (
        mock.patch(
            "torch.multinomial", lambda weights, *_, **__: (weights * uniform(weights.shape)).argmax(-1, True)
        ),
        mock.patch("torch.rand", lambda shape, **_: uniform(shape)),
        mock.patch("torch.randint", lambda low, high, size, **_: (uniform(size) * high).long()),
        mock.patch.object(torch.Tensor, "uniform_", lambda x, *_, **__: uniform(x.shape)),
    ):
        for seed, step in enumerate(made.timesteps):
            logits = noise(2, 32, 9, seed=seed) * 3
            guess = logits[..., :8].log_softmax(2).mT if name == "VQDiffusion" else logits
            options = {"mask_token_id": 8} if name == "BlockRefinement" else {}
            samples.append(made.step(guess, step, samples[-1], **options)[0])
    return samples


def stable_diffusion():
    import diffusers

    parts = dict.fromkeys(["text_encoder", "tokenizer", "safety_checker", "feature_extractor"])
    parts.update(
        unet=built("UNet2DConditionModel"), vae=built("AutoencoderKL"), requires_safety_checker=False
    )
    return diffusers.StableDiffusionPipeline(
        **parts, scheduler=diffusers.DPMSolverMultistepScheduler(steps_offset=1)
    )


def generated(pipeline, **inputs):
    import torch

    prompts = {"prompt_embeds": noise(*TEXT), "negative_prompt_embeds": noise(*TEXT, seed=1)}
    with same_noise():
        generator = torch.Generator().manual_seed(0)
        return pipeline(
            **prompts, **inputs, num_inference_steps=4, generator=generator, output_type="np"
        ).images


@case(over=["plain", "sliced", "freeu", "img2img", "inpainting", "controlnet", "lora"], tolerance=1e-3)
def pipeline(kind):
    import diffusers
    import peft
    from PIL import Image

    made, image = (
        stable_diffusion(),
        Image.fromarray(np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)),
    )
    if kind == "img2img":
        return generated(diffusers.StableDiffusionImg2ImgPipeline.from_pipe(made), image=[image] * 2)
    if kind == "inpainting":
        made = diffusers.StableDiffusionInpaintPipeline.from_pipe(made)
        return generated(made, image=image, mask_image=image.convert("L"), height=16, width=16)
    if kind == "controlnet":
        made = diffusers.StableDiffusionControlNetPipeline.from_pipe(
            made, controlnet=built("ControlNetModel")
        )
        return generated(made, image=image)
    if kind == "sliced":
        made.enable_attention_slicing()
        made.vae.enable_slicing()
    if kind == "freeu":
        made.enable_freeu(0.9, 0.2, 1.2, 1.4)
    if kind == "lora":
        made.unet.add_adapter(peft.LoraConfig(r=2, target_modules=["to_q", "to_v", "conv1"]))
        same_weights(made.unet).fuse_lora()
    return generated(made)


@case(tolerance=1e-3)
def training():
    import diffusers
    import torch
    from diffusers.training_utils import EMAModel, compute_snr

    model, schedule, steps = built("UNet2DModel").train(), diffusers.DDPMScheduler(), torch.tensor(STEP)
    model.enable_gradient_checkpointing()
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.05, 0.9), []
    rates = diffusers.get_scheduler("cosine", optimizer, num_warmup_steps=1, num_training_steps=4)
    averages = [EMAModel(model.parameters(), foreach=each) for each in (False, True)]
    for seed in range(1, 4):
        added = noise(2, 3, 8, 8, seed=seed)
        errors = (model(schedule.add_noise(noise(2, 3, 8, 8), added, steps), steps).sample - added).square()
        losses.append((errors.mean((1, 2, 3)) * compute_snr(schedule, steps).clamp(max=5)).mean())
        losses[-1].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step(), rates.step(), optimizer.zero_grad()
        for each in averages:
            each.step(model.parameters())
    return losses, [torch.cat([part.flatten() for part in each.shadow_params]) for each in averages]


def exchanged(writes):
    import diffusers

    forms = {"safetensors": {}, "pickle": {"safe_serialization": False}, "shards": {"max_shard_size": "40KB"}}
    for folder, options in forms.items() if writes else ():
        stable_diffusion().save_pretrained(folder, **options)
    absent = dict.fromkeys(["text_encoder", "tokenizer"])
    return [
        generated(diffusers.StableDiffusionPipeline.from_pretrained(folder, **absent)) for folder in forms
    ]


@case(tolerance=1e-3)
def saved_by_pytorch():
    return exchanged(on_pytorch())


@case(tolerance=1e-3, eagerflow_first=True)
def saved_by_eagerflow():
    return exchanged(not on_pytorch())
