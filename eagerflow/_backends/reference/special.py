"""Special functions on arrays, in float64, from their series and recurrences."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eagerflow._core.memory.pool import Array

_ROOT_PI = math.sqrt(math.pi)
# B2, B4, ... B18.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)
_SHIFT = 10  # steps of a recurrence after which the asymptotic series are exact to float64
_BLOCK = 16384  # elements at a time, so that a formula's many temporaries stay in the cache
_DEVICE_BLOCK = 1 << 22  # on a GPU it is the launches that cost


def _in_float64(function: Callable[..., Array]) -> Callable[..., Array]:
    """Let a function of float64 vectors of one length take any arrays and numbers."""

    def of_anything(*operands: Any) -> Array:
        model = next((each for each in operands if hasattr(each, "__array_function__")), np.empty(0))
        arrays = np.broadcast_arrays(*[np.asarray(each, like=model) for each in operands])
        vectors = [each.reshape(-1) for each in arrays]
        result = np.empty_like(vectors[0], np.float64)
        step = _BLOCK if type(result) is np.ndarray else _DEVICE_BLOCK
        for start in range(0, result.size, step):
            block = slice(start, start + step)
            result[block] = function(*[each[block].astype(np.float64, copy=False) for each in vectors])
        return result.reshape(arrays[0].shape)

    return of_anything


def _patched(result: Array, where: Array, function: Callable[..., Array], *operands: Array) -> Array:
    """`result`, with `function` of the operands where `where` holds; it is computed nowhere else."""
    if where.any():
        result[where] = function(*[each[where] for each in operands])
    return result


def _polynomial(coefficients: Sequence[Any], x: Array) -> Array:
    """Lowest power first."""
    total = np.zeros_like(x)
    for coefficient in reversed(coefficients):
        total *= x
        total += coefficient
    return total


_GRID, _GRID_END, _GRID_TERMS = 256, 8, 7


@functools.cache
def _taylor_tables() -> tuple[Array, Array]:
    """Of erf and erfcx at each grid point. Their differential equations give the higher terms."""
    x = np.arange(_GRID * _GRID_END + 1) / _GRID
    plain = [np.array([math.erf(each) for each in x]), 2 / _ROOT_PI * np.exp(-x * x)]
    scaled = [np.array([math.erfc(each) for each in x]) * np.exp(x * x)]
    scaled.append(2 * x * scaled[0] - 2 / _ROOT_PI)
    for n in range(1, _GRID_TERMS - 1):
        plain.append(-2 * (n * x * plain[n] + (n - 1) * plain[n - 1]) / (n * (n + 1)))
        scaled.append(2 * (x * scaled[n] + scaled[n - 1]) / (n + 1))
    return np.array(plain), np.array(scaled)


def _from_table(table: Array, x: Array) -> Array:
    table, x = np.asarray(table, like=x), np.minimum(x, _GRID_END)
    nearest = np.rint(x * _GRID)
    places = nearest.astype(np.intp).clip(0, _GRID * _GRID_END)  # NaN has no place of its own
    return _polynomial(list(table.take(places, 1)), x - nearest / _GRID)


@_in_float64
def erf(x: Array) -> Array:
    return np.copysign(_from_table(_taylor_tables()[0], np.abs(x)), x)


_ERFCX_TAIL = [float((-1) ** n * math.prod(range(1, 2 * n, 2))) for n in range(20)]


@_in_float64
def erfcx(x: Array) -> Array:
    size = np.abs(x)
    result = _from_table(_taylor_tables()[1], size)
    _patched(result, size > _GRID_END, lambda x: _polynomial(_ERFCX_TAIL, 0.5 / (x * x)) / _ROOT_PI / x, size)
    return _patched(result, x < 0, lambda x, mirrored: 2 * np.exp(x * x) - mirrored, x, result)


@_in_float64
def erfc(x: Array) -> Array:
    tail = erfcx(np.abs(x)) * np.exp(-x * x)
    return np.where(x < 0, 2 - tail, tail)


def _inverse_erf(y: Array, tail: Array) -> Array:
    """Newton's method on erf, or far out on log(erfc). `tail` is `1 - |y|`, without its rounding."""

    def near_zero(y: Array) -> Array:
        x = _ROOT_PI / 2 * y * (1 + math.pi / 12 * y * y)
        for _ in range(3):
            x -= (erf(x) - y) * np.exp(x * x) * (_ROOT_PI / 2)
        return x

    def far_out(tail: Array) -> Array:
        target = np.log(tail)
        x = np.sqrt(-target - 0.5 * np.log1p(-math.pi * target - 0.5))
        for _ in range(4):
            scaled = erfcx(x)
            x += (np.log(scaled) - x * x - target) * scaled * (_ROOT_PI / 2)
        return x

    result = _patched(np.where(tail == 0, np.inf, np.nan), tail > 0.5, near_zero, y)
    return np.copysign(_patched(result, (tail > 0) & (tail <= 0.5), far_out, tail), y)


