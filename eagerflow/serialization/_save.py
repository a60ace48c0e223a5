"""`save`."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
from typing import Any

from eagerflow._atomic import replacing
from eagerflow.serialization import _legacy, _safetensors, _zip
from eagerflow.serialization._pickler import pickled

DEFAULT_PROTOCOL = 2


class _Stream:
    """Writes everything and never seeks, so that pipes, raw and compressed files all work."""

    def __init__(self, file: Any) -> None:
        self.file, self.position = file, 0

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        size = len(rest)
        while rest:
            written = self.file.write(rest)
            if isinstance(self.file, io.RawIOBase) and not written:
                raise BlockingIOError("save: the file takes no more bytes; pass a blocking one")
            rest = rest[written if isinstance(self.file, io.RawIOBase) else size :]
        self.position += size
        return size

    def tell(self) -> int:
        return self.position

    def flush(self) -> None:
        if hasattr(self.file, "flush"):
            self.file.flush()


def save(
    obj: Any,
    f: Any,
    pickle_module: Any = pickle,
    pickle_protocol: int = DEFAULT_PROTOCOL,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Write tensors, or anything picklable that holds them, to a path or a binary file, as PyTorch does.

    A path is replaced in one step, so a failed save leaves the old file whole. A name that ends in
    `.safetensors` gets that format.

    Args:
        obj: What to save. A model's `state_dict()` loads without running code; the model itself does not.
        f: The path, or a file that is open for writing bytes.
        pickle_module, pickle_protocol: The standard `pickle`, and the version of its format.

    >>> torch.save({"model": nn.Linear(4, 2).state_dict(), "epoch": 3}, "checkpoint.pt")
    >>> torch.load("checkpoint.pt")["epoch"]
    3
    """
    if pickle_module not in (pickle, None):
        raise NotImplementedError("save: only the standard pickle module can be the pickle_module")
    protocol = pickle.HIGHEST_PROTOCOL if pickle_protocol < 0 else pickle_protocol
    if not 2 <= protocol <= pickle.HIGHEST_PROTOCOL:
        raise ValueError(f"save: pickle_protocol must be from 2 to {pickle.HIGHEST_PROTOCOL}, got {protocol}")
    path = os.fsdecode(f) if isinstance(f, (str, bytes, os.PathLike)) else None
    if path is None and not hasattr(f, "write"):
        raise AttributeError(f"save: expected a path or a file with 'write' as f, got {type(f).__name__}")
    if isinstance(f, io.TextIOBase):
        raise TypeError("save: expected a binary file; open it with mode 'wb'")
    with contextlib.nullcontext(f) if path is None else replacing("save", path) as file:
        stream = _Stream(file)
        if str(path or getattr(f, "name", "")).lower().endswith(".safetensors"):
            _safetensors.write(stream, obj)
        elif _use_new_zipfile_serialization:
            _zip.write(stream, *pickled(obj, protocol, legacy=False))
        else:
            _legacy.write(stream, *pickled(obj, protocol, legacy=True))
        stream.flush()
