"""Turning the loose arguments that users pass into hashable ones."""

from __future__ import annotations

import operator
from typing import Any

from eagerflow._core.values.dtype import FLOAT8, INTEGER, get_default_dtype
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.spec import Ints
from eagerflow._core.values.storage import Elsewhere
from eagerflow._core.values.tensor import Tensor

_ONLY_INT = frozenset([int])


def require_tensor(name: str, value: Any, parameter: str = "input") -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name}: argument '{parameter}' must be a Tensor, not {type(value).__name__}")


def require_floating(name: str, dtype: DType) -> None:
    if not dtype.is_floating_point:
        raise RuntimeError(f"{name}: expected a floating-point tensor, got {dtype}; convert it with .float()")


def all_samples(input: Tensor) -> Tensor:
    """The tensor itself or, if it is mapped by `vmap`, its values in every sample, which can be read."""
    array = input._ef_memory.storage.array
    return array.all_samples(input) if isinstance(array, Elsewhere) else input


def holds_anywhere(mask: Tensor) -> bool:
    """For a check of values, or a detour that only some need. Meta tensors have none, and take neither."""
    return not mask.is_meta and bool(all_samples(mask).any())


def refuse_float8(name: str, value: Tensor) -> None:
    """For a chain of ops that each take float8, which would round and overflow on the way."""
    if value.dtype in FLOAT8:
        raise NotImplementedError(f"{name}: not implemented for {value.dtype}; convert with .float()")


def signed(value: Tensor) -> Tensor:
    """Unsigned integers in a dtype in which their differences do not wrap round."""
    dtype = value._ef_memory.spec.dtype
    if dtype.is_signed or dtype._category != INTEGER:
        return value
    return value.long() if dtype.itemsize < 8 else value.to(get_default_dtype())


def as_ints(name: str, values: Any) -> Ints:
    """One integer, a sequence of them, or `*args` that hold either."""
    if type(values) is tuple:
        for each in values:
            if type(each) is not int:
                break
        else:
            return values
    if not isinstance(values, (tuple, list, range)):
        values = tuple(values) if getattr(values, "ndim", 0) == 1 else (values,)
    elif len(values) == 1 and type(values[0]) is not int:
        return as_ints(name, values[0])
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        kinds = ", ".join(type(each).__name__ for each in values)
        raise TypeError(f"{name}: expected integers, got ({kinds})") from None


def wrap_dim(name: str, dim: Any, ndim: int) -> int:
    """A dimension counted from the front. A 0-d tensor takes 0 and -1."""
    limit = ndim or 1
    dim = operator.index(dim)
    if not -limit <= dim < limit:
        raise IndexError(
            f"{name}: dimension out of range (expected to be in range of [{-limit}, {limit - 1}], "
            f"but got {dim})"
        )
    return int(dim % limit)


def wrap_dims(name: str, dims: Any, ndim: int) -> Ints:
    wrapped = tuple([wrap_dim(name, dim, ndim) for dim in as_ints(name, dims)])
    if len(set(wrapped)) < len(wrapped):
        raise RuntimeError(f"{name}: a dimension appears more than once in {wrapped}")
    return wrapped


def per_dimension(name: str, parameter: str, value: Any, count: int) -> Ints:
    """A kernel size, stride or the like: one integer for all `count` dimensions, or one for each."""
    if type(value) is tuple and len(value) == count and _ONLY_INT.issuperset(map(type, value)):
        return value
    values = (value,) if type(value) is int else as_ints(name, value)
    if len(values) not in (1, count):
        raise RuntimeError(f"{name}: {parameter} must be one integer or {count} of them, got {values}")
    return values if len(values) == count else values * count


def factors_first(name: str, values: tuple[Any, ...], operands: int, *factors: Any) -> tuple[Any, ...]:
    """The factors and the operands of an old call such as `add_(alpha, other)`, which gives numbers first."""
    given = values[:-operands]
    if len(given) > len(factors) or any(getattr(each, "ndim", 0) for each in given):
        raise TypeError(f"{name}: expected {operands + 1} tensors, with any factor as a keyword")
    return (*given, *factors[len(given) :], *values[-operands:])
