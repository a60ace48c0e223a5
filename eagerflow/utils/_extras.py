"""Optional dependencies, imported by the call that needs them."""

import importlib
from typing import Any


def require(module: str, extra: str, user: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        remedy = f"in eagerflow's folder, run `pip install '.[{extra}]'`"
        raise ImportError(f"{user} needs {module}, from the extra eagerflow[{extra}]; {remedy}") from error
