"""Automatic differentiation."""

import importlib as _importlib

from eagerflow._core.dispatch.api import exposed as _exposed
from eagerflow._core.mode import local as _local
from eagerflow.autograd import _blocks as _blocks
from eagerflow.autograd import function as function
from eagerflow.autograd import functional
from eagerflow.autograd._anomaly import detect_anomaly, set_detect_anomaly
from eagerflow.autograd._backward import backward, grad
from eagerflow.autograd._function import Function
from eagerflow.autograd._gradcheck import GradcheckError, gradcheck, gradgradcheck
from eagerflow.autograd._modes import enable_grad, inference_mode, no_grad, set_grad_enabled
from eagerflow.autograd._threads import is_multithreading_enabled, set_multithreading_enabled
from eagerflow.autograd._variable import Variable

backward, grad = _exposed(backward, __name__, "backward"), _exposed(grad, __name__, "grad")

__all__ = [
    "Function", "GradcheckError", "Variable", "backward", "detect_anomaly", "enable_grad", "functional",
    "grad", "gradcheck", "gradgradcheck", "inference_mode", "is_multithreading_enabled", "no_grad",
    "set_detect_anomaly", "set_grad_enabled", "set_multithreading_enabled",
]  # fmt: skip


def __getattr__(name: str) -> object:
    if name in ("forward_ad", "graph", "profiler"):
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"eagerflow.autograd lacks {name!r}")


def _profiler_enabled() -> bool:
    return "profiler" in _local.mode.entered


def _disable_profiler() -> None:
    _local.mode.update(profiler=None)