@_in_float64
def erfinv(y: Array) -> Array:
    return _inverse_erf(y, 1 - np.abs(y))


@_in_float64
def ndtri(p: Array) -> Array:
    return math.sqrt(2) * _inverse_erf(2 * p - 1, 2 * np.minimum(p, 1 - p))


@_in_float64
def log_ndtr(x: Array) -> Array:
    z = x * math.sqrt(0.5)
    return _patched(np.log1p(-0.5 * erfc(z)), x < -1, lambda z: np.log(0.5 * erfcx(-z)) - z * z, z)


def _zeta_of_positive(s: Array, q: Array) -> Array:
    """A few terms, and the Euler-Maclaurin formula for the rest."""
    far = q + _SHIFT
    term = far**-s
    total = sum((q + k) ** -s for k in range(_SHIFT)) + far ** (1 - s) / (s - 1) + term / 2
    term = term * s / far
    for k, bernoulli in enumerate(_BERNOULLI, 1):
        total += term * (bernoulli / math.factorial(2 * k))
        term = term * (s + 2 * k - 1) / far * (s + 2 * k) / far
    return total


@_in_float64
def zeta(s: Array, q: Array) -> Array:
    def of_negative(s: Array, q: Array) -> Array:
        fraction = q - np.floor(q)
        below_zero = _zeta_of_positive(s, np.ceil(q) - q) - _zeta_of_positive(s, 1 - q)
        return _zeta_of_positive(s, fraction) + (-1.0) ** s * below_zero

    result = _patched(_zeta_of_positive(s, q), q < 0, of_negative, s, q)
    result = _patched(result, (s == np.inf) & (q > 0), np.power, q, -s)
    pole = (s == 1) | ((q <= 0) & (q == np.floor(q)))
    return np.where(s < 1, np.nan, np.where(pole, np.inf, result))


@functools.cache
def _lgamma_around_two() -> list[float]:
    powers = np.arange(2, 30)
    return [0, 1 - np.euler_gamma, *((-1.0) ** powers * zeta(powers, 2) / powers)]


_STIRLING = [bernoulli / (2 * k * (2 * k - 1)) for k, bernoulli in enumerate(_BERNOULLI, 1)]


def stirling_rest(x: Array) -> Array:
    return _polynomial(_STIRLING, x**-2) / x


def _stirling(x: Array) -> Array:
    return (x - 0.5) * (np.log(x) - 1) + (math.log(2 * math.pi) - 1) / 2 + stirling_rest(x)


@_in_float64
def lgamma(x: Array) -> Array:
    def shifted(x: Array) -> Array:
        return _stirling(x + _SHIFT) - np.log(math.prod(x + k for k in range(_SHIFT)))

    def near_the_zeros(x: Array) -> Array:
        return _polynomial(_lgamma_around_two(), x - np.rint(x)) - np.where(x < 1.5, np.log(x), 0)

    def reflected(x: Array) -> Array:
        return math.log(math.pi) - np.log(np.abs(np.sin(np.pi * (x - np.rint(x))))) - lgamma(1 - x)

    near = (x > 0.5) & (x <= 2.5)
    result = _patched(_stirling(x), (x >= 0) & (x < _SHIFT) & ~near, shifted, x)
    result = _patched(_patched(result, near, near_the_zeros, x), x < 0, reflected, x)
    return np.where(np.isinf(x) | (x < -(2.0**53)), np.inf, result)


