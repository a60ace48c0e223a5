"""diffusers. The pinned numbers are PyTorch's."""

import diffusers
import numpy as np
import pytest
import torch

from tests.libraries.sweep.diffusers import built, generated, run, stable_diffusion


def test_a_saved_pipeline_draws_pytorchs_image(tmp_path):
    stable_diffusion().save_pretrained(tmp_path)
    image = generated(
        diffusers.DiffusionPipeline.from_pretrained(tmp_path, text_encoder=None, tokenizer=None)
    )
    assert image[0, 5, 5:7].ravel().tolist() == pytest.approx(
        [0.369, 0.9247, 0.1313, 0.2584, 0.9275, 0], abs=2e-3
    )


def test_a_generator_decides_the_image():
    unet = built("UNet2DModel")
    unet.register_to_config(sample_size=8)
    pipeline = diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler())
    first, again, other = (
        pipeline(
            generator=torch.Generator().manual_seed(seed), num_inference_steps=3, output_type="np"
        ).images
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again) and not np.allclose(first, other)


def test_a_transformer_has_pytorchs_gradient():
    run(model := built("FluxTransformer2DModel")).square().mean().backward()
    assert model.x_embedder.weight.grad[0].tolist() == pytest.approx(
        [-0.00482, -0.10668, -0.01585, 0.04338], abs=1e-4
    )
