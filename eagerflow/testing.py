"""Assertions for tests."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import eagerflow as _ef
from eagerflow._core.values import dtype as _dtypes
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import as_ints as _as_ints
from eagerflow._ops.create.from_data import as_tensor as _as_tensor

__all__ = ["assert_allclose", "assert_close", "make_tensor"]

# By the dtype of the real part; every other dtype is compared exactly.
_TOLERANCES = {
    _dtypes.float16: (1e-3, 1e-5),
    _dtypes.bfloat16: (1.6e-2, 1e-5),
    _dtypes.float32: (1.3e-6, 1e-5),
    _dtypes.float64: (1e-7, 1e-7),
}
_WIDER_TOLERANCES = {
    _dtypes.float16: (1e-3, 1e-3),
    _dtypes.float32: (1e-4, 1e-5),
    _dtypes.float64: (1e-5, 1e-8),
}


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)


def _leaves(actual: Any, expected: Any, path: str) -> Iterator[tuple[Any, Any, str]]:
    keys: Any
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        if actual.keys() != expected.keys():
            raise AssertionError(
                f"The keys{path and ' of ' + path} differ: {list(actual)} != {list(expected)}."
            )
        keys = expected
    elif _is_sequence(actual) and _is_sequence(expected):
        if len(actual) != len(expected):
            raise AssertionError(
                f"The lengths{path and ' of ' + path} differ: {len(actual)} != {len(expected)}."
            )
        keys = range(len(expected))
    else:
        if actual is not None or expected is not None:
            yield actual, expected, path
        return
    for key in keys:
        yield from _leaves(actual[key], expected[key], f"{path}[{key!r}]")


def _tensors(actual: Any, expected: Any, allow_subclasses: bool) -> list[Tensor]:
    pair = actual, expected
    if all(isinstance(each, (numbers.Number, np.bool_)) for each in pair):
        return [
            _as_tensor(np.asarray(each.item() if isinstance(each, np.generic) else each)) for each in pair
        ]
    related = isinstance(actual, type(expected)) or isinstance(expected, type(actual))
    same = related if allow_subclasses else type(actual) is type(expected)
    if not same or not isinstance(actual, (Tensor, np.ndarray)):
        raise TypeError(
            f"assert_close: cannot compare {type(actual).__name__} with {type(expected).__name__}"
        )
    return [each.detach() if isinstance(each, Tensor) else _as_tensor(each.copy()) for each in pair]


def _common_dtype(first: _dtypes.dtype, second: _dtypes.dtype) -> _dtypes.dtype:
    """`promote_types`, also for the dtypes that it refuses."""
    if first is second:
        return first
    wider = dict.fromkeys(_dtypes.FLOAT8, _dtypes.float32) | dict.fromkeys(
        _dtypes.WIDE_UNSIGNED, _dtypes.int64
    )
    return _dtypes.promote_types(wider.get(first, first), wider.get(second, second))


def _difference(actual: Tensor, expected: Tensor, tolerances: Any, equal_nan: bool) -> str | None:
    if actual.is_meta or expected.is_meta:
        return None
    if tolerances is None:
        defaults = [_TOLERANCES.get(each.dtype.to_real(), (0, 0)) for each in (actual, expected)]
        tolerances = map(max, *defaults)
    rtol, atol = tolerances
    dtype, among = _common_dtype(actual.dtype, expected.dtype), ""
    if actual.sparse_dim() and expected.sparse_dim():
        actual, expected = actual._ef_memory.answer("aligned", actual, expected)  # type: ignore[attr-defined]
        among = " of the specified ones"
    actual, expected = actual.to_dense(), expected.to_dense()
    actual, expected = actual.to(dtype), expected.to(dtype)
    exact = not (rtol or atol or dtype._inexact)  # isclose would round large integers
    apart = actual != expected if exact else ~actual.isclose(expected, rtol, atol, equal_nan)
    if not apart.any():
        return None
    wide = _common_dtype(dtype, _dtypes.float64)
    errors = (actual.to(wide) - expected.to(wide)).abs().where(apart, -1.0)
    at = tuple(map(int, np.unravel_index(int(errors.argmax()), errors.shape)))
    return (
        f"Values are not close: {int(apart.sum())} of {apart.numel()} elements differ by more than "
        f"rtol={rtol} and atol={atol} allow. The furthest, at index {at}{among}, is {actual[at].item()}, "
        f"expected {expected[at].item()}."
    )


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raise AssertionError unless `|actual - expected| <= atol + rtol * |expected|` everywhere.

    Takes tensors, arrays, numbers, and sequences and mappings of them. The tolerances default by dtype.
    """
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: pass both rtol and atol, or neither")
    checked = {"shape": True, "dtype": check_dtype, "device": check_device, "layout": check_layout}
    for *pair, path in _leaves(actual, expected, ""):
        left, right = _tensors(pair[0], pair[1], allow_subclasses)
        attributes = {name: (getattr(left, name), getattr(right, name)) for name in checked if checked[name]}
        if check_stride:
            attributes["stride"] = left.stride(), right.stride()
        problems = (f"The {name}s differ: {a} != {b}." for name, (a, b) in attributes.items() if a != b)
        tolerances = None if rtol is None else (rtol, atol)
        if problem := next(problems, None) or _difference(left, right, tolerances, equal_nan):
            problem += path and f" This is item {path}."
            raise AssertionError(problem if msg is None else msg(problem) if callable(msg) else msg)


