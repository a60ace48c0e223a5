"""Decorators that carry autocast into the two halves of an `autograd.Function`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from eagerflow._core.mode import local, switched
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._interpreters.autocast import cast_eligible
from eagerflow.autograd._autocast import is_autocast_enabled


def _cast(value: Any, dtype: DType) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_cast(each, dtype) for each in value)
    if type(value) is dict:
        return {key: _cast(each, dtype) for key, each in value.items()}
    return cast_eligible(value, dtype)


def custom_fwd(
    fwd: Callable[..., Any] | None = None, *, device_type: str, cast_inputs: DType | None = None
) -> Any:
    """Decorate `forward`. With `cast_inputs`, autocast gives it that dtype, and is off inside it."""
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *arguments: Any, **keywords: Any) -> Any:
        enabled = is_autocast_enabled(device_type)
        ctx._ef_autocast = local.mode.autocast if enabled and cast_inputs is None else None
        if not enabled or cast_inputs is None:
            return fwd(ctx, *arguments, **keywords)
        with switched(autocast=None):
            return fwd(ctx, *_cast(arguments, cast_inputs), **_cast(keywords, cast_inputs))

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Any:
    """Decorate `backward`, so that it runs under the autocast that its `custom_fwd` ran under."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *grads: Any) -> Any:
        if not hasattr(ctx, "_ef_autocast"):
            raise RuntimeError("custom_bwd: the Function's forward must be decorated with custom_fwd")
        with switched(autocast=ctx._ef_autocast):
            return bwd(ctx, *grads)

    return backward
