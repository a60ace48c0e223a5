"""The GNU OpenMP that a manylinux wheel carries, for a machine that has none."""

import ctypes
import functools
from pathlib import Path

SPARE = Path(__file__).with_name("libgomp.so.1")


@functools.cache
def provide_runtime() -> None:
    """Call this before loading a library that links to `libgomp.so.1`.

    The loader gives every such library the copy that is already loaded under that name, so they share one
    team of threads. The system's comes first, since other packages may need its newer symbols.
    """
    if SPARE.exists():
        try:
            ctypes.CDLL(SPARE.name)
        except OSError:
            ctypes.CDLL(str(SPARE))
