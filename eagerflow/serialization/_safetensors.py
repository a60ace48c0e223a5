"""The safetensors format: a header's length, the header as JSON, and then each tensor's bytes.

The package of that name builds and checks whole files in memory, unless it is given a path.
"""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from eagerflow._core.values.device import layout
from eagerflow._core.values.dtype import ALL
from eagerflow._core.values.tensor import Tensor
from eagerflow.serialization._names import dtype_named
from eagerflow.serialization._source import CheckpointError, Source
from eagerflow.serialization._tensors import Bytes, counts
from eagerflow.serialization._windows import Window, pieces

_DTYPES = {each._safetensors: each._name for each in ALL if each._safetensors}
_METADATA = "__metadata__"
_SWAPPED = sys.byteorder != "little"


def _check(tensors: Any) -> None:
    remedy = "; use another extension, such as .pt"
    if not isinstance(tensors, Mapping):
        raise ValueError(f"save: safetensors holds a dict of tensors, got {type(tensors).__name__}{remedy}")
    for name, tensor in tensors.items():
        if not isinstance(name, str) or name == _METADATA or not isinstance(tensor, Tensor):
            raise ValueError(
                f"save: safetensors holds tensors by name, got {type(tensor).__name__} for {name!r}{remedy}"
            )
        if tensor.is_meta or tensor.layout is not layout.strided:
            kind = "meta" if tensor.is_meta else "sparse"
            raise ValueError(f"save: safetensors cannot hold {name!r}, a {kind} tensor{remedy}")
        if tensor.dtype._safetensors is None:
            raise ValueError(f"save: safetensors cannot hold {name!r}, a tensor of {tensor.dtype}{remedy}")


def write(stream: Any, tensors: Any) -> None:
    """The format knows no strides and no sharing, so each tensor gets its own bytes."""
    _check(tensors)
    header: dict[str, Any] = {_METADATA: {"format": "pt"}, **tensors}
    ordered = sorted(tensors.items(), key=lambda item: -item[1].itemsize)  # which aligns every one
    end = 0
    for name, tensor in ordered:
        start, end = end, end + tensor.nbytes
        header[name] = {
            "dtype": tensor.dtype._safetensors,
            "shape": tensor.shape,
            "data_offsets": (start, end),
        }
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    stream.write(len(text).to_bytes(8, "little") + text)
    for _, tensor in ordered:
        for piece in pieces([Window(tensor, tensor._ef_memory.spec.like())]):
            stream.write((piece.view(tensor.dtype._numpy).byteswap().view("u1") if _SWAPPED else piece).data)


def _take(source: Source, nbytes: int, alignment: int) -> Any:
    return source.take(nbytes, alignment)[0]


def read(source: Source, locate: Callable[..., Any]) -> dict[str, tuple[Bytes, Any]]:
    """Each tensor's bytes and shape, by name. `locate(read, nbytes)` gives the bytes and their device."""
    header = json.loads(source.read(int.from_bytes(source.read(8), "little")))
    header.pop(_METADATA, None)
    first, contents, done = source.position, {}, 0
    for (start, end), name in sorted(
        (counts("offsets", header[name]["data_offsets"]), name) for name in header
    ):
        code, shape = header[name]["dtype"], counts("sizes", header[name]["shape"])
        kind = dtype_named(_DTYPES.get(code, repr(code)))
        if start != done or end - start != math.prod(shape) * kind.itemsize:
            raise CheckpointError(
                f"the safetensors file is damaged: {name!r}, of {kind} and shape {shape}, should start at "
                f"byte {done:,}, but claims bytes {start:,} to {end:,}"
            )
        source.seek(first + start)
        source.require(end - start)
        data, where = locate(partial(_take, source, end - start, kind.itemsize), end - start)
        contents[name], done = (Bytes(data, kind, _SWAPPED, where), shape), end
    if first + done != source.size:
        raise CheckpointError("the safetensors file is damaged: it goes on after its last tensor")
    source.seek(source.size)
    return {name: contents[name] for name in header}
