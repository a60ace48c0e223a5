"""The safetensors format. Its package checks and writes the files; the bytes are read straight into place."""

from __future__ import annotations

import importlib
import json
import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from eagerflow._core.exchange import peek
from eagerflow._core.tensor import Tensor
from eagerflow.serialization._names import dtype_named
from eagerflow.serialization._source import CheckpointError, Source
from eagerflow.serialization._tensors import Bytes

_DTYPES = {
    "BOOL": "bool", "U8": "uint8", "U16": "uint16", "U32": "uint32", "U64": "uint64", "I8": "int8",
    "I16": "int16", "I32": "int32", "I64": "int64", "F16": "float16", "BF16": "bfloat16", "F32": "float32",
    "F64": "float64", "C64": "complex64",
}  # fmt: skip
_METADATA = "__metadata__"


def _package() -> Any:
    try:
        return importlib.import_module("safetensors")
    except ImportError:
        raise ImportError(
            "safetensors files need the extra eagerflow[safetensors]: pip install safetensors"
        ) from None


def encoded(tensors: Any) -> bytes:
    """The whole file. The format knows no strides and no sharing, so each tensor gets its own bytes."""
    remedy = "; use another extension, such as .pt"
    if not isinstance(tensors, Mapping):
        raise ValueError(f"save: safetensors holds a dict of tensors, got {type(tensors).__name__}{remedy}")
    package, arrays, entries = _package(), [], {}
    for name, tensor in tensors.items():
        if not isinstance(name, str) or name == _METADATA or not isinstance(tensor, Tensor):
            raise ValueError(
                f"save: safetensors holds tensors by name, got {type(tensor).__name__} for {name!r}{remedy}"
            )
        if tensor.dtype._name not in _DTYPES.values():
            raise ValueError(f"save: safetensors cannot hold {name!r}, a tensor of {tensor.dtype}{remedy}")
        array = np.ascontiguousarray(peek(tensor))
        arrays.append(array if sys.byteorder == "little" else array.byteswap())
        entries[name] = package.TensorSpec(
            dtype=tensor.dtype._name,
            shape=tensor.shape,
            data_ptr=arrays[-1].ctypes.data,
            data_len=array.nbytes,
        )
    result: bytes = package.serialize(entries, metadata={"format": "pt"})
    return result


def read(source: Source, path: str | None) -> dict[str, tuple[Bytes, Any]]:
    """Each tensor's bytes and shape, by name."""
    package = _package()
    try:
        if path is None:
            package.deserialize(source.read(source.size))
        else:
            with package.safe_open(path, framework="numpy"):
                pass
    except package.SafetensorError as error:
        raise CheckpointError(f"the safetensors file is truncated or damaged: {error}") from None
    source.seek(0)
    header = json.loads(source.read(int.from_bytes(source.read(8), "little")))
    header.pop(_METADATA, None)
    first, contents = source.position, {}
    for name, entry in header.items():
        kind = dtype_named(_DTYPES.get(entry["dtype"], entry["dtype"]))
        source.seek(first + entry["data_offsets"][0])
        data, _ = source.take(math.prod(entry["shape"]) * kind.itemsize, kind.itemsize)
        contents[name] = Bytes(data, kind, sys.byteorder != "little"), entry["shape"]
    return contents