_DIGAMMA_TAIL = [0, *(bernoulli / (2 * k) for k, bernoulli in enumerate(_BERNOULLI, 1))]


@_in_float64
def digamma(x: Array) -> Array:
    def reflected(x: Array) -> Array:
        fraction = x - np.rint(x)
        return np.where(fraction == 0, np.nan, digamma(1 - x) - np.pi / np.tan(np.pi * fraction))

    far = x + _SHIFT
    steps = 1 / x + sum(1 / (x + k) for k in range(1, _SHIFT))
    return _patched(
        np.log(far) - 0.5 / far - _polynomial(_DIGAMMA_TAIL, far**-2) - steps, x < 0, reflected, x
    )


def _gamma_density(a: Array, x: Array) -> Array:
    return np.exp(a * np.log(x) - x - lgamma(a))


def _lower_gamma_series(a: Array, x: Array) -> Array:
    total, term, k = np.ones_like(a), np.ones_like(a), 0
    while (term > total * 1e-17).any():
        k += 1
        term = term * x / (a + k)
        total += term
    return np.minimum(total * np.exp(a * np.log(x) - x - lgamma(a + 1)), 1)


def _upper_gamma_fraction(a: Array, x: Array) -> Array:
    """Legendre's continued fraction, from a depth at which it has converged for `x >= a + 1`."""
    rest = np.zeros_like(x)
    for k in range(100 + 4 * math.isqrt(int(a.max())), 0, -1):
        rest = k * (a - k) / (x - a + 2 * k + 1 + rest)
    return _gamma_density(a, x) / (x - a + 1 + rest)


def _gamma_tail_of_large(a: Array, x: Array) -> Array:
    """The first terms of Temme's uniform expansion."""
    excess = (x - a) / a
    series = excess * _polynomial([1, -1 / 3, 7 / 36, -73 / 540], excess)
    close = np.abs(excess) < 1e-3
    eta = np.where(close, series, np.copysign(np.sqrt(2 * (excess - np.log1p(excess))), excess))
    first = np.where(close, _polynomial([-1 / 3, 1 / 12, -2 / 135], eta), 1 / excess - 1 / eta)
    rest = np.exp(-a * eta * eta / 2) / np.sqrt(2 * np.pi * a) * (first - 1 / (540 * a))
    return erfc(np.abs(eta) * np.sqrt(a / 2)) / 2 + np.where(x < a, -rest, rest)


def _incomplete_gamma(upper: bool, a: Array, x: Array) -> Array:
    """Each method gives the smaller tail, which is the one that subtraction would spoil."""
    large = a > 1e5
    below = np.where(large, x < a, x < a + 1) & (a != 0)
    inside = (a > 0) & (x > 0) & np.isfinite(a) & np.isfinite(x)
    defined = (a >= 0) & (x >= 0) & ~((a == x) & ((a == 0) | np.isinf(a)))
    tail = np.where(defined, 0.0, np.nan)
    _patched(tail, inside & large, _gamma_tail_of_large, a, x)
    _patched(tail, inside & ~large & below, _lower_gamma_series, a, x)
    _patched(tail, inside & ~large & ~below, _upper_gamma_fraction, a, x)
    return np.where(below == upper, 1 - tail, tail)


def _scaled_bessel_i(order: int, x: Array) -> Array:
    def power_series(x: Array) -> Array:
        coefficients = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(40)]
        return _polynomial(coefficients, x * x / 4) * (x / 2) ** order * np.exp(-x)

    def asymptotic(x: Array) -> Array:
        ratios = [((2 * k - 1) ** 2 - 4 * order) / (8 * k) for k in range(1, 28)]
        return _polynomial([1, *np.cumprod(ratios)], 1 / x) / np.sqrt(x) / math.sqrt(2 * math.pi)

    size = np.abs(x)
    return _patched(power_series(size), size > 20, asymptotic, size) * np.sign(x) ** order


