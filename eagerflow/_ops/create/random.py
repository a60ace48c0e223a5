"""Random tensors: the public functions and their checks, above the draws of `draws.py`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.dispatch.writes import assign, copy
from eagerflow._core.memory.gate import is_protected
from eagerflow._core.mode import InPlace
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import CPU, as_device
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.spec import Spec, broadcast_shape, contiguous_spec, promoted_dtype
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import as_ints, holds_anywhere, require_tensor
from eagerflow._ops.create import draws
from eagerflow._ops.create.draws import Target
from eagerflow._ops.create.generator import Generator, reserve
from eagerflow._ops.create.help import like_help, sized_help
from eagerflow._ops.pointwise.casts import formatted, memory_format
from eagerflow._ops.pointwise.complex import view_as_complex

_PRESERVE = memory_format.preserve_format


@op(InPlace.NONE, Kind.OPAQUE, differentiable=False)
def _multinomial(weights: Spec, bits: Spec, count: int, replacement: bool) -> Spec:
    """`bits` has one value for each sample with replacement, and one for each weight without."""
    return weights.like((*weights.shape[:-1], count), dtypes.int64)


@op(InPlace.NONE, Kind.OPAQUE, differentiable=False)
def _order_of_keys(bits: Spec) -> Spec:
    """`argsort` of a vector of random bits, which are spread so evenly that a few digits order them."""
    return bits


def _require_floating(name: str, dtype: DType) -> None:
    if not dtype.is_floating_point or dtype in dtypes.FLOAT8:
        raise NotImplementedError(
            f"{name}: expected a floating-point dtype of 16 bits or more, got {dtype}; convert with .float()"
        )


def _uniform(
    name: str,
    spec: Spec,
    generator: Generator | None,
    low: float = 0,
    high: float = 1,
    into: Target | None = None,
) -> Tensor:
    if spec.dtype.is_complex:
        return view_as_complex(_uniform(name, spec.like().as_real(), generator, low, high)).clone()
    _require_floating(name, spec.dtype)
    low, high, largest = float(low), float(high), dtypes.finfo(spec.dtype).max
    if not (-largest <= low <= high <= largest and high - low <= largest):
        raise RuntimeError(f"{name}: expected from <= to, both finite in {spec.dtype}, got {low} and {high}")
    if spec.dtype is dtypes.float32:
        place = reserve(generator, spec.numel, spec.device)
        return draws.drawn(draws.random_uniform, [*place, low, high, spec.like()], into)
    number = spec.dtype._numpy.type
    top = float(np.nextafter(number(high), number(low)))
    return draws.reals("uniform", spec, generator, low, high, top, into)


def _normal(
    name: str,
    spec: Spec,
    generator: Generator | None,
    mean: float = 0,
    std: float = 1,
    into: Target | None = None,
) -> Tensor:
    if spec.dtype.is_complex:  # each part has half of the variance
        return view_as_complex(_normal(name, spec.like().as_real(), generator, mean, std * 0.5**0.5)).clone()
    _require_floating(name, spec.dtype)
    mean, std = float(mean), float(std)
    if not std >= 0:
        raise RuntimeError(f"{name}: expected std >= 0.0, got {std}")
    if spec.dtype is not dtypes.float64:
        place, layout = reserve(generator, spec.numel, spec.device), spec.like(dtype=dtypes.float32)
        return draws.drawn(draws.random_normal, [*place, mean, std, layout], into)
    return draws.reals("normal", spec, generator, mean, std, into=into)


def _exact_integers(dtype: DType) -> range:
    if dtype.is_floating_point:
        _require_floating("random integers", dtype)
        most = round(2 / dtypes.finfo(dtype).eps)
        return range(-most, most + 1)
    return range(2) if dtype is dtypes.bool_ else range(dtypes.iinfo(dtype).min, dtypes.iinfo(dtype).max + 1)


def _integers(
    name: str, spec: Spec, generator: Generator | None, low: int, high: int, into: Target | None = None
) -> Tensor:
    low, high, exact = operator.index(low), operator.index(high), _exact_integers(spec.dtype)
    if low >= high:
        raise RuntimeError(f"{name}: expected low < high, got {low} and {high}")
    if low < exact.start or high > exact.stop:
        raise RuntimeError(f"{name}: [{low}, {high}) is out of bounds for {spec.dtype}; use a wider dtype")
    if high - low <= 2**32 and max(-low, high) <= 2**52:
        return draws.reals("integers", spec, generator, low, high, into=into)
    bits, span = draws.bits(spec, generator), high - low
    # Draws below `excess` would make the low remainders likelier, in a wide range by enough to see.
    excess = 2**64 % span if span > 2**32 and not bits.is_meta else 0
    while excess and (count := int((surplus := (bits >= 0) & (bits < excess)).sum())):
        bits[surplus] = draws.bits(spec.like((count,)), generator)
    return draws.into_range(bits, low, high)


def _bernoulli(name: str, spec: Spec, generator: Generator | None, p: Tensor | float) -> Tensor:
    if isinstance(p, Tensor):
        _require_floating(name, p.dtype)
        if broadcast_shape(name, p.shape, spec.shape) != spec.shape:
            raise RuntimeError(f"{name}: p of shape {tuple(p.shape)} does not fit shape {spec.shape}")
        return draws.successes(spec, generator, p)
    if not 0 <= p <= 1:
        raise RuntimeError(f"{name}: expected p to be in [0, 1], got {p}")
    if 2**-8 <= p <= 1 - 2**-8:
        return draws.unit(spec, generator) < p
    hazard = -math.log1p(-p) if p < 1 else math.inf
    return draws.waits(spec, generator) < hazard  # unlike a uniform, this resolves chances near both 0 and 1


def _exponential(name: str, spec: Spec, generator: Generator | None, rate: float) -> Tensor:
    _require_floating(name, spec.dtype)
    if not rate > 0:
        raise RuntimeError(f"{name}: expected lambd > 0.0, got {rate}")
    limits = dtypes.finfo(spec.dtype)  # never 0: samplers divide by these values and take their logarithms
    return draws.waits(spec, generator, rate, limits.tiny * limits.eps)


def _finish(values: Tensor, spec: Spec, requires_grad: bool = False) -> Tensor:
    """Drawn values in the dtype and strides that were asked for."""
    if values.dtype is not spec.dtype or not values._ef_memory.spec.laid_out_as(spec):
        values = copy(values, spec)
    return values.requires_grad_(True) if requires_grad else values


def _new(name: str, size: Any, dtype: DType | None, device: Any, default: DType | None = None) -> Spec:
    if size is None:
        raise TypeError(f"{name}: missing the argument 'size', a tuple of integers")
    chosen = (default or dtypes.get_default_dtype()) if dtype is None else dtypes.as_dtype(dtype)
    return contiguous_spec(as_ints(name, size), chosen, CPU if device is None else as_device(device))


def _like(name: str, input: Tensor, dtype: DType | None, device: Any, wanted: memory_format) -> Spec:
    require_tensor(name, input)
    spec = formatted(input._ef_memory.spec, wanted, None if dtype is None else dtypes.as_dtype(dtype))
    return spec if device is None else spec.on(as_device(device))


def _factories(name: str, draw: Callable[..., Tensor], values: str) -> tuple[Any, Any]:
    """`name` and `name_like`, for a distribution without parameters."""

    def sized(
        *sizes: Any,
        size: Any = None,
        generator: Generator | None = None,
        dtype: DType | None = None,
        device: Any = None,
        requires_grad: bool = False,
    ) -> Tensor:
        if sizes and size is not None:
            raise TypeError(f"{name}: got the size both by position and by keyword")
        spec = _new(name, sizes or size, dtype, device)
        return _finish(draw(name, spec, generator), spec, requires_grad)

    def like(
        input: Tensor,
        *,
        generator: Generator | None = None,
        dtype: DType | None = None,
        device: Any = None,
        requires_grad: bool = False,
        memory_format: memory_format = _PRESERVE,
    ) -> Tensor:
        spec = _like(like.__name__, input, dtype, device, memory_format)
        return _finish(draw(like.__name__, spec, generator), spec, requires_grad)

    sized.__name__, sized.__doc__ = name, sized_help(name, values, draws=True)
    like.__name__, like.__doc__ = f"{name}_like", like_help(f"{name}_like", values, draws=True)
    like.__qualname__ = like.__name__
    return public(method=False, out=True, factory=True)(sized), public(method=False)(like)


rand, rand_like = _factories("rand", _uniform, "values uniform on [0, 1)")
randn, randn_like = _factories("randn", _normal, "standard normal values")


@public(method=False, out=True, factory=True)
def randint(
    low: Any = None,
    high: Any = None,
    size: Any = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Integers uniform on `[low, high)`: `randint(high, size)` or `randint(low, high, size)`.

    Args:
        low, high: The least value, by default 0, and one more than the greatest.
        size: The shape, as a tuple. The dtype is int64 by default.
        generator: A `Generator` to draw from, in place of the default one.

    >>> dice = torch.randint(1, 7, (100,))
    >>> set(dice.tolist()) <= {1, 2, 3, 4, 5, 6}
    True
    """
    if size is None and isinstance(high, (tuple, list)):
        high, size = None, high
    spec = _new("randint", size, dtype, device, dtypes.int64)
    return _finish(_integers("randint", spec, generator, *_bounds("randint", low, high)), spec, requires_grad)


