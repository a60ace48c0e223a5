"""A small GPT learns to add two digits, from text such as "7+5=12;".

A plain PyTorch program: `python gpt.py`, or `eagerflow run gpt.py`.
"""

import argparse

import torch
import torch.nn.functional as F
from torch import nn

ALPHABET = "0123456789+=;"
SUMS = [f"{a}+{b}={a + b:02};" for a in range(10) for b in range(10)]
PROMPT, LENGTH = len("7+5="), len(SUMS[0])


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, length, width = x.shape
        parts = self.qkv(self.norm(x)).split(width, dim=2)
        q, k, v = (part.view(batch, length, self.heads, -1).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).reshape(batch, length, width))
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self, width: int = 48, heads: int = 4, layers: int = 2) -> None:
        super().__init__()
        self.token = nn.Embedding(len(ALPHABET), width)
        self.position = nn.Embedding(LENGTH, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)), nn.LayerNorm(width))
        self.head = nn.Linear(width, len(ALPHABET))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.head(self.blocks(self.token(ids) + self.position(torch.arange(ids.size(1)))))

    @torch.no_grad()
    def complete(self, ids: torch.Tensor) -> torch.Tensor:
        while ids.size(1) < LENGTH:
            ids = torch.cat([ids, self(ids)[:, -1].argmax(-1, keepdim=True)], dim=1)
        return ids


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.manual_seed(options.seed)

    text = torch.tensor([[ALPHABET.index(letter) for letter in line] for line in SUMS])
    model = GPT()
    optimizer = torch.optim.AdamW(model.parameters(), lr=4e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)
    for step in range(1, options.steps + 1):
        batch = text[torch.randint(len(text), (64,))]
        answers = model(batch[:, :-1])[:, PROMPT - 1 :]
        loss = F.cross_entropy(answers.flatten(0, 1), batch[:, PROMPT:].flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.4f}")

    written = model.eval().complete(text[:, :PROMPT])
    print(*("".join(ALPHABET[index] for index in line) for line in written[7::13].tolist()))
    print(f"sums right: {(written == text).all(1).sum().item()} of {len(SUMS)}")


if __name__ == "__main__":
    main()
