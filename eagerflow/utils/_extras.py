"""Optional dependencies, imported by the call that needs them."""

import importlib
from typing import Any


def require(module: str, extra: str, user: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"{user} needs {module}; run `pip install 'eagerflow[{extra}]'`") from error
