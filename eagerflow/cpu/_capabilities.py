"""What Linux says of the processor."""

from __future__ import annotations

import functools
import platform
import re
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

# Linux spells these alike, but for underscores and `_RENAMED`.
_FEATURES = {
    "x86_64": """
        aes amx_bf16 amx_fp16 amx_int8 amx_tile avx avx2 avx512_bf16 avx512_bitalg avx512_bw avx512_cd
        avx512_dq avx512_f avx512_fp16 avx512_ifma avx512_vbmi avx512_vbmi2 avx512_vl avx512_vnni
        avx512_vpopcntdq avx_vnni bmi bmi2 f16c fma3 fma4 lzcnt popcnt sha sse sse2 sse3 sse4_1 sse4_2 sse4a
        ssse3
    """,
    "arm64": "aes atomics bf16 crc32 dot fp16_arith i8mm neon sha1 sha2 sme sme2 sve sve2",
}
_RENAMED = {
    "bmi": "bmi1", "dot": "asimddp", "fma3": "fma", "fp16_arith": "asimdhp",
    "lzcnt": "abm", "neon": "asimd", "sha": "shani", "sse3": "pni",
}  # fmt: skip


@functools.cache
def get_capabilities() -> Mapping[str, Any]:
    """The "architecture", the counts of cores, and for each extension such as "avx2" whether it is there."""
    text, architecture = Path("/proc/cpuinfo").read_text(), platform.machine().replace("aarch64", "arm64")

    def field(name: str) -> list[str]:
        return re.findall(rf"(?m)^(?:{name})\s*: (.*)", text)

    flags = "".join(field("flags|Features")[:1]).replace("_", "").split()
    names = _FEATURES.get(architecture, "").split()
    logical = len(field("processor"))
    return MappingProxyType({
        "architecture": architecture,
        "cpu_name": "".join(field("model name")[:1]),
        "num_logical_cores": logical,
        "num_physical_cores": len(set(zip(field("physical id"), field("core id")))) or logical,
        "num_sockets": len(set(field("physical id"))) or 1,
        **{name: _RENAMED.get(name, name).replace("_", "") in flags for name in names},
    })  # fmt: skip
