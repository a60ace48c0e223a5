"""GPT-2 with a key-value cache."""

import json
import sys
from collections.abc import Iterator

from model_files import load_weights, model_file, torch

nn, F = torch.nn, torch.nn.functional
DISTILGPT2 = {
    "vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_head": 12, "n_layer": 6,
    "layer_norm_epsilon": 1e-5,
}  # fmt: skip


class Block(nn.Module):
    def __init__(self, width: int, heads: int, eps: float) -> None:
        super().__init__()
        self.heads = heads
        self.ln_1, self.ln_2 = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)
        self.attn = nn.ModuleDict({"c_attn": nn.Linear(width, 3 * width), "c_proj": nn.Linear(width, width)})
        self.mlp = nn.ModuleDict({"c_fc": nn.Linear(width, 4 * width), "c_proj": nn.Linear(4 * width, width)})

    def forward(self, x, cache, start: int, mask):
        batch, steps, width = x.shape
        projected = (
            self.attn.c_attn(self.ln_1(x)).view(batch, steps, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        )
        cache[:, :, :, start : start + steps] = projected[1:]
        keys, values = cache[:, :, :, : start + steps]
        mixed = F.scaled_dot_product_attention(projected[0], keys, values, mask)
        x = x + self.attn.c_proj(mixed.transpose(1, 2).reshape(batch, steps, width))
        return x + self.mlp.c_proj(F.gelu(self.mlp.c_fc(self.ln_2(x)), approximate="tanh"))


class GPT2(nn.Module):
    def __init__(self, config: dict) -> None:
        super().__init__()
        self.config, width, eps = config, config["n_embd"], config["layer_norm_epsilon"]
        self.wte = nn.Embedding(config["vocab_size"], width)
        self.wpe = nn.Embedding(config["n_positions"], width)
        self.h = nn.ModuleList(Block(width, config["n_head"], eps) for _ in range(config["n_layer"]))
        self.ln_f = nn.LayerNorm(width, eps)

    def new_cache(self, batch: int, length: int) -> list:
        """Room for each block's keys and values."""
        heads = self.config["n_head"]
        return [torch.zeros(2, batch, heads, length, self.config["n_embd"] // heads) for _ in self.h]

    def forward(self, tokens, cache: list, start: int = 0):
        """The features of `tokens`, which follow the `start` tokens that the cache has seen."""
        end = start + tokens.shape[1]
        mask = torch.ones(end - start, end, dtype=torch.bool).tril(start) if end - start > 1 else None
        x = self.wte(tokens) + self.wpe.weight[start:end]
        for block, kept in zip(self.h, cache):
            x = block(x, kept, start, mask)
        return self.ln_f(x)

    def logits(self, features):
        return F.linear(features, self.wte.weight)  # the head is the embedding


def load_model(name: str) -> GPT2:
    config = json.loads(model_file(name, "config.json").read_bytes())
    if config.get("model_type") != "gpt2" or config.get("activation_function", "gelu_new") != "gelu_new":
        sys.exit(f"{name} is no GPT-2")
    weights = {}
    for key, tensor in load_weights(name).items():
        if not key.endswith(
            (".attn.bias", ".attn.masked_bias", "lm_head.weight")
        ):  # masks, and the tied head
            transposed = ".c_" in key and key.endswith(".weight")
            weights[key.removeprefix("transformer.")] = tensor.t() if transposed else tensor
    model = GPT2(config)
    model.load_state_dict(weights)
    return model.eval()


@torch.no_grad()
def generate(
    model: GPT2, prompt: list[int], count: int, temperature: float = 0, top_k: int = 50
) -> Iterator[int]:
    """The next `count` tokens; at temperature 0, the likeliest each time."""
    cache, start, fresh = model.new_cache(1, len(prompt) + count), 0, prompt
    for _ in range(count):
        logits = model.logits(model(torch.tensor([fresh]), cache, start)[:, -1])[0]
        if temperature:
            best, tokens = logits.topk(min(top_k, len(logits)))
            token = tokens[torch.multinomial((best / temperature).softmax(0), 1)].item()
        else:
            token = logits.argmax().item()
        yield token
        start, fresh = start + len(fresh), [token]
