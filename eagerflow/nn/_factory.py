"""Passing a layer's device and dtype on to the functions that make its tensors."""

from typing import Any

_KEYS = {"device", "dtype", "memory_format"}


def factory_kwargs(kwargs: dict[str, Any] | None) -> dict[str, Any]:
    """A constructor's `device`, `dtype` and `memory_format`, merged with any dict under "factory_kwargs"."""
    direct = dict(kwargs or {})
    nested = direct.pop("factory_kwargs", {})
    if strays := direct.keys() - (_KEYS - nested.keys()):
        raise TypeError(
            f"factory_kwargs: expected each of {sorted(_KEYS)} at most once, got {sorted(strays)}"
        )
    return {**nested, **direct}
