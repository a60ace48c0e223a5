"""`load`: tells the formats apart, and places each storage on a device."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import pickle
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from eagerflow._core.memory.pool import Array
from eagerflow._core.values.device import META, as_device, device
from eagerflow._core.values.dtype import uint8
from eagerflow._core.values.tensor import Tensor
from eagerflow.serialization import _legacy, _safetensors, _tar, _zip
from eagerflow.serialization._names import dtype_named
from eagerflow.serialization._options import is_mapping_shared
from eagerflow.serialization._source import CheckpointError, Source, Truncated
from eagerflow.serialization._tensors import Bytes, Part, StorageClass, expect
from eagerflow.serialization._unpickler import Guarded, Survey, Trusting

_Archive = _zip.Archive | _legacy.Archive | _tar.Archive
_IMPOSTORS = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    b"<": "an HTML or XML page; download it again, from the address of the raw file",
    b"{": "JSON text, perhaps a server's error or a model's configuration",
    b"\x1f\x8b": "compressed with gzip; pass gzip.open(path)",
    b"\x93numpy": "a NumPy file; use numpy.load",
    b"\x89hdf": "an HDF5 file",
    b"\x80": "a plain pickle, or damaged at its start; if you trust it, use pickle.load",
}


def _archive(source: Source) -> _Archive | None:
    """The file's records, or None for safetensors."""
    head = source.read(min(source.size, 512))
    source.seek(0)
    if head.startswith(_zip.MAGIC):
        return _zip.Archive(source)
    if head[8:9] == b"{" and head[4:8] == bytes(4):
        return None
    if (is_older := any(magic in head[:32] for magic in _legacy.MAGICS)) or _tar.is_tar(head):
        if source.mapping is not None:
            raise CheckpointError("mmap=True cannot map PyTorch's older formats; load it and save it again")
        return _legacy.Archive(source) if is_older else _tar.Archive(source)
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if source.size < 16 and not text.startswith((b"<", b"{")):
        raise Truncated(f"the file is {'truncated' if source.size else 'empty'}: it has {source.size} bytes")
    what = next((what for start, what in _IMPOSTORS.items() if text.startswith(start)), None)
    raise CheckpointError(
        f"the file is no checkpoint: it is {what or f'damaged or starts with {head[:16]!r}'}"
    )


@contextlib.contextmanager
def _blaming_the_file(trusted: bool = False) -> Iterator[None]:
    try:
        yield
    except (CheckpointError, OSError, MemoryError, ImportError):
        raise
    except Exception as error:
        if trusted and not isinstance(error, pickle.UnpicklingError):
            raise  # it may come from the user's own classes
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        raise CheckpointError(f"the file is damaged, or an object in it is ({cause})") from error


@contextlib.contextmanager
def _reading(f: Any, mapped: bool, trusted: bool) -> Iterator[tuple[Source, _Archive | None]]:
    """The file and its records. Errors inside the block come to name it."""
    path = os.fsdecode(f) if isinstance(f, (str, os.PathLike)) else None
    if path is None and not hasattr(f, "read"):
        hint = "; wrap it in io.BytesIO" if isinstance(f, (bytes, bytearray)) else ""
        raise AttributeError(f"load: expected a path or a file with 'read', got {type(f).__name__}{hint}")
    if isinstance(f, io.TextIOBase):
        raise TypeError("load: expected a binary file; open it with mode 'rb'")
    if mapped and path is None:
        raise ValueError("load: mmap=True needs a path, not a file object")
    shared = mapped and is_mapping_shared()
    with contextlib.nullcontext(f) if path is None else open(path, "r+b" if shared else "rb") as file:
        try:
            with _blaming_the_file():
                source = Source(file, mapped, shared)
                archive = _archive(source)
            with _blaming_the_file(trusted):
                yield source, archive
        except CheckpointError as error:
            error.args = (f"load: {error}" if path is None else f"load: {path}: {error}",)
            raise


def default_restore_location(storage: Any, location: str) -> Any:
    """For a `map_location` function: the storage that it was given, on the device of this name."""
    return storage.to(location)


def _located(map_location: Any, saved: str, read: Callable[[], Array], nbytes: int) -> tuple[Array, device]:
    """A storage's bytes, and the device of its tensors. For meta, nothing is read."""
    data = None
    if isinstance(map_location, Mapping):
        wanted = map_location.get(saved)
    elif callable(map_location):
        data = read()
        moved = map_location(Bytes(data, uint8).tensor(uint8, 0, data.shape), saved)
        wanted = None if moved is None else moved.device
    else:
        wanted = map_location
    try:
        where = as_device(saved if wanted is None else wanted)
    except RuntimeError as error:
        raise CheckpointError(
            f"a tensor was saved on {saved[:40]!r}: {error}; pass map_location='cpu'"
        ) from None
    if data is None:
        data = np.broadcast_to(np.uint8(0), nbytes) if where is META else read()
    return data, where


