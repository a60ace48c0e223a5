"""Continue a text with a pretrained GPT-2."""

import argparse

from gpt2 import generate, load_model
from model_files import model_file, torch
from tokenizers import Tokenizer

MODEL = "distilbert/distilgpt2"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="Once upon a time")
    parser.add_argument("--model", default=MODEL, help=f"a folder or a Hugging Face name (default: {MODEL})")
    parser.add_argument("--tokens", type=int, default=50, help="how many to add at most (default: 50)")
    parser.add_argument("--temperature", type=float, default=0.8, help="0 takes the likeliest (default: 0.8)")
    parser.add_argument("--top-k", type=int, default=50, help="draw among so many (default: 50)")
    parser.add_argument("--seed", type=int)
    options = parser.parse_args()
    if not (options.tokens > 0 and options.top_k > 0 and options.temperature >= 0):
        parser.error("--tokens and --top-k must be positive, and --temperature not negative")
    tokenizer = Tokenizer.from_file(str(model_file(options.model, "tokenizer.json")))
    if hasattr(tokenizer, "compile"):  # new in tokenizers 1, which Python 3.10 cannot install
        tokenizer = tokenizer.compile()
    model = load_model(options.model)
    stop, limit = model.config["eos_token_id"], model.config["n_positions"]
    prompt = list(tokenizer.encode(options.prompt).ids) or [stop]
    if len(prompt) + options.tokens > limit:
        parser.error(
            f"the model reads {limit} tokens, but the prompt has {len(prompt)} and --tokens adds more"
        )
    if options.seed is not None:
        torch.manual_seed(options.seed)
    print(options.prompt, end="", flush=True)
    pending = []
    for token in generate(model, prompt, options.tokens, options.temperature, options.top_k):
        if token == stop:
            break
        pending.append(token)
        if not (text := tokenizer.decode(pending)).endswith("\ufffd"):  # a character may span tokens
            print(text, end="", flush=True)
            pending.clear()
    print(tokenizer.decode(pending))


if __name__ == "__main__":
    main()
