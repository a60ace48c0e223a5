"""What the pretrained examples share: the library to run on, and a model's files."""

import importlib
import os
import sys
from pathlib import Path

# The examples use PyTorch's API alone, so LIBRARY=torch runs them on PyTorch.
torch = importlib.import_module(os.environ.get("LIBRARY", "eagerflow"))


def model_file(model: str, *names: str) -> Path:
    """The first of these files that a model has. `model` is a folder, or a name on Hugging Face."""
    if Path(model).is_dir():
        found = [Path(model, name) for name in names if Path(model, name).is_file()]
        return found[0] if found else sys.exit(f"the folder {model} has no {' or '.join(names)}")
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        sys.exit(f"{model} is no folder, and downloading it needs: pip install huggingface_hub")
    errors = []
    for name in names:
        try:
            return Path(hf_hub_download(model, name))
        except Exception as error:  # the client raises its own errors and those of its HTTP library
            errors.append(error)
    sys.exit(f"{model} is no folder, and Hugging Face did not give its {names[0]}: {errors[0]}")


def load_weights(model: str) -> dict:
    return torch.load(model_file(model, "model.safetensors", "pytorch_model.bin"), map_location="cpu")
