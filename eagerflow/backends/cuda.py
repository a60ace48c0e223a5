"""Switches for CUDA kernels. They concern CUDA devices alone, so on a CPU they are only remembered."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from eagerflow._core.switches import switch, switches

__all__ = [
    "enable_flash_sdp", "enable_math_sdp", "enable_mem_efficient_sdp", "flash_sdp_enabled", "is_built",
    "math_sdp_enabled", "matmul", "mem_efficient_sdp_enabled", "sdp_kernel",
]  # fmt: skip


class _Matmul:
    """Switches for cuBLAS. The two for TF32 are other names for `set_float32_matmul_precision`."""

    __slots__ = ()
    allow_fp16_reduced_precision_reduction = switch("float16_reduction")
    allow_bf16_reduced_precision_reduction = switch("bfloat16_reduction")

    @property
    def allow_tf32(self) -> bool:
        return switches.matmul_precision != "highest"

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        switches.matmul_precision = "high" if allowed else "highest"

    @property
    def fp32_precision(self) -> str:
        return "tf32" if self.allow_tf32 else "ieee"

    @fp32_precision.setter
    def fp32_precision(self, precision: str) -> None:
        if precision not in ("none", "ieee", "tf32"):
            raise RuntimeError(f"fp32_precision: expected 'none', 'ieee' or 'tf32', got {precision!r}")
        self.allow_tf32 = precision == "tf32"


matmul = _Matmul()


def is_built() -> bool:
    """Whether eagerflow has a CUDA backend: True, though it needs CuPy and a GPU to run."""
    return True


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
