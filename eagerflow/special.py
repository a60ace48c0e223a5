"""Special functions, under SciPy's names."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from eagerflow._core.dispatch.api import FUNCTIONS, expose_namespace
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.pointwise import bessel as _bessel
from eagerflow._ops.pointwise import special as _special
from eagerflow._ops.pointwise.special import (
    entr,
    erfcx,
    i0e,
    i1,
    i1e,
    log_ndtr,
    ndtr,
    ndtri,
    spherical_bessel_j0,
    xlog1py,
    zeta,
)

_SAME_NAME = (
    "digamma erf erfc erfinv exp2 expm1 i0 log1p log_softmax logit logsumexp polygamma round sinc "
    "softmax xlogy"
)
_EXPORTS: dict[str, Callable[..., Any]] = {name: FUNCTIONS[name] for name in _SAME_NAME.split()} | {
    "expit": FUNCTIONS["sigmoid"],
    "gammainc": FUNCTIONS["igamma"],
    "gammaincc": FUNCTIONS["igammac"],
    "gammaln": FUNCTIONS["lgamma"],
    "modified_bessel_i0": FUNCTIONS["i0"],
    "multigammaln": FUNCTIONS["mvlgamma"],
    "psi": FUNCTIONS["digamma"],
}


def _shifted(polynomial: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def shifted(x: Any, n: Any, *, out: Tensor | None = None) -> Tensor:
        """The Chebyshev polynomial of degree `n` at `2 * x - 1`."""
        return polynomial(x * 2.0 - 1, n, out=out)

    shifted.__name__ = shifted.__qualname__ = f"shifted_{polynomial.__name__}"
    return rounds_once(shifted)


_EXPORTS |= {each.__name__: each for each in (entr, erfcx, i0e, i1e, log_ndtr, ndtri, xlog1py, zeta)}
_EXPORTS |= {"i1": i1, "modified_bessel_i1": i1, "ndtr": ndtr, "spherical_bessel_j0": spherical_bessel_j0}
_EXPORTS |= _special.POLYNOMIALS | _bessel.FUNCTIONS
_EXPORTS |= {
    f"shifted_{name}": _shifted(each) for name, each in _special.POLYNOMIALS.items() if "chebyshev" in name
}
globals().update(_EXPORTS)
__all__ = list(_EXPORTS)

expose_namespace(globals())
