"""The few things that the compiled build does in C. `machine.pxd` has its side of each; see `loader.py`."""

from __future__ import annotations

import ctypes
import operator
import struct
import sys
import weakref
from collections.abc import Callable
from sys import getrefcount
from typing import Any, TypeAlias, TypeVar

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]
Words: TypeAlias = list[int]
_T = TypeVar("_T")

COMPILED = False
MOST_WORDS = 24
_WORDS = struct.Struct(f"{MOST_WORDS}Q")
_DOUBLE = struct.Struct("d")
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)


def _address_reader() -> Callable[[Array], int]:
    """NumPy's `data` pointer follows the object header; reading it there is ten times quicker."""
    word, header = ctypes.sizeof(ctypes.c_size_t), object.__basicsize__
    words = (ctypes.c_size_t * (sys.maxsize // word)).from_address(header)

    def from_struct(array: Array) -> int:
        return words[id(array) // word]

    probe = np.empty(4)[1:]
    return from_struct if from_struct(probe) == probe.ctypes.data else lambda array: array.ctypes.data


array_address = _address_reader()


def bytes_address(data: bytes) -> int:
    return id(data) + bytes.__basicsize__ - 1


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray)


def array_shape(array: Array) -> tuple[int, ...]:
    return array.shape


def array_dtype(array: Array) -> Any:
    return array.dtype


def has_strides(array: Array, strides: Any) -> bool:
    return array.strides == strides


def owns_data(value: Any) -> bool:
    """Whether it is a plain, writable array whose memory dies with it."""
    return type(value) is np.ndarray and value.flags.owndata and value.flags.writeable


def new_array(shape: Any, dtype: Any, strides: Any) -> Array:
    return np.ndarray(shape, dtype, None, 0, strides)


def array_on(shape: Any, dtype: Any, buffer: Any, start: int, strides: Any) -> Array:
    """The buffer is a dense array, in any order. The caller has checked the bounds."""
    return np.ndarray(shape, dtype, buffer.ravel("K"), start, strides)


class _Interface:
    def __init__(self, array: Array, owner: Any) -> None:
        # The interface cannot name the types of ml_dtypes.
        plain = array if array.dtype.isbuiltin == 1 else array.view(f"V{array.itemsize}")
        self.__array_interface__, self.owner = plain.__array_interface__, owner


def owned_by(array: Array, owner: Any) -> Array:
    """The same array, such that `owner` lives as long as any view of it. The owner must keep `array`."""
    return np.asarray(_Interface(array, owner)).view(array.dtype)


def only_element(array: Array) -> Any:
    return array.item()


def new_table(count: int) -> bytes:
    """Room for words that a kernel reads, or that a planner writes."""
    return bytes(8 * count)


def put_entry(table: bytes, index: int, value: int) -> None:
    ctypes.c_uint64.from_address(bytes_address(table) + 8 * index).value = value


def new_words() -> Words:
    """A kernel's arguments."""
    return [0] * MOST_WORDS


def copied_words(words: Words) -> Words:
    return words.copy()


def put_integer(words: Words, index: int, value: int) -> None:
    words[index] = value & 0xFFFF_FFFF_FFFF_FFFF


def low_bits(value: Any) -> int:
    return value.__index__()


def put_real(words: Words, index: int, value: float) -> None:
    words[index] = int.from_bytes(_DOUBLE.pack(value), sys.byteorder)


def jump(function: int, words: Words, release: bool) -> int:
    """Call a kernel, without the GIL at least if `release`."""
    return _ENTRY(function)(_WORDS.pack(*words))


def instance(base: Any, cls: Any) -> Any:
    """An empty instance of a subclass of `base`, whatever `__new__` that has."""
    return base.__new__(cls)


def type_attribute(cls: type, name: str) -> Any:
    """As the class or a base holds it, or None."""
    return next((vars(each)[name] for each in cls.__mro__ if name in vars(each)), None)


def search_on_miss(cls: type, dicts: tuple[str, ...]) -> None:
    """Have an instance's dicts of these names searched before `__getattr__`, which must do the same.

    It saves the `AttributeError` that Python makes for each miss, and lasts until the class's `__getattr__`
    or `__getattribute__` is replaced. Every call from one module must give the same names.
    """


def roomy_list() -> list[Any]:
    """An empty list, with room for a few calls of `push`."""
    return []


push = list.append
put = list.__setitem__
weak_reference = weakref.ref


def slice_bounds(part: slice, size: int) -> tuple[int, int, int]:
    """The first position, the count and the step."""
    positions = range(size)[part]
    return positions.start, len(positions), positions.step


def identity_hash(parts: list[Any]) -> int:
    return hash(tuple(map(id, parts)))


def same_objects(key: tuple[Any, ...], parts: list[Any]) -> bool:
    return len(key) == len(parts) and all(map(operator.is_, key, parts))


def no_gc(cls: _T) -> _T:
    """Cython's directive, for a class that is never part of a cycle."""
    return cls


cclass = no_gc  # which Cython wants beside it


def binding(wanted: bool) -> Callable[[_T], _T]:
    """Cython's directive. Methods that do not bind as Python's do are quicker to call."""
    return no_gc


def thread_key() -> int:
    """A number that no other thread has had, or 0 if none is known."""
    return 0


def breathe() -> None:
    """Compiled loops call this function, so that Python handles Ctrl-C and lets other threads run."""


# What a call adds to a count. 3.10 keeps an argument on the caller's stack too, and 3.14 borrows it.
_PASSING = 3 if sys.version_info < (3, 11) else 2 if sys.version_info < (3, 14) else 0


def holders(local: Any) -> int:
    """The references to a value, that of the caller's variable included. It must be no parameter."""
    return getrefcount(local) - _PASSING
