"""The ops that read a generator's stream, and what is drawn from them with no checks."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from eagerflow._core.dispatch.bind import bind
from eagerflow._core.dispatch.declaration import OpFunction, op
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.dispatch.writes import WriteOp, copy
from eagerflow._core.mode import InPlace
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import Layout, Operand, Spec
from eagerflow._core.values.storage import layout_of
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import holds_anywhere
from eagerflow._ops.create.generator import BLOCK_WORDS, Generator, reserve

Place = tuple[int, int]  # a seed and an offset
Target = tuple[str, Tensor]  # a function's name, and the tensor that it fills


@op(InPlace.NONE, Kind.RANDOM, differentiable=False)
def random_words(seed: Operand, offset: Operand, layout: Layout) -> Spec:
    """The stream's words, as the memory of a contiguous int32 or int64 tensor."""
    return layout


@op(InPlace.NONE, Kind.RANDOM, differentiable=False)
def random_uniform(seed: Operand, offset: Operand, low: Operand, high: Operand, layout: Layout) -> Spec:
    """Contiguous float32 values in `[low, high)`, one word each."""
    return layout


@op(InPlace.NONE, Kind.RANDOM, differentiable=False)
def random_normal(seed: Operand, offset: Operand, mean: Operand, std: Operand, layout: Layout) -> Spec:
    """Contiguous float32 normal values, one word each."""
    return layout


@op(InPlace.NONE, Kind.RANDOM, differentiable=False)
def random_exponential(seed: Operand, offset: Operand, mean: Operand, least: Operand, layout: Layout) -> Spec:
    """Contiguous float32 exponential values of at least `least`, one word each, exact in both tails."""
    return layout


@op(InPlace.NONE, Kind.POINTWISE, differentiable=False)
def into_range(bits: Spec, low: Operand, high: Operand) -> Spec:
    """64 random bits as an integer in `[low, high)`."""
    return bits


@op(InPlace.NONE, Kind.RANDOM, differentiable=False)
def _random_reals(
    seed: Operand, offset: Operand, first: Operand, second: Operand, limit: Operand, law: str, layout: Layout
) -> Spec:
    """Contiguous values of any dtype, worked out in float64. The composition says what the numbers mean."""
    return layout


@op(InPlace.NONE, Kind.RANDOM, differentiable=False)
def _random_bernoulli(seed: Operand, offset: Operand, p: Operand, layout: Layout) -> Spec:
    """Contiguous ones and zeros, for a tensor of chances that is broadcast."""
    return layout


class _DrawInto(WriteOp):
    """A draw that writes its first argument. Errors call it `label`."""

    def __init__(self, function: OpFunction, label: str) -> None:
        WriteOp.__init__(self, function.op, label)
        self.parameters = ["target", *function.op.parameters]  # where a trace finds the seed and the offset


_draw_into: Callable[..., WriteOp] = functools.cache(_DrawInto)


def drawn(function: OpFunction, arguments: list[Any], into: Target | None) -> Tensor:
    """Call a draw. A tensor to be filled takes the values directly, if it has the layout of the result."""
    if (
        into is None
        or not (layout := layout_of(into[1]._ef_memory)).contiguous
        or layout.dtype is not arguments[-1].dtype
    ):
        return function(*arguments)
    bind(_draw_into(function, into[0]), [into[1], *arguments])
    return into[1]


def _place(spec: Spec, generator: Generator | None) -> Place:
    """Of two words for each element in float64, and one otherwise."""
    return reserve(generator, spec.numel * (2 if spec.dtype is dtypes.float64 else 1), spec.device)


def _bits_at(place: Place, spec: Spec) -> Tensor:
    return random_words(*place, spec.like(dtype=dtypes.int64))


def _unit_at(place: Place, spec: Spec) -> Tensor:
    if spec.dtype is dtypes.float64:
        return _bits_at(place, spec).bitwise_and(2**53 - 1).to(dtypes.float64).mul(2.0**-53)
    return random_uniform(*place, 0.0, 1.0, spec.like(dtype=dtypes.float32))