class _Storages:
    """Answers the pickle's references to storages, reading each once."""

    def __init__(self, archive: _Archive, map_location: Any) -> None:
        self.archive, self.map_location = archive, map_location
        self.loaded: dict[str, Bytes] = {}

    def __call__(self, identity: Any) -> Any:
        match identity:
            case ("module", cls, *_):  # the older format keeps each class's source, which nothing needs
                return cls
            case ("storage", StorageClass(dtype_name), str(key), str(location), int(count), *view):
                if key not in self.loaded:
                    kind = dtype_named(dtype_name)
                    read = functools.partial(self.archive.storage, key, nbytes := count * kind.itemsize)
                    data, where = _located(self.map_location, location, read, nbytes)
                    self.loaded[key] = Bytes(data, kind, self.archive.swapped, where)
                return Part(self.loaded[key], view[0][1]) if view and view[0] else self.loaded[key]
        raise CheckpointError("the file is damaged: a reference to a storage is malformed")


def _load_safetensors(source: Source, map_location: Any) -> dict[str, Tensor]:
    contents = _safetensors.read(source, functools.partial(_located, map_location, "cpu"))
    return {name: storage.tensor(storage.dtype, 0, shape) for name, (storage, shape) in contents.items()}


def load(
    f: Any,
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Read what `save` or PyTorch wrote, or safetensors, from a path or a binary file.

    No code from the file runs unless `weights_only=False`, which whole modules need.
    `map_location` is a device, a dict from saved to wanted devices, or `function(storage, saved_device)`.
    With `mmap=True` the tensors lie on a private mapping of the file, and take memory only once used.

    `f` is the path or the file. Naming a `pickle_module` lets the file run code too. Other keywords go to
    the unpickler.

    >>> torch.save(nn.Linear(4, 2).state_dict(), "weights.pt")
    >>> nn.Linear(4, 2).load_state_dict(torch.load("weights.pt", map_location="cpu"))
    <All keys matched successfully>
    """
    if pickle_module is not None and weights_only:
        raise RuntimeError("load: a pickle_module can run code, so it cannot go with weights_only=True")
    if unknown := pickle_load_args.keys() - {"encoding", "errors", "fix_imports"}:
        raise TypeError(f"load() got an unexpected keyword argument {min(unknown)!r}")
    if isinstance(map_location, (str, device)):
        as_device(map_location)
    elif not (map_location is None or isinstance(map_location, Mapping) or callable(map_location)):
        raise TypeError(f"load: map_location must be a device, a dict or a function, got {map_location!r}")
    trusted = pickle_module is not None or (weights_only is not None and not weights_only)
    with _reading(f, bool(mmap), trusted) as (source, archive):
        if archive is None:
            with _blaming_the_file():
                return _load_safetensors(source, map_location)
        if pickle_module not in (None, pickle):
            pickle_load_args["find"] = pickle_module.Unpickler(io.BytesIO()).find_class
        unpickler = (Trusting if trusted else Guarded)(archive.pickle(), **pickle_load_args)
        storages = _Storages(archive, map_location)
        referred = (
            functools.partial(archive.referred, storages) if type(archive) is _tar.Archive else storages
        )
        unpickler.persistent_load = referred  # type: ignore[method-assign,assignment]
        result = unpickler.load()
        if any(each.storage is None for each in storages.loaded.values()):
            raise CheckpointError("the file is damaged, or holds a bare storage; save a tensor in its place")
        source.seek(archive.end if isinstance(archive, _legacy.Archive) else source.size)
        return result


def load_storage(saved: bytes) -> Bytes:
    """PyTorch's plain pickle of a tensor holds its storage as a file of its own."""
    with _reading(io.BytesIO(saved), mapped=False, trusted=False) as (_, archive):
        legacy = expect(archive, _legacy.Archive)
        unpickler = Guarded(legacy.pickle())
        unpickler.persistent_load = _Storages(legacy, None)  # type: ignore[method-assign,assignment]
        storage: Bytes = expect(unpickler.load(), Bytes)
        return storage


def get_unsafe_globals_in_checkpoint(f: Any) -> list[str]:
    """The names in a file that `load` would refuse. Nothing from the file runs."""
    with _reading(f, mapped=False, trusted=False) as (_, archive):
        if archive is None:
            return []
        survey = Survey(archive.pickle())
        survey.load()
        return sorted(survey.unsafe)
