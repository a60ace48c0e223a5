"""Element types and PyTorch's rules for combining them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np

BOOLEAN, INTEGER, FLOATING, COMPLEX = range(4)


class dtype:
    """The type of a tensor's elements. There is one instance per type."""

    __module__ = "eagerflow"
    __slots__ = (
        "_category", "_inexact", "_name", "_numpy", "is_complex", "is_floating_point", "is_signed",
        "itemsize",
    )  # fmt: skip

    def __init__(self, name: str) -> None:
        self._name = name
        self._numpy: np.dtype[Any] = np.dtype(name)
        self._describe(self._numpy.kind, self._numpy.itemsize)

    def _describe(self, kind: str, itemsize: int) -> None:
        self._category = {"b": BOOLEAN, "f": FLOATING, "c": COMPLEX}.get(kind, INTEGER)
        self.itemsize = itemsize
        self.is_floating_point = self._category == FLOATING
        self.is_complex = self._category == COMPLEX
        self._inexact = self._category >= FLOATING  # floating or complex: what can have a gradient
        self.is_signed = kind not in "bu"

    def to_real(self) -> dtype:
        """The dtype of a complex dtype's parts; any other dtype itself."""
        return {complex64: float32, complex128: float64}.get(self, self)

    def to_complex(self) -> dtype:
        """The complex dtype whose parts can hold this one."""
        return promote_types(self, complex64)

    def __repr__(self) -> str:
        return f"eagerflow.{self._name}"

    def __reduce__(self) -> str:
        return self._name


class _BFloat16(dtype):
    """NumPy learns this type from ml_dtypes, whose import is slow enough to wait for the first use."""

    __module__ = "eagerflow"

    def __init__(self) -> None:
        self._name = "bfloat16"
        self._describe("f", 2)

    @cached_property
    def _numpy(self) -> np.dtype[Any]:  # type: ignore[override]
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)


bool_ = dtype("bool")
uint8 = dtype("uint8")
int8 = dtype("int8")
int16 = dtype("int16")
int32 = dtype("int32")
int64 = dtype("int64")
float16 = dtype("float16")
float32 = dtype("float32")
float64 = dtype("float64")
bfloat16: dtype = _BFloat16()
complex64 = dtype("complex64")
complex128 = dtype("complex128")

ALL = (bool_, uint8, int8, int16, int32, int64, float16, float32, float64, bfloat16, complex64, complex128)
HALVES = (float16, bfloat16)
_BY_NUMPY = {each._numpy: each for each in ALL if each is not bfloat16}
_BY_PYTHON = {bool: bool_, int: int64, float: float64, complex: complex128}

_default = float32
on_default_change: list[Callable[[], None]] = []


def get_default_dtype() -> dtype:
    """The dtype that Python floats and the creation functions give."""
    return _default


def set_default_dtype(d: dtype) -> None:
    """Set the dtype that Python floats and the creation functions give, for all threads."""
    global _default
    if not as_dtype(d).is_floating_point:
        raise TypeError(f"set_default_dtype: expected a floating-point dtype, got {d}")
    _default = as_dtype(d)
    for listener in on_default_change:
        listener()


def as_dtype(value: Any) -> dtype:
    """A user's `dtype=` argument; Python's `bool`, `int`, `float` and `complex` count."""
    if isinstance(value, dtype):
        return value
    if isinstance(value, type) and value in _BY_PYTHON:
        return _BY_PYTHON[value]
    raise TypeError(f"expected a dtype such as eagerflow.float32, got {value!r}")


def from_numpy_dtype(value: np.dtype[Any]) -> dtype:
    if value not in _BY_NUMPY:
        if value.name == "bfloat16":
            return bfloat16
        supported = ", ".join(each._name for each in ALL)
        raise TypeError(
            f"NumPy dtype {value} has no tensor dtype; convert with astype() to one of {supported}"
        )
    return _BY_NUMPY[value]


def promote_types(type1: dtype, type2: dtype) -> dtype:
    """The smallest dtype that holds both: a float beats an integer whatever their sizes."""
    if {type1, type2} == {float64, complex64}:
        return complex128
    if type1 is type2:
        return type1
    if bfloat16 in (type1, type2) and type1._category == type2._category:
        return float64 if float64 in (type1, type2) else float32
    if type1._category != type2._category:
        return type1 if type1._category > type2._category else type2
    return _BY_NUMPY[np.promote_types(type1._numpy, type2._numpy)]


def can_cast(from_: dtype, to: dtype) -> bool:
    """Whether a result of one dtype may be written into a tensor of another."""
    return from_._category <= to._category


class finfo:
    """The limits of a floating-point dtype, by default of the default one."""

    __module__ = "eagerflow"

    def __init__(self, type: dtype | None = None) -> None:
        chosen = _default if type is None else as_dtype(type).to_real()
        if not chosen.is_floating_point:
            raise TypeError(f"finfo: expected a floating-point dtype, got {chosen}; use iinfo")
        limits = import_module("ml_dtypes" if chosen is bfloat16 else "numpy").finfo(chosen._numpy)
        self.dtype, self.bits = chosen._name, limits.bits
        self.eps, self.max, self.min = float(limits.eps), float(limits.max), float(limits.min)
        self.tiny = self.smallest_normal = float(limits.smallest_normal)
        self.resolution = 10.0**-limits.precision


class iinfo:
    """The limits of an integer dtype."""

    __module__ = "eagerflow"

    def __init__(self, type: dtype) -> None:
        chosen = as_dtype(type)
        if chosen._category != INTEGER:
            raise TypeError(f"iinfo: expected an integer dtype, got {chosen}; use finfo")
        limits = np.iinfo(chosen._numpy)
        self.dtype, self.bits, self.max, self.min = chosen._name, limits.bits, limits.max, limits.min
