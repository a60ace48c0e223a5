"""Initialisers. Each fills a tensor in place, outside autograd, and returns it."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

import eagerflow as ef
from eagerflow._core.memory.gate import is_protected
from eagerflow._core.mode import local
from eagerflow._core.values.device import CPU
from eagerflow._core.values.tensor import Tensor
from eagerflow.autograd import no_grad
from eagerflow.nn.parameter import Parameter

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_LINEAR = ("linear", "sigmoid", *(f"{kind}{n}d" for kind in ("conv", "conv_transpose") for n in (1, 2, 3)))
_GAINS = {**dict.fromkeys(_LINEAR, 1), "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}
_Function = TypeVar("_Function", bound=Callable[..., Tensor])


def _initialiser(fill: _Function) -> _Function:
    """Run `fill` outside autograd, and not at all on what an open `ParameterScope` already had.

    `skip_init` skips it too, but for the constants of buffers, which a caller would not think to fill.
    """

    @functools.wraps(fill)
    def initialise(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{fill.__name__}: expected a Tensor, got {type(tensor).__name__}")
        skipped = not local.mode.initialises and (
            initialise is not constant_ or isinstance(tensor, Parameter)
        )
        if skipped or is_protected(tensor._ef_memory.storage):
            return tensor
        with no_grad():
            return fill(tensor, *args, **kwargs)

    return cast(_Function, initialise)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a weight's deviation that makes up for a nonlinearity; `param` is leaky_relu's slope."""
    if nonlinearity == "leaky_relu":
        slope = 0.01 if param is None else param
        if isinstance(slope, bool) or not isinstance(slope, int | float):
            raise ValueError(f"calculate_gain: the negative slope must be a number, got {param!r}")
        return math.sqrt(2 / (1 + slope**2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain: expected one of {[*_GAINS, 'leaky_relu']}, got {nonlinearity!r}")
    return _GAINS[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    if tensor.ndim < 2:
        raise ValueError(f"fan in and fan out need at least 2 dimensions, got shape {tuple(tensor.shape)}")
    outputs, inputs, *kernel = tensor.shape
    return inputs * math.prod(kernel), outputs * math.prod(kernel)


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    fans = dict(zip(("fan_in", "fan_out"), _calculate_fan_in_and_fan_out(tensor)))
    if mode.lower() not in fans:
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', got {mode!r}")
    return fans[mode.lower()]


def _kaiming_std(tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, slope) / math.sqrt(max(_calculate_correct_fan(tensor, mode), 1))


def _require_dimensions(name: str, tensor: Tensor, least: int, most: float) -> None:
    if not least <= tensor.ndim <= most:
        wanted = least if least == most else f"at least {least}" if most == math.inf else f"{least} to {most}"
        raise ValueError(f"{name}: expected {wanted} dimensions, got shape {tuple(tensor.shape)}")


def _store(tensor: Tensor, compute: Callable[[], np.ndarray]) -> Tensor:
    """Values that NumPy computes, unless the tensor can hold none."""
    if tensor.is_meta:
        return tensor
    return tensor.copy_(ef.tensor(compute(), device=CPU).reshape(tensor.shape))


def _draw(sampler: Any, shape: tuple[int, ...], generator: Any) -> np.ndarray:
    return sampler(shape, dtype=ef.float64, device=CPU, generator=generator).numpy()


@_initialiser
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Any = None) -> Tensor:
    """Uniform values in [a, b)."""
    return tensor.uniform_(a, b, generator=generator)


@_initialiser
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Any = None) -> Tensor:
    """Normally distributed values."""
    return tensor.normal_(mean, std, generator=generator)


@_initialiser
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Any = None,
) -> Tensor:
    """Normally distributed values that lie in [a, b]; the bounds are values, not deviations."""
    if not (std > 0 and a < b and math.isfinite(mean + std)):
        raise ValueError(
            f"trunc_normal_: expected finite mean, std > 0 and a < b, got {mean=}, {std=}, {a=}, {b=}"
        )
    low, high, sign = (a - mean) / std, (b - mean) / std, 1
    if low + high < 0:  # mirrored, so that any tail is the upper one
        low, high, sign = -high, -low, -1

    def by_rejection(count: int) -> np.ndarray:
        values = np.empty(0)
        while (needed := count - values.size) > 0:
            values = np.concatenate([values, _truncated_normal_batch(needed, low, high, generator)])
        return np.clip(mean + sign * std * values, a, b)

    def compute() -> np.ndarray:
        if tensor.dtype is ef.float64:
            return by_rejection(tensor.numel())
        plain = ef.empty(tensor.numel(), dtype=ef.float32, device=CPU).normal_(mean, std, generator=generator)
        values = plain.numpy()
        outside = np.flatnonzero((values <= a) | (values >= b))  # usually few
        values[outside] = by_rejection(len(outside))
        return values

    return _store(tensor, compute)


