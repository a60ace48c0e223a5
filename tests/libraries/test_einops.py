"""einops gives on tensors what it gives on NumPy's arrays."""

import einops
import numpy as np
import torch
from einops.layers.torch import Rearrange, Reduce

from tests.libraries.sweep import noise


def test_layers_and_their_gradients():
    x, patches = noise(2, 3, 4, 4).requires_grad_(), "b c (h 2) (w 2) -> b c h w"
    y = torch.nn.Sequential(Reduce(patches, "max"), Rearrange("b c h w -> b (h w) c"))(x)
    y.sum().backward()
    largest = einops.reduce(x.detach().numpy(), patches, "max")
    assert np.array_equal(y.detach(), einops.rearrange(largest, "b c h w -> b (h w) c"))
    assert np.array_equal(x.grad, x.detach().numpy() == einops.repeat(largest, "b c h w -> b c (h 2) (w 2)"))
