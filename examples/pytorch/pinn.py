"""A physics-informed network solves the heat equation, given only its initial and boundary values.

u_t = DIFFUSIVITY * u_xx on the unit square, with u(x, 0) = sin(pi x) and u(0, t) = u(1, t) = 0.
A plain PyTorch program: `python pinn.py`, or `eagerflow run pinn.py`.
"""

import argparse
import math

import torch
from torch import nn

DIFFUSIVITY = 0.1


def exact(points: torch.Tensor) -> torch.Tensor:
    x, t = points.split(1, dim=1)
    return torch.sin(math.pi * x) * torch.exp(-DIFFUSIVITY * math.pi**2 * t)


def slopes(values: torch.Tensor, points: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The derivatives along x and along t."""
    return torch.autograd.grad(values, points, torch.ones_like(values), create_graph=True)[0].unbind(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=150, help="of Adam, and then again of L-BFGS")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.manual_seed(options.seed)

    model = nn.Sequential(nn.Linear(2, 24), nn.Tanh(), nn.Linear(24, 24), nn.Tanh(), nn.Linear(24, 1))
    inside, line = torch.rand(256, 2, requires_grad=True), torch.linspace(0, 1, 32)
    grid = torch.stack(torch.meshgrid(line, line, indexing="ij"), dim=2)
    edges = torch.cat([grid[:, 0], grid[0], grid[-1]])
    known = exact(edges)

    def closure() -> torch.Tensor:
        model.zero_grad()
        u_x, u_t = slopes(model(inside), inside)
        u_xx, _ = slopes(u_x, inside)
        loss = (u_t - DIFFUSIVITY * u_xx).pow(2).mean() + nn.functional.mse_loss(model(edges), known)
        loss.backward()
        return loss

    def report(stage: str) -> None:
        with torch.no_grad():
            points = grid.view(-1, 2)
            print(
                f"{stage}: relative error {(model(points) - exact(points)).norm() / exact(points).norm():.4f}"
            )

    report("untrained")
    adam = torch.optim.Adam(model.parameters(), lr=1e-2)
    for _ in range(options.steps):
        adam.step(closure)
    report("after Adam")
    torch.optim.LBFGS(model.parameters(), max_iter=options.steps, line_search_fn="strong_wolfe").step(closure)
    report("after L-BFGS")


if __name__ == "__main__":
    main()
