"""A Wasserstein GAN with gradient penalty learns to draw points on a ring.

A plain PyTorch program: `python gan.py`, or `eagerflow run gan.py`.
"""

import argparse
import math

import torch
from torch import nn

BATCH, NOISE, RADIUS = 128, 4, 2.0


def ring(count: int) -> torch.Tensor:
    angle = 2 * math.pi * torch.rand(count)
    return RADIUS * torch.stack([angle.cos(), angle.sin()], dim=1) + 0.05 * torch.randn(count, 2)


def network(inputs: int, outputs: int, width: int = 64) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(),
        nn.Linear(width, outputs),
    )  # fmt: skip


def gradient_penalty(critic: nn.Module, real: torch.Tensor, fake: torch.Tensor) -> torch.Tensor:
    """How far the critic's slope is from 1, between real points and fake ones."""
    share = torch.rand(len(real), 1)
    between = (share * real + (1 - share) * fake).requires_grad_()
    (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    return (slope.norm(2, dim=1) - 1).pow(2).mean()


@torch.no_grad()
def distance(generator: nn.Module, count: int = 2000) -> float:
    """The sliced Wasserstein distance: the mean gap between sorted projections of real and fake points."""
    angle = torch.linspace(0, math.pi, 16)
    directions = torch.stack([angle.cos(), angle.sin()])
    real, fake = ring(count) @ directions, generator(torch.randn(count, NOISE)) @ directions
    return (real.sort(dim=0).values - fake.sort(dim=0).values).abs().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.manual_seed(options.seed)

    generator, critic = network(NOISE, 2), network(2, 1)
    generator_optimizer = torch.optim.Adam(generator.parameters(), lr=3e-3, betas=(0.0, 0.9))
    critic_optimizer = torch.optim.Adam(critic.parameters(), lr=6e-3, betas=(0.0, 0.9))
    schedule = torch.optim.lr_scheduler.LinearLR(generator_optimizer, 1.0, 0.0, options.steps)
    print(f"step 0: distance {distance(generator):.3f}")
    for step in range(1, options.steps + 1):
        for _ in range(3):
            real, fake = ring(BATCH), generator(torch.randn(BATCH, NOISE)).detach()
            loss = critic(fake).mean() - critic(real).mean() + 0.1 * gradient_penalty(critic, real, fake)
            critic_optimizer.zero_grad()
            loss.backward()
            critic_optimizer.step()
        generator_optimizer.zero_grad()
        (-critic(generator(torch.randn(BATCH, NOISE))).mean()).backward()
        generator_optimizer.step()
        schedule.step()
        if step % 100 == 0 or step == options.steps:
            print(f"step {step}: distance {distance(generator):.3f}")


if __name__ == "__main__":
    main()