@public(method=False)
def randint_like(
    input: Tensor,
    low: int | None = None,
    high: int | None = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
    memory_format: memory_format = _PRESERVE,
) -> Tensor:
    """A tensor like `input`, of integers uniform on `[low, high)`. A single bound is `high`."""
    spec = _like("randint_like", input, dtype, device, memory_format)
    values = _integers("randint_like", spec, generator, *_bounds("randint_like", low, high))
    return _finish(values, spec, requires_grad)


def _bounds(name: str, low: int | None, high: int | None) -> tuple[int, int]:
    if high is not None:
        return 0 if low is None else low, high
    if low is None:
        raise TypeError(f"{name}: missing the argument 'high'")
    return 0, low


@public(method=False, out=True, factory=True)
def randperm(
    n: int,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """The integers below `n`, in random order.

    The result is int64, of shape (n,). Index with it to shuffle rows. A `generator` replaces the default one.

    >>> sorted(torch.randperm(4).tolist())
    [0, 1, 2, 3]
    """
    spec = _new("randperm", (operator.index(n),), dtype, device, dtypes.int64)
    if spec.numel > _exact_integers(spec.dtype).stop:
        raise RuntimeError(f"randperm: {spec.dtype} cannot hold every integer below {n}; use a wider dtype")
    return _finish(_order_of_keys(draws.bits(spec, generator)), spec, requires_grad)


@public(method=False, out=True)
def normal(
    mean: Tensor | float = 0.0,
    std: Tensor | float = 1.0,
    size: Any = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Normal values: of a `size` for two numbers, or one for each element of the broadcast tensors.

    No gradient reaches `mean` or `std`; for that, write `mean + std * randn_like(std)`.
    """
    specs = [each._ef_memory.spec for each in (mean, std) if isinstance(each, Tensor)]
    if not specs:
        spec = _new("normal", size, dtype, device)
        return _finish(_normal("normal", spec, generator, float(mean), float(std)), spec, requires_grad)
    if size is not None or dtype is not None or device is not None or requires_grad:
        raise TypeError("normal: size, dtype, device and requires_grad go with numbers, not with tensors")
    if holds_anywhere(~(std >= 0)) if isinstance(std, Tensor) else not std >= 0:
        raise RuntimeError("normal: expected every std >= 0.0")
    spec = specs[0].like(broadcast_shape("normal", *(each.shape for each in specs)), promoted_dtype(*specs))
    mean, std = (each.detach() if isinstance(each, Tensor) else each for each in (mean, std))
    return _finish(_normal("normal", spec, generator).mul(std).add(mean), spec)


@public(out=True)
def bernoulli(input: Tensor, p: float | None = None, *, generator: Generator | None = None) -> Tensor:
    """Ones with probability `p`, by default each element of `input`, and zeros otherwise."""
    spec = _like("bernoulli", input, None, None, memory_format.contiguous_format)
    return _finish(_bernoulli("bernoulli", spec, generator, input if p is None else p), spec)


@public(out=True)
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Indices into each row of `input`, drawn in proportion to its elements.

    Args:
        input: Weights of shape (C,) or (N, C). None may be negative; they need not sum to 1.
        num_samples: How many to draw from each row. The result is (num_samples,) or (N, num_samples).
        replacement: Whether an index may be drawn again.
        generator: A `Generator` to draw from, in place of the default one.

    >>> torch.multinomial(torch.tensor([0.0, 5.0, 0.0]), 3, replacement=True)
    tensor([1, 1, 1])
    """
    require_tensor("multinomial", input)
    spec, count = input._ef_memory.spec, operator.index(num_samples)
    if spec.ndim not in (1, 2) or not spec.shape[-1] or not spec.dtype.is_floating_point:
        raise RuntimeError(
            f"multinomial: expected floating-point weights in 1 or 2 dimensions, with at least one category, "
            f"got {spec.dtype} of shape {spec.shape}"
        )
    if count < 1 or (count > spec.shape[-1] and not replacement):
        raise RuntimeError(
            f"multinomial: cannot draw {count} samples from {spec.shape[-1]} categories; "
            "draw at least one, and no more than there are unless replacement=True"
        )
    shape = (*spec.shape[:-1], count) if replacement else spec.shape
    return _multinomial(input, draws.bits(spec.like(shape), generator), count, bool(replacement))


def _refill(name: str, input: Tensor, draw: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """The usual draws, which initialise weights, write into the tensor if they can."""
    require_tensor(name, input)
    if is_protected(input._ef_memory.storage):  # the write would be dropped, so spend no random numbers
        return input
    into = [(name, input)] if draw in (_uniform, _normal, _integers) else []
    values = draw(name, input._ef_memory.spec, *arguments, *into)
    return input if values is input else assign(input, values, name)


def _from_keyword(name: str, value: Any, keywords: dict[str, Any]) -> Any:
    """`from` is reserved in Python, so it can only arrive as `**{"from": ...}`."""
    if unknown := keywords.keys() - {"from"}:
        raise TypeError(f"{name}() got an unexpected keyword argument {unknown.pop()!r}")
    return keywords.get("from", value)


@public(function=False)
def uniform_(
    input: Tensor, from_: float = 0.0, to: float = 1.0, *, generator: Generator | None = None, **keywords: Any
) -> Tensor:
    """Fill this tensor with values uniform on `[from, to)`."""
    return _refill("uniform_", input, _uniform, generator, _from_keyword("uniform_", from_, keywords), to)


@public(function=False)
def normal_(
    input: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill this tensor with normal values."""
    return _refill("normal_", input, _normal, generator, mean, std)


@public(function=False)
def bernoulli_(input: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill this tensor with ones, with probability `p`, and zeros otherwise."""
    return _refill("bernoulli_", input, _bernoulli, generator, p)


@public(function=False)
def exponential_(input: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill this tensor with exponential values of rate `lambd`."""
    return _refill("exponential_", input, _exponential, generator, float(lambd))


@public(function=False)
def random_(
    input: Tensor, *bounds: int | None, generator: Generator | None = None, **keywords: Any
) -> Tensor:
    """Fill this tensor with integers: `random_()`, `random_(to)` or `random_(from, to)`.

    `from` defaults to 0, and `to` to just beyond the largest integer that the dtype holds exactly.
    """
    if "to" in keywords or len(bounds) + len(keywords) == 0:
        bounds = (*bounds, keywords.pop("to", None))
    if len(bounds) not in (1, 2):
        raise TypeError(f"random_: expected at most `from` and `to`, got {len(bounds)} bounds")
    low, high = (0, *bounds)[-2:]
    high = _exact_integers(input.dtype).stop if high is None else high
    return _refill("random_", input, _integers, generator, _from_keyword("random_", low, keywords), high)
