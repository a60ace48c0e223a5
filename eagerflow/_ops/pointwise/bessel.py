"""The special functions that SciPy computes, on the host. `eagerflow.special` loads this file."""

from __future__ import annotations

from collections.abc import Callable

from eagerflow._core.dispatch.declaration import OpFunction, elementwise
from eagerflow._core.dispatch.pointwise import Types
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.pointwise.compare import select_where

FUNCTIONS: dict[str, Callable[..., Tensor]] = {}


def _declare(name: str, doc: str) -> OpFunction:
    def declaration(input: Tensor) -> Tensor: ...

    declaration.__name__, declaration.__doc__ = name, f"{doc}. It needs SciPy."
    return elementwise(Types.TO_FLOAT)(declaration)


def _public(name: str, doc: str) -> OpFunction:
    FUNCTIONS[name] = function = _declare(name, doc)
    return function


airy_ai = _public("airy_ai", "The Airy function Ai")
airy_ai_slope = _declare("airy_ai_slope", "The derivative of `airy_ai`")
j0 = _public("bessel_j0", "The Bessel function of the first kind and order zero")
j1 = _public("bessel_j1", "The Bessel function of the first kind and order one")
y0 = _public("bessel_y0", "The Bessel function of the second kind and order zero")
y1 = _public("bessel_y1", "The Bessel function of the second kind and order one")
k0 = _public("modified_bessel_k0", "The modified Bessel function of the second kind and order zero")
k1 = _public("modified_bessel_k1", "The modified Bessel function of the second kind and order one")
k0e = _public("scaled_modified_bessel_k0", "`exp(input) * modified_bessel_k0(input)`, without underflow")
k1e = _public("scaled_modified_bessel_k1", "`exp(input) * modified_bessel_k1(input)`, without underflow")

airy_ai.gradients(input=lambda grad, input: airy_ai_slope(input) * grad)
airy_ai_slope.gradients(input=lambda grad, input: airy_ai(input) * input * grad)
j0.gradients(input=lambda grad, input: j1(input) * -grad)
y0.gradients(input=lambda grad, input: y1(input) * -grad)
y1.gradients(input=lambda grad, input: (y0(input) - y1(input) / input) * grad)
k0.gradients(input=lambda grad, input: k1(input) * -grad)
k1.gradients(input=lambda grad, input: (k0(input) + k1(input) / input) * -grad)
k0e.gradients(input=lambda grad, input: (k0e(input) - k1e(input)) * grad)
k1e.gradients(input=lambda grad, input: (k1e(input) * (1 - 1 / input) - k0e(input)) * grad)


@j1.gradient("input")
def _(grad: Tensor, input: Tensor) -> Tensor:
    near = input.abs() < 1e-4  # where the quotient is its series
    quotient = select_where(near, 0.5 - input * input / 16, j1(input) / select_where(near, 1.0, input))
    return (j0(input) - quotient) * grad
