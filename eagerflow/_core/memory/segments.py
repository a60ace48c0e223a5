"""Memory that several processes map. It has no name, so the system frees it with the last of them."""

from __future__ import annotations

import ctypes
import mmap
import os
import weakref
from multiprocessing import context, reduction
from typing import IO, Any

import numpy as np

from eagerflow._core.memory.pool import Array, address
from eagerflow._core.values.device import OutOfMemoryError

# A segment takes two descriptors in each process, so small storages of like size share one.
_MFD_CLOEXEC = 1
_LARGEST_SLOT, _SLOTS, _SMALLEST_SEGMENT = 256 << 10, 16, 64 << 10
_ALIGNMENT = 64
_MOST_INHERITED = 128  # a fork server hands a new process fewer than 256 descriptors

_mapped: weakref.WeakValueDictionary[bytes, Segment] = weakref.WeakValueDictionary()
# Kept, or a sender that drops each tensor would cost its receiver a segment for each.
_unfilled: dict[tuple[int, bool], Segment] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unfilled.clear)


class Segment(mmap.mmap):
    """A mapping of a file that others may map too. It lives while an array on it does.

    It is `deliberate` if the program asked for it, and did not just send a tensor.
    """

    descriptor: int
    key: bytes
    deliberate: bool
    start: int
    used = 0

    @classmethod
    def on(cls, descriptor: int, size: int, deliberate: bool, key: bytes | None = None) -> Segment:
        """Takes the descriptor over."""
        try:
            _allow_descriptors_beyond(descriptor)
            segment = cls(descriptor, size)
        except BaseException:
            os.close(descriptor)
            raise
        weakref.finalize(segment, os.close, descriptor).atexit = False
        segment.descriptor, segment.deliberate, segment.key = descriptor, deliberate, key or os.urandom(16)
        segment.start = address(segment.bytes())
        _mapped[segment.key] = segment
        return segment

    def bytes(self) -> Array:
        return np.frombuffer(self, np.uint8)


def _allow_descriptors_beyond(descriptor: int) -> None:
    import resource  # Windows lacks it

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < 2 * descriptor and soft != hard:
        resource.setrlimit(resource.RLIMIT_NOFILE, (2 * soft if hard < 0 else min(2 * soft, hard), hard))


def nameless_file(label: str) -> IO[bytes]:
    """A file that cannot be left behind. On Linux it is memory, and /proc shows the label."""
    # Not `os.memfd_create`, which conda's Pythons lack.
    create = getattr(ctypes.CDLL(None, use_errno=True), "memfd_create", None) if os.name == "posix" else None
    if create is None:
        import tempfile  # slow to import, as is resource_sharer

        return tempfile.TemporaryFile(prefix=label)
    if (descriptor := create(label.encode(), _MFD_CLOEXEC)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return open(descriptor, "r+b")


def _new_segment(size: int, deliberate: bool) -> Segment:
    try:
        with nameless_file("eagerflow") as file:
            file.truncate(size)
            return Segment.on(os.dup(file.fileno()), size, deliberate)
    except OSError as error:
        raise OutOfMemoryError(f"cannot make {size:,} bytes of shared memory ({error})") from None


def reserve(nbytes: int, deliberate: bool) -> Array:
    """New shared bytes. Callers take turns. A slot is never used again, since another process may hold it."""
    if nbytes > _LARGEST_SLOT:
        return _new_segment(nbytes, deliberate).bytes()
    slot = max(1 << (nbytes - 1).bit_length(), _ALIGNMENT)
    kind = slot, deliberate
    segment = _unfilled.pop(kind, None) or _new_segment(max(slot * _SLOTS, _SMALLEST_SEGMENT), deliberate)
    segment.used += slot
    if segment.used < len(segment):
        _unfilled[kind] = segment
    return segment.bytes()[segment.used - slot : segment.used]


def segment_at(location: int) -> Segment | None:
    live = (each() for each in _mapped.valuerefs())
    return next((each for each in live if each and 0 <= location - each.start < len(each)), None)


def is_starting_process() -> bool:
    """Whether what is being pickled is the arguments of a new process."""
    return context.get_spawning_popen() is not None


def _sent(segment: Segment) -> tuple[Any, ...]:
    from multiprocessing import resource_sharer

    starter = context.get_spawning_popen()
    # The starter keeps them open until the process has them, and must be given each only once.
    inherited = {} if starter is None else vars(starter).setdefault("_shared_segments", {})
    if starter is not None and segment.key not in inherited and len(inherited) < _MOST_INHERITED:
        inherited[segment.key] = segment, reduction.DupFd(segment.descriptor)
        handle = inherited[segment.key][1]
    else:
        handle = resource_sharer.DupFd(segment.descriptor)
    return _received, (handle, len(segment), segment.deliberate, segment.key)


def _received(handle: Any, size: int, deliberate: bool, key: bytes) -> Segment | Exception:
    """The segment, or why it could not be had."""
    known = _mapped.get(key)
    try:
        descriptor = handle.detach()  # also where it is known, since the sender holds it until then
        if known is None:
            return Segment.on(descriptor, size, deliberate, key)
        os.close(descriptor)
    except (OSError, EOFError, RuntimeError, context.AuthenticationError) as error:
        return error if known is None else known
    return known


reduction.ForkingPickler.register(Segment, _sent)
