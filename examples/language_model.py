"""Train a character-level recurrent language model on a text file, and sample from it."""

import argparse
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
from text_file import read_text
from tqdm import trange

import eagerflow as ef
from eagerflow import nn
from eagerflow.nn import functional as F

CELLS = {"lstm": nn.LSTM, "gru": nn.GRU}
BATCH_SIZE = 32
WINDOW = 64
SHORTEST_TEXT = 100
LEARNING_RATE = 5e-3


class LanguageModel(nn.Module):
    def __init__(self, characters: int, cell: str, width: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(characters, 64)
        self.rnn = CELLS[cell](64, width, layers, batch_first=True)
        self.head = nn.Linear(width, characters)

    def forward(self, ids: ef.Tensor, state: Any = None) -> tuple[ef.Tensor, Any]:
        features, state = self.rnn(self.embedding(ids), state)
        return self.head(features), state


def loss_on(model: LanguageModel, ids: ef.Tensor, starts: ef.Tensor) -> ef.Tensor:
    """The loss of predicting each next character, in the windows that begin at `starts`."""
    windows = ids[starts[:, None] + ef.arange(min(WINDOW + 1, len(ids)))]
    logits, _ = model(windows[:, :-1])
    return F.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


def train(model: LanguageModel, ids: ef.Tensor, steps: int) -> None:
    optimizer = ef.optim.Adam(model.parameters(), lr=LEARNING_RATE)
    progress = trange(steps, desc="training", leave=False)
    for step in progress:
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / steps)
        optimizer.zero_grad()
        loss = loss_on(model, ids, ef.randint(len(ids) - WINDOW, (BATCH_SIZE,)))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        progress.set_postfix_str(f"loss {loss.item():.3f}", refresh=False)


@ef.no_grad()
def bits_per_character(model: LanguageModel, ids: ef.Tensor) -> float:
    starts = ef.arange(0, max(len(ids) - WINDOW, 1), max(WINDOW, len(ids) // 256))
    return loss_on(model, ids, starts).item() / math.log(2)


@ef.no_grad()
def sample(model: LanguageModel, prompt: list[int], length: int, temperature: float) -> list[int]:
    ids, state, unread = list(prompt), None, prompt
    for _ in range(length):
        logits, state = model(ef.tensor([unread]), state)
        # The largest logit after adding Gumbel noise is a draw from their softmax.
        noise = -(-ef.rand(logits.size(-1)).clamp(min=1e-20).log()).log()
        unread = [int((logits[0, -1] + temperature * noise).argmax())]
        ids += unread
    return ids


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("text", type=Path, help="any text file")
    parser.add_argument("--encoding", default="utf-8", help="the file's encoding")
    parser.add_argument("--cell", choices=CELLS, default="lstm", help="the recurrent layer")
    parser.add_argument("--width", type=int, default=256, help="the size of its state")
    parser.add_argument("--layers", type=int, default=1, help="how many are stacked")
    parser.add_argument("--steps", type=int, default=500, help="training steps")
    parser.add_argument("--prompt", help="how the sample begins, if not as the text does")
    parser.add_argument("--length", type=int, default=400, help="characters to sample")
    parser.add_argument("--temperature", type=float, default=0.7, help="0 takes the likeliest character")
    parser.add_argument("--seed", type=int, default=0, help="for the weights, batches and sample")
    options = parser.parse_args()
    for name, least in {
        "width": 1,
        "layers": 1,
        "steps": 1,
        "length": 0,
        "temperature": 0,
        "seed": 0,
    }.items():
        if not least <= getattr(options, name) < math.inf:
            parser.error(f"--{name} must be a number from {least} up, got {getattr(options, name)}")
    return options


def main() -> None:
    options = parse_options()
    try:
        text = read_text(options.text, options.encoding)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    if len(text) < SHORTEST_TEXT:
        problem = f"is too short: {len(text)} characters" if text else "is empty"
        sys.exit(f"error: {options.text} {problem}; training needs at least {SHORTEST_TEXT}")
    alphabet = sorted(set(text))
    index = {character: number for number, character in enumerate(alphabet)}
    prompt = options.prompt or text[0]
    if unknown := sorted(set(prompt) - set(alphabet)):
        sys.exit(f"error: the prompt has characters that the text lacks: {unknown}")
    print(f"{len(text)} characters, {len(alphabet)} distinct")

    ef.manual_seed(options.seed)
    ids = ef.tensor(np.fromiter(map(index.get, text), np.int64, len(text)))
    cut = len(text) * 9 // 10
    model = LanguageModel(len(alphabet), options.cell, options.width, options.layers)
    train(model, ids[:cut], options.steps)
    seen, unseen = bits_per_character(model, ids[:cut]), bits_per_character(model, ids[cut:])
    print(f"bits a character: {seen:.2f} on the training text, {unseen:.2f} on the last tenth, held out\n")
    sampled = sample(model, [index[character] for character in prompt], options.length, options.temperature)
    sys.stdout.reconfigure(errors="backslashreplace")  # the terminal may lack some of the characters
    print("".join(alphabet[number] for number in sampled))


if __name__ == "__main__":
    main()
