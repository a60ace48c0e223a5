"""Checkpoints: PyTorch's files and safetensors, saved atomically and loaded without running their code."""

from eagerflow.serialization._allowed import (
    add_safe_globals,
    clear_safe_globals,
    get_safe_globals,
    safe_globals,
)
from eagerflow.serialization._load import default_restore_location, get_unsafe_globals_in_checkpoint, load
from eagerflow.serialization._options import (
    LoadEndianness,
    get_crc32_options,
    get_default_load_endianness,
    get_default_mmap_options,
    set_crc32_options,
    set_default_load_endianness,
    set_default_mmap_options,
)
from eagerflow.serialization._save import DEFAULT_PROTOCOL, save
from eagerflow.serialization._source import CheckpointError

__all__ = [
    "DEFAULT_PROTOCOL", "CheckpointError", "LoadEndianness", "add_safe_globals", "clear_safe_globals",
    "default_restore_location", "get_crc32_options", "get_default_load_endianness",
    "get_default_mmap_options", "get_safe_globals", "get_unsafe_globals_in_checkpoint", "load",
    "safe_globals", "save", "set_crc32_options", "set_default_load_endianness", "set_default_mmap_options",
]  # fmt: skip
