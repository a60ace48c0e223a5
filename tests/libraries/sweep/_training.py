"""What the cases of the training libraries share."""

import subprocess
import sys
from pathlib import Path

from tests.libraries.sweep import noise, on_pytorch, same_weights


def own_folder():
    """A folder for this side alone."""
    import shutil

    shutil.rmtree(folder := Path("pytorch" if on_pytorch() else "eagerflow"), ignore_errors=True)
    folder.mkdir()
    return folder.resolve()


def table(rows=32):
    """Four features, and one of three classes."""
    import torch

    features = noise(rows, 4)
    return torch.utils.data.TensorDataset(features, features[:, :3].argmax(1))


def classifier():
    from torch import nn

    return same_weights(
        nn.Sequential(nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3))
    )


def tiny_llama(**changes):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
    return same_weights(LlamaForCausalLM(LlamaConfig(**sizes, num_attention_heads=2, **changes)))


def tokens(rows, length=6, seed=0):
    return (noise(rows, length, seed=seed).abs() * 1000).long() % 47 + 3


def weights(model):
    return {name: each.detach().clone() for name, each in model.state_dict().items()}


def run_program(*arguments, **options):
    """Run Python from the checkout's root, where `tests` can be imported."""
    root = Path(__file__).parents[3]
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=500, **options)
    assert done.returncode == 0, done.stdout + done.stderr
