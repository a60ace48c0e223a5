"""How a tensor prints. Printing reads the values in place: it is no export."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from eagerflow._core.dispatch.api import public, tensor_attribute, unobserved
from eagerflow._core.memory.exchange import peek
from eagerflow._core.memory.pool import Array
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.storage import Elsewhere
from eagerflow._core.values.tensor import Tensor

PREFIX = "tensor("


@dataclasses.dataclass(frozen=True)
class _Options:
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


_PROFILES = {
    "default": _Options(),
    "short": _Options(precision=2, edgeitems=2),
    "full": _Options(threshold=math.inf),
}
_options = _PROFILES["default"]


@public(method=False, seen=False)
def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Set how tensors print, starting from a profile ("default", "short" or "full") if one is given.

    Beyond `threshold` elements, only `edgeitems` are shown at each end of a dimension.
    """
    global _options
    if profile is not None and profile not in _PROFILES:
        raise ValueError(f"set_printoptions: profile must be one of {list(_PROFILES)}, got {profile!r}")
    given = {"precision": precision, "threshold": threshold, "edgeitems": edgeitems, "linewidth": linewidth}
    changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    for name, value in changes.items():
        if value < 0 or (name != "threshold" and not isinstance(value, int)):
            raise ValueError(f"set_printoptions: {name} must be a non-negative integer, got {value!r}")
    _options = dataclasses.replace(_PROFILES[profile] if profile else _options, sci_mode=sci_mode, **changes)


@contextlib.contextmanager
def printoptions(**options: Any) -> Iterator[None]:
    """`set_printoptions` for a block."""
    global _options
    before = _options
    set_printoptions(**options)
    try:
        yield
    finally:
        _options = before


def _formatter(values: Array) -> Callable[[Any], str]:
    """One notation and one width for all these values."""
    if values.dtype.kind == "c":
        real, imag = _formatter(values.real), _formatter(values.imag)
        return lambda value: real(value.real) + f"+{imag(value.imag).lstrip()}j".replace("+-", "-")
    measured = values.ravel()
    text: Callable[[Any], str] = str
    if values.dtype.kind == "f":
        measured = measured[np.isfinite(measured) & (measured != 0)].astype(np.float64)
        sizes = np.abs(measured) if measured.size else np.ones(1)
        smallest, largest = float(sizes.min()), float(sizes.max())
        wide_range = largest > min(1000 * smallest, 1e8) or smallest < 1e-4
        if wide_range if _options.sci_mode is None else _options.sci_mode:
            text = f"{{:.{_options.precision}e}}".format
        elif (sizes == np.floor(sizes)).all():
            text = "{:#.0f}".format
        else:
            text = f"{{:.{_options.precision}f}}".format
    width = max(map(len, map(text, measured.tolist())), default=1)
    return lambda value: text(value).rjust(width)


def _nested(values: Array, cuts: list[bool], text: Callable[[Any], str], indent: int) -> str:
    """`cuts` says of each dimension whether its middle was left out."""
    if not values.ndim:
        return text(values.item())
    if values.ndim == 1:
        items = list(map(text, values.tolist()))
    else:
        items = [_nested(row, cuts[1:], text, indent + 1) for row in values]
    per_line = max((_options.linewidth - indent) // (min(map(len, items), default=0) + 2), 1)
    if cuts[0]:
        items.insert(_options.edgeitems, " ..." if values.ndim == 1 else "...")
    if values.ndim == 1:
        items = [", ".join(items[start : start + per_line]) for start in range(0, len(items), per_line)]
    return "[" + ("," + "\n" * max(values.ndim - 1, 1) + " " * (indent + 1)).join(items) + "]"


def shown_values(tensor: Tensor, indent: int) -> str:
    if tensor.is_meta:
        return "..."
    values, edge = peek(tensor), _options.edgeitems
    if not values.size:
        return "[]"
    cuts = [values.size > _options.threshold and size > 2 * edge for size in values.shape]
    if any(cuts):
        shown = [
            np.r_[:edge, size - edge : size] if cut else range(size) for size, cut in zip(values.shape, cuts)
        ]
        values = values[np.ix_(*shown)]
    if tensor.dtype in dtypes.FROM_ML_DTYPES:
        values = values.astype(np.float32)
    return _nested(values, cuts, _formatter(values), indent)


def suffixes_of(tensor: Tensor) -> list[str]:
    default = dtypes.get_default_dtype()
    shows_values = tensor.numel() and not tensor.is_meta
    implied = [default, *([dtypes.int64, dtypes.bool_, default.to_complex()] if shows_values else [])]
    suffixes = [] if tensor.is_cpu else [f"device='{tensor.device}'"]
    suffixes += (
        [f"size={tuple(tensor.shape)}"] if tensor.is_meta or (not shows_values and tensor.ndim != 1) else []
    )
    if tensor.dtype not in implied:
        suffixes.append(f"dtype={tensor.dtype}")
    return suffixes + history_suffixes(tensor)


def history_suffixes(tensor: Tensor) -> list[str]:
    if not tensor.requires_grad:
        return []
    return ["requires_grad=True" if (node := tensor.grad_fn) is None else f"grad_fn=<{node.name()}>"]


def with_suffixes(
    text: str, suffixes: list[str], on_new_line: bool = False, indent: int = len(PREFIX)
) -> str:
    for suffix in suffixes:
        fits = not on_new_line and len(text.rpartition("\n")[2]) + len(suffix) + 4 <= _options.linewidth
        text += (", " if fits else ",\n" + " " * indent) + suffix
        on_new_line = False
    return text + ")"


def _repr(tensor: Tensor) -> str:
    array = tensor._ef_memory.storage.array
    if isinstance(array, Elsewhere) and (description := array.described(tensor)) is not None:
        return description
    return with_suffixes(PREFIX + shown_values(tensor, len(PREFIX)), suffixes_of(tensor))


def _format(tensor: Tensor, specification: str) -> str:
    if tensor.is_meta:
        return object.__format__(tensor, specification)
    if not tensor.ndim or (specification and tensor.numel() == 1):
        return format(tensor.item(), specification)
    if specification:
        raise TypeError(f"only a 0-d or one-element tensor takes a format, got shape {tuple(tensor.shape)}")
    return str(tensor)


tensor_attribute("__repr__", unobserved(_repr), seen=False)
tensor_attribute("__format__", unobserved(_format), seen=False)