def _bessel_i(order: int, x: Array) -> Array:
    root = np.exp(np.abs(x) / 2)  # the whole exponential overflows before the product does
    return _scaled_bessel_i(order, x) * root * root


def _chebyshev_step(x: Array, k: int, last: Array, before: Array) -> Array:
    return 2 * x * last - before


# For each family: the polynomial of degree one, and that of degree k + 1 from those of degrees k and k - 1.
_FAMILIES: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "chebyshev_polynomial_t": (lambda x: x, _chebyshev_step),
    "chebyshev_polynomial_u": (lambda x: 2 * x, _chebyshev_step),
    "chebyshev_polynomial_v": (lambda x: 2 * x - 1, _chebyshev_step),
    "chebyshev_polynomial_w": (lambda x: 2 * x + 1, _chebyshev_step),
    "hermite_polynomial_h": (lambda x: 2 * x, lambda x, k, last, before: 2 * (x * last - k * before)),
    "hermite_polynomial_he": (lambda x: x, lambda x, k, last, before: x * last - k * before),
    "laguerre_polynomial_l": (
        lambda x: 1 - x,
        lambda x, k, last, before: ((2 * k + 1 - x) * last - k * before) / (k + 1),
    ),
    "legendre_polynomial_p": (
        lambda x: x,
        lambda x, k, last, before: ((2 * k + 1) * x * last - k * before) / (k + 1),
    ),
}
_HIGHEST_DEGREE = 100_000


def _orthogonal_polynomial(name: str, x: Array, n: Array) -> Array:
    first, step = _FAMILIES[name]
    degree = np.trunc(n)
    highest = float(np.where(np.isfinite(degree), degree, 0).max())
    if highest > _HIGHEST_DEGREE:
        raise ValueError(f"{name}: expected a degree of at most {_HIGHEST_DEGREE}, got {highest}")
    result, before, last = (degree == 0).astype(np.float64), np.ones_like(x), first(x)
    for k in range(1, int(highest) + 1):
        result = np.where(degree == k, last, result)
        before, last = last, step(x, k, last, before)
    return np.where(np.isnan(degree), np.nan, result)


def _times_unless_zero(x: Any, logarithm: Any, y: Any) -> Any:
    return np.where((x == 0) & ~np.isnan(y), 0, x * logarithm)


def _scaled_zeta(x: Array, order: Any, factor: Any) -> Array:
    return zeta(order, x) * factor


i0e = _in_float64(functools.partial(_scaled_bessel_i, 0))

FORMULAS: dict[str, Callable[..., Any]] = {
    "erfc": erfc,
    "erfcx": erfcx,
    "erfinv": erfinv,
    "ndtr": _in_float64(lambda x: erfc(x * -math.sqrt(0.5)) / 2),
    "ndtri": ndtri,
    "log_ndtr": log_ndtr,
    "zeta": zeta,
    "scaled_zeta": _scaled_zeta,
    "spherical_bessel_j0": lambda x: np.where(x == 0, 1, np.where(np.isinf(x), 0, np.sin(x) / x)),
    "lgamma": lgamma,
    "digamma": digamma,
    "igamma": _in_float64(functools.partial(_incomplete_gamma, False)),
    "igammac": _in_float64(functools.partial(_incomplete_gamma, True)),
    "i0": _in_float64(functools.partial(_bessel_i, 0)),
    "i1": _in_float64(functools.partial(_bessel_i, 1)),
    "i0e": i0e,
    "i1e": _in_float64(functools.partial(_scaled_bessel_i, 1)),
    "logit": lambda x: np.log(x / (1 - x)),
    "xlogy": lambda x, y: _times_unless_zero(x, np.log(y), y),
    "xlog1py": lambda x, y: _times_unless_zero(x, np.log1p(y), y),
    "entr": lambda x: np.where(x < 0, -np.inf, _times_unless_zero(x, -np.log(x), x)),
    **{name: _in_float64(functools.partial(_orthogonal_polynomial, name)) for name in _FAMILIES},
}