def _waits_at(place: Place, spec: Spec, rate: float = 1.0, least: float = 0.0) -> Tensor:
    if spec.dtype is dtypes.float64:
        return _random_reals(*place, rate, 0.0, least, "exponential", spec.like())
    return random_exponential(*place, 1 / rate, least, spec.like(dtype=dtypes.float32))


def _open_unit_at(place: Place, spec: Spec) -> Tensor:
    return _waits_at(place, spec).double().neg().expm1().neg().clamp(max=1 - 2.0**-53)


def _blocks_of_pairs(spec: Spec) -> int:
    return -(-2 * spec.numel // BLOCK_WORDS)


@_random_reals.composition
def _(seed: int, offset: int, first: float, second: float, limit: float, law: str, layout: Spec) -> Tensor:
    place, wide = (seed, offset), layout.like(dtype=dtypes.float64)
    if law == "uniform":
        values = _unit_at(place, layout).double().mul(second - first).add(first).clamp(max=limit)
    elif law == "exponential":
        values = _unit_at(place, wide).clamp(min=2.0**-54).neg().log1p().div(-first).clamp(min=limit)
    elif law == "geometric":
        values = _waits_at(place, wide, first, 1.0).ceil().clamp(max=limit)
    elif law == "cauchy":
        values = _open_unit_at(place, layout).sub(0.5).mul(math.pi).tan().mul(second).add(first)
    elif law == "integers":
        values = into_range(_bits_at(place, layout), int(first), int(second))
    else:
        radius = _unit_at(place, wide).neg().log1p().mul(-2).sqrt()
        turns = _unit_at((seed, (offset + _blocks_of_pairs(wide)) % 2**64), wide)
        values = turns.mul(2 * math.pi).cos().mul(radius).mul(second).add(first)
    return values if values.dtype is layout.dtype else copy(values, layout)


@_random_bernoulli.composition
def _(seed: int, offset: int, p: Tensor, layout: Spec) -> Tensor:
    if holds_anywhere(~((p >= 0) & (p <= 1))):
        raise RuntimeError("bernoulli: expected every probability to be in [0, 1]")
    hazard = p.detach().to(dtypes.promote_types(p.dtype, dtypes.float32)).neg().log1p().neg()
    return copy(_waits_at((seed, offset), layout) < hazard, layout)


def bits(spec: Spec, generator: Generator | None) -> Tensor:
    """64 for each element."""
    return _bits_at(reserve(generator, 2 * spec.numel, spec.device), spec)


def unit(spec: Spec, generator: Generator | None) -> Tensor:
    """Uniform on [0, 1): in float64 for a spec of that dtype, and otherwise in float32."""
    if spec.dtype is dtypes.float64:
        return reals("uniform", spec, generator, 0.0, 1.0, 1.0)
    return _unit_at(_place(spec, generator), spec)


def waits(spec: Spec, generator: Generator | None, rate: float = 1.0, least: float = 0.0) -> Tensor:
    """Exponential values, in the dtype that `unit` has."""
    return _waits_at(_place(spec, generator), spec, rate, least)


def open_unit(spec: Spec, generator: Generator | None = None) -> Tensor:
    """Uniform on (0, 1) in float64, fine enough at both ends for a quantile function."""
    return _open_unit_at(_place(spec, generator), spec)


def reals(
    law: str,
    spec: Spec,
    generator: Generator | None,
    first: float,
    second: float = 0.0,
    limit: float = 0.0,
    into: Target | None = None,
) -> Tensor:
    """Values of one of the laws of `random_reals`, in the spec's dtype. "normal" is for float64."""
    if law == "normal":
        place = reserve(generator, 2 * BLOCK_WORDS * _blocks_of_pairs(spec), spec.device)
    else:
        place = _place(
            spec.like(dtype=dtypes.float64) if law in ("geometric", "integers") else spec, generator
        )
    return drawn(_random_reals, [*place, float(first), float(second), float(limit), law, spec.like()], into)


def successes(spec: Spec, generator: Generator | None, p: Tensor) -> Tensor:
    """Ones with the chances `p`, which are resolved near both 0 and 1."""
    return _random_bernoulli(*_place(spec, generator), p, spec.like())