def assert_allclose(
    actual: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = True,
    msg: str = "",
) -> None:
    """The older `assert_close`: it takes lists as tensors, ignores dtypes, and has wider tolerances."""
    actual = _as_tensor(actual)
    expected = expected if isinstance(expected, Tensor) else _as_tensor(expected, dtype=actual.dtype)
    if rtol is None and atol is None:
        rtol, atol = map(max, *(_WIDER_TOLERANCES.get(each.dtype, (0, 0)) for each in (actual, expected)))
    assert_close(
        actual, expected, rtol=rtol, atol=atol, equal_nan=equal_nan, check_dtype=False, msg=msg or None
    )


def _drawn(shape: Any, dtype: _dtypes.dtype, device: Any, low: float | None, high: float | None) -> Tensor:
    if dtype.is_complex:
        return _ef.view_as_complex(_drawn((*shape, 2), dtype.to_real(), device, low, high))
    if dtype.is_floating_point:
        least, most, usual = _dtypes.finfo(dtype).min, _dtypes.finfo(dtype).max, 9
    else:
        limits = None if dtype is _dtypes.bool_ else _dtypes.iinfo(dtype)
        least, most, usual = (0, 2, 2) if limits is None else (limits.min, min(limits.max + 1, 2**63 - 1), 10)
    low, high = max(-9 if low is None else low, least), min(usual if high is None else high, most)
    if not low <= high:
        raise ValueError(f"make_tensor: expected low below high, within {dtype}, got {low} and {high}")
    if not dtype.is_floating_point:
        return _ef.randint(math.ceil(low), math.ceil(high), shape, device=device).to(dtype)
    share = _ef.rand(shape, dtype=_dtypes.float64, device=device)
    return ((1 - share) * low + share * high).to(dtype)


def make_tensor(
    *shape: Any,
    dtype: _dtypes.dtype,
    device: Any,
    low: float | None = None,
    high: float | None = None,
    requires_grad: bool = False,
    noncontiguous: bool = False,
    exclude_zero: bool = False,
    memory_format: Any = None,
) -> Tensor:
    """Uniform values from `low` to `high`: by default about -9 to 9, within the dtype's range."""
    if noncontiguous and memory_format is not None:
        raise ValueError("make_tensor: pass noncontiguous or memory_format, not both")
    result = _drawn(_as_ints("make_tensor", shape), dtype, device, low, high)
    if exclude_zero:
        result[result == 0] = _dtypes.finfo(dtype).tiny if dtype._inexact else 1
    if noncontiguous and result.numel() > 1:
        result = result.repeat_interleave(2, -1)[..., ::2]
    elif memory_format is not None:
        result = result.clone(memory_format=memory_format)
    return result.requires_grad_(requires_grad)
