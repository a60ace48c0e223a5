"""Functions that keep zero, sums and products of elements, and writes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import eagerflow as ef
from eagerflow._core.dispatch.op import as_operand
from eagerflow._core.dispatch.writes import check_not_leaf
from eagerflow._core.memory.gate import admit_write
from eagerflow._core.mode import local
from eagerflow._core.values.dtype import can_cast
from eagerflow._core.values.spec import broadcast_shape
from eagerflow._core.values.tensor import Tensor, on_memory
from eagerflow._ops.pointwise.casts import _set_data
from eagerflow.sparse._create import without_entries
from eagerflow.sparse._entries import (
    Term,
    add_into,
    assembled,
    deepened,
    distinct,
    entries_of,
    in_layout,
    joined,
    located,
    merged,
    recorded,
    sampled,
)
from eagerflow.sparse._pattern import COO, ordered, private
from eagerflow.sparse._shape import broadcast_to
from eagerflow.sparse._tensor import RULES, is_sparse, pattern_of, refuse, rule

_KEEP_ZERO = """
    abs absolute angle arcsin arcsinh arctan arctanh asin asinh atan atanh ceil deg2rad erf erfinv expm1 fix
    floor frac isinf isnan isneginf isposinf log1p nan_to_num rad2deg relu round sgn sign signbit sin sinh
    sqrt square tan tanh trunc
