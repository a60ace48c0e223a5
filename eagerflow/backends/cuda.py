"""Switches for CUDA kernels. They concern CUDA devices alone, so on a CPU they are only remembered."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace

from eagerflow._absent import is_built

__all__ = [
    "enable_flash_sdp", "enable_math_sdp", "enable_mem_efficient_sdp", "flash_sdp_enabled", "is_built",
    "math_sdp_enabled", "matmul", "mem_efficient_sdp_enabled", "sdp_kernel",
]  # fmt: skip

matmul = SimpleNamespace(
    allow_tf32=False,
    allow_fp16_reduced_precision_reduction=True,
    allow_bf16_reduced_precision_reduction=True,
    fp32_precision="none",
)


def _attention_switch() -> tuple[Callable[[bool], None], Callable[[], bool]]:
    allowed = True

    def enable(enabled: bool) -> None:
        """Allow or forbid this attention kernel on CUDA devices."""
        nonlocal allowed
        allowed = enabled

    return enable, lambda: allowed


enable_flash_sdp, flash_sdp_enabled = _attention_switch()
enable_math_sdp, math_sdp_enabled = _attention_switch()
enable_mem_efficient_sdp, mem_efficient_sdp_enabled = _attention_switch()


@contextmanager
def sdp_kernel(
    enable_flash: bool = True, enable_math: bool = True, enable_mem_efficient: bool = True
) -> Iterator[None]:
    """Set the three attention switches for a block."""

    def switch(flash: bool, math: bool, mem_efficient: bool) -> None:
        enable_flash_sdp(flash)
        enable_math_sdp(math)
        enable_mem_efficient_sdp(mem_efficient)

    before = flash_sdp_enabled(), math_sdp_enabled(), mem_efficient_sdp_enabled()
    switch(enable_flash, enable_math, enable_mem_efficient)
    try:
        yield
    finally:
        switch(*before)
