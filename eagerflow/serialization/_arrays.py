"""NumPy's pickles, rebuilt through its public constructors: its own `__setstate__` trusts its input."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from eagerflow.serialization._source import CheckpointError

_CODE = re.compile(r"[biufcSUVMmO][0-9]{1,9}")


class Unfinished:
    """Holds a value's place, on the stack and in the memo, until its state arrives."""

    def __init__(self, finish: Callable[..., Any], *arguments: Any) -> None:
        self.finish, self.arguments = finish, arguments
        self.memo_keys: list[int] = []


def _check(sound: object, what: str) -> None:
    if not sound:
        raise CheckpointError(f"the file holds a NumPy {what} that is damaged, or needs weights_only=False")


def _dtype(code: Any, _: Any, order: Any, subarray: Any, names: Any, fields: Any, *rest: Any) -> Any:
    _check(type(code) is str and _CODE.fullmatch(code) and order in ("<", ">", "|", "="), "dtype")
    if subarray is not None or names is not None:
        parts = [subarray] if names is None else [fields[name] for name in names if type(name) is str]
        plain = (isinstance(part[0], np.dtype) and part[0].base.names is None for part in parts)
        _check(len(parts) <= 1024 and all(plain) and not any(part[0].hasobject for part in parts), "dtype")
        if names is None:
            return np.dtype((subarray[0], subarray[1]))
        formats, offsets = ([part[index] for part in parts] for index in (0, 1))
        return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": int(code[1:])})
    if code[0] in "Mm":
        unit, count = rest[3][1][:2]
        _check(type(unit) is bytes and type(count) is int, "dtype")
        code += "" if unit == b"generic" else f"[{count}{unit.decode()}]"
    return np.dtype("O" if code[0] == "O" else order + code)


def _from_buffer(data: Any, dtype: Any, shape: Any, order: Any = "C") -> Any:
    _check(isinstance(dtype, np.dtype) and type(shape) is tuple and order in ("C", "F"), "array")
    if dtype.hasobject:
        _check(type(data) is list, "array")
        return np.fromiter(data, object, len(data)).reshape(shape)
    data = data.encode("latin1") if type(data) is str else data  # from Python 2
    _check(isinstance(data, (bytes, bytearray, memoryview)), "array")
    return np.frombuffer(data, dtype).reshape(shape, order=order).copy("K")


def _array(_: Any, shape: Any, dtype: Any, fortran: Any, data: Any) -> Any:
    return _from_buffer(data, dtype, shape, "F" if fortran is True else "C")


def _scalar(dtype: Any, data: Any) -> Any:
    _check(isinstance(dtype, np.dtype), "scalar")
    return _from_buffer(data, dtype, ())[()] if dtype.itemsize else dtype.type()


def _begin_array(cls: Any, *_: Any) -> Unfinished:
    _check(cls is np.ndarray, "array")
    return Unfinished(_array)


def begin_dtype(code: Any, *_: Any) -> Unfinished:
    return Unfinished(_dtype, code)


REBUILDERS: dict[str, Callable[..., Any]] = {
    f"numpy.{core}.{name}": rebuild
    for core in ("core", "_core")
    for name, rebuild in (
        ("multiarray._reconstruct", _begin_array),
        ("multiarray.scalar", _scalar),
        ("numeric._frombuffer", _from_buffer),
    )
}
