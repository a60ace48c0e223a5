"""Process-wide settings that scripts make. On a CPU, what each asks for or permits holds already."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import Any

from eagerflow._core.dispatch.api import FUNCTIONS, exposed, public
from eagerflow._core.dispatch.backends import forget_plans
from eagerflow._core.switches import switches
from eagerflow._core.values.device import device as Device
from eagerflow._core.values.device import is_present
from eagerflow._core.values.tensor import Tensor

_PRECISIONS = ("highest", "high", "medium")
_DEBUG_MODES = ("default", "warn", "error")


@public(method=False, seen=False)
def set_float32_matmul_precision(precision: str) -> None:
    """How exactly float32 matrices are multiplied.

    "highest" is exact. "high" permits TF32 on a GPU. "medium" also permits a processor that multiplies
    bfloat16 to round the factors to that; sums stay in float32.
    """
    if precision not in _PRECISIONS:
        raise RuntimeError(f"set_float32_matmul_precision: expected one of {_PRECISIONS}, got {precision!r}")
    if precision != switches.matmul_precision:
        switches.matmul_precision = precision
        forget_plans()


@public(method=False, seen=False)
def get_float32_matmul_precision() -> str:
    """What `set_float32_matmul_precision` was last given."""
    return switches.matmul_precision


@public(method=False, seen=False)
def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Ask for results that repeat. For one thread count, those of every CPU kernel do."""
    if not isinstance(mode, bool):
        raise TypeError(f"use_deterministic_algorithms: expected a bool, got {type(mode).__name__}")
    switches.deterministic, switches.warn_only = mode, warn_only


@public(method=False, seen=False)
def are_deterministic_algorithms_enabled() -> bool:
    """The `mode` that `use_deterministic_algorithms` was last given."""
    return switches.deterministic


@public(method=False, seen=False)
def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """The `warn_only` that `use_deterministic_algorithms` was last given."""
    return switches.warn_only


@public(method=False, seen=False)
def set_deterministic_debug_mode(debug_mode: int | str) -> None:
    """`use_deterministic_algorithms` as one setting: 0 or "default", 1 or "warn", 2 or "error"."""
    level = _DEBUG_MODES.index(debug_mode) if debug_mode in _DEBUG_MODES else debug_mode
    if level not in (0, 1, 2):
        raise RuntimeError(
            f"set_deterministic_debug_mode: expected 0, 1, 2 or one of {_DEBUG_MODES}, got {debug_mode!r}"
        )
    switches.deterministic, switches.warn_only = level != 0, level == 1


@public(method=False, seen=False)
def get_deterministic_debug_mode() -> int:
    """The number of the mode that `set_deterministic_debug_mode` describes."""
    return 0 if not switches.deterministic else 1 if switches.warn_only else 2


@public(method=False, seen=False)
def get_device_module(device: Any = None) -> ModuleType:
    """The module of a device's type, such as `eagerflow.cuda`: by default the accelerator's, or the CPU's."""
    kind = ("cuda" if is_present("cuda") else "cpu") if device is None else Device(device).type
    if kind not in ("cpu", "cuda", "mps", "xpu"):
        raise RuntimeError(f"get_device_module: '{kind}' devices have no module")
    return importlib.import_module(f"eagerflow.{kind}")


@public(method=False, seen=False)
def typename(obj: Any) -> str:
    """A tensor's type string, or any other object's qualified type name."""
    if isinstance(obj, Tensor):
        return obj.type()
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    return f"{named.__module__}.{named.__qualname__}".removeprefix("builtins.")


def _assert(condition: Any, message: str) -> None:
    """Raise an AssertionError unless the condition holds."""
    if not condition:
        raise AssertionError(message)


FUNCTIONS["_assert"] = exposed(_assert, "eagerflow", "_assert", shortcuts=False)
