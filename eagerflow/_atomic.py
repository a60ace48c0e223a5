"""Replacing a file in one step, so that a kill leaves neither half a file nor litter.

The new file has no name until it is whole, where the system allows that. While it has a temporary name
its writer holds a lock on it, by which a later writer tells what a dead one left.
"""

from __future__ import annotations

import contextlib
import errno
import os
import platform
import re
import shutil
import stat
import time
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

if _CAN_LOCK := os.name == "posix":
    import fcntl

_HOST = f"{zlib.crc32(os.fsencode(platform.node())):08x}"
_TEMPORARY = re.compile(r"\..*\.eagerflow-(?P<host>[0-9a-f]{8})-[0-9a-f]{12}\.tmp", re.DOTALL)
_STALE_SECONDS = 3600
_NAMES_PER_WRITE = 256  # a fuller folder is searched less often, or filling one would take quadratic time
_writes_until_search: dict[str, int] = {}


class MissingFolder(FileNotFoundError, RuntimeError):
    """PyTorch raises the one, `open` the other."""


@contextlib.contextmanager
def replacing(caller: str, path: Any, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended well.

    If `durable`, its bytes are on the disk by then, which outlasts a power cut too.
    """
    path = os.fsdecode(path)
    try:
        old = os.stat(path)
    except FileNotFoundError:
        old = None
    if not os.path.basename(path) or (old is not None and not stat.S_ISREG(old.st_mode)):
        with open(path, "wb") as stream:  # a pipe or a device must stay what it is
            yield stream
        return
    if old is not None and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, f"{caller}: the file is read-only", path)
    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    if not os.path.isdir(folder):
        raise MissingFolder(errno.ENOENT, f"{caller}: the parent directory does not exist; create it", folder)
    _clear_litter(folder)
    with _unnamed(target, old, durable) as file:
        yield file
    if durable:
        with contextlib.suppress(OSError), _opened(folder) as descriptor:  # not every system can sync one
            os.fsync(descriptor)


@contextlib.contextmanager
def _unnamed(target: str, old: os.stat_result | None, durable: bool) -> Iterator[BinaryIO]:
    try:
        descriptor = os.open(os.path.dirname(target), os.O_TMPFILE | os.O_RDWR, 0o666)
    except (AttributeError, OSError):
        descriptor = None
    if descriptor is None:
        with _named(target, old, durable) as named:
            yield named
        return
    with open(descriptor, "w+b") as file:
        _lock(descriptor)
        with _filling(file, old, durable):
            yield file
        if old is None and _linked(descriptor, target):
            return
        with _temporary_name(target) as temporary:
            if _linked(descriptor, temporary):
                os.replace(temporary, target)
                return
        file.seek(0)
        with _named(target, old, durable) as named:
            shutil.copyfileobj(file, named)


@contextlib.contextmanager
def _named(target: str, old: os.stat_result | None, durable: bool) -> Iterator[BinaryIO]:
    mode = 0o666 if old is None else stat.S_IMODE(old.st_mode)
    while True:
        with _temporary_name(target) as temporary:
            with open(temporary, "x+b", opener=lambda path, flags: os.open(path, flags, mode)) as file:
                _lock(file.fileno())
                if not os.path.exists(temporary):  # taken for litter just before it was locked
                    continue
                with _filling(file, old, durable):
                    yield file
                if not _CAN_LOCK:
                    file.close()  # Windows renames no open file
                os.replace(temporary, target)
            return


@contextlib.contextmanager
def _temporary_name(target: str) -> Iterator[str]:
    folder, name = os.path.split(target)
    temporary = os.path.join(folder, f".{name[:40]}.eagerflow-{_HOST}-{os.urandom(6).hex()}.tmp")
    try:
        yield temporary
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise


@contextlib.contextmanager
def _filling(file: BinaryIO, old: os.stat_result | None, durable: bool) -> Iterator[None]:
    if old is not None and hasattr(os, "fchown"):
        for owner in ((-1, old.st_gid), (old.st_uid, -1)):
            with contextlib.suppress(OSError):  # only root gives files away
                os.fchown(file.fileno(), *owner)
        with contextlib.suppress(OSError):  # some file systems have no modes
            os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
    yield
    file.flush()
    if durable:
        os.fsync(file.fileno())


@contextlib.contextmanager
def _opened(path: str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _linked(descriptor: int, path: str) -> bool:
    try:
        with _opened("/proc/self/fd") as descriptors:
            os.link(str(descriptor), path, src_dir_fd=descriptors, follow_symlinks=True)
    except OSError:
        return False
    return True


def _lock(descriptor: int) -> None:
    if _CAN_LOCK:
        with contextlib.suppress(OSError):  # some file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)


def _is_abandoned(descriptor: int, written_here: bool) -> bool:
    """Another machine's lock may not show on this one, so only age condemns its files."""
    try:
        if _CAN_LOCK:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            if written_here:
                return True
    except BlockingIOError:
        return False
    except OSError:
        pass
    return time.time() - os.fstat(descriptor).st_mtime > _STALE_SECONDS


def _clear_litter(folder: str) -> None:
    if writes := _writes_until_search.pop(folder, 0):
        _writes_until_search[folder] = writes - 1
        return
    try:
        names = os.listdir(folder)
    except OSError:  # it may be writable all the same
        return
    if len(names) >= _NAMES_PER_WRITE:
        _writes_until_search[folder] = len(names) // _NAMES_PER_WRITE
    for found in filter(None, map(_TEMPORARY.fullmatch, names)):
        if os.path.isfile(path := os.path.join(folder, found.string)):
            with contextlib.suppress(OSError), _opened(path) as descriptor:
                if _is_abandoned(descriptor, found["host"] == _HOST):
                    os.unlink(path)