"""


def _of_each(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply(input: Tensor, *arguments: Any, inplace: bool = False, **keywords: Any) -> Tensor:
        pattern, entries = distinct(input)
        result = assembled(pattern, function(entries, *arguments, **keywords))
        return write(function.__name__, input, result) if inplace else result

    return apply


RULES.update({name: _of_each(getattr(ef, name)) for name in _KEEP_ZERO.split()})
RULES["relu"] = lambda input, inplace=False: _of_each(ef.relu)(input, inplace=inplace)
RULES["dropout"] = lambda input, p=0.5, training=True, inplace=False, *, train=True: _of_each(ef.dropout)(
    input, p, training and train, inplace=inplace
)
RULES["positive"] = lambda input: input


def _of_terms(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """For an additive function, which needs no entries added up first."""
    return lambda input: assembled(pattern_of(input), function(entries_of(input)))


RULES["conj"] = RULES["conj_physical"] = lambda input: (
    _of_terms(ef.conj_physical)(input) if input.dtype.is_complex else input
)
RULES["real"] = lambda input: _of_terms(ef.real)(input) if input.dtype.is_complex else input
RULES.update({name: _of_terms(getattr(ef, name)) for name in ("imag", "view_as_real")})


def _scaled(name: str, input: Tensor, function: Callable[[Tensor], Tensor], back: Any = None) -> Tensor:
    """By a linear function with constant factors. `back` is its adjoint, if that is another."""
    result = assembled(pattern_of(input), function(entries_of(input.detach())))
    return recorded(
        name, result, [input], lambda total: [[each.mapped(back or function) for each in total.terms]]
    )


RULES["neg"] = RULES["negative"] = lambda input: _scaled("neg", input, ef.neg)


def _exactly(input: Tensor, other: Any) -> Tensor:
    """The tensor, with entries added up first where an operation with `other` would add them otherwise."""
    changes = (
        ef.result_type(input._values(), other._values() if is_sparse(other) else other) is not input.dtype
    )
    return assembled(*distinct(input)) if changes and not input.dtype._inexact else input


def _tensor_or_number(name: str, value: Any) -> Any:
    return as_operand(name, "other", value)


def _times(input: Any, alpha: Any) -> Tensor:
    return input if alpha == 1 else input * alpha


def _check_same_shape(name: str, sparse: Tensor, shape: Any) -> None:
    if sparse.shape != shape:
        raise RuntimeError(
            f"{name}: a sparse tensor does not broadcast here; expected shape {tuple(shape)}, "
            f"got {tuple(sparse.shape)}"
        )


@rule("add")
def add(input: Any, other: Any, *, alpha: Any = 1) -> Tensor:
    input, other = _tensor_or_number("add", input), _tensor_or_number("add", other)
    if not isinstance(input, Tensor) or not isinstance(other, Tensor):
        if (other if is_sparse(input) else input) != 0:  # 0 is what Python's sum() starts from
            refuse("add", " and a number, which would fill them")
        return (input if is_sparse(input) else _times(other, alpha)).clone()
    other = _times(other, alpha)
    if is_sparse(input) and is_sparse(other):
        _check_same_shape("add", other, input.shape)
        result = joined([_exactly(input, other).detach(), _exactly(other, input).detach()])
        own, theirs = pattern_of(input), pattern_of(other)
        if own.layout is COO and own.coalesced and (theirs.coalesced or theirs.layout is not COO):
            result = result.coalesce()
        result = in_layout(result, own.layout, own.block)
        return recorded("add", result, [input, other], lambda total: [total.terms, total.terms])
    dense, sparse = (other, input) if is_sparse(input) else (input, other)
    _check_same_shape("add", sparse, broadcast_shape("add", dense.shape, sparse.shape))
    total = dense.detach().expand(sparse.shape).to(ef.result_type(dense, sparse), copy=True)
    sparse = _exactly(sparse, dense)
    add_into(total, pattern_of(sparse), entries_of(sparse.detach()).to(total.dtype))
    return recorded("add", total, [dense, sparse], lambda gradient: [gradient, [Term.of(gradient)]])


@rule("sub subtract")
def sub(input: Any, other: Any, *, alpha: Any = 1) -> Tensor:
    return add(input, -_times(_tensor_or_number("sub", other), alpha))


RULES["__rsub__"] = RULES["rsub"] = lambda input, other, *, alpha=1: sub(other, input, alpha=alpha)


@rule("mul multiply")
def mul(input: Any, other: Any) -> Tensor:
    input, other = (input, other) if is_sparse(input) else (other, input)
    other = _tensor_or_number("mul", other)
    input = _exactly(input, other)
    if not isinstance(other, Tensor):
        return _scaled("mul", input, lambda each: each * other, lambda each: each * other.conjugate())
    shape = broadcast_shape("mul", input.shape, other.shape)
    dtype, input = ef.result_type(input, other), broadcast_to(input, shape)
    pattern = pattern_of(input)
    if not is_sparse(other):
        factors = other if not other.ndim else sampled(other.expand(shape), pattern)
        return assembled(pattern, (entries_of(input) * factors).to(dtype))
    other = broadcast_to(other, shape)
    if pattern is pattern_of(other) and not pattern.repeats():
        return assembled(pattern, (entries_of(input) * entries_of(other)).to(dtype))
    depth = max(len(pattern.shape), len(pattern_of(other).shape))
    (own, left), (theirs, right) = (
        merged(*deepened(pattern_of(each), entries_of(each), depth)) for each in (input, other)
    )
    slots, shared = located(theirs, own)
    both = ordered(own.shape, own.coordinates()[:, shared])
    result = assembled(both, (left[shared] * right[slots[shared]]).to(dtype))
    return result if pattern.batch else in_layout(result, pattern.layout, pattern.block)


def _require_scalar(name: str, input: Any, other: Any) -> Any:
    other = _tensor_or_number(name, other)
    if not is_sparse(input) or is_sparse(other) or (isinstance(other, Tensor) and other.ndim):
        refuse(name, ", but for a sparse tensor and one number")
    return other


@rule("div divide true_divide")
def div(input: Tensor, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    other = _require_scalar("div", input, other)
    if rounding_mode is None and input.dtype.is_floating_point and type(other) in (int, float) and other:
        return _scaled("div", input, lambda each: each / other)
    return _of_each(ef.div)(input, other, rounding_mode=rounding_mode)


RULES["floor_divide"] = RULES["__floordiv__"] = lambda input, other: div(input, other, rounding_mode="floor")


@rule("pow")
def _pow(input: Tensor, exponent: Any) -> Tensor:
    if not _require_scalar("pow", input, exponent) > 0:
        refuse("pow", " and an exponent that is not positive, which would fill them")
    return _of_each(ef.pow)(input, exponent)


def write(name: str, target: Tensor, result: Tensor) -> Tensor:
    """Give a tensor the elements and the history of a result."""
    if is_sparse(result) != is_sparse(target):
        kinds = ("sparse", "dense") if is_sparse(result) else ("dense", "sparse")
        raise RuntimeError(
            "{}: the result is {}, and cannot be written into a {} tensor; convert one of them first".format(
                name, *kinds
            )
        )
    if not can_cast(result.dtype, target.dtype):
        raise RuntimeError(
            f"{name}: result type {result.dtype} can't be cast to the output's type {target.dtype}"
        )
    if not is_sparse(target):
        return (target if target.shape == result.shape else target.resize_(result.shape)).copy_(result)
    if local.mode.grad_enabled:
        check_not_leaf(name, target, False)
    parts, own = target._ef_memory, pattern_of(target)
    result = in_layout(result.to(target.device, target.dtype), own.layout, own.block)
    if not admit_write(parts, name):
        return target
    new: Any = result._ef_memory
    if result.shape != target.shape:
        _set_data(target, on_memory(new.branch()))
    elif new.pattern is own and not parts.values._ef_memory.spec.overlapping:  # type: ignore[attr-defined]
        parts.values.copy_(new.values)  # type: ignore[attr-defined]
    else:
        parts.hold(new.pattern, private(new.values))  # type: ignore[attr-defined]
    if local.mode.grad_enabled and (result.requires_grad or target.requires_grad):
        target._ef_set_history(result._ef_history())
    return target


def _in_place(name: str) -> Callable[..., Tensor]:
    def apply(input: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
        result = RULES[name](input, *arguments, **keywords)
        if name in ("mul", "multiply") and not is_sparse(input):
            result = result.to_dense()
        if result.shape != input.shape and name not in ("t", "transpose"):
            raise RuntimeError(
                f"{name}_: the result has shape {tuple(result.shape)}, not {tuple(input.shape)}"
            )
        return write(f"{name}_", input, result)

    return apply


_WRITERS = """
    addmm addmv conj_physical div divide floor_divide mul multiply neg negative pow t transpose true_divide
