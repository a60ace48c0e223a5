"""What TorchScript's own functions do when Python runs them, as it always does here."""

from __future__ import annotations

import builtins
import types
import typing
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from eagerflow.futures import Future

_hints: dict[str, Any] = {"onednn": False, "strategy": [("STATIC", 2), ("DYNAMIC", 10)]}


class Attribute(NamedTuple):
    """A value with its type. Assigned to a `ScriptModule`, it becomes the value."""

    value: Any
    type: Any


def fork(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Future[Any]:
    """The future of a call, which is made at once, as it is in PyTorch outside of compiled code."""
    future: Future[Any] = Future()
    future.set_result(func(*args, **kwargs))
    return future


def wait(future: Future[Any]) -> Any:
    """The future's value."""
    return future.wait()


def isinstance(obj: Any, target_type: Any) -> bool:
    """Python's `isinstance`, which also looks into `List`, `Dict`, `Tuple`, `Optional` and `Union`."""
    if type(target_type) is tuple:
        return any(isinstance(obj, each) for each in target_type)
    origin, parts = typing.get_origin(target_type), typing.get_args(target_type)
    if (origin or target_type) in (list, dict, tuple) and not parts:
        raise RuntimeError(f"jit.isinstance: {target_type} needs its contained type, as List[int] has")
    if origin in (typing.Union, types.UnionType):
        return isinstance(obj, parts)
    if origin is None:
        return target_type is Any or builtins.isinstance(obj, target_type)
    if not builtins.isinstance(obj, origin):
        return False
    if origin is dict:
        return all(isinstance(key, parts[0]) and isinstance(each, parts[1]) for key, each in obj.items())
    if origin is tuple and parts[-1] is not Ellipsis:
        return len(obj) == len(parts) and all(map(isinstance, obj, parts))
    return all(isinstance(each, parts[0]) for each in obj)


class strict_fusion:
    """A block that TorchScript would have to fuse whole. In Python it warns, as it does in PyTorch."""

    def __enter__(self) -> None:
        warnings.warn("strict_fusion: only works in script mode, and nothing is scripted", stacklevel=2)

    def __exit__(self, *exception: object) -> None:
        pass


def enable_onednn_fusion(enabled: bool) -> None:
    """Permit the fusion of a trace's kernels. It is a hint: they are fused in any case."""
    _hints["onednn"] = bool(enabled)


def onednn_fusion_enabled() -> bool:
    """What `enable_onednn_fusion` was last given."""
    return bool(_hints["onednn"])


def set_fusion_strategy(strategy: Sequence[tuple[str, int]]) -> list[tuple[str, int]]:
    """Say for how many shapes to specialise, and give the earlier answer. It is a hint."""
    if unknown := [kind for kind, _ in strategy if kind not in ("STATIC", "DYNAMIC")]:
        raise RuntimeError(f"set_fusion_strategy: expected 'STATIC' or 'DYNAMIC', got {unknown[0]!r}")
    before: list[tuple[str, int]] = _hints["strategy"]
    _hints["strategy"] = list(strategy)
    return before