def _truncated_normal_batch(count: int, low: float, high: float, generator: Any) -> np.ndarray:
    """Up to `count` standard normal values in [low, high], by rejection from a proposal that fits the
    interval, so that a narrow one or a far tail is as quick as any other."""
    if low <= 0 and high - low > 2:
        values = _draw(ef.randn, (count,), generator)
        return values[(low <= values) & (values <= high)]
    spot, luck = _draw(ef.rand, (2, count), generator)
    nearest = max(low, 0.0)
    if (high - low) * max(nearest, 1.0) <= 2:
        values = low + (high - low) * spot
        return values[luck <= np.exp((nearest - values) * (nearest + values) / 2)]
    rate = (low + math.hypot(low, 2)) / 2
    values = low - np.log1p(-spot) / rate
    return values[(values <= high) & (luck <= np.exp(-((values - rate) ** 2) / 2))]


@_initialiser
def constant_(tensor: Tensor, val: float) -> Tensor:
    """One value everywhere."""
    return tensor.fill_(val)


def ones_(tensor: Tensor) -> Tensor:
    """Ones."""
    return constant_(tensor, 1)


def zeros_(tensor: Tensor) -> Tensor:
    """Zeros."""
    return constant_(tensor, 0)


@_initialiser
def eye_(tensor: Tensor) -> Tensor:
    """The identity matrix, with which a linear layer passes its input on."""
    _require_dimensions("eye_", tensor, 2, 2)
    return _store(tensor, lambda: np.eye(tensor.shape[0], tensor.shape[1]))


@_initialiser
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """A one at each kernel's centre, with which a convolution passes its input on."""
    _require_dimensions("dirac_", tensor, 3, 5)
    outputs, inputs, *kernel = tensor.shape
    if groups <= 0 or outputs % groups:
        raise ValueError(f"dirac_: dimension 0 must be divisible by groups, got {outputs} and {groups}")

    def compute() -> np.ndarray:
        values = np.zeros(tuple(tensor.shape))
        centres: Any = (..., *(size // 2 for size in kernel))
        values[centres] = np.tile(np.eye(outputs // groups, inputs), (groups, 1))
        return values

    return _store(tensor, compute)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Uniform values of deviation gain * sqrt(2 / (fan_in + fan_out)), after Glorot and Bengio."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Normal values of deviation gain * sqrt(2 / (fan_in + fan_out)), after Glorot and Bengio."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Any = None,
) -> Tensor:
    """Uniform values of deviation gain / sqrt(fan), after He et al.; `a` is leaky_relu's slope."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Any = None,
) -> Tensor:
    """Normal values of deviation gain / sqrt(fan), after He et al.; `a` is leaky_relu's slope."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


@_initialiser
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Any = None) -> Tensor:
    """A random matrix with orthonormal rows or columns, times `gain`; trailing dimensions are flattened."""
    _require_dimensions("orthogonal_", tensor, 2, math.inf)
    if not tensor.numel():
        return tensor
    rows, columns = tensor.shape[0], math.prod(tensor.shape[1:])

    def compute() -> np.ndarray:
        drawn = ef.from_numpy(_draw(ef.randn, (max(rows, columns), min(rows, columns)), generator))
        q, r = (each.numpy() for each in ef.qr(drawn))
        q *= gain * np.sign(np.diagonal(r))  # QR's own choice of signs would bias the distribution
        return q.T if rows < columns else q

    return _store(tensor, compute)


@_initialiser
def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Any = None) -> Tensor:
    """Normal values, with the share `sparsity` of each column set to zero."""
    _require_dimensions("sparse_", tensor, 2, 2)
    if not 0 <= sparsity <= 1:
        raise ValueError(f"sparse_: sparsity must lie between 0 and 1, got {sparsity}")
    shape = tuple(tensor.shape)

    def compute() -> np.ndarray:
        ranks = _draw(ef.rand, shape, generator).argsort(axis=0)
        kept = ranks >= math.ceil(sparsity * shape[0])
        return np.where(kept, std * _draw(ef.randn, shape, generator), 0.0)

    return _store(tensor, compute)
