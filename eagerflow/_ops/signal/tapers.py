"""Tapering windows, computed in float64. `eagerflow.signal.windows` has the whole family."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from eagerflow._core.dispatch.api import public
from eagerflow._core.mode import local
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import check_layout
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.filled import arange
from eagerflow._ops.pointwise.special import i0e

Shape = Callable[[Tensor, int], Tensor]


def window(
    shape: Shape,
    length: int,
    symmetric: bool,
    *,
    dtype: DType | None = None,
    layout: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """`shape(distances from the middle, the distance between the ends)`. A periodic one omits an end."""
    check_layout("window", layout)
    dtype = dtypes.get_default_dtype() if dtype is None else dtypes.as_dtype(dtype)
    if operator.index(length) < 0 or not dtype.is_floating_point:
        raise _BadWindow(f"a window needs a length of 0 or more and a float dtype, got {length} and {dtype}")
    device = local.mode.default_device if device is None else device
    span = length - 1 if symmetric or length == 1 else length
    values = shape(arange(length, dtype=dtypes.float64, device=device) - span / 2, span)
    return values.to(dtype).requires_grad_(requires_grad)


class _BadWindow(ValueError, RuntimeError):
    """PyTorch raises the one from `signal.windows`, and the other from `hann_window` and its kin."""


def stretched(shape: Callable[[Tensor], Tensor]) -> Shape:
    """A shape that is given on [-1, 1]. A single point is one."""
    return lambda distance, span: shape(distance * 2 / span) if span else distance.new_ones(distance.shape)


def cosines(coefficients: Sequence[float]) -> Shape:
    return stretched(
        lambda x: sum((each * (x * (k * math.pi)).cos() for k, each in enumerate(coefficients)), x * 0)
    )


def kaiser(beta: float) -> Shape:
    def shape(x: Tensor) -> Tensor:
        height = (1 - x * x).clamp_min(0).sqrt() * abs(beta)
        return i0e(height) / i0e(x.new_full((), beta)) * (height - abs(beta)).exp()

    return stretched(shape)


TRIANGLE, HANN, BLACKMAN = stretched(lambda x: 1 - x.abs()), cosines([0.5, 0.5]), cosines([0.42, 0.5, 0.08])


@public(method=False)
def bartlett_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A triangle. The options are `dtype`, `layout`, `device` and `requires_grad`."""
    return window(TRIANGLE, window_length, not periodic, **options)


@public(method=False)
def blackman_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """Blackman's window, with the options of `bartlett_window`."""
    return window(BLACKMAN, window_length, not periodic, **options)


@public(method=False)
def hann_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A raised cosine, with the options of `bartlett_window`."""
    return window(HANN, window_length, not periodic, **options)


@public(method=False)
def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Any
) -> Tensor:
    """`alpha` plus `beta` times a cosine, with the options of `bartlett_window`."""
    return window(cosines([alpha, beta]), window_length, not periodic, **options)


@public(method=False)
def kaiser_window(window_length: int, periodic: bool = True, beta: float = 12.0, **options: Any) -> Tensor:
    """Kaiser's window, narrower for a larger `beta`, with the options of `bartlett_window`."""
    return window(kaiser(beta), window_length, not periodic, **options)
