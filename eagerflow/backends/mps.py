"""Apple's GPUs, for which eagerflow has no backend."""

import platform

from eagerflow._absent import is_available, is_built

__all__ = ["is_available", "is_built", "is_macos13_or_newer", "is_macos_or_newer"]


def is_macos_or_newer(major: int, minor: int) -> bool:
    """Whether this is macOS, of that version or a later one."""
    release = platform.mac_ver()[0]
    return bool(release) and (*map(int, release.split(".")), 0) >= (major, minor)


def is_macos13_or_newer(minor: int = 0) -> bool:
    """`is_macos_or_newer(13, minor)`."""
    return is_macos_or_newer(13, minor)
