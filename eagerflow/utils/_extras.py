"""Optional dependencies, imported by the call that needs them."""

import importlib
from typing import Any


def require(module: str, extra: str, user: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        remedy = f"run `pip install {module.partition('.')[0].replace('PIL', 'pillow')}`"
        raise ImportError(f"{user} needs {module}, from the extra eagerflow[{extra}]; {remedy}") from error