"""
RULES.update({f"{name}_": _in_place(name) for name in (_KEEP_ZERO + _WRITERS).split()})
RULES["__ifloordiv__"], RULES["out="] = RULES["floor_divide_"], write


@rule("add_")
def add_(input: Tensor, other: Any, *, alpha: Any = 1) -> Tensor:
    if is_sparse(input) or not can_cast(other.dtype, input.dtype):
        return write("add_", input, add(input, other, alpha=alpha))
    _check_same_shape("add_", other, input.shape)
    other = _exactly(other, input)
    return add_into(input, pattern_of(other), _times(entries_of(other), alpha).to(input.dtype))


RULES["sub_"] = RULES["subtract_"] = lambda input, other, *, alpha=1: add_(input, other, alpha=-alpha)


@rule("copy_")
def _(input: Tensor, other: Any, non_blocking: bool = False) -> Tensor:
    if not is_sparse(input) or not is_sparse(other):
        refuse("copy_", " together with dense ones")
    return write("copy_", input, other.to(input.device, input.dtype, non_blocking))


@rule("zero_")
def _(input: Tensor) -> Tensor:
    own = pattern_of(input)
    zeros = without_entries(input._ef_memory.spec, own.layout, len(own.shape), own.block)
    return write("zero_", input, recorded("zero", zeros, [input], lambda total: [[Term.of(zeros)]]))


@rule("accumulate")
def _(total: Tensor | None, gradient: Tensor) -> Tensor:
    """What a `.grad` becomes where it, or what is added to it, is sparse."""
    recording = local.mode.grad_enabled
    if total is None:
        return on_memory(gradient._ef_memory.branch(), gradient._ef_history() if recording else None)  # type: ignore[attr-defined]
    if recording:
        return total + gradient
    total.add_(gradient)
    if total.is_sparse and (pattern := pattern_of(total)).count > math.prod(pattern.shape):
        write("backward", total, total.coalesce())  # it would outgrow a dense one
    return total
